/*
 * One thread moves packets between the TUN devices and the adapters, and attends to the process.
 * Each cabled port has an interface for the first key in its P_Key table, and a child for each
 * other partition that it is in.
 */
#include "daemon/ipoib/driver.h"

#include "base/sys.h"
#include "daemon/ipoib/netif.h"
#include "daemon/ipoib/protocol.h"
#include "daemon/ipoib/sockets.h"
#include "stack/stack.h"
#include "subnet/pkeys.h"

#include <libmnl/libmnl.h>
#include <poll.h>
#include <stdlib.h>

FAILURE(NO_INTERFACE, "ipoib_interface", "{host} lacks an interface: {cause}.");

/* How long `run` is kept waiting for a subnet manager that does not answer. */
#define READY_TIMEOUT (2 * SEC)

enum {
	ROUNDS_PER_POLL = 16
};

enum watched {
	WATCH_IPOIBD,
	WATCH_SUPERVISOR,
	WATCH_DOORBELL,
	WATCH_MONITOR,
	WATCH_FIXED, /* then the adapters, then the interfaces */
};

struct driver {
	struct stack stack;
	struct netif_host host;
	struct mnl_socket *monitor;
	struct process_hooks hooks;
	struct ipoib_adapter **adapters;
	size_t adapter_count;
	struct list netifs;
	struct pollfd *watched;
	int ipoibd, supervisor;
	uint32_t serial;
	nsec_t answer_by; /* NEVER unless the daemon is waiting */
	bool rescan, ending;
};

static const struct host *own_host(const struct driver *driver)
{
	return &driver->stack.fabric.hosts[driver->stack.process.host];
}

static void wake(struct netif_host *host, uint32_t other)
{
	ipoibd_send(container_of(host, struct driver, host)->ipoibd,
	            &(struct ipoibd_message){ .verb = IPOIBD_WAKE, .host = other }, NULL);
}

static void remove_netif(struct netif *netif)
{
	list_remove(&netif->link);
	netif_close(netif);
	free(netif);
}

static uint16_t first_pkey(const struct port *port)
{
	return (pkey_partition(port->pkeys[0]) ?: PKEY_DEFAULT_PARTITION) | PKEY_FULL;
}

static int ensure_netif(struct driver *driver, struct ipoib_adapter *adapter, uint32_t port,
                        uint16_t pkey, struct error *err)
{
	list_for_each(const struct netif, netif, &driver->netifs, link)
		if (netif->port == port && netif->pkey == pkey)
			return 0;
	struct netif *netif = malloc(sizeof(*netif));

	if (!netif)
		return fail(err, ENOMEM, "out of memory");
	*netif = (struct netif){ .host = &driver->host,
		                 .adapter = adapter,
		                 .port = port,
		                 .pkey = pkey,
		                 .child = pkey != first_pkey(&driver->stack.fabric.ports[port]) };
	const int result = netif_open(netif, err);

	if (result)
		free(netif);
	else
		list_append(&driver->netifs, &netif->link);
	return result;
}

static int ensure_adapter(struct driver *driver, uint32_t node, struct ipoib_adapter **adapter,
                          struct error *err)
{
	struct stack *stack = &driver->stack;
	const struct ipoib_services services = { &stack->process, stack->hca, stack->cm,
		                                 stack->sa };
	const int result = *adapter ? 0 : ipoib_adapter_open(&services, node, adapter);

	return result ? fail(err, -result,
	                     "the IPoIB driver of %s cannot get its queues and buffers: %s; "
	                     "`softband why` may say more, or enlarge /dev/shm",
	                     own_host(driver)->name, strerror(-result))
	              : 0;
}

static int ensure_port(struct driver *driver, struct ipoib_adapter **adapter, uint32_t index,
                       struct error *err)
{
	const struct port *port = &driver->stack.fabric.ports[index];
	int result = ensure_adapter(driver, port->node, adapter, err)
	                     ?: ensure_netif(driver, *adapter, index, first_pkey(port), err);

	for (size_t i = 1; !result && i < PKEY_TABLE_SIZE; i++)
		if (pkey_partition(port_pkey_at(port, i)))
			result = ensure_netif(driver, *adapter, index,
			                      port_pkey_at(port, i) | PKEY_FULL, err);
	return result;
}

