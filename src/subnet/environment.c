#include "subnet/environment.h"

#include "base/sys.h"
#include "subnet/directory.h"
#include "subnet/placement.h"

#include <envz.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HOST_PREFIX ENV_HOST "="

static char *kept;
static size_t kept_size;
static char placed_entry[sizeof(HOST_PREFIX) + NAME_SIZE]; /* empty without a placement */
static bool is_login;

static void name_host(const char *name)
{
	snprintf(placed_entry, sizeof(placed_entry), HOST_PREFIX "%s", name);
}

static void look_up_host(const struct placement *placement)
{
	const int directory = directory_open(false, NULL, NULL);
	struct fabric fabric;

	if (directory >= 0 && fabric_open(&fabric, directory, NULL) == 0) {
		const char *name = placement_host(placement, &fabric);

		if (name)
			name_host(name);
		fabric_close(&fabric);
	}
	sys_close(directory);
}

/* In place, since shells and other runtimes read the array that `main` gets. */
static void correct_host(const struct placement *placement)
{
	look_up_host(placement);
	for (char **entry = environ; placed_entry[0] && *entry; entry++)
		if (strncmp(*entry, HOST_PREFIX, strlen(HOST_PREFIX)) == 0)
			*entry = placed_entry;
}

static void apply_placement(pid_t pid)
{
	const char *host = getenv(ENV_HOST) ?: "";
	struct placement placement;

	if (!placement_get(pid, getenv(ENV_DIR), getenv(ENV_FABRIC), &placement))
		return;
	is_login = placement.is_login;
	if (placement_is_on(&placement, host))
		name_host(host);
	else
		correct_host(&placement);
}

void environment_keep(void)
{
	if (!getenv(ENV_HOST))
		return;
	apply_placement(0);
	if (argz_create(environ, &kept, &kept_size))
		kept_size = 0;
}

void environment_adopt(pid_t pid, char **entries)
{
	environ = entries;
	placed_entry[0] = '\0';
	is_login = false;
	apply_placement(pid);
}

const char *environment_get(const char *name)
{
	if (placed_entry[0] && strcmp(name, ENV_HOST) == 0)
		return placed_entry + strlen(HOST_PREFIX);
	if (is_login && strcmp(name, ENV_LOGIN) == 0)
		return "1";
	return kept_size && !getenv(ENV_HOST) ? envz_get(kept, kept_size, name) : getenv(name);
}
