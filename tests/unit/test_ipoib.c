/* The IPoIB driver: modes, fallback and limits, in virtual time. */
#include "link/fault.h"
#include "report/journal.h"
#include "stack/settings.h"
#include "support/faults.h"
#include "support/ipoib_rig.h"
#include "transport/qp.h"
#include "transport/receive_queue.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <stdlib.h>

#define RIG(state)                                                                                 \
	struct ipoib_rig *rig = *(state);                                                          \
	struct ipoib_node *n1 UNUSED = &rig->nodes[1], *n2 UNUSED = &rig->nodes[2],                \
			      *n3 UNUSED = &rig->nodes[3]

static void assert_use(const struct ipoib_node *node, uint32_t other, enum ipoib_use use,
                       uint32_t mtu, enum ipoib_fallback fallback)
{
	const struct ipoib_row *row = node_row(node, other);

	assert_int_equal(row->use, use);
	assert_int_equal(row->mtu, mtu);
	assert_int_equal(row->fallback, fallback);
}

static void set(struct ipoib_rig *rig, const char *host, const char *assignment)
{
	sim_set(rig->sim, host, assignment);
	ipoib_rig_run(rig, 0);
}

static void exchange(struct ipoib_rig *rig, uint32_t from, uint32_t to)
{
	node_forget_arrivals(&rig->nodes[to]);
	node_send(&rig->nodes[from], to, 100);
	ipoib_rig_run(rig, 0);
	assert_int_equal(rig->nodes[to].arrival_count, 1);
}

static void add_fault(struct ipoib_rig *rig, enum fault_action action, enum fault_kind kind,
                      double rate)
{
	fault_everywhere(&rig->sim->fabric,
	                 (struct fault_rule){ .action = action, .kind = kind, .rate = rate });
}

static size_t failures_noted(const struct ipoib_rig *rig)
{
	static struct journal_entry entries[JOURNAL_ENTRIES];

	return journal_read(rig->sim->fabric.segment.journal, entries);
}

static struct peer *only_peer(const struct ipoib_node *node)
{
	assert_int_equal(node->interface->peer_count, 1);
	return container_of(node->interface->peers.next, struct peer, in_interface);
}

static void one_connection_serves_both_ways_at_the_smaller_mtu(void **state)
{
	RIG(state);
	set(rig, "n2", "ipoib.mtu=32768");
	node_send(n1, 2, 32768);
	ipoib_rig_run(rig, 0);
	const struct ip_packet sent =
		udp_packet(node_address(1, false), node_address(2, false), 32768, 0);

	assert_int_equal(n2->arrivals[0].length, sent.length);
	assert_memory_equal(n2->arrivals[0].bytes, sent.bytes, sent.length);
	exchange(rig, 2, 1);
	assert_use(n1, 2, IPOIB_USE_CONNECTED, 32768, FALLBACK_NONE);
	assert_use(n2, 1, IPOIB_USE_CONNECTED, 32768, FALLBACK_NONE);
	assert_int_equal(n1->told_mtu, 32768);
	assert_int_equal(cm_totals(&rig->sim->fabric, NO_INDEX).established, 2);
	assert_int_equal(failures_noted(rig), 0);
}

static void idle_connections_close_and_then_no_timer_runs(void **state)
{
	RIG(state);
	exchange(rig, 1, 2);
	ipoib_rig_run(rig, 119 * SEC);
	assert_use(n1, 2, IPOIB_USE_CONNECTED, 65520, FALLBACK_NONE);
	ipoib_rig_run(rig, 60 * SEC);
	assert_use(n1, 2, IPOIB_USE_IDLE, 0, FALLBACK_NONE);
	assert_int_equal(cm_totals(&rig->sim->fabric, NO_INDEX).established, 0);
	assert_int_equal(process_deadline(&n1->stack->process), NEVER);
	exchange(rig, 1, 2);
	assert_use(n1, 2, IPOIB_USE_CONNECTED, 65520, FALLBACK_NONE);
}

static void no_idle_time_is_too_short_for_a_packet(void **state)
{
	RIG(state);
	set(rig, "n1", "ipoib.idle_time=0");
	set(rig, "n2", "ipoib.idle_time=0");
	exchange(rig, 1, 2);
	ipoib_rig_run(rig, SEC);
	assert_use(n1, 2, IPOIB_USE_IDLE, 0, FALLBACK_NONE);
	assert_int_equal(node_counter(n1, IPOIB_CONNECTIONS), 1);
}

