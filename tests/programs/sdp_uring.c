/* sdp_uring [CASE...]: sockets that io_uring uses, through a liburing that is linked statically. */
#include "sdp_cases.h"

#include <liburing.h>

static struct io_uring ring;

static struct io_uring_sqe *request(void)
{
	if (!ring.ring_fd)
		CHECK(io_uring_queue_init(4, &ring, 0) == 0);
	return io_uring_get_sqe(&ring);
}

static int outcome(void)
{
	struct io_uring_cqe *completion;

	CHECK(io_uring_submit(&ring) >= 0 && io_uring_wait_cqe(&ring, &completion) == 0);
	const int result = completion->res;

	io_uring_cqe_seen(&ring, completion);
	return result;
}

/* The ring is younger than the connection, and no call of libc's comes between. */
static void receives_and_sends(void)
{
	say(ends[0], "early");
	io_uring_prep_recv(request(), ends[1], copy, 5, MSG_WAITALL);
	CHECK(outcome() == 5 && memcmp(copy, "early", 5) == 0);
	say(ends[1], "one ");
	io_uring_prep_send(request(), ends[1], "two", 3, 0);
	CHECK(outcome() == 3);
	hear(ends[0], "one two");
	io_uring_prep_close(request(), ends[1]);
	CHECK(outcome() == 0);
	hear_end(ends[0]);
}

static void accepts(void)
{
	const int listener = listen_on_loopback(AF_INET);
	const int client = connect_to(AF_INET, address_of(listener));

	say(client, "hello");
	io_uring_prep_accept(request(), listener, NULL, NULL, 0);
	hear(outcome(), "hello");
}

static const struct test_case CASES[] = { CASE(receives_and_sends), CASE(accepts) };

int main(int argc, char **argv)
{
	return run_cases(CASES, ARRAY_SIZE(CASES), argc, argv);
}
