/* An interface's life: its QP, its place on the link, and its settings. */
#include "ulp/ipoib/interface.h"

#include "base/text.h"
#include "subnet/address.h"
#include "subnet/pkeys.h"
#include "subnet/settings.h"

#include <errno.h>
#include <stdlib.h>

FAILURE(ADDRESS_NOT_SHARED, "ipoib_limit",
        "has the address {address}, but the RDMA CM will not find it, because the fabric has "
        "{limit} "
        "added addresses already. Remove some.");
FAILURE(TOO_MANY_ADDRESSES, "ipoib_limit",
        "has {count} addresses, and answers for only the first {limit}.");
FAILURE(INTERFACE_FAILED, "{failure:kind}", "{interface} on {host} {failure}");

enum {
	USUAL_DATAGRAM_MTU = 2048 - IPOIB_HEADER
};

static struct ipoib_settings settings_of(const struct host *host)
{
	return (struct ipoib_settings){ setting_get(host, SETTING_IPOIB_CONNECTED),
		                        (uint32_t)setting_get(host, SETTING_IPOIB_MTU),
		                        (uint32_t)setting_get(host, SETTING_IPOIB_MIN_MTU) };
}

uint32_t ipoib_expected_mtu(const struct host *ours, const struct host *theirs,
                            uint32_t datagram_mtu)
{
	const struct ipoib_settings a = settings_of(ours), b = settings_of(theirs);
	const uint32_t mtu = MIN(a.mtu, b.mtu);

	return a.connected && b.connected && mtu >= MAX(a.min_mtu, b.min_mtu) ? mtu : datagram_mtu;
}

void interface_report(const struct ipoib *interface, struct failure failure)
{
	journal_add(interface->process->fabric, interface->process->host, INTERFACE_FAILED, failure,
	            interface->report->name);
}

void interface_review_by(struct ipoib *interface, nsec_t deadline)
{
	if (deadline >= interface->review_at)
		return;
	interface->review_at = deadline;
	process_set_timer(interface->process, &interface->review, deadline);
}

static void review(struct timer *timer)
{
	struct ipoib *interface = container_of(timer, struct ipoib, review);
	const nsec_t now = interface_now(interface);

	interface->review_at = NEVER;
	multicast_review(interface, now);
	neighbours_review(interface, now);
	peers_review(interface, now);
}

static void announce(struct ipoib *interface)
{
	for (size_t i = 0; interface->state.carrier && i < interface->local_count; i++)
		neighbours_announce(interface, &interface->locals[i].address);
}

static void publish(struct ipoib *interface)
{
	struct ipoib_report *report = interface->report;
	struct ipoib_state *state = &interface->state;
	const bool connected = interface->settings.connected;

	state->mtu = MAX(connected ? interface->settings.mtu : 0, state->datagram_mtu);
	interface->link.flags = connected ? IPOIB_FLAG_RC : 0;
	interface->link.gid = port_gid(interface->port);
	connections_listen(interface, connected && state->carrier);
	report->carrier = state->carrier;
	report->connected_mode = connected;
	report->mtu = state->mtu;
	report->datagram_mtu = state->datagram_mtu;
	report->link = interface->link;
	port_host(interface->process->fabric, interface->port_index)->sysfs_epoch = 0;
	interface->upper->state_changed(interface->upper, state);
	announce(interface);
}

static int start_qp(struct ipoib *interface)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} STEPS[] = {
		{ IBV_QPS_RESET, 0 },
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY },
		{ IBV_QPS_RTR, 0 },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN },
	};
	struct ibv_qp_attr attr = { .pkey_index = port_pkey_index(interface->port, interface->pkey),
		                    .port_num = interface->port->number,
		                    .qkey = multicast_link(interface)->qkey };
	int result = 0;

	for (size_t i = 0; !result && i < ARRAY_SIZE(STEPS); i++) {
		attr.qp_state = STEPS[i].state;
		result = qp_modify(interface->endpoint->qp, &attr, IBV_QP_STATE | STEPS[i].mask);
	}
	return result;
}

