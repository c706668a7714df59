/* `softband rsh`: ssh's command line, for launchers that log in to each host. */
#include "cli/run/rsh.h"

#include "base/sys.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/run/run.h"
#include "subnet/directory.h"
#include "subnet/selection.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

/* These ask for something other than a command. The rest concern the way there, and are moot. */
#define REFUSED_OPTIONS "DGLNOQRsVWw"

struct login {
	bool without_input, in_background;
};

static bool read_options(int argc, char **argv, struct login *login)
{
	opterr = 0;
	for (int option; (option = getopt(argc, argv, SSH_OPTIONS)) != -1;) {
		if (option == ':' || option == '?' || strchr(REFUSED_OPTIONS, option)) {
			cli_usage("rsh",
			          option == ':' ? "-%c needs a value" : "there is no option -%c",
			          option == ':' || option == '?' ? optopt : option);
			return false;
		}
		login->in_background |= option == 'f';
		login->without_input |= option == 'f' || option == 'n';
	}
	return true;
}

/* As ssh does, so the words are split and expanded again by the shell. */
static char *join_words(char *const *words)
{
	char *line = NULL;
	size_t size;
	FILE *stream = open_memstream(&line, &size);

	if (!stream)
		return NULL;
	for (; *words; words++)
		fprintf(stream, "%s%s", *words, words[1] ? " " : "");
	fclose(stream);
	return line;
}

static bool detach(const struct login *login)
{
	if (login->without_input && !freopen("/dev/null", "r", stdin))
		return false;
	const pid_t child = login->in_background ? fork() : 0;

	if (child > 0)
		_exit(EXIT_SUCCESS);
	return child == 0;
}

/* An account for tests often has no shell to log in to. */
static char *choose_shell(void)
{
	static char bash[] = "/bin/bash", sh[] = "/bin/sh";
	char *shell = getenv("SHELL");

	if (shell && strlen(shell) > 2 && strcmp(shell + strlen(shell) - 2, "sh") == 0 &&
	    access(shell, X_OK) == 0)
		return shell;
	return access(bash, X_OK) == 0 ? bash : sh;
}

/* Open MPI 4 leaves out a name's domain, as people do. It must fit only one host. */
static uint32_t find_by_short_name(const struct fabric *fabric, const char *name)
{
	const size_t length = strlen(name);
	uint32_t found = NO_INDEX, count = 0;

	fabric_for_each_host(host, fabric)
		if (strncasecmp(fabric->hosts[host].name, name, length) == 0 &&
		    fabric->hosts[host].name[length] == '.') {
			found = host;
			count++;
		}
	return count == 1 ? found : NO_INDEX;
}

const char *rsh_find_host(const char *name)
{
	static char whole_name[NAME_SIZE];
	const int directory = directory_open(false, NULL, NULL);
	struct fabric fabric;
	struct error err;
	uint32_t host = NO_INDEX;

	if (directory >= 0 && fabric_open(&fabric, directory, NULL) == 0) {
		if (host_lookup(&fabric, name, &host, &err) < 0)
			host = find_by_short_name(&fabric, name);
		if (host != NO_INDEX)
			text_copy(whole_name, sizeof(whole_name), fabric.hosts[host].name);
		fabric_close(&fabric);
	}
	sys_close(directory);
	return host == NO_INDEX ? NULL : whole_name;
}

const char *rsh_host(const char *destination)
{
	const char *user = strrchr(destination, '@'), *host = user ? user + 1 : destination;
	struct utsname machine = { 0 };

	sys(uname, &machine); /* the preload would give a host's name */
	const bool is_own = strcasecmp(host, "localhost") == 0 || strcmp(host, "127.0.0.1") == 0 ||
	                    (strcasecmp(host, machine.nodename) == 0 && !rsh_find_host(host));

	return is_own ? NULL : host;
}

int cmd_rsh(int argc, char **argv)
{
	struct login login = { 0 };
	struct error err;

	if (!read_options(argc, argv, &login))
		return EXIT_SSH_FAILED;
	if (optind == argc) {
		cli_usage("rsh", "expected a host");
		return EXIT_SSH_FAILED;
	}
	const char *host = rsh_host(argv[optind]);

	/* ssh takes options after the host too. */
	argc -= optind;
	argv += optind;
	optind = 0;
	if (!read_options(argc, argv, &login))
		return EXIT_SSH_FAILED;
	char *command[] = { choose_shell(), optind < argc ? (char[]){ "-c" } : NULL,
		            join_words(argv + optind), NULL };

	const bool logs_in = setenv(ENV_LOGIN, "1", true) == 0;

	if (run_join(host ? rsh_find_host(host) ?: host : NULL, &err) < 0)
		cli_fail("%s", err.text);
	else if (!command[2] || !logs_in || !detach(&login))
		cli_fail("cannot start the shell: %m");
	else
		run_exec(command);
	free(command[2]);
	return EXIT_SSH_FAILED;
}
