/* Logs in, and serves the disk to NBD clients. */
#include "base/sys.h"
#include "base/text.h"
#include "cli/srp/srp.h"
#include "libsrp/library.h"
#include "nbd/listener.h"
#include "nbd/server.h"

#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

/* A busy server seldom lets go of the lock for long enough that the helper thread gets it. */
enum {
	POLLS_PER_SERVICE = 64
};

struct share {
	const char *host, *socket, *target;
	uint64_t lun;
	nsec_t timeout;
};

static struct bridge {
	struct volume *volume;
	struct process *process;
	struct nbd_disk disk;
	struct nbd_server server;
	const char *socket;
	struct stat socket_file;
	unsigned polls;
	bool stopping, stopped;
} bridge = { .server.listener = -1 };
static volatile sig_atomic_t signalled;

static int read_options(int argc, char **argv, struct share *share)
{
	static const struct option OPTIONS[] = { { "host", required_argument, NULL, 'h' },
		                                 { "socket", required_argument, NULL, 's' },
		                                 { "lun", required_argument, NULL, 'l' },
		                                 { "timeout", required_argument, NULL, 't' },
		                                 { 0 } };

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;) {
		if (option == '?')
			return EXIT_USAGE;
		if (option == 'l' && !text_to_number(optarg, SCSI_LUN_MAX, &share->lun))
			return cli_usage("srp", "--lun takes 0 to %d, not '%s'", SCSI_LUN_MAX,
			                 optarg);
		if (option == 't' && (!text_to_duration(optarg, SEC, &share->timeout) ||
		                      share->timeout < MSEC || share->timeout / MSEC > UINT32_MAX))
			return cli_usage("srp", "--timeout takes a number of seconds, not '%s'",
			                 optarg);
		if (option == 'h')
			share->host = optarg;
		if (option == 's')
			share->socket = optarg;
	}
	if (!*share->socket)
		return cli_usage("srp", "expected --socket PATH");
	if (argc - optind != 1)
		return cli_usage("srp", "expected one TARGET");
	share->target = argv[optind];
	return EXIT_SUCCESS;
}

static void handle_signals(void (*handler)(int number))
{
	const struct sigaction action = { .sa_handler = handler };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
}

/* A listener that has been shut down is readable, which ends the server's sleep. */
static void on_signal(UNUSED int number)
{
	signalled = true;
	handle_signals(SIG_DFL);
	sys(shutdown, bridge.server.listener, SHUT_RD);
}

static bool poll_all(UNUSED struct srp_work *work)
{
	if (unlikely(signalled) && !bridge.stopping) {
		bridge.stopping = true;
		nbd_listener_remove(bridge.socket, &bridge.socket_file);
		nbd_server_stop(&bridge.server);
	}
	if (++bridge.polls % POLLS_PER_SERVICE == 0)
		process_service(bridge.process);
	const bool volume_worked = volume_poll(bridge.volume);
	const nsec_t now = clock_now();
	const bool server_worked = nbd_server_poll(&bridge.server, now);

	bridge.stopped = nbd_server_has_stopped(&bridge.server, now);
	return volume_worked || server_worked || bridge.stopped;
}

static void arm(UNUSED struct srp_work *work)
{
	srp_initiator_arm(&bridge.volume->initiator);
}

static nsec_t deadline(UNUSED struct srp_work *work)
{
	return MIN(srp_initiator_deadline(&bridge.volume->initiator),
	           nbd_server_deadline(&bridge.server));
}

static int submit(UNUSED struct nbd_disk *disk, struct volume_request *request)
{
	return volume_submit(bridge.volume, request);
}

static void complain_of_disk(UNUSED struct nbd_disk *disk)
{
	static struct error last;

	if (strcmp(last.text, bridge.volume->why.text))
		cli_fail("%s", bridge.volume->why.text);
	last = bridge.volume->why;
}

static void complain_of_client(const char *why)
{
	cli_fail("refused an NBD client's message: %s", why);
}

static void open_disk(struct softband_srp *login)
{
	const size_t size = (size_t)NBD_PAGES_MAX * NBD_PAGE_SIZE;
	struct softband_srp_info info;

	softband_srp_info(login, &info);
	bridge.volume = library_volume(login);
	bridge.process = &bridge.volume->initiator.waiter->stack->process;
	bridge.disk = (struct nbd_disk){ .size = info.size,
		                         .block_size = info.block_size,
		                         .read_only = info.read_only,
		                         .can_trim = info.can_trim,
		                         .submit = submit,
		                         .complain = complain_of_disk };
	/* Under a tight memlock, the volume's own buffers must come first. */
	if (setting_get(&bridge.process->fabric->hosts[bridge.process->host], SETTING_MEMLOCK) >=
	    4 * size)
		bridge.disk.pages = softband_srp_alloc(login, size);
	bridge.disk.page_count = bridge.disk.pages ? NBD_PAGES_MAX : 0;
	nbd_disk_open(&bridge.disk);
}

/* Once the fabric has ended its completion channel stays readable, so the waiter never sleeps. */
static void await_clients(void)
{
	struct pollfd clients = { nbd_server_fd(&bridge.server), POLLIN, 0 };
	const nsec_t until = nbd_server_deadline(&bridge.server), now = clock_now();
	struct timespec timeout = clock_timespec(MAX(until, now) - now);

	if (!signalled)
		sys(ppoll, &clients, 1, until == NEVER ? NULL : &timeout, NULL, 0L);
}

static int serve(const char *socket)
{
	struct srp_work work = { poll_all, arm, deadline };
	struct error err;
	const int listener = nbd_listener_open(socket, &bridge.socket_file, &err);

	if (listener < 0)
		return cli_fail("%s", err.text);
	bridge.socket = socket;
	bridge.server = (struct nbd_server){ .disk = &bridge.disk,
		                             .listener = listener,
		                             .complain = complain_of_client };
	const int result = nbd_server_open(&bridge.server);

	if (result) {
		nbd_listener_remove(socket, &bridge.socket_file);
		return cli_fail("cannot wait for clients: %s", strerror(-result));
	}
	while (!bridge.stopped) {
		if (unlikely(bridge.process->defunct) && nbd_server_is_idle(&bridge.server))
			await_clients();
		srp_waiter_run(bridge.volume->initiator.waiter, &work,
		               nbd_server_fd(&bridge.server));
	}
	nbd_server_close(&bridge.server);
	return EXIT_SUCCESS;
}

static int log_in_and_serve(const struct share *share)
{
	const struct softband_srp_options options = { .lun = (uint32_t)share->lun,
		                                      .timeout_ms =
		                                              (uint32_t)(share->timeout / MSEC) };
	struct softband_srp_message why;
	struct softband_srp *login;

	if (softband_srp_open(share->target, &options, &login, &why))
		return cli_fail("cannot log in to %s: %s", share->target, why.text);
	open_disk(login);
	signal(SIGPIPE, SIG_IGN);
	handle_signals(on_signal);
	const int status = serve(share->socket);

	handle_signals(SIG_IGN);
	softband_srp_close(login);
	return status;
}

int srp_nbd(int argc, char **argv)
{
	struct share share = { .socket = "" };
	const int status = read_options(argc, argv, &share);
	struct error err;

	if (status)
		return status;
	if (nbd_listener_clear(share.socket, &err))
		return cli_fail("%s", err.text);
	return srp_join(share.host) ? log_in_and_serve(&share) : EXIT_FAILURE;
}