static void a_connected_peer_that_gives_up_its_address_is_missed(void **state)
{
	RIG(state);
	exchange(rig, 1, 2);
	ipoib_set_addresses(n2->interface, NULL, 0);
	for (unsigned second = 0; second < 40; second++) {
		node_send(n1, 2, 100);
		ipoib_rig_run(rig, SEC);
	}
	assert_in_range(node_counter(n1, IPOIB_UNREACHABLE), 1, 10);
	assert_int_equal(failures_noted(rig), 1);
}

static void crossing_reqs_leave_the_larger_addresss_connection(void **state)
{
	RIG(state);
	exchange(rig, 1, 2);
	ipoib_rig_run(rig, 200 * SEC);
	node_forget_arrivals(n2);
	node_send(n1, 2, 5000);
	node_send(n2, 1, 5000);
	ipoib_rig_run(rig, 0);
	assert_int_equal(node_counter(n1, IPOIB_CROSSINGS) + node_counter(n2, IPOIB_CROSSINGS), 2);
	assert_int_equal(n1->arrival_count + n2->arrival_count, 2);
	assert_int_equal(cm_totals(&rig->sim->fabric, NO_INDEX).established, 2);
	assert_true(ipoib_address_compare(&n2->interface->link, &n1->interface->link) > 0);
	assert_int_equal(cm_counter(&rig->sim->fabric, 1, CM_COUNT_ESTABLISHED), 2);
	assert_int_equal(only_peer(n1)->active->state, CONNECTION_OPEN);
	assert_int_equal(node_counter(n1, IPOIB_FALLBACKS) + node_counter(n2, IPOIB_FALLBACKS), 0);
	assert_int_equal(failures_noted(rig), 0);
}

/* n2 plays Linux: it has only that service ID, and sends only on what it has opened. */
static void linux_gets_a_connection_each_way(void **state)
{
	RIG(state);
	struct ipoib_listener *listeners = n2->interface->listeners;

	cm_unlisten(listeners[IPOIB_RFC].listener);
	listeners[IPOIB_RFC].listener = NULL;
	exchange(rig, 1, 2);
	assert_int_equal(cm_counter(&rig->sim->fabric, 0, CM_COUNT_REQS_SENT), 2);
	const struct connection *outward = only_peer(n1)->active;

	exchange(rig, 2, 1);
	assert_int_equal(n1->interface->connection_count, 2);
	assert_ptr_equal(only_peer(n1)->active, outward);
	assert_int_equal(node_counter(n1, IPOIB_RECEIVED_CONNECTED), 1);
	assert_int_equal(failures_noted(rig), 0);
}

static void a_refusal_loses_nothing_and_is_tried_again(void **state)
{
	RIG(state);
	set(rig, "n2", "ipoib.min_mtu=32768");
	set(rig, "n1", "ipoib.mtu=32767");
	for (uint32_t i = 0; i < 100; i++)
		node_send(n1, 2, 100 + i);
	ipoib_rig_run(rig, 0);
	for (uint32_t i = 0; i < 100; i++)
		assert_int_equal(n2->arrivals[i].length, 100 + i);
	assert_use(n1, 2, IPOIB_USE_DATAGRAM, 2044, FALLBACK_REFUSED);
	assert_use(n2, 1, IPOIB_USE_DATAGRAM, 2044, FALLBACK_BELOW_MINIMUM);
	for (unsigned tenth = 0; tenth < 100; tenth++) {
		exchange(rig, 1, 2);
		ipoib_rig_run(rig, 100 * MSEC);
	}
	/* At 0, 1, 3 and 7 seconds. */
	assert_int_equal(cm_counter(&rig->sim->fabric, 0, CM_COUNT_REQS_SENT), 4);
	set(rig, "n2", "ipoib.min_mtu=32767");
	exchange(rig, 1, 2);
	assert_use(n1, 2, IPOIB_USE_CONNECTED, 32767, FALLBACK_NONE);
}

