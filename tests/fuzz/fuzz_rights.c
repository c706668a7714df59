/*
 * The control data of a program's sendmsg, which the preload searches for SDP sockets that leave.
 *
 * It reads nothing past the data, and finds as many descriptors as Linux passes on.
 */
#include "attach/sockets/stream.h"
#include "fuzz.h"
#include "support/input.h"
#include "unit/support/sim.h"

#include <stdlib.h>
#include <unistd.h>

enum {
	LONGEST = 128
};

static int ends[2];
static unsigned visited;

static void count(int fd UNUSED, int argument UNUSED)
{
	visited++;
}

/* Linux gives them all in one part. */
static unsigned receive(void)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(LONGEST)];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };

	assert_int_equal(recvmsg(ends[1], &message, MSG_DONTWAIT), 0);
	const struct cmsghdr *part = CMSG_FIRSTHDR(&message);
	const size_t passed = part ? (part->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;

	for (size_t i = 0; i < passed; i++)
		close(((const int *)CMSG_DATA(part))[i]);
	return (unsigned)passed;
}

static void run(const uint8_t *data, size_t size)
{
	const struct msghdr message = { .msg_control = input_copy((struct input){ data, size }),
		                        .msg_controllen = size };

	visited = 0;
	descriptors_visit_in(&message, count, 0);
	if (sendmsg(ends[0], &message, MSG_DONTWAIT) == 0)
		assert_int_equal(visited, receive());
	free(message.msg_control);
}

static void start(void)
{
	static struct seed seed;

	assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	for (unsigned fds = 0; fds < 4; fds++) {
		const struct cmsghdr header = { CMSG_LEN(fds * sizeof(int)), SOL_SOCKET,
			                        SCM_RIGHTS };

		/* Two parts, and the last needs no padding. */
		for (unsigned part = 0; part < 2; part++) {
			seed_bytes(&seed, &header, sizeof(header));
			seed_bytes(&seed, (const int[]){ 2, 2, 2, 2 },
			           (part ? fds : fds + fds % 2) * sizeof(int));
		}
		seed_offer(&seed);
	}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = LONGEST,
	.short_run = 10000,
};
