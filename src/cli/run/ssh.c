/* `softband ssh`: the launchers' default way to log in, which must still reach real machines. */
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/run/rsh.h"
#include "subnet/directory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/*
 * MPICH's launcher, Hydra, runs us in place of the program of whichever way it has chosen, and
 * names that way among its proxy's arguments.
 */
static const struct way {
	const char *name, *program;
	bool takes_ssh_options;
} WAYS[] = {
	{ "ssh", "ssh", true },      { "rsh", "rsh", true },   { "slurm", "srun", false },
	{ "lsf", "blaunch", false }, { "sge", "qrsh", false }, { "ll", "poe", false },
};

/* The place of the value of one of that proxy's options, or NULL. */
static char **proxy_option(char **argv, const char *name)
{
	while (*argv && !strstr(*argv, "hydra_pmi_proxy"))
		argv++;
	while (*argv && strcmp(*argv, name) != 0)
		argv++;
	return *argv && argv[1] ? argv + 1 : NULL;
}

static const struct way *chosen_way(char **argv)
{
	char **name = proxy_option(argv, "--launcher");

	for (size_t i = 0; name && i < ARRAY_SIZE(WAYS); i++)
		if (strcmp(*name, WAYS[i].name) == 0)
			return &WAYS[i];
	return &WAYS[0];
}

static bool goes_to_fabric(int argc, char **argv)
{
	opterr = 0;
	while (getopt(argc, argv, SSH_OPTIONS) != -1)
		continue;
	const char *destination = argv[optind], *host = destination ? rsh_host(destination) : NULL;

	optind = 0;
	return destination && (!host || rsh_find_host(host));
}

/* The proxy is to connect to Hydra by our host's name, which only the fabric knows. */
static void name_machine(char **address)
{
	static char text[sizeof(((struct utsname *)NULL)->nodename) + sizeof(":65535")];
	const char *host = getenv(ENV_HOST), *port = strrchr(*address, ':');
	struct utsname machine;

	if (host && port == *address + strlen(host) && strncmp(*address, host, strlen(host)) == 0 &&
	    sys(uname, &machine) == 0 &&
	    snprintf(text, sizeof(text), "%s%s", machine.nodename, port) < (int)sizeof(text))
		*address = text;
}

int cmd_ssh(int argc, char **argv)
{
	const struct way *way = chosen_way(argv);
	char **address = proxy_option(argv, "--control-port");

	if (way->takes_ssh_options && goes_to_fabric(argc, argv))
		return cmd_rsh(argc, argv);
	if (address)
		name_machine(address);
	argv[0] = (char *)way->program;
	execvp(argv[0], argv);
	cli_fail("the fabric has no such host, and %s cannot be run: %m", argv[0]);
	return EXIT_SSH_FAILED;
}