static void any_lost_cm_message_loses_nothing(void **state)
{
	static const enum fault_kind KINDS[] = { KIND_CM_REQ, KIND_CM_REP, KIND_CM_RTU };
	RIG(state);

	for (uint32_t i = 0; i < ARRAY_SIZE(KINDS); i++) {
		add_fault(rig, FAULT_DROP, KINDS[i], 1);
		node_send(n1, 2 + i, 2000);
		ipoib_rig_run(rig, 30 * SEC);
		assert_int_equal(rig->nodes[2 + i].arrival_count, 1);
		assert_int_equal(node_row(n1, 2 + i)->use, KINDS[i] == KIND_CM_RTU
		                                                   ? IPOIB_USE_CONNECTED
		                                                   : IPOIB_USE_DATAGRAM);
		faults_clear(&rig->sim->fabric);
		exchange(rig, 1, 2 + i);
		assert_use(n1, 2 + i, IPOIB_USE_CONNECTED, 65520, FALLBACK_NONE);
	}
}

static void too_big_is_fragmented_or_returned_with_the_figure(void **state)
{
	RIG(state);
	set(rig, "n2", "ipoib.mtu=9000");
	node_send(n1, 2, 20000);
	ipoib_rig_run(rig, 0);
	assert_int_equal(n2->arrival_count, 3);
	for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
		struct ip_packet packet =
			udp_packet(node_address(1, ipv6), node_address(2, ipv6), 100, 0);

		assert_true(node_send_packet(n1, &packet));
		ipoib_rig_run(rig, 0);
		packet = udp_packet(node_address(1, ipv6), node_address(2, ipv6), 9001, 0);
		if (!ipv6)
			((struct iphdr *)packet.bytes)->frag_off = htobe16(IP_DF);
		assert_true(node_send_packet(n1, &packet));
		assert_int_equal(n1->arrival_count, 1 + ipv6);
		const struct icmp6_hdr *error =
			(const struct icmp6_hdr *)(n1->arrivals[ipv6].bytes + (ipv6 ? 40 : 20));

		assert_int_equal(error->icmp6_type, ipv6 ? ICMP6_PACKET_TOO_BIG : ICMP_UNREACH);
		assert_int_equal(be32toh(error->icmp6_mtu), 9000);
	}
}

static void a_restarted_peer_is_found_again(void **state)
{
	RIG(state);
	for (int datagram = 0; datagram <= 1; datagram++) {
		set(rig, "n2", datagram ? "ipoib.mode=datagram" : "ipoib.mode=connected");
		exchange(rig, 1, 2);
		ipoib_rig_restart(rig, 2);
		ipoib_rig_run(rig, 0);
		exchange(rig, 1, 2);
	}
	/* Also if its announcement is lost. */
	ipoib_rig_restart(rig, 2);
	add_fault(rig, FAULT_DROP, KIND_SEND, 1);
	ipoib_rig_run(rig, 5 * SEC);
	faults_clear(&rig->sim->fabric);
	node_send(n1, 2, 100);
	ipoib_rig_run(rig, 0);
	exchange(rig, 1, 2);
}

static void a_stopped_peer_holds_up_nobody_else(void **state)
{
	RIG(state);
	exchange(rig, 1, 2);
	exchange(rig, 1, 3);
	const struct ip_packet packet =
		udp_packet(node_address(1, false), node_address(2, false), 60000, 0);

	n2->stopped = true;
	while (node_send_packet(n1, &packet))
		continue;
	ipoib_rig_run(rig, 25 * MSEC);
	for (unsigned i = 0; i < 100; i++)
		assert_true(node_send_packet(n1, &packet));
	assert_in_range(n1->interface->backlog_size, 1, BACKLOG_MAX);
	assert_in_range(node_counter(n1, IPOIB_QUEUE_DROPS), 80, 100);
	exchange(rig, 1, 3);
	ipoib_rig_run(rig, 3 * SEC);
	assert_use(n1, 2, IPOIB_USE_DATAGRAM, 2044, FALLBACK_BROKEN);
	assert_int_equal(n1->adapter->free_buffers, SEND_BUFFERS);
}

