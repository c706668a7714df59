/* Routes and fault rules, with a receiver that only writes down what arrives. */
#include "link/delay_queue.h"
#include "link/explain.h"
#include "link/fault.h"
#include "link/power.h"
#include "link/route.h"
#include "sm/builtin.h"
#include "support/sim.h"
#include "wire/cm_message.h"
#include "wire/mad.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

static const char two_switches[] =
	"Switch 4 \"left\"\n[1] \"a\"[1]\n[2] \"c\"[1]\n[3] \"right\"[3]\n\n"
	"Switch 4 \"right\"\n[1] \"b\"[1]\n[3] \"left\"[3]\n\n"
	"Hca 1 \"a\"\n[1] \"left\"[1]\n\n"
	"Hca 1 \"b\"\n[1] \"right\"[1]\n\n"
	"Hca 1 \"c\"\n[1] \"left\"[2]\n";

enum {
	ARRIVALS_MAX = 1 << 14,
};

struct rig {
	struct sim *sim;
	const struct fabric *fabric;
	struct link link;
	uint32_t a, b, c;   /* hosts */
	struct route route; /* from a to b */
	struct drop drop;
	struct receiver receiver;
	uint32_t arrived, psns[ARRIVALS_MAX];
};

static uint32_t port_of(const struct rig *rig, uint32_t host)
{
	return rig->fabric->hosts[host].main_port;
}

static uint16_t lid_of(const struct rig *rig, uint32_t host)
{
	return rig->fabric->ports[port_of(rig, host)].lid;
}

/* The switch's port at the other end of the host's cable. */
static uint32_t edge_of(const struct rig *rig, uint32_t host)
{
	return rig->fabric->ports[port_of(rig, host)].peer;
}

static uint64_t counter(const struct rig *rig, uint32_t port, enum port_counter which)
{
	return rig->fabric->ports[port].counters[which];
}

static void arrive(struct receiver *receiver, uint32_t port, const struct packet *packet)
{
	struct rig *rig = container_of(receiver, struct rig, receiver);

	assert_int_equal(port, port_of(rig, rig->b));
	assert_true(rig->arrived < ARRIVALS_MAX);
	rig->psns[rig->arrived++] = packet->psn;
}

static void arrive_late(struct receiver *late, uint32_t port, const struct packet *packet)
{
	arrive(&container_of(late, struct rig, link.late)->receiver, port, packet);
}

static int start(void **state)
{
	struct rig *rig = *state = calloc(1, sizeof(*rig));

	rig->sim = sim_start(two_switches);
	rig->fabric = &rig->sim->fabric;
	rig->a = fabric_find_host(rig->fabric, "a");
	rig->b = fabric_find_host(rig->fabric, "b");
	rig->c = fabric_find_host(rig->fabric, "c");
	rig->receiver.arrive = arrive;
	link_open(&rig->link, &sim_join(rig->sim, "a")->process);
	rig->link.late.arrive = arrive_late;
	return 0;
}

static int stop(void **state)
{
	struct rig *rig = *state;

	link_close(&rig->link);
	sim_stop(rig->sim);
	free(rig);
	return 0;
}

static struct route route_between(const struct rig *rig, uint32_t from, uint32_t to)
{
	struct route route = { 0 };

	route_aim(rig->fabric, &route, port_of(rig, from), lid_of(rig, to));
	return route;
}

static enum drop_cause send_packet(struct rig *rig, const struct packet *packet)
{
	rig->drop = (struct drop){ 0 };
	route_aim(rig->fabric, &rig->route, port_of(rig, rig->a), lid_of(rig, rig->b));
	link_send(&rig->link, &rig->route, packet, &rig->receiver, &rig->drop);
	return rig->drop.cause;
}

static enum drop_cause send_data(struct rig *rig, uint32_t psn, uint32_t length, uint16_t whole_mtu)
{
	static uint8_t data[1 << 16];

	return send_packet(rig, &(struct packet){ .opcode = IBV_OPCODE_RC_SEND_ONLY,
	                                          .dest_qp = 9,
	                                          .psn = psn,
	                                          .whole_mtu = whole_mtu,
	                                          .payload = { &(struct iovec){ data, length }, 1,
	                                                       length, NULL } });
}

