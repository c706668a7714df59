#include "base/sys.h"
#include "cli/change/change.h"
#include "cli/cli.h"
#include "daemon/host_programs.h"
#include "daemon/supervisor/changes.h"
#include "sm/builtin.h"
#include "subnet/training.h"

#include <stdlib.h>

static int open_change = -1;

static int ask(const struct fabric *fabric, const struct change *change)
{
	struct error err;

	open_change = changes_ask(fabric->directory, change, &err);
	return open_change < 0 ? cli_fail("%s", err.text) : EXIT_SUCCESS;
}

int change_ask(const struct fabric *fabric, const struct change *change)
{
	const uint32_t host = change_ends_host(change);
	struct error err;

	if (ask(fabric, change) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	/* The links went first, so that the death of its programs tells the peers nothing. */
	if (host != NO_INDEX && host_programs_end(fabric, host, &err) < 0)
		return cli_fail("%s", err.text);
	changes_finish(open_change);
	return EXIT_SUCCESS;
}

int change_begin(const struct fabric *fabric)
{
	return ask(fabric, &(struct change){ .kind = CHANGE_BY_CALLER, .subject = EVERY_PORT });
}

int change_end(const struct fabric *fabric, bool changed)
{
	const int result = changed ? sm_sweep(fabric) : 0;

	changes_finish(open_change);
	return result < 0 ? cli_fail("cannot route the fabric again: %s", strerror(-result))
	                  : EXIT_SUCCESS;
}

bool change_parse_rate(const char *command, const char *text, struct cable_rate *rate)
{
	if (cable_rate_parse(text, rate))
		return true;
	cli_usage(command,
	          "'%s' is not a rate; give 1, 2, 4, 8 or 12 lanes and a speed from SDR to XDR, as "
	          "in 4xHDR",
	          text);
	return false;
}
