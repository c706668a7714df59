#include "cli/tools.h"

#include "base/text.h"
#include "daemon/installed.h"
#include "subnet/directory.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOOLS_STEM "/softband-tools-"
#define SSH_TOOL "softband-ssh"
#define DEFAULT_PATH "/bin:/usr/bin"

static const struct {
	const char *name, *command;
	bool on_path; /* ssh stays the real one unless the user links it */
} TOOLS[] = {
	{ "ibdev2netdev", "ibdev2netdev", true },
	{ "show_gids", "show_gids", true },
	{ "softband-rsh", "rsh", true },
	{ SSH_TOOL, "ssh", true },
	{ "softband", NULL, true },
	{ "ssh", "rsh", false },
	{ "rsh", "rsh", false },
};

const char *tool_command(const char *program)
{
	for (size_t i = 0; i < ARRAY_SIZE(TOOLS); i++)
		if (strcmp(basename(program), TOOLS[i].name) == 0)
			return TOOLS[i].command;
	return NULL;
}

/* Containers that share the fabric may each have this program in another place. */
static int make_links(const char *parent, char place[PATH_MAX], struct error *err)
{
	char program[PATH_MAX], link[2 * PATH_MAX];
	const int result = installed_program(program, err);

	if (result)
		return result;
	if (snprintf(place, PATH_MAX, "%s" TOOLS_STEM "%" PRIx64, parent, text_hash(0, program)) >=
	    PATH_MAX)
		return fail(err, ENAMETOOLONG, "%s is too long a path", parent);
	if (mkdir(place, 0700) < 0 && errno != EEXIST)
		return fail(err, errno, "cannot create %s: %m", place);
	for (size_t i = 0; i < ARRAY_SIZE(TOOLS); i++) {
		snprintf(link, sizeof(link), "%s/%s", place, TOOLS[i].name);
		if (TOOLS[i].on_path && symlink(program, link) < 0 && errno != EEXIST)
			return fail(err, errno, "cannot create %s: %m", link);
	}
	return 0;
}

static bool has_entry(const char *list, const char *entry)
{
	for (const char *at = list; (at = strstr(at, entry)); at++)
		if ((at == list || at[-1] == ':') && strchr(":", at[strlen(entry)]))
			return true;
	return false;
}

/* By its whole path, since a script may set a PATH of its own, unless Open MPI would split that. */
static bool export_ssh(const char *place)
{
	/* Of the two variables that MPICH's launcher reads, this is the one that yields. */
	const char *const hydra = "HYDRA_BOOTSTRAP_EXEC", *old = getenv(hydra);
	char path[PATH_MAX + sizeof(SSH_TOOL)] = SSH_TOOL;

	if (!strpbrk(place, " \t:#\"'"))
		snprintf(path, sizeof(path), "%s/" SSH_TOOL, place);
	return setenv(ENV_SSH, path, true) == 0 &&
	       setenv(hydra, path, old && strcmp(basename(old), SSH_TOOL) == 0) == 0;
}

int tools_export(const char *parent, struct error *err)
{
	const char *old = getenv("PATH") ?: DEFAULT_PATH;
	char place[PATH_MAX], *list;
	int result = make_links(parent, place, err);

	if (result == 0 && !export_ssh(place))
		return fail(err, errno, "cannot set the environment: %m");
	/* PATH has no way to quote a colon. */
	if (result != 0 || strchr(place, ':') || has_entry(old, place))
		return result;
	if (asprintf(&list, "%s:%s", old, place) < 0)
		return fail(err, ENOMEM, "out of memory");
	if (setenv("PATH", list, true) < 0)
		result = fail(err, errno, "cannot set the environment: %m");
	free(list);
	return result;
}