static enum drop_cause send_cm(struct rig *rig, uint16_t attribute)
{
	uint8_t mad[MAD_SIZE];

	mad_encode(&(struct mad_header){ .management_class = MAD_CLASS_CM, .attribute = attribute },
	           mad);
	return send_packet(rig, &(struct packet){ .opcode = IBV_OPCODE_UD_SEND_ONLY,
	                                          .dest_qp = QPN_GSI,
	                                          .payload = { &(struct iovec){ mad, MAD_SIZE }, 1,
	                                                       MAD_SIZE, NULL } });
}

static void send_series(struct rig *rig, uint32_t count)
{
	rig->arrived = 0;
	for (uint32_t psn = 0; psn < count; psn++)
		send_data(rig, psn, 8, 0);
}

#define assert_arrived(rig, ...)                                                                   \
	do {                                                                                       \
		const uint32_t expected[] = { __VA_ARGS__ };                                       \
		assert_int_equal((rig)->arrived, ARRAY_SIZE(expected));                            \
		assert_memory_equal((rig)->psns, expected, sizeof(expected));                      \
	} while (0)

static void assert_explained(const struct rig *rig, const char *cause, const char *cure)
{
	const struct failure why = drop_cause(rig->fabric, &rig->drop);
	char text[256], advice[256];

	failure_word(&why, FAILURE_TEXT, "", text, sizeof(text));
	failure_word(&why, FAILURE_CURE, "", advice, sizeof(advice));
	if (!strstr(text, cause) || !strstr(advice, cure))
		fail_msg("%s. %s", text, advice);
}

static struct fault_rule rule_to(enum fault_action action)
{
	return (struct fault_rule){ .action = action,
		                    .from = EVERY_PORT,
		                    .to = EVERY_PORT,
		                    .count = FAULT_ALWAYS,
		                    .rate = 1 };
}

static void add(const struct rig *rig, struct fault_rule rule)
{
	assert_int_equal(faults_add(rig->fabric, &rule, NULL), 0);
}

static void traffic_is_counted_once_on_every_cable(void **state)
{
	struct rig *rig = *state;
	const uint32_t trunk = port_node(rig->fabric, edge_of(rig, rig->a))->first_port + 3;

	assert_int_equal(send_data(rig, 0, 10000, 4096), DROP_NONE);
	route_settle(rig->fabric, &rig->route);
	route_settle(rig->fabric, &rig->route);
	assert_int_equal(counter(rig, port_of(rig, rig->a), COUNTER_XMIT_PACKETS), 3);
	assert_int_equal(counter(rig, trunk, COUNTER_XMIT_BYTES), 10000 + 3 * 24);
	assert_int_equal(counter(rig, port_of(rig, rig->b), COUNTER_RCV_PACKETS), 3);
	assert_int_equal(counter(rig, port_of(rig, rig->c), COUNTER_RCV_PACKETS), 0);
}

static void a_narrow_port_drops_only_large_packets(void **state)
{
	struct rig *rig = *state;

	sim_set(rig->sim, "b", "port.mtu=1024");
	assert_int_equal(send_data(rig, 0, 1024, 4096), DROP_NONE);
	assert_int_equal(send_data(rig, 1, 9000, 1024), DROP_NONE);
	assert_int_equal(send_data(rig, 2, 1025, 0), DROP_TOO_BIG);
	assert_int_equal(send_data(rig, 3, 8192, 4096), DROP_TOO_BIG);
	assert_arrived(rig, 0, 1);
	assert_int_equal(counter(rig, edge_of(rig, rig->b), COUNTER_XMIT_DISCARDS), 3);
	assert_explained(rig, "4096-byte packets, but port 1 of right carries 1024",
	                 "port.mtu on b");
}

static void set_exit(const struct rig *rig, uint32_t beside_host, uint8_t exit)
{
	const struct node *node = port_node(rig->fabric, edge_of(rig, beside_host));
	uint8_t *table = segment_at(&rig->fabric->segment, node->forwarding);

	table[lid_of(rig, rig->b)] = exit;
	fabric_changed(rig->fabric);
}

