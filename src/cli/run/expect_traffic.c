/*
 * The ports' counters also cover killed programs, and peers outside the job. The marks also cover
 * the job's own fabrics, and keep another job's traffic from passing for that of one without a QP.
 */
#include "cli/run/expect_traffic.h"

#include "base/sys.h"
#include "cli/cli.h"
#include "cli/lifecycle.h"
#include "subnet/traffic.h"
#include "transport/objects.h"

#include <stdio.h>
#include <stdlib.h>

#define NO_TRAFFIC "--expect-traffic: no byte crossed the fabric"

static struct traffic count_packets(const struct fabric *fabric)
{
	hca_settle_counters(fabric);
	struct traffic packets = { .looped = fabric->root->looped_packets };

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		packets.crossed += fabric->ports[port].counters[COUNTER_XMIT_PACKETS];
	return packets;
}

uint64_t traffic_watch_packets(const struct traffic_watch *watch)
{
	const struct traffic packets = count_packets(&watch->fabric);

	return packets.crossed + packets.looped;
}

static int make_marks(char path[PATH_MAX], const char *job, struct error *err)
{
	char base[PATH_MAX];
	const int result = job ? 0 : files_make_base(base, err);

	if (result < 0)
		return result;
	if (snprintf(path, PATH_MAX, job ? "%s/" JOB_TRAFFIC : "%s/." JOB_TRAFFIC "-XXXXXX",
	             job ?: base) >= PATH_MAX)
		return fail(err, ENAMETOOLONG, ENV_DIR " is too long");
	if ((job ? mkdir(path, 0700) < 0 : !mkdtemp(path)) || !cli_setenv(ENV_TRAFFIC, path))
		return fail(err, errno, "cannot create %s: %m", path);
	return 0;
}

int traffic_watch_start(struct traffic_watch *watch, const char *job, struct error *err)
{
	int result = lifecycle_open(&watch->fabric, err);

	if (result < 0)
		return result;
	watch->outer_marks = getenv(ENV_TRAFFIC);
	watch->before = count_packets(&watch->fabric);
	result = make_marks(watch->marks, job, err);
	if (result < 0)
		fabric_close(&watch->fabric);
	return result;
}

/* On one host an MPI sends by shared memory, though UCX's greetings go through the adapter. */
static const char *judge(const bool has[TRAFFIC_MARKS])
{
	if (has[TRAFFIC_CONNECTED] && (has[TRAFFIC_CROSSED] || has[TRAFFIC_LOOPED]))
		return NULL;
	if (!has[TRAFFIC_CONNECTED_MPI])
		return NO_TRAFFIC " to or from a QP of the job";
	return has[TRAFFIC_CROSSED] ? NULL
	                            : NO_TRAFFIC ": the MPI ranks were on one host, or used TCP. "
	                                         "Name the hosts, as in `mpirun --host n1,n2`";
}

/* Once it answers, the supervisor has counted what the programs that have ended had sent. */
const char *traffic_watch_end(struct traffic_watch *watch)
{
	const int marks = sys_open(AT_FDCWD, watch->marks, O_RDONLY | O_DIRECTORY);
	bool has[TRAFFIC_MARKS];

	supervisor_ping(watch->fabric.directory, NULL);
	const struct traffic now = count_packets(&watch->fabric);

	if (now.crossed != watch->before.crossed)
		traffic_leave_mark(TRAFFIC_CROSSED);
	if (now.looped != watch->before.looped)
		traffic_leave_mark(TRAFFIC_LOOPED);
	cli_setenv(ENV_TRAFFIC, watch->outer_marks);
	for (enum traffic_mark mark = 0; mark < TRAFFIC_MARKS; mark++)
		if ((has[mark] = unlinkat(marks, traffic_mark_names[mark], 0) == 0))
			traffic_leave_mark(mark);
	sys_close(marks);
	rmdir(watch->marks);
	fabric_close(&watch->fabric);
	return judge(has);
}
