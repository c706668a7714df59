/*
 * The supervisor admits processes, cleans up after them, and is the process that answers for
 * switches and for hosts where nothing runs. It has no helper thread: this loop does that work,
 * and sleeps without a timeout when nothing is due.
 *
 * An automatic fabric ends once nobody has held its lease or been a process for a little while.
 * `run` takes the lease under the directory's lock, so the decision is made under that lock too.
 */
#include "daemon/supervisor/supervisor.h"

#include "base/parcel.h"
#include "base/sys.h"
#include "base/text.h"
#include "daemon/daemon.h"
#include "daemon/poller.h"
#include "daemon/relay/service.h"
#include "daemon/supervisor/capture_sink.h"
#include "daemon/supervisor/changes.h"
#include "daemon/supervisor/clean_up.h"
#include "daemon/supervisor/interface.h"
#include "loop/source.h"
#include "stack/stack.h"
#include "stack/trim.h"
#include "ulp/sdp/sdp.h"
#include "verbs/verbs.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#define LINGER (100 * MSEC)
#define RETRY_PAUSE (10 * MSEC)
/* Programs that follow each other closely reuse a little memory, which saves them time. */
#define TRIM_DELAY (200 * MSEC)

enum {
	TRIM_LATER_BYTES = 256 << 10,
	TRIM_NOW_BYTES = 8 << 20,
};

/* A connection to the control socket. After it ends, this lasts until its process is reaped. */
struct client {
	struct poller_source source;
	handle_t process;
	struct open_change change;
	struct list link; /* once it has a process */
};

struct supervisor {
	struct directory directory;
	struct stack stack;
	struct capture_sink *capture;
	struct relays *relays;
	struct poller poller;
	struct poller_listener listener;
	struct poller_source lease, signals, doorbell;
	struct poller_source network, interface; /* on a networked fabric */
	struct timer idle_check, retry, trim;
	struct list clients, departed;
	uint32_t processes;  /* admitted and not yet reaped */
	uint64_t idle_bytes; /* the segment's size at the start */
	bool locked;         /* it holds the directory's lock, and so clears the directory */
	bool unattended;     /* it ends without the lock, and not at the request of its holder */
};

static void set_timer(struct supervisor *supervisor, struct timer *timer, nsec_t delay)
{
	timer_set(&supervisor->poller.timers, timer, clock_now() + delay);
}

static void check_idle_later(struct supervisor *supervisor)
{
	if (supervisor->stack.fabric.root->automatic)
		set_timer(supervisor, &supervisor->idle_check, LINGER);
}

/* It asks the kernel, since news of an exit may still be queued behind the question. */
static enum fabric_use use_of(const struct supervisor *supervisor)
{
	char byte;

	if (!supervisor->stack.fabric.root->automatic ||
	    sys(read, supervisor->lease.fd, &byte, 1) != 0)
		return FABRIC_IN_USE;
	list_for_each(struct client, client, &supervisor->clients, link)
		if (client->process && control_await(client->source.fd, 0, 0) < 0)
			return FABRIC_UNLEASED;
	return relays_are_in_use(supervisor->relays) ? FABRIC_UNLEASED : FABRIC_IDLE;
}

static bool is_idle(const struct supervisor *supervisor)
{
	return use_of(supervisor) == FABRIC_IDLE;
}

static void end_if_idle(struct timer *timer)
{
	struct supervisor *supervisor = container_of(timer, struct supervisor, idle_check);

	if (!is_idle(supervisor))
		return;
	const int result = directory_lock(supervisor->directory.fd, false);

	if (result == -EAGAIN)
		check_idle_later(supervisor);
	else if (result < 0)
		supervisor->poller.stopped = true;
	else if (is_idle(supervisor))
		supervisor->poller.stopped = supervisor->locked = true;
	else
		directory_unlock(supervisor->directory.fd);
}

/* Call whenever records may have been freed: the supervisor ends what the dead leave behind. */
static void schedule_trim(struct supervisor *supervisor)
{
	if (supervisor->processes || segment_bytes_used(&supervisor->stack.fabric.segment) <
	                                     supervisor->idle_bytes + TRIM_LATER_BYTES)
		timer_cancel(&supervisor->poller.timers, &supervisor->trim);
	else if (!supervisor->trim.armed)
		set_timer(supervisor, &supervisor->trim, TRIM_DELAY);
}

static void trim(struct timer *timer)
{
	struct stack *stack = &container_of(timer, struct supervisor, trim)->stack;

	trim_idle(&stack->fabric, stack->process.handle);
}

static void trim_after_reaping(struct supervisor *supervisor)
{
	struct stack *stack = &supervisor->stack;

	if (!supervisor->processes &&
	    segment_bytes_used(&stack->fabric.segment) > supervisor->idle_bytes + TRIM_NOW_BYTES)
		trim_idle(&stack->fabric, stack->process.handle);
	else
		trim_after_process(&stack->fabric, stack->process.handle);
}