static void the_table_and_its_queues_are_bounded(void **state)
{
	RIG(state);
	n2->stopped = n3->stopped = rig->nodes[4].stopped = true;
	for (uint32_t address = 100; address < 100 + IPOIB_NEIGHBOURS_MAX + 50; address++)
		node_send(n1, address, 20000);
	assert_int_equal(node_counter(n1, IPOIB_EVICTIONS), 50);
	assert_in_range(n1->interface->backlog_size, BACKLOGS_MAX / 2, BACKLOGS_MAX);
	ipoib_rig_run(rig, 4 * SEC);
	assert_int_equal(n1->interface->backlog_size, 0);
	assert_true(list_empty(&n1->interface->neighbours));
	assert_int_equal(n1->arrival_count, node_counter(n1, IPOIB_UNREACHABLE));
	assert_in_range(n1->arrival_count, 100, IPOIB_ARRIVALS);
}

static void inject(struct ipoib_rig *rig, uint16_t type, uint8_t *bytes, size_t size)
{
	struct ipoib *interface = rig->nodes[1].interface;
	struct peer *peer = only_peer(&rig->nodes[1]);
	const struct destination to = { peer->ah, peer->link.qpn, multicast_link(interface)->qkey };

	endpoint_send_small(interface->endpoint, &to, type, &(struct iovec){ bytes, size });
	ipoib_rig_run(rig, 0);
}

static void malformed_frames_are_counted_and_dropped(void **state)
{
	RIG(state);
	_Alignas(uint32_t) uint8_t bytes[DISCOVERY_MAX];
	struct discovery question = { .question = true,
		                      .link = n3->interface->link,
		                      .sender = node_address(9, false),
		                      .target = node_address(2, false) };

	exchange(rig, 1, 2);
	uint8_t *packet = udp_packet(node_address(1, false), node_address(2, false), 60, 0).bytes;

	for (size_t size = 0; size < 60; size++)
		inject(rig, ETHERTYPE_IP, packet, size);
	inject(rig, ETHERTYPE_IPV6, packet, 60);
	inject(rig, ETHERTYPE_VLAN, packet, 60);
	assert_int_equal(node_counter(n2, IPOIB_MALFORMED_FRAMES), 62);
	for (size_t size = discovery_encode(&question, bytes); size-- > 0;)
		inject(rig, ETHERTYPE_ARP, bytes, size);
	question.sender = node_address(9, true);
	question.target = node_address(2, true);
	discovery_encode(&question, bytes);
	bytes[DISCOVERY_MAX - 1] ^= 1;
	inject(rig, ETHERTYPE_IPV6, bytes, DISCOVERY_MAX);
	assert_int_equal(node_counter(n2, IPOIB_MALFORMED_DISCOVERY), IPOIB_ARP_SIZE + 1);
	assert_int_equal(n2->arrival_count, 1);
	assert_int_equal(n2->interface->peer_count, 1);
}

struct caller {
	struct cm_client client;
	int refusal;
};

static void note_refusal(struct cm_client *client, const struct cm_event *event)
{
	container_of(client, struct caller, client)->refusal =
		event->kind == CM_EVENT_REJECTED ? event->status : -1;
}

static void malformed_private_data_is_counted_and_refused(void **state)
{
	static const uint8_t DATA[][IPOIB_OFFER_SIZE] = { { 0 },
		                                          { 0, 0, 0, 9, 0, 0, 0, 4 },
		                                          { 0, 0xff, 0xff, 0xff, 0, 0, 8, 0 } };
	RIG(state);

	exchange(rig, 1, 2);
	for (size_t i = 0; i < ARRAY_SIZE(DATA); i++) {
		struct caller caller = { .client.event = note_refusal };
		const struct cm_request request = {
			.port = n1->interface->port_index,
			.service_id = ipoib_service_id(IPOIB_RFC, n2->interface->link.qpn),
			.qp_type = IBV_QPT_RC,
			.path = only_peer(n1)->path,
			.offer = { .qpn = 0x999, .data = { DATA[i], sizeof(DATA[i]) } },
		};
		struct cm_id *id;

		assert_int_equal(cm_connect(n1->stack->cm, &request, &caller.client, &id), 0);
		ipoib_rig_run(rig, 0);
		assert_int_equal(caller.refusal, CM_REJ_CONSUMER);
		cm_destroy(id);
	}
	assert_int_equal(node_counter(n2, IPOIB_MALFORMED_PRIVATE_DATA), ARRAY_SIZE(DATA));
	assert_use(n2, 1, IPOIB_USE_CONNECTED, 65520, FALLBACK_NONE);
}

