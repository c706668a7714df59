/* Joins, the way of a multicast packet, and the administrator's client under another manager. */
#include "link/fault.h"
#include "link/route.h"
#include "sm/manager.h"
#include "subnet/forwarding.h"
#include "support/sa_rig.h"
#include "verbs/verbs.h"

#include <errno.h>

enum {
	QKEY = 0x77,
	DEPTH = 8,
	UNTOLD = 1,
	LEAF1 = 0,
};

/* A program with a UD QP, in the group below. */
struct listener {
	struct stack *stack;
	struct sa_join join;
	int status;
	struct pd pd;
	struct cq *cq;
	struct qp *qp;
	struct region *region;
	uint8_t buffer[GRH_SIZE + MTU_MAX];
};

static struct gid the_mgid(void)
{
	return gid_make(UINT64_C(0xff12) << 48, 1);
}

static void note_status(struct sa_join *join, int status)
{
	container_of(join, struct listener, join)->status = status;
}

static int join(struct sa_rig *subnet, struct listener *listener, enum join_state state)
{
	listener->join = (struct sa_join){
		.port = subnet->fabric->hosts[listener->stack->process.host].main_port,
		.state = state,
		.group = { the_mgid(), QKEY, .pkey = 0xffff, .mtu = 2048,
		           .rate = IBV_RATE_10_GBPS },
		.components = GROUP_LIKE_BROADCAST,
		.done = note_status,
	};
	listener->status = UNTOLD;
	assert_int_equal(sa_join(listener->stack->sa, &listener->join), 0);
	sim_settle(subnet->sim);
	return listener->status;
}

static void post_receive(struct listener *listener)
{
	struct ibv_sge sge = { (uintptr_t)listener->buffer, sizeof(listener->buffer),
		               region_key(listener->region) };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(qp_post_recv(listener->qp, &request, &bad), 0);
}