static void reap(struct supervisor *supervisor, struct client *client)
{
	if (process_reap(&supervisor->stack.process, client->process)) {
		supervisor->processes--;
		trim_after_reaping(supervisor);
		list_remove(&client->link);
		free(client);
	} else if (!supervisor->retry.armed) {
		set_timer(supervisor, &supervisor->retry, RETRY_PAUSE);
	}
}

static void disconnect(struct supervisor *supervisor, struct client *client)
{
	poller_close(&supervisor->poller, &client->source);
	changes_close(&supervisor->stack.fabric, &client->change, true);
	if (!client->process) {
		free(client);
		return;
	}
	list_move(&supervisor->departed, &client->link);
	hca_release_link(supervisor->stack.hca, client->process);
	check_idle_later(supervisor);
	reap(supervisor, client);
}

static uint32_t answer(struct supervisor *supervisor, struct client *client,
                       struct control_message request)
{
	const struct fabric *fabric = &supervisor->stack.fabric;

	switch (request.verb) {
	case CONTROL_PING:
		return use_of(supervisor);
	case CONTROL_JOIN:
		if (!client->process && request.value < fabric->root->host_count &&
		    !fabric->hosts[request.value].removed &&
		    (client->process = process_admit(fabric, request.value))) {
			supervisor->processes++;
			list_append(&supervisor->clients, &client->link);
		}
		return client->process;
	case CONTROL_END_IF_IDLE:
		return supervisor->poller.stopped = is_idle(supervisor);
	case CONTROL_END:
		return supervisor->poller.stopped = true;
	default:
		return 0;
	}
}

/* If the receiver's socket is full the message is lost, and its sender has to try again. */
static void pass_on(struct supervisor *supervisor, const struct client *from,
                    struct control_message message, struct parcel parcel)
{
	struct control_message passed = { message.verb, from->process };

	list_for_each(struct client, to, &supervisor->clients, link)
		if (from->process && to->process == message.value &&
		    parcel_send(to->source.fd, (struct iovec){ &passed, sizeof(passed) }, parcel,
		                MSG_DONTWAIT) > 0)
			process_post(&supervisor->stack.process, to->process,
			             &(struct message){ .kind = MESSAGE_PASSED_ON });
}

static void on_client(struct poller_source *source)
{
	struct supervisor *supervisor = source->context;
	struct client *client = container_of(source, struct client, source);
	struct change_request request = { 0 };
	struct parcel parcel;
	const long length =
		parcel_receive(source->fd, (struct iovec){ &request, sizeof(request) }, &parcel, 0);
	struct control_message message = request.head;

	if (length == sizeof(request) && message.verb == CONTROL_CHANGE) {
		client->change =
			changes_serve(&supervisor->stack.fabric, source->fd, &request.change);
	} else if (length == sizeof(message) && message.verb == CONTROL_CHANGE_DONE) {
		changes_close(&supervisor->stack.fabric, &client->change, false);
	} else if (length == sizeof(message) && message.verb == CONTROL_LINK) {
		link_call(hca_link(supervisor->stack.hca), serve, client->process, source->fd);
	} else if (length == sizeof(message) &&
	           (message.verb == CONTROL_ASK_PAGE_FILE || message.verb == CONTROL_PAGE_FILE)) {
		pass_on(supervisor, client, message, parcel);
	} else if (length == sizeof(message)) {
		message.value = answer(supervisor, client, message);
		sys(sendto, source->fd, &message, sizeof(message), MSG_NOSIGNAL, NULL, 0);
	} else if (length <= 0 && length != -EAGAIN) {
		disconnect(supervisor, client);
	}
	parcel_close(parcel);
}

static void on_lease_returned(struct poller_source *source)
{
	char stray[PIPE_BUF];

	while (sys(read, source->fd, stray, sizeof(stray)) > 0)
		continue;
	check_idle_later(source->context);
}

static void on_signal(struct poller_source *source)
{
	struct supervisor *supervisor = source->context;

	supervisor->poller.stopped = true;
	supervisor->locked = directory_lock(supervisor->directory.fd, false) == 0;
	supervisor->unattended = !supervisor->locked;
}

static void retry(struct timer *timer)
{
	struct supervisor *supervisor = container_of(timer, struct supervisor, retry);

	list_for_each(struct client, client, &supervisor->departed, link)
		reap(supervisor, client);
	schedule_trim(supervisor);
}

static void run_once(struct supervisor *supervisor)
{
	struct process *process = &supervisor->stack.process;

	poller_wait(&supervisor->poller,
	            sdp_spin_for_call(supervisor->stack.sdp) ? 0 : process_idle(process));
	process_woken(process);
	process_service(process);
	poller_run_sources(&supervisor->poller);
	if (relays_serve(supervisor->relays))
		check_idle_later(supervisor);
	schedule_trim(supervisor);
	poller_run_timers(&supervisor->poller);
}