static void packets_follow_the_tables(void **state)
{
	struct rig *rig = *state;

	set_exit(rig, rig->b, 3);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_LOOP);
	set_exit(rig, rig->b, NO_ROUTE);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NO_ROUTE);
	assert_explained(rig, "right has no route", "cable");
	set_exit(rig, rig->b, 200);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NO_ROUTE);
	set_exit(rig, rig->b, 4);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_PORT_DOWN);
	set_exit(rig, rig->a, 2); /* to the wrong host */
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NO_ROUTE);
	assert_int_equal(rig->arrived, 0);
}

static void a_port_goes_down_and_comes_back(void **state)
{
	struct rig *rig = *state;

	assert_true(port_disable(rig->fabric, edge_of(rig, rig->b)));
	assert_false(port_disable(rig->fabric, edge_of(rig, rig->b)));
	sm_sweep(rig->fabric);
	assert_int_not_equal(send_data(rig, 0, 8, 0), DROP_NONE);
	assert_explained(rig, "port 1 of right is down", "port-up right/1");
	assert_int_equal(counter(rig, port_of(rig, rig->b), COUNTER_LINK_DOWNED), 1);

	assert_true(port_enable(rig->fabric, edge_of(rig, rig->b)));
	sm_sweep(rig->fabric);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NONE);
}

static void a_host_loses_power_and_comes_back(void **state)
{
	struct rig *rig = *state;

	assert_true(host_power_off(rig->fabric, rig->b));
	sm_sweep(rig->fabric);
	assert_int_not_equal(send_data(rig, 0, 8, 0), DROP_NONE);
	assert_explained(rig, "b has lost power", "power it on");
	assert_int_equal(route_between(rig, rig->b, rig->a).broken.cause, DROP_POWERED_OFF);

	assert_true(host_power_on(rig->fabric, rig->b));
	sm_sweep(rig->fabric);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NONE);
}

static void a_rule_watches_only_what_it_can_match(void **state)
{
	struct rig *rig = *state;
	struct fault_rule rule = rule_to(FAULT_DROP);

	rule.kind = KIND_CM_REP;
	add(rig, rule);
	assert_false(route_between(rig, rig->a, rig->b).watched);
	assert_int_equal(send_cm(rig, CM_REQ), DROP_NONE);
	assert_int_equal(send_cm(rig, CM_REP), DROP_BY_FAULT);

	rule = rule_to(FAULT_DROP);
	rule.from = ports_of_host(rig->b);
	rule.to = ports_of_host(rig->a);
	add(rig, rule);
	assert_true(route_between(rig, rig->a, rig->b).watched); /* for the acknowledgements */
	assert_false(route_between(rig, rig->a, rig->c).watched);
	assert_int_equal(send_data(rig, 0, 8, 0), DROP_NONE);
}

static void after_and_count_pick_the_packets(void **state)
{
	struct rig *rig = *state;
	struct fault_rule rule = rule_to(FAULT_DROP);

	rule.after = 2;
	rule.count = 3;
	add(rig, rule);
	send_series(rig, 7);
	assert_arrived(rig, 0, 1, 5, 6);
	assert_false(rig->route.watched);
}

static uint64_t digest_of_random_drops(struct rig *rig, uint64_t seed)
{
	struct fault_rule rule = rule_to(FAULT_DROP);
	uint64_t digest = 0;

	rule.rate = 0.05;
	rule.seed = seed;
	faults_clear(rig->fabric);
	add(rig, rule);
	send_series(rig, 10000);
	assert_in_range(rig->arrived, 9400, 9600);
	for (uint32_t i = 0; i < rig->arrived; i++)
		digest = mix64(digest ^ rig->psns[i]);
	return digest;
}

static void the_seed_decides(void **state)
{
	const uint64_t first = digest_of_random_drops(*state, 7);

	assert_int_equal(digest_of_random_drops(*state, 7), first);
	assert_int_not_equal(digest_of_random_drops(*state, 8), first);
}

static void duplicates_arrive_and_corrupted_packets_do_not(void **state)
{
	struct rig *rig = *state;

	add(rig, rule_to(FAULT_DUPLICATE));
	send_series(rig, 2);
	assert_arrived(rig, 0, 0, 1, 1);

	faults_clear(rig->fabric);
	add(rig, rule_to(FAULT_CORRUPT));
	send_series(rig, 2);
	assert_int_equal(rig->arrived, 0);
	assert_int_equal(
		counter(rig, rig->fabric->ports[port_of(rig, rig->a)].peer, COUNTER_RCV_ERRORS), 2);
	assert_int_equal(counter(rig, port_of(rig, rig->b), COUNTER_RCV_ERRORS), 0);
}