static void open_qp(const struct sa_rig *subnet, struct listener *listener)
{
	struct hca *hca = listener->stack->hca;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qkey = QKEY, .port_num = 1 };
	uint32_t entries = 2 * DEPTH;

	assert_int_equal(
		pd_alloc(hca, subnet->fabric->hosts[listener->stack->process.host].first_adapter,
	                 &listener->pd),
		0);
	assert_int_equal(cq_create(hca, listener->pd.node, &entries, NULL, NULL, &listener->cq), 0);
	assert_int_equal(region_register(hca, &listener->pd, listener->buffer,
	                                 sizeof(listener->buffer), (uintptr_t)listener->buffer,
	                                 IBV_ACCESS_LOCAL_WRITE, &listener->region),
	                 0);
	struct qp_setup setup = { .type = IBV_QPT_UD,
		                  .pd = &listener->pd,
		                  .send_cq = listener->cq,
		                  .recv_cq = listener->cq,
		                  .cap = { 64, DEPTH, 1, 1, 0 } };

	assert_int_equal(qp_create(hca, &setup, &listener->qp), 0);
	assert_int_equal(qp_modify(listener->qp, &attr,
	                           IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
	                 0);
	attr.qp_state = IBV_QPS_RTR;
	assert_int_equal(qp_modify(listener->qp, &attr, IBV_QP_STATE), 0);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(qp_modify(listener->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
	for (unsigned i = 0; i < DEPTH; i++)
		post_receive(listener);
}

static void close_qp(struct listener *listener)
{
	sa_leave(&listener->join);
	assert_int_equal(qp_destroy(listener->qp), 0);
	assert_int_equal(region_deregister(listener->region), 0);
	assert_int_equal(cq_destroy(listener->cq), 0);
}

/* One on each host, and a second on n3; all have joined and attached. */
enum {
	N3_TOO = SUBNET_HOSTS,
	LISTENERS,
};

static struct listener listeners[LISTENERS];

static int group_setup(void **state)
{
	if (subnet_setup(state))
		return -1;
	struct sa_rig *subnet = *state;

	for (unsigned i = 0; i < LISTENERS; i++) {
		struct listener *listener = &listeners[i];

		*listener = (struct listener){ .stack = i == N3_TOO ? sim_join(subnet->sim, "n3")
			                                            : subnet->stations[i].stack };
		open_qp(subnet, listener);
		assert_int_equal(join(subnet, listener, JOIN_FULL), 0);
		assert_int_equal(qp_attach(listener->qp, &listener->join.group.mgid,
		                           listener->join.group.mlid),
		                 0);
	}
	return 0;
}

static int group_teardown(void **state)
{
	const struct sa_rig *subnet = *state;

	for (unsigned i = 0; i < LISTENERS; i++)
		close_qp(&listeners[i]);
	assert_int_equal(pool_live_count(&subnet->fabric->segment, POOL_ATTACHMENT), 0);
	assert_int_equal(pool_live_count(&subnet->fabric->segment, POOL_MEMBERSHIP), 0);
	return subnet_teardown(state);
}

static void send_to_group(struct listener *sender, uint32_t length)
{
	const struct ibv_ah_attr attr = group_ah_attr(&sender->join.group, 1);
	struct ibv_sge sge = { (uintptr_t)sender->buffer + GRH_SIZE, length,
		               region_key(sender->region) };
	struct ah ah;
	struct ibv_send_wr request = { .sg_list = &sge,
		                       .num_sge = 1,
		                       .opcode = IBV_WR_SEND,
		                       .wr.ud = { &ah.verbs, QPN_MULTICAST, QKEY } },
			   *bad;

	assert_int_equal(ah_create(sender->stack->hca, &sender->pd, &attr, &ah), 0);
	assert_int_equal(qp_post_send(sender->qp, &request, &bad), 0);
	ah_destroy(&ah);
}

/* A digit for each listener: how many copies it has had. */
static const char *copies(struct sa_rig *subnet)
{
	static char digits[LISTENERS + 1];
	struct ibv_wc wc;

	sim_settle(subnet->sim);
	for (unsigned i = 0; i < LISTENERS; i++)
		for (digits[i] = '0'; cq_poll(listeners[i].cq, 1, &wc) == 1; digits[i]++) {
			const struct gid mgid = the_mgid();

			assert_true(wc.status == IBV_WC_SUCCESS && wc.wc_flags & IBV_WC_GRH);
			assert_memory_equal(listeners[i].buffer + 24, mgid.raw, sizeof(mgid.raw));
			post_receive(&listeners[i]);
		}
	return digits;
}

static const char *spread_from(struct sa_rig *subnet, unsigned sender)
{
	send_to_group(&listeners[sender], 100);
	return copies(subnet);
}

static uint32_t switch_port(const struct sa_rig *subnet, uint32_t node, uint8_t number)
{
	return subnet->fabric->nodes[node].first_port + number;
}

static void every_attached_qp_gets_one_copy_and_each_cable_carries_one(void **state)
{
	struct sa_rig *subnet = *state;
	const _Atomic uint64_t *arrivals = &subnet_port(subnet, N3)->counters[COUNTER_RCV_PACKETS];
	const uint64_t before = *arrivals;

	memcpy(listeners[N1].buffer + GRH_SIZE, "hello", 6);
	assert_string_equal(spread_from(subnet, N1), "11111");
	assert_string_equal(listeners[N4].buffer + GRH_SIZE, "hello");
	assert_int_equal(*arrivals - before, 1);
	assert_string_equal(spread_from(subnet, N3_TOO), "11111");
	assert_false(subnet_why_has(subnet, ""));
}

static void attaching_twice_is_once_and_detaching_ends_it(void **state)
{
	struct qp *qp = listeners[N2].qp;
	const struct gid mgid = the_mgid(), unicast = port_gid(subnet_port(*state, N1));

	assert_int_equal(qp_attach(qp, &mgid, 0xc001), 0);
	assert_int_equal(qp_attach(qp, &mgid, 0xc002), -EINVAL);
	assert_int_equal(qp_attach(qp, &mgid, 5), -EINVAL);
	assert_int_equal(qp_attach(qp, &unicast, 0xc001), -EINVAL);
	assert_string_equal(spread_from(*state, N1), "11111");
	assert_int_equal(qp_detach(qp, &mgid, 0xc001), 0);
	assert_int_equal(qp_detach(qp, &mgid, 0xc001), -EINVAL);
	assert_string_equal(spread_from(*state, N1), "10111");
}

static void an_adapter_takes_as_many_qps_as_it_says(void **state UNUSED)
{
	static struct qp *qps[HCA_MAX_GROUP_QPS];
	struct listener *own = &listeners[N1];
	struct qp_setup setup = {
		.type = IBV_QPT_UD, .pd = &own->pd, .send_cq = own->cq, .recv_cq = own->cq
	};

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		assert_int_equal(qp_create(own->stack->hca, &setup, &qps[i]), 0);
		assert_int_equal(qp_attach(qps[i], &own->join.group.mgid, 0xc001),
		                 i + 1 < ARRAY_SIZE(qps) ? 0 : -ENOMEM);
	}
	assert_int_equal(qp_detach(qps[ARRAY_SIZE(qps) - 2], &own->join.group.mgid, 0xc001), 0);
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		assert_int_equal(qp_destroy(qps[i]), 0);
}

static void full_groups_leave_room_for_each_other(void **state UNUSED)
{
	enum {
		GROUPS = HCA_MAX_ATTACHMENTS / HCA_MAX_GROUP_QPS - 1
	};
	static struct qp *qps[HCA_MAX_GROUP_QPS];
	struct listener *own = &listeners[N1];
	struct qp_setup setup = {
		.type = IBV_QPT_UD, .pd = &own->pd, .send_cq = own->cq, .recv_cq = own->cq
	};

	for (size_t i = 0; i < ARRAY_SIZE(qps); i++) {
		assert_int_equal(qp_create(own->stack->hca, &setup, &qps[i]), 0);
		for (unsigned group = 0; group < GROUPS; group++) {
			const struct gid mgid = { .raw = { 0xff, 0x15, (uint8_t)group } };

			assert_int_equal(qp_attach(qps[i], &mgid, 0xc002), 0);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(qps); i++)
		assert_int_equal(qp_destroy(qps[i]), 0);
}

static void a_port_leaves_with_its_last_program(void **state)
{
	struct sa_rig *subnet = *state;
	struct listener doomed = { .stack = sim_join(subnet->sim, "n3") };

	assert_int_equal(join(subnet, &doomed, JOIN_FULL), 0);
	sa_leave(&listeners[N3].join);
	sa_leave(&listeners[N3_TOO].join);
	sim_settle(subnet->sim);
	assert_string_equal(spread_from(subnet, N1), "11111");
	sim_kill(subnet->sim, doomed.stack);
	sim_settle(subnet->sim);
	assert_string_equal(spread_from(subnet, N1), "11010");
}

static void a_death_in_leaving_keeps_no_port_in_the_group(void **state)
{
	struct sa_rig *subnet = *state;
	struct ring *requests = &subnet->sim->supervisor->process.shared->inbox;
	struct listener doomed = { .stack = sim_join(subnet->sim, "n4") };

	assert_int_equal(join(subnet, &doomed, JOIN_FULL), 0);
	sa_leave(&listeners[N4].join);
	/* It has neither sent its request nor freed its record. */
	sa_leave(&doomed.join);
	assert_non_null(ring_peek(&subnet->fabric->segment, requests));
	ring_consume(requests);
	assert_true(pool_transfer((struct record *)doomed.join.shared, 0,
	                          doomed.stack->process.handle));
	assert_string_equal(spread_from(subnet, N1), "11111");
	sim_kill(subnet->sim, doomed.stack);
	sim_settle(subnet->sim);
	assert_string_equal(spread_from(subnet, N1), "11101");
}

static void a_sender_only_gets_nothing_from_others(void **state)
{
	struct sa_rig *subnet = *state;

	sa_leave(&listeners[N4].join);
	assert_int_equal(join(subnet, &listeners[N4], JOIN_SEND_ONLY_FULL), 0);
	assert_string_equal(spread_from(subnet, N1), "11101");
	assert_string_equal(spread_from(subnet, N4), "11111");
}

static void attaching_without_joining_is_explained(void **state)
{
	for (unsigned i = N2; i < LISTENERS; i++)
		sa_leave(&listeners[i].join);
	assert_string_equal(copies(*state), "00000");
	assert_string_equal(spread_from(*state, N1), "10000");
	assert_true(subnet_why_has(*state, "both ports must join the group"));
}

static void the_tree_follows_the_cables(void **state)
{
	struct sa_rig *subnet = *state;

	subnet_plug(subnet, switch_port(subnet, LEAF1, 3), false);
	assert_string_equal(spread_from(subnet, N4), "11111");
	subnet_plug(subnet, switch_port(subnet, LEAF1, 17), false);
	assert_string_equal(spread_from(subnet, N4), "00111");
	assert_string_equal(spread_from(subnet, N2), "11000");
	subnet_plug(subnet, switch_port(subnet, LEAF1, 3), true);
	assert_string_equal(spread_from(subnet, N2), "11111");
}

static void a_port_that_went_down_must_join_again(void **state)
{
	struct sa_rig *subnet = *state;

	subnet_plug(subnet, subnet->stations[N4].port, false);
	assert_int_equal(listeners[N4].status, -ENETRESET);
	assert_int_equal(sa_join(listeners[N4].stack->sa, &listeners[N4].join), -ENETDOWN);
	subnet_plug(subnet, subnet->stations[N4].port, true);
	assert_string_equal(spread_from(subnet, N1), "11101");
	assert_int_equal(join(subnet, &listeners[N4], JOIN_FULL), 0);
	assert_string_equal(spread_from(subnet, N1), "11111");
}

static void a_loop_in_the_tables_ends(void **state)
{
	struct sa_rig *subnet = *state;

	for (uint32_t node = LEAF1; node < 4; node++)
		for (size_t word = 0; word < 2; word++)
			switch_multicast_table(subnet->fabric, &subnet->fabric->nodes[node])[1]
				.words[word] = 0xffff;
	assert_true(spread_from(subnet, N1)[N3] > '1');
	assert_true(subnet_why_has(subnet, "go round in a loop"));
}

static void a_narrow_port_drops_its_copy(void **state)
{
	struct sa_rig *subnet = *state;

	sim_set(subnet->sim, "n4", "port.mtu=1024");
	send_to_group(&listeners[N1], 1025);
	assert_string_equal(copies(subnet), "11101");
	assert_true(
		subnet_why_has(subnet, "sent 1025-byte packets, but port 2 of leaf2 carries 1024"));
	sa_leave(&listeners[N4].join);
	assert_int_equal(join(subnet, &listeners[N4], JOIN_FULL), -EINVAL);
	assert_true(subnet_why_has(subnet, "more than this port's MTU of 1024"));
}

static void fault_rules_meet_each_copy(void **state)
{
	struct sa_rig *subnet = *state;
	const enum fault_action actions[] = {
		[N2] = FAULT_DROP, [N3] = FAULT_DELAY, [N4] = FAULT_DUPLICATE
	};

	for (unsigned host = N2; host <= N4; host++) {
		const struct fault_rule rule = { .action = actions[host],
			                         .value = SEC,
			                         .from = EVERY_PORT,
			                         .to = ports_of_host(
							 listeners[host].stack->process.host),
			                         .count = 1,
			                         .rate = 1 };

		assert_int_equal(faults_add(subnet->fabric, &rule, NULL), 0);
	}
	assert_string_equal(spread_from(subnet, N1), "10020");
	sim_advance(subnet->sim, SEC);
	assert_string_equal(copies(subnet), "00101");
}

static void limited_processes_hear_only_full_ones(void **state)
{
	struct sa_rig *subnet = *state;

	subnet_partition(subnet, "Default=0x7fff: n1=full;");
	assert_string_equal(spread_from(subnet, N1), "11111");
	assert_string_equal(spread_from(subnet, N2), "10000");
	assert_int_equal(subnet_port(subnet, N4)->counters[COUNTER_PKEY_VIOLATIONS], 1);
}

static void a_manager_that_comes_back_starts_afresh(void **state)
{
	struct sa_rig *subnet = *state;
	handle_t claim;

	assert_int_equal(manager_declare(subnet->fabric, subnet->stations[N4].port,
	                                 listeners[N4].stack->process.handle, &claim),
	                 0);
	sim_settle(subnet->sim);
	manager_resign(subnet->fabric, claim);
	sim_settle(subnet->sim);
	assert_int_equal(listeners[N2].status, -ENETRESET);
	assert_string_equal(spread_from(subnet, N1), "10000");
	for (unsigned host = N1; host <= N2; host++)
		assert_int_equal(join(subnet, &listeners[host], JOIN_FULL), 0);
	assert_string_equal(spread_from(subnet, N1), "11000");
}

/* An administrator on n4 that puts every path on service level 5. */
static struct rival {
	struct mad_agent agent;
	const struct fabric *fabric;
	unsigned queries;
} rival;

static void answer_path(struct mad_agent *agent, const struct mad_message *message)
{
	const struct path asked = path_decode(message->bytes + SA_DATA_OFFSET);
	uint8_t mad[MAD_SIZE];
	struct path path = { 0 };
	const int result = path_to_gid(rival.fabric, port_by_gid(rival.fabric, &asked.sgid),
	                               &asked.dgid, &path);

	rival.queries++;
	path.sl = 5;
	memcpy(mad, message->bytes, MAD_SIZE);
	path_encode(&path, 0, mad + SA_DATA_OFFSET);
	mad_make_response(mad, result ? SA_NO_RECORDS : 0);
	const struct mad_message reply = mad_reply_to(message, mad, MAD_SIZE);

	assert_int_equal(mad_send(agent, &reply), 0);
}

static void seat_rival(struct sa_rig *subnet)
{
	rival = (struct rival){ .agent = { .port = subnet->stations[N4].port,
		                           .management_class = MAD_CLASS_SA,
		                           .class_version = SA_CLASS_VERSION,
		                           .methods = { 1U << MAD_METHOD_GET |
		                                        1U << MAD_METHOD_SET },
		                           .receive = answer_path },
		                .fabric = subnet->fabric };
	assert_int_equal(mad_register(subnet->stations[N4].stack->mads, &rival.agent), 0);
	subnet_port(subnet, N1)->sm_lid = subnet_port(subnet, N4)->lid;
}

struct seeker {
	struct sa_lookup lookup;
	int status;
	struct path path;
};

static void note_path(struct sa_lookup *lookup, int status, const struct path *path)
{
	struct seeker *seeker = container_of(lookup, struct seeker, lookup);

	seeker->status = status;
	if (path)
		seeker->path = *path;
}

static int seek(struct sa_rig *subnet, struct seeker *seeker, struct gid dgid)
{
	*seeker = (struct seeker){ .lookup = { subnet->stations[N1].port, dgid, .done = note_path },
		                   .status = UNTOLD };
	return sa_find_path(subnet->stations[N1].stack->sa, &seeker->lookup, &seeker->path);
}

static void another_administrators_paths_are_asked_for_once(void **state)
{
	struct sa_rig *subnet = *state;
	const struct gid n3 = port_gid(subnet_port(subnet, N3));
	struct seeker first, second, cancelled;

	assert_int_equal(seek(subnet, &first, n3), 0);
	subnet->fabric->root->unmanaged = true;
	seat_rival(subnet);
	assert_int_equal(seek(subnet, &cancelled, n3), -EINPROGRESS);
	assert_int_equal(seek(subnet, &first, n3), -EINPROGRESS);
	assert_int_equal(seek(subnet, &second, n3), -EINPROGRESS);
	sa_cancel_lookup(&cancelled.lookup);
	sim_settle(subnet->sim);
	assert_true(first.status == 0 && second.status == 0 && cancelled.status == UNTOLD);
	assert_int_equal(seek(subnet, &first, n3), 0);
	assert_true(first.path.sl == 5 && second.path.sl == 5 && rival.queries == 1);

	sim_set(subnet->sim, "n3", "port.mtu=512");
	assert_int_equal(seek(subnet, &first, n3), -EINPROGRESS);
	assert_int_equal(seek(subnet, &second, gid_make(GID_DEFAULT_PREFIX, 9)), -EINPROGRESS);
	sim_settle(subnet->sim);
	assert_true(first.path.mtu == 512 && second.status == -EHOSTUNREACH);
}

/* Grants anything, with a record of zeros. */
static void answer_emptily(struct mad_agent *agent, const struct mad_message *message)
{
	uint8_t mad[MAD_SIZE] = { 0 };

	memcpy(mad, message->bytes, SA_DATA_OFFSET);
	mad_make_response(mad, 0);
	const struct mad_message reply = mad_reply_to(message, mad, MAD_SIZE);

	assert_int_equal(mad_send(agent, &reply), 0);
}

static void an_answer_without_an_mtu_is_a_refusal(void **state)
{
	struct sa_rig *subnet = *state;
	struct listener listener = { .stack = subnet->stations[N1].stack };
	struct seeker seeker;

	subnet->fabric->root->unmanaged = true;
	seat_rival(subnet);
	rival.agent.receive = answer_emptily;
	assert_int_equal(seek(subnet, &seeker, port_gid(subnet_port(subnet, N2))), -EINPROGRESS);
	sim_settle(subnet->sim);
	assert_int_equal(seeker.status, -EHOSTUNREACH);
	assert_true(subnet_why_has(subnet, "has no valid MTU"));
	assert_int_equal(join(subnet, &listener, JOIN_FULL), -EINVAL);
	assert_true(subnet_why_has(subnet, "asked to join ff12::1, but"));
}

static void a_query_waits_a_while_for_an_administrator(void **state)
{
	struct sa_rig *subnet = *state;
	struct seeker seeker;

	subnet->fabric->root->unmanaged = true;
	assert_int_equal(seek(subnet, &seeker, port_gid(subnet_port(subnet, N2))), -EINPROGRESS);
	sim_advance(subnet->sim, 10 * SEC);
	assert_int_equal(seeker.status, -ETIMEDOUT);
	assert_true(subnet_why_has(subnet, "Is a subnet manager running?"));

	assert_int_equal(seek(subnet, &seeker, port_gid(subnet_port(subnet, N2))), -EINPROGRESS);
	sim_advance(subnet->sim, SEC);
	seat_rival(subnet);
	sim_advance(subnet->sim, SEC);
	assert_int_equal(seeker.status, 0);
}

#define GROUP_TEST(test) cmocka_unit_test_setup_teardown(test, group_setup, group_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		GROUP_TEST(every_attached_qp_gets_one_copy_and_each_cable_carries_one),
		GROUP_TEST(attaching_twice_is_once_and_detaching_ends_it),
		GROUP_TEST(an_adapter_takes_as_many_qps_as_it_says),
		GROUP_TEST(full_groups_leave_room_for_each_other),
		GROUP_TEST(a_port_leaves_with_its_last_program),
		GROUP_TEST(a_death_in_leaving_keeps_no_port_in_the_group),
		GROUP_TEST(a_sender_only_gets_nothing_from_others),
		GROUP_TEST(attaching_without_joining_is_explained),
		GROUP_TEST(the_tree_follows_the_cables),
		GROUP_TEST(a_port_that_went_down_must_join_again),
		GROUP_TEST(a_loop_in_the_tables_ends),
		GROUP_TEST(a_narrow_port_drops_its_copy),
		GROUP_TEST(fault_rules_meet_each_copy),
		GROUP_TEST(limited_processes_hear_only_full_ones),
		GROUP_TEST(a_manager_that_comes_back_starts_afresh),
		SUBNET_TEST(another_administrators_paths_are_asked_for_once),
		SUBNET_TEST(an_answer_without_an_mtu_is_a_refusal),
		SUBNET_TEST(a_query_waits_a_while_for_an_administrator),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