struct linux_caller {
	struct cm_client client;
	uint8_t reply[IPOIB_OFFER_SIZE];
};

static void note_reply(struct cm_client *client, const struct cm_event *event)
{
	assert_int_equal(event->kind, CM_EVENT_REPLY);
	memcpy(container_of(client, struct linux_caller, client)->reply, event->offer.data.bytes,
	       IPOIB_OFFER_SIZE);
}

/*
 * Linux's REQ has no retries. It may cross ours whatever the addresses, its data may come before
 * its RTU, and that RTU is empty.
 */
static void a_req_with_linuxs_values_is_served(void **state)
{
	RIG(state);
	const struct fault_rule lose_ours = { .action = FAULT_DROP,
		                              .kind = KIND_CM_REQ,
		                              .from = ports_of_host(1),
		                              .to = EVERY_PORT,
		                              .count = FAULT_ALWAYS,
		                              .rate = 1 };

	set(rig, "n2", "ipoib.mtu=9000");
	assert_int_equal(faults_add(&rig->sim->fabric, &lose_ours, NULL), 0);
	node_send(n2, 1, 100);
	ipoib_rig_run(rig, 0);
	assert_true(ipoib_address_compare(&n2->interface->link, &n1->interface->link) > 0);
	struct endpoint *endpoint = endpoint_open(n1->interface, false);
	const uint32_t data[] = { htobe32(n1->interface->link.qpn), htobe32(65524) };
	const uint32_t reply[] = { htobe32(n2->interface->link.qpn), htobe32(9004) };
	const struct cm_request request = {
		.port = n1->interface->port_index,
		.service_id = UINT64_C(0x1000000000000000) | n2->interface->link.qpn,
		.qp_type = IBV_QPT_RC,
		.path = only_peer(n1)->path,
		.offer = { .qpn = endpoint->qpn,
		           .responder_resources = 4,
		           .srq = true,
		           .data = { (const uint8_t *)data, sizeof(data) } },
	};
	struct linux_caller caller = { .client.event = note_reply };
	struct cm_id *id;
	int mask;

	assert_int_equal(cm_connect(n1->stack->cm, &request, &caller.client, &id), 0);
	ipoib_rig_run(rig, 0);
	assert_memory_equal(caller.reply, reply, sizeof(reply));
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		struct ibv_qp_attr attr = { .qp_state = next };

		assert_int_equal(cm_qp_attr(id, &attr, &mask), 0);
		assert_int_equal(qp_modify(endpoint->qp, &attr, mask), 0);
	}
	const struct ip_packet packet =
		udp_packet(node_address(1, false), node_address(2, false), 9000, 0);

	interface_transmit(endpoint, NULL, &packet, 9000);
	ipoib_rig_run(rig, 0);
	assert_int_equal(n2->arrival_count, 1);
	assert_int_equal(cm_establish(id, CM_NO_DATA), 0);
	ipoib_rig_run(rig, 0);
	assert_int_equal(node_counter(n2, IPOIB_CONNECTIONS), 1);
	assert_null(only_peer(n2)->active);
	cm_destroy(id);
	endpoint_close(endpoint);
}

static void disturb(struct ipoib_rig *rig, uint64_t random)
{
	static const char *const SETTINGS[] = { "ipoib.mode=datagram", "ipoib.mode=connected",
		                                "ipoib.mtu=4000",      "ipoib.mtu=65520",
		                                "ipoib.min_mtu=5000",  "ipoib.min_mtu=0",
		                                "port.mtu=1024",       "port.mtu=4096" };
	static const char *const HOSTS[] = { "n1", "n2", "n3", "n4" };
	const uint32_t host = (random >> 8) % IPOIB_HOSTS;
	const struct fault_rule error = { .action = FAULT_ERROR,
		                          .value = IBV_WC_LOC_PROT_ERR,
		                          .kind = random >> 16 & 1 ? KIND_RECV : KIND_ANY,
		                          .from = ports_of_host(host),
		                          .to = EVERY_PORT,
		                          .count = 1,
		                          .rate = 1 };

	if (random % 8 < 4)
		sim_set(rig->sim, HOSTS[host], SETTINGS[(random >> 16) % ARRAY_SIZE(SETTINGS)]);
	else if (random % 8 == 4)
		add_fault(rig, (enum fault_action)((random >> 16) % FAULT_DELAY), KIND_ANY, 0.2);
	else if (random % 8 == 5)
		faults_add(&rig->sim->fabric, &error, NULL);
	else if (random % 32 == 6)
		ipoib_rig_restart(rig, 1 + host);
	else
		faults_clear(&rig->sim->fabric);
}

