/*
 * Measures the SRP library.
 *
 *	srp_rate TARGET SECONDS read|write BYTES DEPTH    at random places
 *	srp_rate TARGET SECONDS login
 */
#include "../tests/programs/seconds.h"
#include "libsrp/softband_srp.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	DEPTH_MAX = 256,
	REQUESTS_PER_CLOCK = 64,
};

static struct softband_srp *log_in(const char *target)
{
	struct softband_srp_message why;
	struct softband_srp *disk;

	if (softband_srp_open(target, NULL, &disk, &why))
		errx(1, "%s", why.text);
	return disk;
}

static void check(struct softband_srp *disk, int result)
{
	struct softband_srp_message why;

	if (result < 0) {
		softband_srp_why(disk, &why);
		errx(1, "%s", why.text);
	}
}

static void measure_logins(const char *target, double seconds)
{
	unsigned long count = 0;

	softband_srp_close(log_in(target)); /* joins the fabric */
	const double start = seconds_now();

	for (; seconds_now() - start < seconds; count++)
		softband_srp_close(log_in(target));
	printf("%.0f logins/s\n", (double)count / (seconds_now() - start));
}

static void submit(struct softband_srp *disk, struct softband_srp_request *request, uint64_t size)
{
	request->offset = (uint64_t)lrand48() % (size / request->length) * request->length;
	check(disk, softband_srp_submit(disk, request));
}

static void measure_io(const char *target, double seconds, struct softband_srp_request model,
                       int depth)
{
	struct softband_srp *disk = log_in(target);
	struct softband_srp_request requests[DEPTH_MAX], *ended[DEPTH_MAX];
	/* Writes all have the same content, and so share a buffer. */
	const size_t stride = model.verb == SOFTBAND_SRP_READ ? model.length : 0;
	const size_t size = model.length + stride * (size_t)(depth - 1);
	uint8_t *buffers = softband_srp_alloc(disk, size);
	struct softband_srp_info info;
	unsigned long count = 0;

	softband_srp_info(disk, &info);
	if (!buffers || !model.length || model.length > info.size)
		errx(1, "no room for such requests");
	memset(buffers, 0x5a, size);
	const double start = seconds_now();

	for (int i = 0; i < depth; i++) {
		requests[i] = model;
		requests[i].buffer = buffers + stride * (size_t)i;
		submit(disk, &requests[i], info.size);
	}
	for (int ready, going = 1; (ready = softband_srp_wait(disk, ended, depth, -1)) > 0;) {
		for (int i = 0; i < ready; i++) {
			check(disk, ended[i]->result);
			if (++count % REQUESTS_PER_CLOCK == 0)
				going = seconds_now() - start < seconds;
			if (going)
				submit(disk, ended[i], info.size);
		}
	}
	printf("%.0f IOPS\n", (double)count / (seconds_now() - start));
	softband_srp_close(disk);
}

int main(int argc, char **argv)
{
	const long depth = argc == 6 ? strtol(argv[5], NULL, 10) : 0;

	if (argc == 4 && strcmp(argv[3], "login") == 0)
		measure_logins(argv[1], strtod(argv[2], NULL));
	else if (depth >= 1 && depth <= DEPTH_MAX)
		measure_io(argv[1], strtod(argv[2], NULL),
		           (struct softband_srp_request){ .verb = strcmp(argv[3], "write")
		                                                          ? SOFTBAND_SRP_READ
		                                                          : SOFTBAND_SRP_WRITE,
		                                          .length = strtoul(argv[4], NULL, 10) },
		           (int)depth);
	else
		errx(2, "usage: srp_rate TARGET SECONDS read|write BYTES DEPTH, or ... login");
	return 0;
}
