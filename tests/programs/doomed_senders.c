/*
 * One child after another sends into our SRQ, as fast as it can, until it is killed.
 *
 * doomed_senders receives   each receive must complete once, and none may be lost
 * doomed_senders limit      the SRQ is refilled only on its limit event, which must always come
 */
#include "common.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

enum {
	SENDERS = 400,
	RECEIVES = 64,
	LENGTH = 8,
	LONGEST_LIFE_US = 300,
};

static struct end end;
static struct ibv_srq *srq;
static bool posted[RECEIVES];
static unsigned completed;

static _Noreturn void send_for_ever(struct end_address receiver, int parent)
{
	struct end sender;

	end_init(&sender);
	sender.options.size = LENGTH;
	end_open(&sender);
	end_join(&sender, receiver);
	const struct end_address address = end_address(&sender);

	CHECK_EQ(send(parent, &address, sizeof(address), 0), sizeof(address));
	CHECK_EQ(recv(parent, sender.buffer, 1, 0), 1);
	for (;;) {
		post_send(&sender, IBV_WR_SEND, 0, LENGTH);
		expect_completion(sender.cq, IBV_WC_SUCCESS);
	}
}

static void make_qp(void)
{
	struct ibv_qp_init_attr init = {
		.send_cq = end.cq, .recv_cq = end.cq, .srq = srq, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };

	CHECK(!ibv_destroy_qp(end.qp));
	CHECK(end.qp = ibv_create_qp(end.pd, &init));
	CHECK(!ibv_modify_qp(end.qp, &attr,
	                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static pid_t start_sender(void)
{
	struct end_address theirs;
	int fds[2];

	make_qp();
	const struct end_address ours = end_address(&end);

	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
	const pid_t child = fork();

	CHECK(child >= 0);
	if (!child)
		send_for_ever(ours, fds[1]);
	close(fds[1]);
	CHECK_EQ(recv(fds[0], &theirs, sizeof(theirs), 0), sizeof(theirs));
	end_join(&end, theirs);
	CHECK_EQ(send(fds[0], "", 1, 0), 1);
	close(fds[0]);
	return child;
}

static void take_completions(void)
{
	struct ibv_wc completions[RECEIVES];
	const int count = ibv_poll_cq(end.cq, RECEIVES, completions);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++) {
		CHECK(posted[completions[i].wr_id]);
		posted[completions[i].wr_id] = false;
	}
	completed += (unsigned)count;
}

static void refill(void)
{
	for (size_t i = 0; i < RECEIVES; i++) {
		struct ibv_sge room = end_sge(&end, i * LENGTH, LENGTH);
		struct ibv_recv_wr request = { .wr_id = i, .sg_list = &room, .num_sge = 1 }, *bad;

		CHECK(posted[i] || !ibv_post_srq_recv(srq, &request, &bad));
		posted[i] = true;
	}
}

/* In this order, some receive is sure to be taken while it is armed. */
static void arm_and_refill(void)
{
	CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = RECEIVES }, IBV_SRQ_LIMIT));
	take_completions();
	refill();
}

static void refill_if_told(void)
{
	for (struct ibv_async_event event; !ibv_get_async_event(end.context, &event);) {
		if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
			arm_and_refill();
		ibv_ack_async_event(&event);
	}
}

static void receive(unsigned messages, void (*tend)(void))
{
	const double deadline = seconds_now() + PATIENCE_SECONDS;

	for (completed = 0; completed < messages; sched_yield()) {
		if (seconds_now() > deadline)
			FAIL("only %u of %u messages came", completed, messages);
		take_completions();
		if (tend)
			tend();
	}
}

static void end_sender(pid_t sender)
{
	int status;

	CHECK(!kill(sender, SIGKILL) && waitpid(sender, &status, 0) == sender);
	CHECK(WIFSIGNALED(status));
	CHECK(!ibv_modify_qp(end.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
	                     IBV_QP_STATE));
	take_completions();
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 2);
	const bool by_limit = strcmp(argv[1], "limit") == 0;
	void (*const tend)(void) = by_limit ? refill_if_told : refill;

	end_init(&end);
	end.options.min_rnr_timer = 1;
	end_open(&end);
	CHECK(srq = ibv_create_srq(end.pd,
	                           &(struct ibv_srq_init_attr){ .attr = { RECEIVES, 1, 0 } }));
	CHECK(!fcntl(end.context->async_fd, F_SETFL, O_NONBLOCK));
	(by_limit ? arm_and_refill : refill)();
	for (unsigned i = 0; i < SENDERS; i++) {
		const pid_t sender = start_sender();

		receive(2 * RECEIVES, tend);
		for (const double until = seconds_now() + i % LONGEST_LIFE_US * 1e-6;
		     seconds_now() < until;) {
			take_completions();
			tend();
		}
		end_sender(sender);
	}
	refill();
	const pid_t last = start_sender();

	receive(RECEIVES, NULL);
	end_sender(last);
	return 0;
}
