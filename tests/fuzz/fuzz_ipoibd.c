/*
 * The IPoIB daemon's sockets: any message from a caller, or from n1's driver. The target plays
 * that driver, and no other can start.
 *
 * A caller is answered or hung up on, gets namespaces only after the driver has said that it is
 * ready, and can print the text of a failure. No descriptor is kept.
 */
#include "daemon/ipoib/ipoibd.c" /* NOLINT(bugprone-suspicious-include): for its loop */

#include "fuzz.h"
#include "support/descriptors.h"
#include "support/input.h"
#include "unit/support/sim.h"

enum {
	FROM_DRIVER = 1,
	WRONG_SIZE = 2,
};

int __wrap_namespace_new_network(struct error *err);
int __wrap_processes_next(DIR *proc, pid_t *pid);

static struct sim *sim;
static struct ipoibd subject;
static int caller = -1, driver;
static uint32_t awaited; /* the serial of the caller's question to the driver, or zero */

int __wrap_namespace_new_network(struct error *err)
{
	error_set(err, "no namespace");
	return -EPERM;
}

int __wrap_processes_next(DIR *proc UNUSED, pid_t *pid UNUSED)
{
	return -1;
}

static void turn(void)
{
	subject.end_at = NEVER;
	subject.ending = false;
	run_once(&subject);
}

static void hang_up(void)
{
	const bool is_known = subject.caller_count;

	sys_close(caller);
	caller = -1;
	awaited = 0;
	if (is_known)
		turn();
}

static bool has_message(int socket)
{
	return control_await(socket, POLLIN, 0) == 0;
}

static void expect_answer(enum ipoibd_verb verb)
{
	struct namespaces namespaces = { -1, -1 };
	struct ipoibd_message answer = { 0 };

	assert_true(has_message(caller) && ipoibd_receive(caller, &answer, &namespaces));
	assert_int_equal(answer.verb, verb);
	assert_int_equal(namespaces.network >= 0, verb == IPOIBD_READY);
	assert_non_null(memchr(answer.error.text, '\0', sizeof(answer.error.text)));
	sys_close(namespaces.user);
	sys_close(namespaces.network);
	awaited = 0;
}

static void check_request(const struct ipoibd_message *request, bool is_whole)
{
	struct ipoibd_message question = { 0 };

	assert_int_equal(subject.ending, is_whole && request->verb == IPOIBD_END_IF_IDLE);
	if (subject.ending)
		return;
	if (!is_whole || request->verb != IPOIBD_ENTER ||
	    request->host >= sim->fabric.root->host_count) {
		assert_int_equal(recv(caller, &question, 1, MSG_DONTWAIT), 0);
		hang_up();
	} else if (request->host) {
		expect_answer(IPOIBD_FAILED);
	} else {
		assert_true(has_message(driver) && ipoibd_receive(driver, &question, NULL));
		awaited = question.serial;
	}
}

static void take_step(struct input *input)
{
	const uint8_t flags = input_u8(input);
	struct ipoibd_message message = { .verb = input_u8(input) };

	message.host = input_u32(input);
	message.serial = subject.serial + (uint32_t)(int8_t)input_u8(input);
	memset(message.error.text, input_u8(input), sizeof(message.error.text));
	/* From a driver, a message of another size stands for its end. */
	const size_t size = (flags & (WRONG_SIZE | FROM_DRIVER)) == WRONG_SIZE
	                            ? 1 + input_u16(input) % sizeof(message)
	                            : sizeof(message);

	if (caller < 0) {
		caller = control_connect_at(sim->directory, IPOIBD_SOCKET);
		turn();
	}
	send_with(flags & FROM_DRIVER ? driver : caller, &message, size,
	          (const int[]){ sim->directory, sim->directory, sim->directory },
	          flags / 4 % (ATTACHED_MAX + 1));
	turn();
	if (!(flags & FROM_DRIVER))
		check_request(&message, size == sizeof(message));
	else if (awaited && (message.verb == IPOIBD_FAILED ||
	                     (message.verb == IPOIBD_READY && message.serial >= awaited)))
		expect_answer(message.verb);
	assert_false(has_message(driver) || (caller >= 0 && has_message(caller)));
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const unsigned descriptors = descriptors_open();

	subject.serial = 0;
	while (input.left)
		take_step(&input);
	hang_up();
	assert_int_equal(subject.caller_count, 0);
	assert_int_equal(descriptors_open(), descriptors);
}

static void prepare(void)
{
	static struct pollfd watched[WATCH_CALLERS + 3];
	static struct seed seed;
	static uint32_t driver_host;
	int ends[2];

	sim = sim_start(NULL);
	subject = (struct ipoibd){
		.fabric = sim->fabric,
		.user_namespace = sim->directory,
		.hosts = calloc(sim->fabric.root->host_count, sizeof(*subject.hosts)),
		.named_hosts = sim->fabric.root->host_count,
		.caller_room = 2,
		.watched = watched,
		.driver_hosts = &driver_host,
		.driver_count = 1,
	};
	control_listen(sim->directory);
	assert_int_equal(open_sockets(&subject, sim->directory, NULL), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	subject.hosts[0] = (struct host_state){ .network = sim->directory, .driver = getpid() };
	*driver_sockets(&subject) = (struct pollfd){ ends[0], POLLIN, 0 };
	driver = ends[1];
	for (unsigned variant = 0; variant < 2 * (IPOIBD_END_IF_IDLE + 1); variant++) {
		seed_u64(&seed, 0); /* to enter n1 */
		seed_u8(&seed, variant % 2 ? FROM_DRIVER : 0);
		seed_u8(&seed, variant / 2);
		seed_u32(&seed, 1);
		seed_offer(&seed);
	}
}

const struct fuzz_target fuzz_target = {
	.start = prepare,
	.run = run,
	.longest_input = 96,
	.short_run = 2000,
};