static void a_reordered_packet_follows_the_next_or_goes_alone(void **state)
{
	struct rig *rig = *state;

	add(rig, rule_to(FAULT_REORDER));
	for (uint32_t psn = 0; psn < 5; psn++) {
		send_data(rig, psn, 8, 0);
		sim_advance(rig->sim, USEC);
	}
	assert_arrived(rig, 1, 0, 3, 2);
	sim_advance(rig->sim, MSEC);
	assert_arrived(rig, 1, 0, 3, 2, 4);
}

static void add_delay(const struct rig *rig, nsec_t delay)
{
	struct fault_rule rule = rule_to(FAULT_DELAY);

	rule.value = delay;
	add(rig, rule);
}

static void delayed_packets_keep_their_order(void **state)
{
	struct rig *rig = *state;

	add_delay(rig, 5 * MSEC);
	send_series(rig, 3);
	assert_true(rig->route.delays);
	sim_advance(rig->sim, 5 * MSEC - 1);
	assert_int_equal(rig->arrived, 0);
	sim_advance(rig->sim, 1);
	assert_arrived(rig, 0, 1, 2);

	send_series(rig, 2);
	link_flush(&rig->link);
	assert_arrived(rig, 0, 1);
}

static void the_delay_queue_is_bounded(void **state)
{
	struct rig *rig = *state;
	uint32_t held = 0;

	add_delay(rig, SEC);
	while (send_data(rig, held, MTU_MAX, 0) == DROP_NONE)
		assert_true(++held <= DELAYED_BYTES_MAX / MTU_MAX);
	assert_int_equal(rig->drop.cause, DROP_QUEUE_FULL);
	sim_advance(rig->sim, SEC);
	assert_int_equal(rig->arrived, held);
	assert_int_equal(send_data(rig, 0, MTU_MAX, 0), DROP_NONE);
}

static void errors_and_verbs_strike_their_host_only(void **state)
{
	struct rig *rig = *state;
	struct fault_rule error = rule_to(FAULT_ERROR), verb = rule_to(FAULT_VERB);

	error.from = verb.from = ports_of_host(rig->a);
	error.value = IBV_WC_REM_ACCESS_ERR;
	error.kind = KIND_SEND;
	verb.value = VERB_REG_MR;
	add(rig, error);
	add(rig, verb);
	assert_true(route_between(rig, rig->a, rig->b).fails_requests);
	assert_false(route_between(rig, rig->a, rig->b).watched);
	assert_int_equal(link_fault_status(&rig->link, port_of(rig, rig->a), false),
	                 IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(link_fault_status(&rig->link, port_of(rig, rig->a), true), 0);
	assert_int_equal(link_fault_status(&rig->link, port_of(rig, rig->b), false), 0);
	assert_int_equal(
		link_fault_verb(&rig->link, rig->fabric->hosts[rig->a].first_adapter, "reg_mr"),
		ENOMEM);
	assert_int_equal(
		link_fault_verb(&rig->link, rig->fabric->hosts[rig->a].first_adapter, "create_qp"),
		0);
	assert_int_equal(
		link_fault_verb(&rig->link, rig->fabric->hosts[rig->b].first_adapter, "reg_mr"), 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)
	const struct CMUnitTest tests[] = {
		TEST(traffic_is_counted_once_on_every_cable),
		TEST(a_narrow_port_drops_only_large_packets),
		TEST(packets_follow_the_tables),
		TEST(a_port_goes_down_and_comes_back),
		TEST(a_host_loses_power_and_comes_back),
		TEST(a_rule_watches_only_what_it_can_match),
		TEST(after_and_count_pick_the_packets),
		TEST(the_seed_decides),
		TEST(duplicates_arrive_and_corrupted_packets_do_not),
		TEST(a_reordered_packet_follows_the_next_or_goes_alone),
		TEST(delayed_packets_keep_their_order),
		TEST(the_delay_queue_is_bounded),
		TEST(errors_and_verbs_strike_their_host_only),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