/* Makes the interfaces match the ports' P_Key tables. */
static int rescan(struct driver *driver, struct error *err)
{
	const struct fabric *fabric = &driver->stack.fabric;
	struct ipoib_adapter **adapter = driver->adapters;
	int result = 0;

	driver->rescan = false;
	list_for_each(struct netif, netif, &driver->netifs, link) {
		const struct port *port = &fabric->ports[netif->port];

		if (netif->child == (netif->pkey == first_pkey(port)) ||
		    (netif->child && !port_pkey(port, netif->pkey)))
			remove_netif(netif);
		else
			netif_forecast(netif);
	}
	for (uint32_t node = own_host(driver)->first_adapter; node != NO_INDEX;
	     node = fabric->nodes[node].next_adapter, adapter++) {
		const uint32_t first = fabric->nodes[node].first_port;

		for (uint32_t port = first + 1; port <= first + fabric->nodes[node].port_count;
		     port++)
			if (!result && fabric->ports[port].address)
				result = ensure_port(driver, adapter, port, err);
	}
	return result;
}

static void on_news(struct process_hooks *hooks, enum process_news news UNUSED)
{
	container_of(hooks, struct driver, hooks)->rescan = true;
}

static bool poll_adapters(const struct driver *driver)
{
	bool worked = false;

	for (size_t i = 0; i < driver->adapter_count; i++)
		worked |= driver->adapters[i] && ipoib_adapter_poll(driver->adapters[i]);
	return worked;
}

/* True if there may be more to do. */
static bool move_packets(struct driver *driver, nsec_t *wake_at)
{
	bool worked = true;

	for (unsigned round = 0; worked && round < ROUNDS_PER_POLL; round++) {
		*wake_at = NEVER;
		worked = poll_adapters(driver);
		list_for_each(struct netif, netif, &driver->netifs, link)
			worked |= netif_transmit(netif, wake_at);
	}
	for (size_t i = 0; !worked && i < driver->adapter_count; i++)
		if (driver->adapters[i])
			ipoib_adapter_arm(driver->adapters[i]);
	return worked || poll_adapters(driver);
}

static void answer_if_ready(struct driver *driver)
{
	if (driver->answer_by == NEVER || driver->rescan)
		return;
	list_for_each(const struct netif, netif, &driver->netifs, link)
		if (ipoib_is_joining(netif->interface) && clock_now() < driver->answer_by)
			return;
	driver->answer_by = NEVER;
	ipoibd_send(driver->ipoibd,
	            &(struct ipoibd_message){ .verb = IPOIBD_READY, .serial = driver->serial },
	            NULL);
}

static void read_ipoibd(struct driver *driver)
{
	struct ipoibd_message message;

	driver->ending |= !ipoibd_receive(driver->ipoibd, &message, NULL);
	if (driver->ending)
		return;
	driver->serial = message.serial;
	driver->answer_by = MIN(driver->answer_by, clock_now() + READY_TIMEOUT);
	list_for_each(struct netif, netif, &driver->netifs, link)
		netif_read_addresses(netif);
}

static void read_kernel(struct driver *driver)
{
	/* All else is read afresh, but a device that went down and up has lost its routes. */
	for (int down; (down = netlink_next_down(driver->monitor)) != -EAGAIN;)
		list_for_each(struct netif, netif, &driver->netifs, link)
			if (down < 0 || (unsigned)down == netif->index)
				netif->up = false;
	list_for_each(struct netif, netif, &driver->netifs, link)
		netif_read_addresses(netif);
}

static void wait_for_work(struct driver *driver, nsec_t pause)
{
	struct pollfd *watched = driver->watched, *next = watched + WATCH_FIXED;
	const struct timespec timeout = clock_timespec(pause);

	for (size_t i = 0; i < driver->adapter_count; i++)
		*next++ = (struct pollfd){ driver->adapters[i]
			                           ? ipoib_adapter_descriptor(driver->adapters[i])
			                           : -1,
			                   POLLIN, 0 };
	/* One that is still readable is waiting for room. */
	list_for_each(const struct netif, netif, &driver->netifs, link)
		*next++ = (struct pollfd){ netif->tun, netif->readable ? 0 : POLLIN, 0 };
	if (ppoll(watched, (nfds_t)(next - watched), pause == NEVER ? NULL : &timeout, NULL) <= 0)
		return;
	driver->ending = watched[WATCH_SUPERVISOR].revents;
	if (watched[WATCH_DOORBELL].revents)
		process_woken(&driver->stack.process);
	if (watched[WATCH_MONITOR].revents)
		read_kernel(driver);
	if (watched[WATCH_IPOIBD].revents)
		read_ipoibd(driver);
	next = watched + WATCH_FIXED;
	for (size_t i = 0; i < driver->adapter_count; i++)
		if (next++->revents)
			ipoib_adapter_acknowledge(driver->adapters[i]);
	list_for_each(struct netif, netif, &driver->netifs, link) {
		netif->readable |= next->revents & POLLIN;
		/* Someone has deleted the device. */
		if (next++->revents & POLLERR) {
			remove_netif(netif);
			driver->rescan = true;
		}
	}
}