void interface_restart_qp(struct ipoib *interface)
{
	const struct group *link = multicast_link(interface);

	if (!link)
		return;
	if (start_qp(interface)) {
		multicast_lose_link(interface);
	} else if (!interface->state.carrier) {
		interface->state.tried = interface->state.carrier = true;
		interface->state.datagram_mtu = link->mtu - IPOIB_HEADER;
		multicast_update(interface);
		publish(interface);
	}
}

static void remove_all_peers(struct ipoib *interface)
{
	list_for_each(struct peer, peer, &interface->peers, in_interface) {
		backlog_drop(&peer->backlog, false);
		connections_close(peer, false);
		peer_release(peer);
	}
	neighbours_clear(interface);
}

/* The QP's keys depend on the group, and it can change them only once it has settled. */
void interface_link_changed(struct ipoib *interface, bool joined)
{
	if (joined) {
		endpoint_repair(interface->endpoint);
		return;
	}
	interface->state.tried = true;
	interface->state.carrier = false;
	remove_all_peers(interface);
	publish(interface);
}

static void apply_settings(struct ipoib *interface)
{
	const struct ipoib_settings old = interface->settings, new = settings_of(interface->host);

	if (old.connected == new.connected && old.mtu == new.mtu &&old.min_mtu == new.min_mtu)
		return;
	interface->settings = new;
	list_for_each(struct peer, peer, &interface->peers, in_interface) {
		if (!new.connected || old.mtu != new.mtu ||
		    (peer->active && peer->active->mtu < new.min_mtu))
			connections_close(peer, true);
		peer_renew(peer);
	}
	publish(interface);
}

static void on_process_news(struct process_hooks *hooks, enum process_news news)
{
	struct ipoib *interface = container_of(hooks, struct ipoib, hooks);

	if (news != NEWS_CONFIG_CHANGED)
		return;
	apply_settings(interface);
	multicast_retry_now(interface);
	interface_review_by(interface, interface_now(interface));
}

static int open_report(struct ipoib *interface, const char *name)
{
	struct ipoib_report *report = pool_claim(&interface->process->fabric->segment, POOL_IPOIB,
	                                         sizeof(*report), interface->process->handle);

	if (!report)
		return -ENOMEM;
	memset(report->name, 0, sizeof(*report) - offsetof(struct ipoib_report, name));
	text_copy(report->name, sizeof(report->name), name);
	report->port = interface->port_index;
	report->pkey = interface->pkey;
	report->ready = record_handle(&report->record);
	interface->report = report;
	return 0;
}

int ipoib_open(struct ipoib_adapter *adapter, uint32_t port, uint16_t pkey, const char *name,
               struct ipoib_upper *upper, struct ipoib **opened)
{
	const struct fabric *fabric = adapter->fabric;
	struct ipoib *interface = malloc(sizeof(*interface));

	if (!interface)
		return -ENOMEM;
	*interface = (struct ipoib){
		.adapter = adapter,
		.upper = upper,
		.process = adapter->services.process,
		.host = port_host(fabric, port),
		.port = &fabric->ports[port],
		.port_index = port,
		.pkey = pkey | PKEY_FULL,
		.settings = settings_of(port_host(fabric, port)),
		.state.datagram_mtu = USUAL_DATAGRAM_MTU,
		.hooks.tell = on_process_news,
		.review.expired = review,
		.review_at = NEVER,
		.fragment_id = (uint32_t)process_random(adapter->services.process),
	};
	list_init(&interface->groups);
	list_init(&interface->peers);
	list_init(&interface->neighbours);
	for (size_t i = 0; i < NEIGHBOUR_BUCKETS; i++)
		list_init(&interface->buckets[i]);
	process_add_hooks(interface->process, &interface->hooks);
	if (open_report(interface, name) ||
	    !(interface->endpoint = endpoint_open(interface, true)) || multicast_open(interface)) {
		ipoib_close(interface);
		return -ENOMEM;
	}
	interface->link.qpn = interface->endpoint->qpn;
	publish(interface);
	*opened = interface;
	return 0;
}

