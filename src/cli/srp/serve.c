#include "base/sys.h"
#include "base/text.h"
#include "cli/srp/srp.h"
#include "subnet/directory.h"
#include "subnet/pkeys.h"
#include "ulp/srp/address.h"
#include "ulp/srp/disk_file.h"
#include "ulp/srp/target.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define ENV_IO_URING "SOFTBAND_IO_URING"

/* A busy target seldom lets go of the lock for long enough that the helper thread gets it. */
enum {
	POLLS_PER_SERVICE = 64
};

struct server {
	const char *host;
	int read_only, allow_any;
	const char *allowed[SRP_ACCESS_MAX];
	size_t allowed_count;

	struct stack stack;
	struct srp_waiter waiter;
	struct srp_work work;
	struct srp_access access;
	struct disk_queue *queue;
	struct disk *disks[SCSI_UNITS_MAX];
	struct srp_target_plan plan;
	struct srp_target *target;
	unsigned polls;
	bool stopping, stopped;
};

/* Static, since the helper thread uses the stack until the process has gone. */
static struct server server;
static volatile sig_atomic_t signalled;

static void on_signal(UNUSED int number)
{
	signalled = true;
	if (server.waiter.completions)
		channel_interrupt(server.waiter.completions);
}

static bool poll_all(UNUSED struct srp_work *work)
{
	if (unlikely(signalled || server.stack.process.defunct) && !server.stopping) {
		server.stopping = true;
		srp_target_stop(server.target);
	}
	if (++server.polls % POLLS_PER_SERVICE == 0)
		process_service(&server.stack.process);
	const bool disks_worked = disk_queue_poll(server.queue);
	const bool target_worked = srp_target_poll(server.target);

	server.stopped = server.stopping && srp_target_is_idle(server.target);
	return disks_worked || target_worked || server.stopped;
}

static void arm(UNUSED struct srp_work *work)
{
	srp_target_arm(server.target);
}

static nsec_t deadline(UNUSED struct srp_work *work)
{
	return srp_target_deadline(server.target);
}

static void complain(const struct failure *failure)
{
	char text[512];

	failure_word(failure, FAILURE_TEXT, "", text, sizeof(text));
	cli_fail("%s", text);
}

static int read_options(int argc, char **argv)
{
	static const struct option OPTIONS[] = {
		{ "host", required_argument, NULL, 'h' },
		{ "port", required_argument, NULL, 'p' },
		{ "read-only", no_argument, &server.read_only, true },
		{ "allow", required_argument, NULL, 'a' },
		{ "allow-any", no_argument, &server.allow_any, true },
		{ 0 },
	};
	uint64_t port = SRP_DEFAULT_PORT;

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1;) {
		if (option == '?')
			return EXIT_USAGE;
		if (option == 'p' && (!text_to_number(optarg, UINT16_MAX, &port) || !port))
			return cli_usage("srp", "--port takes 1 to 65535, not '%s'", optarg);
		if (option == 'a' && server.allowed_count == SRP_ACCESS_MAX)
			return cli_usage("srp", "--allow can be given %d times", SRP_ACCESS_MAX);
		if (option == 'a')
			server.allowed[server.allowed_count++] = optarg;
		if (option == 'h')
			server.host = optarg;
	}
	server.plan.number = (uint16_t)port;
	if (server.allow_any && server.allowed_count)
		return cli_usage("srp", "--allow and --allow-any contradict each other");
	if (optind == argc)
		return cli_usage("srp", "expected a file or a block device to serve");
	if (argc - optind > SCSI_UNITS_MAX)
		return cli_usage("srp", "a target has at most %d LUNs", SCSI_UNITS_MAX);
	return EXIT_SUCCESS;
}

static int open_disks(char **paths, struct error *err)
{
	const char *ring = getenv(ENV_IO_URING);

	server.queue = disk_queue_open(!ring || strcmp(ring, "off") != 0);
	if (!server.queue)
		return fail(err, ENOMEM, "out of memory");
	server.plan.units.disks = server.disks;
	for (; *paths; paths++) {
		uint32_t spare_bytes;
		const int result =
			disk_file_open(server.queue, *paths, server.read_only,
		                       &server.disks[server.plan.units.count], &spare_bytes, err);

		if (result)
			return result;
		server.plan.units.count++;
		if (spare_bytes)
			cli_fail(
				"warning: the last %u bytes of %s make no whole block, and are not "
				"served",
				spare_bytes, *paths);
	}
	return 0;
}