/* Whatever happens, all is well again afterwards, and every buffer has come back. */
static void random_trouble_leaves_no_trace(void **state)
{
	static const char *const CALM[] = { "port.mtu=4096", "ipoib.mode=connected",
		                            "ipoib.min_mtu=0", "ipoib.mtu=60000" };
	RIG(state);
	const char *seed = getenv("SEED");
	uint64_t random = seed ? strtoull(seed, NULL, 0) : 1;

	for (unsigned step = 0; step < 3000; step++) {
		random = mix64(random);
		struct ipoib_node *node = &rig->nodes[1 + (random >> 24) % IPOIB_HOSTS];
		const bool ipv6 = random >> 28 & 1;
		const struct ip_packet packet = udp_packet(
			node_address(node->number, ipv6),
			node_address(1 + (node->number + (random >> 32) % 3) % IPOIB_HOSTS, ipv6),
			60 + (random >> 40) % 9000, 0);

		node_send_packet(node, &packet);
		if (random % 16 == 0)
			disturb(rig, random >> 4);
		if (random >> 60 < 8)
			ipoib_rig_run(rig, (random >> 60) * 20 * MSEC);
		for (uint32_t number = 1; number <= IPOIB_HOSTS; number++)
			node_forget_arrivals(&rig->nodes[number]);
	}
	faults_clear(&rig->sim->fabric);
	assert_int_equal(settings_set(&rig->sim->fabric, NO_INDEX, CALM, ARRAY_SIZE(CALM), NULL),
	                 0);
	ipoib_rig_run(rig, 300 * SEC);
	for (uint32_t from = 1; from <= IPOIB_HOSTS; from++) {
		const struct ipoib_adapter *adapter = rig->nodes[from].adapter;
		const uint32_t to = 1 + from % IPOIB_HOSTS;

		assert_int_equal(adapter->free_buffers, SEND_BUFFERS);
		assert_int_equal(rig->nodes[from].interface->backlog_size, 0);
		node_send(&rig->nodes[from], to, 100);
		ipoib_rig_run(rig, SEC);
		exchange(rig, from, to);
		assert_use(&rig->nodes[from], to, IPOIB_USE_CONNECTED, 60000, FALLBACK_NONE);
		for (size_t i = 0; i < ARRAY_SIZE(adapter->rings); i++) {
			const struct receive_queue *queue = &adapter->rings[i].srq->shared->queue;

			assert_int_equal(queue->posted - receive_queue_taken(queue),
			                 adapter->rings[i].count);
		}
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, ipoib_rig_setup, ipoib_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(one_connection_serves_both_ways_at_the_smaller_mtu),
		TEST(idle_connections_close_and_then_no_timer_runs),
		TEST(no_idle_time_is_too_short_for_a_packet),
		TEST(a_connected_peer_that_gives_up_its_address_is_missed),
		TEST(crossing_reqs_leave_the_larger_addresss_connection),
		TEST(linux_gets_a_connection_each_way),
		TEST(a_refusal_loses_nothing_and_is_tried_again),
		TEST(any_lost_cm_message_loses_nothing),
		TEST(too_big_is_fragmented_or_returned_with_the_figure),
		TEST(a_restarted_peer_is_found_again),
		TEST(a_stopped_peer_holds_up_nobody_else),
		TEST(the_table_and_its_queues_are_bounded),
		TEST(malformed_frames_are_counted_and_dropped),
		TEST(malformed_private_data_is_counted_and_refused),
		TEST(a_req_with_linuxs_values_is_served),
		TEST(random_trouble_leaves_no_trace),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