static void run_once(struct driver *driver)
{
	struct process *process = &driver->stack.process;
	nsec_t wake_at = NEVER;
	struct error err;

	process_service(process);
	if (driver->rescan && rescan(driver, &err))
		journal_add(process->fabric, process->host, NO_INTERFACE, err.text);
	const bool busy = move_packets(driver, &wake_at);

	answer_if_ready(driver);
	nsec_t pause = busy || driver->rescan ? 0 : process_idle(process);

	wake_at = MIN(wake_at, driver->answer_by);
	if (pause && wake_at != NEVER) {
		const nsec_t now = clock_now();

		pause = MIN(pause, MAX(wake_at, now) - now);
	}
	wait_for_work(driver, pause);
}

static int make_tables(struct driver *driver, struct error *err)
{
	const struct fabric *fabric = &driver->stack.fabric;
	size_t count = WATCH_FIXED;

	for (uint32_t node = own_host(driver)->first_adapter; node != NO_INDEX;
	     node = fabric->nodes[node].next_adapter) {
		driver->adapter_count++;
		count += 1 + fabric->nodes[node].port_count * (size_t)PKEY_TABLE_SIZE;
	}
	driver->adapters = calloc(driver->adapter_count + 1, sizeof(*driver->adapters));
	driver->watched = calloc(count, sizeof(*driver->watched));
	if (!driver->adapters || !driver->watched)
		return fail(err, ENOMEM, "out of memory");
	driver->watched[WATCH_IPOIBD] = (struct pollfd){ driver->ipoibd, POLLIN, 0 };
	driver->watched[WATCH_SUPERVISOR] = (struct pollfd){ driver->supervisor, POLLRDHUP, 0 };
	driver->watched[WATCH_DOORBELL] =
		(struct pollfd){ process_doorbell(&driver->stack.process), POLLIN, 0 };
	driver->watched[WATCH_MONITOR] =
		(struct pollfd){ mnl_socket_get_fd(driver->monitor), POLLIN, 0 };
	return 0;
}

static int start(struct driver *driver, int directory, const char *host, struct error *err)
{
	driver->supervisor = stack_join_alone(&driver->stack, directory, host, err);
	if (driver->supervisor < 0)
		return driver->supervisor;
	process_lock(&driver->stack.process);
	process_add_hooks(&driver->stack.process, &driver->hooks);
	driver->host = (struct netif_host){ &driver->stack.fabric, netlink_open(false), wake };
	driver->monitor = netlink_open(true);
	const int result = driver->host.netlink && driver->monitor
	                           ? netlink_start_loopback(driver->host.netlink)
	                           : -errno;

	if (result)
		return fail(err, -result, "--ipoib cannot configure its network namespace: %s. %s",
		            strerror(-result), NAMESPACE_CURE);
	return make_tables(driver, err) ?: rescan(driver, err);
}

int driver_run(int directory, const char *host, int ipoibd, bool restarted)
{
	static struct driver driver = { .hooks.tell = on_news, .answer_by = NEVER };
	struct ipoibd_message failure = { .verb = IPOIBD_FAILED };

	driver.ipoibd = ipoibd;
	list_init(&driver.netifs);
	if (start(&driver, directory, host, &failure.error)) {
		ipoibd_send(ipoibd, &failure, NULL);
		return EXIT_FAILURE;
	}
	const struct process *process = &driver.stack.process;

	/* The addresses and routes that programs had added went with the last driver's devices. */
	if (restarted)
		sockets_abort_unroutable(process->fabric, process->host, "its driver was killed");
	while (!driver.ending)
		run_once(&driver);
	process_at_exit(&driver.stack.process);
	list_for_each(const struct netif, netif, &driver.netifs, link)
		sys_close(netif->tun);
	sockets_abort_unroutable(process->fabric, process->host,
	                         "the fabric or its IPoIB daemon has ended");
	return EXIT_SUCCESS;
}