static int join(struct error *err)
{
	const int directory = directory_open(false, NULL, err);
	int result = directory < 0 ? directory
	                           : stack_join(&server.stack, directory, getenv(ENV_HOST), err);

	sys_close(directory);
	if (result)
		return result;
	result = srp_waiter_open(&server.waiter, &server.stack);
	return result ? fail(err, -result, "cannot wait for events: %s", strerror(-result)) : 0;
}

static int restrict_access(struct error *err)
{
	const struct fabric *fabric = &server.stack.fabric;
	int result = 0;

	if (srp_is_exposed(fabric) && !server.allowed_count && !server.allow_any)
		return fail(
			err, EACCES,
			"other machines can reach this fabric, and could use the disks; name those "
			"that may with --allow ADDRESS, or let all in with --allow-any");
	for (size_t i = 0; !result && i < server.allowed_count; i++)
		result = srp_access_add(&server.access, fabric, server.allowed[i], err);
	server.plan.any_user = server.allow_any || server.allowed_count;
	server.plan.access = server.allowed_count ? &server.access : NULL;
	return result;
}

static int open_target(struct error *err)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESETHAND };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* A write past the file size limit is then an error, which the initiator gets. */
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	server.plan.complain = complain;
	process_lock(&server.stack.process);
	const int result = srp_target_open(&server.waiter, &server.plan, &server.target, err);

	process_unlock(&server.stack.process);
	return result;
}

/* Whether this is the first of the port's keys that joins it to some other host's port. */
static bool is_first_for_a_peer(const struct fabric *fabric, uint32_t port, uint16_t pkey)
{
	for (uint32_t peer = 0; pkey && peer < fabric->root->port_count; peer++)
		if (fabric->ports[peer].address &&
		    port_host(fabric, peer) != port_host(fabric, port) &&
		    ports_common_pkey(&fabric->ports[port], &fabric->ports[peer]) == pkey)
			return true;
	return false;
}

/* Every host that shares a partition with the port can log in with one of these strings. */
static void print_add_targets(const struct fabric *fabric, uint32_t index)
{
	const uint64_t service_id = cma_service_id(CMA_SPACE_IB, server.plan.number);
	const struct port *port = &fabric->ports[index];
	bool printed = false;

	for (size_t i = 0; i < PKEY_TABLE_SIZE; i++) {
		const uint16_t pkey = port_pkey_at(port, i);

		if (pkey && is_first_for_a_peer(fabric, index, pkey)) {
			puts(srp_address_of(fabric, index, service_id, pkey).text);
			printed = true;
		}
	}
	if (!printed)
		puts(srp_address_of(fabric, index, service_id,
		                    ports_common_pkey(port, port) ?: PKEY_DEFAULT_PARTITION)
		             .text);
}

static void announce(void)
{
	const struct fabric *fabric = &server.stack.fabric;
	const struct host *host = &fabric->hosts[server.stack.process.host];
	const uint32_t count = server.plan.units.count;

	printf("Serving %u LUN%s on %s:%u\n", count, count == 1 ? "" : "s", host->name,
	       server.plan.number);
	if (host->main_port != NO_INDEX)
		print_add_targets(fabric, host->main_port);
	fflush(stdout);
	clearerr(stdout);
}

int srp_serve(int argc, char **argv)
{
	const int status = read_options(argc, argv);
	struct error err;

	if (status)
		return status;
	if (open_disks(argv + optind, &err))
		return cli_fail("%s", err.text);
	if (!srp_join(server.host))
		return EXIT_FAILURE;
	if (join(&err) || restrict_access(&err) || open_target(&err))
		return cli_fail("%s", err.text);
	announce();
	server.work = (struct srp_work){ poll_all, arm, deadline };
	while (!server.stopped) {
		disk_queue_work(server.queue);
		srp_waiter_run(&server.waiter, &server.work, disk_queue_fd(server.queue));
	}
	process_at_exit(&server.stack.process);
	return signalled ? EXIT_SUCCESS : cli_fail("the fabric has ended");
}