static int open_signals(void)
{
	static const int FATAL[] = { SIGTERM, SIGINT, SIGHUP };
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(FATAL); i++) {
		signal(FATAL[i], SIG_DFL);
		sigaddset(&signals, FATAL[i]);
	}
	sigprocmask(SIG_SETMASK, &signals, NULL);
	const int fd = signalfd(-1, &signals, SFD_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int open_sources(struct supervisor *supervisor, struct error *err)
{
	struct poller *poller = &supervisor->poller;
	const int directory = supervisor->directory.fd;

	poller->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (poller->epoll < 0)
		return fail(err, errno, "epoll: %m");
	if (!(supervisor->relays = relays_open(&supervisor->stack, poller, err)))
		return -EIO;
	supervisor->signals = (struct poller_source){ open_signals(), on_signal, supervisor };
	supervisor->doorbell.fd = process_doorbell(&supervisor->stack.process);
	supervisor->lease =
		(struct poller_source){ sys_open(directory, LEASE_FIFO, O_RDONLY | O_NONBLOCK),
		                        on_lease_returned, supervisor };
	const int result = poller_add(poller, &supervisor->signals, EPOLLIN)
		?: poller_add(poller, &supervisor->doorbell, EPOLLIN)
		?: poller_add(poller, &supervisor->lease, EPOLLIN | EPOLLET)
		?: poller_listen(poller, &supervisor->listener, control_listen(directory), supervisor);

	return result ? fail(err, -result, "%s: %s", supervisor->directory.path, strerror(-result))
	              : 0;
}

static void on_network(struct poller_source *source)
{
	process_lock(source->context);
	source_take(source->context, SOURCE_DRAIN);
	process_unlock(source->context);
}

static void on_interface(struct poller_source *source)
{
	interface_follow(source->context, source->fd);
}

static int watch_network(struct supervisor *supervisor, struct error *err)
{
	struct stack *stack = &supervisor->stack;

	supervisor->network = (struct poller_source){ stack->process.loop.source->fd, on_network,
		                                      &stack->process };
	supervisor->interface =
		(struct poller_source){ interface_watch(), on_interface, &stack->fabric };
	const int result =
		poller_add(&supervisor->poller, &supervisor->network, EPOLLIN)
			?: poller_add(&supervisor->poller, &supervisor->interface, EPOLLIN);

	if (result < 0)
		return fail(err, -result, "cannot watch the interface: %s", strerror(-result));
	on_interface(&supervisor->interface);
	return 0;
}

static int start(struct supervisor *supervisor, struct error *err)
{
	*supervisor = (struct supervisor){ .listener = { sizeof(struct client), on_client },
		                           .idle_check.expired = end_if_idle,
		                           .retry.expired = retry,
		                           .trim.expired = trim };
	list_init(&supervisor->clients);
	list_init(&supervisor->departed);
	supervisor->directory.fd = directory_open(false, supervisor->directory.path, err);
	if (supervisor->directory.fd < 0)
		return supervisor->directory.fd;
	if (supervisor_ping(supervisor->directory.fd, NULL) != -ENODEV)
		return fail(err, EEXIST, "the fabric has a supervisor already");
	int result = stack_open(&supervisor->stack, supervisor->directory.fd, NO_INDEX, NULL, err);

	if (result < 0)
		return result;
	supervisor->capture = capture_sink_open(&supervisor->stack.fabric, err);
	if (!supervisor->capture || open_sources(supervisor, err) < 0)
		return -EIO;
	result = stack_open_link(&supervisor->stack, -1, err);
	return result || !fabric_is_networked(&supervisor->stack.fabric)
	               ? result
	               : watch_network(supervisor, err);
}

/* Its sockets close only as it exits, which is what `down` and the programs are waiting for. */
int supervisor_run(char *title)
{
	struct supervisor supervisor;
	struct error err;

	prctl(PR_SET_NAME, "softband");
	daemon_raise_descriptor_limit(); /* each process costs it two */
	const pid_t cleaner = clean_up_fork(title);

	if (start(&supervisor, &err) < 0) {
		clean_up_cancel(cleaner);
		fprintf(stderr, "%s\n", err.text);
		return EXIT_FAILURE;
	}
	supervisor.idle_bytes = segment_bytes_used(&supervisor.stack.fabric.segment);
	daemon_announce_ready();
	check_idle_later(&supervisor);
	while (!supervisor.poller.stopped)
		run_once(&supervisor);
	supervisor.stack.process.shared->orderly = true;
	capture_sink_close(supervisor.capture);
	if (supervisor.locked)
		files_clear(&supervisor.directory);
	if (!supervisor.unattended)
		clean_up_cancel(cleaner);
	return EXIT_SUCCESS;
}

int supervisor_spawn(const struct directory *directory, struct error *err)
{
	char report[512] = "";
	const int result = daemon_spawn(directory, "supervise", report, sizeof(report));

	if (result == 0 && supervisor_ping(directory->fd, NULL) == 0)
		return 0;
	if (!report[0])
		text_copy(report, sizeof(report),
		          result < 0 ? error_of_start(-result) : "it ended at once");
	return fail(err, EIO, "cannot start the supervisor: %s", report);
}
