/*
 * The supervisor's control socket: messages of any size on several connections, which come and go.
 *
 * Each answer is the one that loop/control.h gives, the supervisor ends only when it is told to,
 * and a connection that has gone leaves no process and no descriptor.
 */
#include "daemon/supervisor/supervisor.c" /* NOLINT(bugprone-suspicious-include): for its loop */

#include "fuzz.h"
#include "support/descriptors.h"
#include "support/input.h"
#include "support/leftovers.h"

#include <libgen.h>

enum {
	CONNECTIONS = 4,
	HANG_UP = 4,
	WRONG_SIZE = 8,
	ATTACHES = 16,
};

static struct connection {
	int fd; /* zero if there is none */
	handle_t process;
} connections[CONNECTIONS];

static struct sim *sim;
static struct supervisor subject;

static void wake_up(struct timer *timer UNUSED)
{
}

/* The second turn reads what the first has accepted. */
static void turn(void)
{
	static struct timer now = { .expired = wake_up };

	for (unsigned i = 0; i < 2 && !subject.poller.stopped; i++) {
		timer_set(&subject.poller.timers, &now, 0);
		run_once(&subject);
	}
}

static enum fabric_use expected_use(void)
{
	if (!sim->fabric.root->automatic)
		return FABRIC_IN_USE;
	for (size_t i = 0; i < CONNECTIONS; i++)
		if (connections[i].process)
			return FABRIC_UNLEASED;
	return FABRIC_IDLE;
}

static uint32_t expected_value(struct connection *connection, struct control_message request,
                               uint32_t given)
{
	switch (request.verb) {
	case CONTROL_PING:
		return expected_use();
	case CONTROL_JOIN:
		if (!connection->process && request.value < sim->fabric.root->host_count) {
			const struct process_record *record =
				pool_find(&sim->fabric.segment, POOL_PROCESS, given);

			assert_true(record && record->host == request.value && !record->reaped);
			connection->process = given;
		}
		return connection->process;
	case CONTROL_END_IF_IDLE:
		return expected_use() == FABRIC_IDLE;
	default:
		return request.verb == CONTROL_END;
	}
}

static void hang_up(struct connection *connection)
{
	if (connection->fd)
		close(connection->fd);
	*connection = (struct connection){ 0 };
	turn();
}

static bool is_passed_on(uint32_t verb)
{
	return verb == CONTROL_ASK_PAGE_FILE || verb == CONTROL_PAGE_FILE;
}

/* It goes only from one process to another, and names the sender. */
static void take_passed_on(const struct connection *from, struct control_message sent)
{
	for (const struct connection *to = connections; to < connections + CONNECTIONS; to++) {
		const bool is_due = from->process && to->process && to->process == sent.value;
		struct control_message got = { 0 };

		if (to->fd)
			assert_int_equal(recv(to->fd, &got, sizeof(got), MSG_DONTWAIT) > 0, is_due);
		assert_true(!is_due || (got.verb == sent.verb && got.value == from->process));
	}
}

static void take_step(struct input *input)
{
	const uint8_t flags = input_u8(input);
	struct connection *connection = &connections[flags % CONNECTIONS];
	struct control_message request[2] = { 0 }, reply;
	bool ends = false;

	if (flags & HANG_UP) {
		hang_up(connection);
		return;
	}
	request->verb = input_u32(input);
	request->value = input_u32(input);
	const size_t size =
		flags & WRONG_SIZE ? 1 + input_u8(input) % sizeof(request) : sizeof(*request);

	connection->fd = connection->fd ?: control_connect(sim->directory);
	send_with(connection->fd, request, size, (const int[ATTACHED_MAX]){ sim->directory },
	          !!(flags & ATTACHES));
	turn();
	if (size == sizeof(*request) && is_passed_on(request->verb))
		take_passed_on(connection, *request);
	const ssize_t got = recv(connection->fd, &reply, sizeof(reply), MSG_DONTWAIT);

	/* The direct link has nothing to lend. fuzz_change has the changes. */
	if (size != sizeof(*request) || request->verb == CONTROL_LINK ||
	    request->verb == CONTROL_CHANGE_DONE || is_passed_on(request->verb)) {
		assert_true(got < 0 && errno == EAGAIN);
	} else {
		assert_true(got == sizeof(reply) && reply.verb == request->verb);
		assert_int_equal(reply.value, expected_value(connection, *request, reply.value));
		ends = reply.value &&
		       (reply.verb == CONTROL_END || reply.verb == CONTROL_END_IF_IDLE);
	}
	assert_int_equal(subject.poller.stopped, ends);
	subject.poller.stopped = false;
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const struct holdings before = holdings_of(sim);
	const unsigned descriptors = descriptors_open();

	sim->fabric.root->automatic = input_u8(&input) % 2;
	while (input.left)
		take_step(&input);
	for (size_t i = 0; i < CONNECTIONS; i++)
		hang_up(&connections[i]);
	const struct holdings after = holdings_of(sim);

	assert_int_equal(subject.processes, 0);
	assert_memory_equal(&after, &before, sizeof(after));
	assert_int_equal(descriptors_open(), descriptors);
}

static void prepare(void)
{
	static struct seed seed;
	sigset_t mask;

	sim = sim_start(NULL);
	stack_close(sim->supervisor);
	setenv(ENV_FABRIC, strrchr(sim->path, '/') + 1, true);
	setenv(ENV_DIR, dirname(strdupa(sim->path)), true);
	assert_int_equal(mkfifoat(sim->directory, LEASE_FIFO, 0600), 0);
	sigprocmask(SIG_SETMASK, NULL, &mask);
	assert_int_equal(start(&subject, NULL), 0);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	subject.idle_check.expired = wake_up; /* only a request is to end the fabric */
	for (uint32_t verb = CONTROL_PING; verb <= CONTROL_CHANGE_DONE; verb++) {
		seed_u8(&seed, true);
		for (uint8_t i = 0; i < 3; i++) {
			seed_u8(&seed, i % 2);
			seed_u32(&seed, i == 1 ? CONTROL_JOIN : verb);
			seed_u32(&seed, i);
		}
		seed_offer(&seed);
	}
}

const struct fuzz_target fuzz_target = {
	.start = prepare,
	.run = run,
	.longest_input = 128,
	.short_run = 1000,
};