/* Lets the RDMA CM find the addresses that a user has added, and no longer those removed. */
static void share_addresses(const struct ipoib *interface)
{
	const struct fabric *fabric = interface->process->fabric;
	const uint32_t port = (uint32_t)(interface->port - fabric->ports);
	const uint16_t pkey = strchr(interface->report->name, '.') ? interface->pkey : 0;
	bool shared[LOCALS_MAX] = { false };

	address_for_each_change(change, cursor, fabric)
	{
		size_t i = 0;

		if (change.port != port || change.address.pkey != pkey)
			continue;
		while (i < interface->local_count &&
		       memcmp(&interface->locals[i].address, &change.address.ip,
		              sizeof(struct gid)) != 0)
			i++;
		if (i < interface->local_count)
			shared[i] = true;
		else
			address_change_undo(fabric, cursor);
	}
	for (size_t i = 0; i < interface->local_count; i++) {
		const struct ipoib_local *local = &interface->locals[i];
		const struct address_change change = {
			{ gid_from_ipv6(&local->address), local->prefix, pkey }, .port = port
		};

		if (!shared[i] && !gid_is_link_local(&change.address.ip) &&
		    port_by_default_address(fabric, &local->address) == NO_INDEX &&
		    address_change_add(fabric, &change))
			interface_report(interface, failure(ADDRESS_NOT_SHARED,
			                                    gid_text(&change.address.ip).text,
			                                    ADDRESS_CHANGES_MAX));
	}
}

void ipoib_close(struct ipoib *interface)
{
	interface->state.carrier = false;
	connections_listen(interface, false);
	remove_all_peers(interface);
	multicast_close(interface);
	if (interface->endpoint)
		endpoint_close(interface->endpoint);
	endpoints_forget(interface->adapter, interface);
	process_cancel_timer(interface->process, &interface->review);
	list_remove(&interface->hooks.link);
	if (interface->report) {
		interface->local_count = 0;
		share_addresses(interface);
		pool_release(&interface->process->fabric->segment, POOL_IPOIB,
		             &interface->report->record);
	}
	free(interface->listened);
	free(interface);
}

bool interface_has_address(const struct ipoib *interface, const struct in6_addr *address)
{
	for (size_t i = 0; i < interface->local_count; i++)
		if (ip_equal(&interface->locals[i].address, address))
			return true;
	return false;
}

void ipoib_set_addresses(struct ipoib *interface, const struct ipoib_local *addresses, size_t count)
{
	bool any_new = false;

	if (count > LOCALS_MAX)
		interface_report(interface, failure(TOO_MANY_ADDRESSES, count, LOCALS_MAX));
	count = MIN(count, LOCALS_MAX);
	for (size_t i = 0; i < count; i++)
		any_new |= !interface_has_address(interface, &addresses[i].address);
	for (size_t i = 0; i < count; i++)
		interface->locals[i] = addresses[i];
	interface->local_count = count;
	share_addresses(interface);
	multicast_update(interface);
	if (any_new)
		announce(interface);
}

void ipoib_set_groups(struct ipoib *interface, const struct in6_addr *groups, size_t count)
{
	struct in6_addr *copy = calloc(count + 1, sizeof(*copy));

	if (!copy)
		return;
	for (size_t i = 0; i < count; i++)
		copy[i] = groups[i];
	free(interface->listened);
	interface->listened = copy;
	interface->listened_count = count;
	multicast_update(interface);
}

/* clang-format off */
const struct setting_definition ipoib_setting_definitions[] = {
	{ SETTING_IPOIB_CONNECTED, "ipoib.mode", TAKES_WORD, true, "connected or datagram",
	  .words = { { "connected", true }, { "datagram", false } } },
	{ SETTING_IPOIB_MTU, "ipoib.mtu", TAKES_SIZE, IPOIB_MTU_MAX, "2044 to 65520",
	  .min = IPOIB_MTU_MIN, .max = IPOIB_MTU_MAX },
	{ SETTING_IPOIB_MIN_MTU, "ipoib.min_mtu", TAKES_NUMBER, 0, "0 to 65520", .max = IPOIB_MTU_MAX },
	{ SETTING_IPOIB_IDLE, "ipoib.idle_time", UP_TO_A_DAY(120 * SEC) },
	{ 0 },
};
/* clang-format on */
