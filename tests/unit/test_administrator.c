/* The built-in subnet administrator, through management datagrams. */
#include "sm/sa/private.h"
#include "subnet/managers.h"
#include "support/sa_rig.h"

#include <infiniband/verbs.h>

enum {
	MTU_1024 = 3,
	MTU_2048 = 4,
	MTU_4096 = 5,
	ANY = 0xffff,
	END_PORTS = 8,
};

static uint16_t status_of(struct sa_rig *subnet, unsigned host, const struct sa_question *question)
{
	return subnet_ask(subnet, host, question)->header.status;
}

static size_t count_of(struct sa_rig *subnet, unsigned host, struct sa_question question)
{
	question.method = SA_METHOD_GET_TABLE;
	const struct sa_answer *answer = subnet_ask(subnet, host, &question);

	assert_int_equal(answer->header.status, 0);
	assert_int_equal(answer->header.method, 0x92);
	return answer->count;
}

static void layouts_fit_their_records(void **state UNUSED)
{
	const struct sa_layout *const whole[] = {
		&sa_notice,       &sa_inform_info,     &sa_node,        &sa_port,  &sa_lane_map,
		&sa_linear_table, &sa_multicast_table, &sa_manager,     &sa_guids, &sa_service,
		&sa_pkeys,        &sa_arbitration,     &sa_subscription
	};

	for (size_t i = 0; i < ARRAY_SIZE(whole); i++)
		assert_int_equal(sa_offset(whole[i], whole[i]->count), whole[i]->size);
	assert_int_equal(sa_offset(&sa_path, PATH_MTU), 54);
	assert_int_equal(sa_offset(&sa_member, MC_JOIN_STATE), 48);
}

static void records_are_chosen_by_their_components(void **state)
{
	enum {
		NODE_TYPE = 4,
		NODE_GUID = 7
	};
	struct sa_rig *subnet = *state;
	struct sa_question question = { &sa_node, MAD_METHOD_GET, .key = 0 };

	assert_int_equal(count_of(subnet, N1, question), END_PORTS);
	assert_int_equal(status_of(subnet, N1, &question), SA_TOO_MANY_RECORDS);
	question_put(&question, NODE_TYPE, NODE_SWITCH);
	assert_int_equal(count_of(subnet, N1, question), 4);
	question_put(&question, RECORD_LID, subnet_port(subnet, N3)->lid);
	assert_int_equal(count_of(subnet, N1, question), 0);
	assert_int_equal(status_of(subnet, N1, &question), SA_NO_RECORDS);
	question_put(&question, NODE_TYPE, NODE_ADAPTER);
	assert_int_equal(sa_get(&sa_node, subnet_ask(subnet, N1, &question)->records, NODE_GUID),
	                 port_node(subnet->fabric, subnet->stations[N3].port)->guid);
}

static void capabilities_match_exactly_unless_the_modifier_says(void **state)
{
	struct sa_question question = { &sa_port, .key = 0 };

	question_put(&question, PORT_RECORD_CAPABILITIES, CAPABILITY_CM);
	assert_int_equal(count_of(*state, N1, question), 0);
	question.modifier = 1U << 31;
	assert_int_equal(count_of(*state, N1, question), SUBNET_HOSTS);
}

static void a_pulled_cable_leaves_the_records(void **state)
{
	struct sa_rig *subnet = *state;

	assert_int_equal(count_of(subnet, N1, (struct sa_question){ &sa_link, .key = 0 }), 16);
	subnet_plug(subnet, subnet->stations[N4].port, false);
	assert_int_equal(count_of(subnet, N1, (struct sa_question){ &sa_link, .key = 0 }), 14);
	assert_int_equal(count_of(subnet, N1, (struct sa_question){ &sa_node, .key = 0 }),
	                 END_PORTS - 1);
}

static struct sa_question path_question(const struct sa_rig *subnet, unsigned from, unsigned to)
{
	struct sa_question question = { &sa_path, MAD_METHOD_GET, .key = 0 };

	question_put_gid(&question, PATH_SGID, port_gid(subnet_port(subnet, from)));
	question_put_gid(&question, PATH_DGID, port_gid(subnet_port(subnet, to)));
	return question;
}

static void selectors_choose_a_paths_mtu_and_rate(void **state)
{
	static const struct {
		unsigned component, selector, asked, given;
	} cases[] = {
		{ PATH_MTU, SELECT_BEST, 0, MTU_2048 },
		{ PATH_MTU, SELECT_LESS, MTU_2048, MTU_1024 },
		{ PATH_MTU, SELECT_LESS, 1, 0 },
		{ PATH_MTU, SELECT_EXACTLY, MTU_1024, MTU_1024 },
		{ PATH_MTU, SELECT_EXACTLY, MTU_4096, 0 },
		{ PATH_MTU, SELECT_GREATER, MTU_1024, MTU_2048 },
		{ PATH_MTU, SELECT_GREATER, MTU_2048, 0 },
		/* 5 Gb/s has a higher code than the path's 10. */
		{ PATH_RATE, SELECT_GREATER, IBV_RATE_5_GBPS, IBV_RATE_10_GBPS },
		{ PATH_RATE, SELECT_LESS, IBV_RATE_10_GBPS, IBV_RATE_5_GBPS },
		{ PATH_RATE, SELECT_EXACTLY, IBV_RATE_40_GBPS, 0 },
		{ PATH_LIFE, SELECT_LESS, 20, PATH_PACKET_LIFE },
		{ PATH_LIFE, SELECT_LESS, 2, 0 },
	};
	struct sa_rig *subnet = *state;

	sim_set(subnet->sim, "n4", "port.mtu=2048");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sa_question question = path_question(subnet, N1, N4);

		question_put(&question, cases[i].component - 1, cases[i].selector);
		question_put(&question, cases[i].component, cases[i].asked);
		const struct sa_answer *answer = subnet_ask(subnet, N2, &question);

		assert_int_equal(answer->header.status, cases[i].given ? 0 : SA_NO_RECORDS);
		assert_int_equal(sa_get(&sa_path, answer->records, cases[i].component),
		                 cases[i].given);
	}
}

static void paths_are_found_by_either_address_or_by_one_end(void **state)
{
	struct sa_rig *subnet = *state;
	struct sa_question question = { &sa_path, MAD_METHOD_GET, .key = 0 };
	const struct gid n3 = port_gid(subnet_port(subnet, N3));

	assert_int_equal(count_of(subnet, N1, question), END_PORTS * END_PORTS);
	question_put(&question, PATH_SLID, subnet_port(subnet, N1)->lid);
	assert_int_equal(count_of(subnet, N1, question), END_PORTS);
	question_put(&question, PATH_DLID, subnet_port(subnet, N3)->lid);
	question_put(&question, PATH_SL, 3);
	const struct path path = path_decode(subnet_ask(subnet, N1, &question)->records);

	assert_true(gid_equal(&path.dgid, &n3) && path.sl == 3 && path.pkey == 0xffff);
	question_put_gid(&question, PATH_DGID, port_gid(subnet_port(subnet, N4)));
	assert_int_equal(status_of(subnet, N1, &question), SA_NO_RECORDS);
	question_put_gid(&question, PATH_DGID, gid_make(GID_DEFAULT_PREFIX, 0x1234));
	assert_int_equal(status_of(subnet, N1, &question), SA_INVALID_GID);
	question = (struct sa_question){ &sa_path, MAD_METHOD_GET, .key = 0 };
	question_put_gid(&question, PATH_DGID, mgid_broadcast(0xffff));
	assert_int_equal(path_decode(subnet_ask(subnet, N1, &question)->records).dlid, 0xc000);
}

static void partitions_decide_paths_and_who_is_seen(void **state)
{
	struct sa_rig *subnet = *state;
	struct sa_question question = path_question(subnet, N2, N3);

	subnet_partition(subnet, "Default: n1=full; Storage=0x10: n2=full, n4;");
	assert_int_equal(status_of(subnet, N1, &question), SA_NO_RECORDS);
	question = path_question(subnet, N4, N2);
	assert_int_equal(path_decode(subnet_ask(subnet, N1, &question)->records).pkey, 0x0010);
	question_put(&question, PATH_PKEY, 0xffff);
	assert_int_equal(status_of(subnet, N1, &question), SA_NO_RECORDS);
	/* Itself, n1 and the manager. */
	assert_int_equal(count_of(subnet, N3, (struct sa_question){ &sa_node, .key = 0 }), 3);
}

static struct sa_question join_question(const struct sa_rig *subnet, unsigned host, struct gid mgid,
                                        uint8_t join_state)
{
	struct sa_question question = { &sa_member, MAD_METHOD_SET, .key = 0 };

	question_put_gid(&question, MC_MGID, mgid);
	question_put_gid(&question, MC_PORT_GID, port_gid(subnet_port(subnet, host)));
	question_put(&question, MC_JOIN_STATE, join_state);
	return question;
}

static void a_group_lasts_from_its_first_full_process_to_its_last(void **state)
{
	struct sa_rig *subnet = *state;
	const struct gid mgid = gid_make(UINT64_C(0xff12) << 48, 7);
	const struct sa_question groups = { &sa_member, .key = 0 },
				 processes = { &sa_member, .key = 1 };
	struct sa_question full = join_question(subnet, N1, mgid, JOIN_FULL);
	struct sa_question listener = join_question(subnet, N3, mgid, JOIN_NON_MEMBER);
	const struct sa_question slow = join_question(subnet, N4, mgid, JOIN_FULL);

	assert_int_equal(status_of(subnet, N3, &listener), SA_REQUEST_INVALID);
	assert_int_equal(status_of(subnet, N1, &full), SA_TOO_FEW_COMPONENTS);
	full.components |= GROUP_TO_CREATE;
	question_put(&full, MC_PKEY, 0xffff);
	question_put(&full, MC_QKEY, 0x55);
	const struct group made = group_decode(subnet_ask(subnet, N1, &full)->records);

	assert_true(made.mlid == 0xc001 && made.mtu == 4096 && made.rate == IBV_RATE_40_GBPS);
	assert_int_equal(group_decode(subnet_ask(subnet, N3, &listener)->records).qkey, 0x55);
	assert_int_equal(status_of(subnet, N4, &slow), SA_REQUEST_INVALID);
	question_put(&listener, MC_QKEY, 0x56);
	assert_int_equal(status_of(subnet, N3, &listener), SA_REQUEST_INVALID);
	assert_int_equal(count_of(subnet, N2, groups), 2);
	assert_int_equal(count_of(subnet, N2, processes), 2);

	full.method = SA_METHOD_DELETE;
	assert_int_equal(status_of(subnet, N2, &full), SA_REQUEST_INVALID);
	assert_int_equal(subnet_ask(subnet, N1, &full)->header.method, 0x95);
	assert_int_equal(status_of(subnet, N1, &full), SA_REQUEST_INVALID);
	assert_int_equal(count_of(subnet, N2, groups), 1);
	assert_int_equal(count_of(subnet, N2, processes), 0);
}

static void groups_end_with_the_multicast_lids(void **state)
{
	struct sa_rig *subnet = *state;
	struct sa_question question = join_question(subnet, N1, (struct gid){ { 0 } }, JOIN_FULL);

	question.components |= GROUP_TO_CREATE;
	question_put(&question, MC_PKEY, 0xffff);
	for (unsigned made = 1; made < MULTICAST_LIDS; made++)
		assert_int_equal(group_decode(subnet_ask(subnet, N1, &question)->records).mlid,
		                 0xc000 + made);
	assert_int_equal(status_of(subnet, N1, &question), SA_NO_RESOURCES);
}

static void a_service_lasts_for_its_lease_and_hides_its_key(void **state)
{
	struct sa_rig *subnet = *state;
	struct sa_question service = { &sa_service, MAD_METHOD_SET, .key = 0 };
	struct sa_question search = { &sa_service, MAD_METHOD_GET, .key = 0 };

	question_put(&service, SERVICE_RECORD_ID, 77);
	assert_int_equal(status_of(subnet, N1, &service), SA_TOO_FEW_COMPONENTS);
	question_put_gid(&service, SERVICE_RECORD_GID, port_gid(subnet_port(subnet, N1)));
	question_put(&service, SERVICE_RECORD_PKEY, 0xffff);
	question_put(&service, SERVICE_RECORD_LEASE, 10);
	question_put_gid(&service, SERVICE_RECORD_KEY, gid_make(1, 2));
	assert_int_equal(status_of(subnet, N1, &service), 0);
	assert_int_equal(status_of(subnet, N1, &service), 0);
	sim_advance(subnet->sim, 4 * SEC);
	question_put(&search, SERVICE_RECORD_ID, 77);
	const uint8_t *found = subnet_ask(subnet, N3, &search)->records;
	const struct gid key = sa_get_gid(&sa_service, found, SERVICE_RECORD_KEY);

	assert_int_equal(sa_get(&sa_service, found, SERVICE_RECORD_LEASE), 6);
	assert_int_equal(gid_guid(&key), 0);
	sim_advance(subnet->sim, 6 * SEC);
	assert_int_equal(status_of(subnet, N3, &search), SA_NO_RECORDS);

	assert_int_equal(status_of(subnet, N1, &service), 0);
	service.method = SA_METHOD_DELETE;
	assert_int_equal(status_of(subnet, N1, &service), 0);
	assert_int_equal(status_of(subnet, N1, &service), SA_NO_RECORDS);
}

static struct sa_question subscription(uint16_t trap, bool subscribe)
{
	struct sa_question question = { &sa_inform_info, MAD_METHOD_SET, .key = 0 };

	question_put(&question, INFORM_LID_FIRST, ANY);
	question_put(&question, INFORM_GENERIC, true);
	question_put(&question, INFORM_SUBSCRIBE, subscribe);
	question_put(&question, INFORM_TYPE, ANY);
	question_put(&question, INFORM_TRAP, trap);
	question_put(&question, INFORM_PRODUCER, 0xffffff);
	return question;
}

static void subscribers_hear_once_of_what_they_asked_for(void **state)
{
	struct sa_rig *subnet = *state;
	const struct station *picky = &subnet->stations[N1], *curious = &subnet->stations[N2];
	const struct sa_question start = subscription(TRAP_PORT_IN_SERVICE, true);
	const struct sa_question stop = subscription(TRAP_PORT_IN_SERVICE, false),
				 all = subscription(ANY, true);

	assert_int_equal(status_of(subnet, N1, &stop), SA_REQUEST_INVALID);
	assert_int_equal(status_of(subnet, N1, &start), 0);
	assert_int_equal(status_of(subnet, N1, &start), 0);
	assert_int_equal(status_of(subnet, N2, &all), 0);
	assert_int_equal(count_of(subnet, N3, (struct sa_question){ &sa_subscription, .key = 0 }),
	                 2);
	subnet_plug(subnet, subnet->stations[N4].port, false);
	assert_true(picky->reports == 0 && curious->reports == 2); /* the switch's trap, and 65 */
	subnet_plug(subnet, subnet->stations[N4].port, true);
	sim_advance(subnet->sim, 10 * SEC);
	const struct gid subject = sa_get_gid(&sa_notice, picky->notice, NOTICE_SUBJECT_GID);

	assert_true(picky->reports == 1 && curious->reports == 4);
	assert_int_equal(sa_get(&sa_notice, picky->notice, NOTICE_TRAP), 64);
	assert_int_equal(gid_guid(&subject), subnet_port(subnet, N4)->guid);

	assert_int_equal(status_of(subnet, N1, &stop), 0);
	subnet_partition(subnet, "Default: ALL=full;");
	assert_int_equal(sa_get(&sa_notice, curious->notice, NOTICE_TRAP), TRAP_GROUP_DELETED);
	subnet_plug(subnet, subnet->stations[N2].port, false);
	subnet_plug(subnet, subnet->stations[N2].port, true);
	assert_int_equal(count_of(subnet, N3, (struct sa_question){ &sa_subscription, .key = 0 }),
	                 0);
	assert_int_equal(picky->reports, 1);
}

static void subscribers_hear_of_a_nodes_own_traps(void **state)
{
	struct sa_rig *subnet = *state;
	const struct station *listener = &subnet->stations[N1];
	const struct sa_question changes = subscription(TRAP_LOCAL_CHANGES, true);

	assert_int_equal(status_of(subnet, N1, &changes), 0);
	port_raise_trap(subnet->fabric, subnet->stations[N4].port, PORT_TRAP_CAPABILITIES);
	fabric_changed(subnet->fabric);
	sim_advance(subnet->sim, 10 * SEC);
	const struct gid issuer = sa_get_gid(&sa_notice, listener->notice, NOTICE_ISSUER_GID);

	assert_int_equal(listener->reports, 1);
	assert_int_equal(sa_get(&sa_notice, listener->notice, NOTICE_TRAP), 144);
	assert_int_equal(gid_guid(&issuer), subnet_port(subnet, N4)->guid);
}

static void what_is_not_supported_gets_its_status(void **state)
{
	const struct sa_layout unknown = { .attribute = 0x77 };
	const struct sa_question questions[] = {
		{ &sa_path, 0x14, .key = 0 },
		{ &sa_path, MAD_METHOD_SET, .key = 0 },
		{ &sa_node, SA_METHOD_DELETE, .key = 0 },
		{ &sa_inform_info, MAD_METHOD_GET, .key = 0 },
		{ &unknown, MAD_METHOD_GET, .key = 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		assert_int_equal(status_of(*state, N1, &questions[i]),
		                 i ? MAD_STATUS_BAD_ATTRIBUTE : MAD_STATUS_BAD_METHOD);
}

/* Sparse masks and mostly empty records, so that many get past the first check. */
static void any_request_is_answered(void **state)
{
	static const struct sa_layout *const layouts[] = {
		&sa_inform_info,     &sa_node, &sa_port,    &sa_switch, &sa_linear_table,
		&sa_multicast_table, &sa_link, &sa_service, &sa_path,   &sa_member,
		&sa_subscription
	};
	static const uint8_t methods[] = { MAD_METHOD_GET, MAD_METHOD_SET, SA_METHOD_GET_TABLE,
		                           SA_METHOD_DELETE };
	struct sa_rig *subnet = *state;
	uint64_t seed = 1;

	for (unsigned round = 0; round < 2000; round++) {
		struct sa_question question = { layouts[round % ARRAY_SIZE(layouts)],
			                        methods[round % ARRAY_SIZE(methods)],
			                        .key = round & 8 };

		for (size_t i = 0; i < sizeof(question.record); i++)
			question.record[i] = (seed = mix64(seed)) % 4 ? 0 : (uint8_t)(seed >> 8);
		question.components = mix64(seed + 1) &
		                      (round % 3 ? mix64(seed + 2) & mix64(seed + 3) : UINT64_MAX);
		if (question.layout == &sa_member && round % 5)
			question_put_gid(&question, MC_PORT_GID, port_gid(subnet_port(subnet, N1)));
		assert_true(subnet_ask(subnet, N1, &question)->header.method & MAD_METHOD_RESPONSE);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(layouts_fit_their_records),
		SUBNET_TEST(records_are_chosen_by_their_components),
		SUBNET_TEST(capabilities_match_exactly_unless_the_modifier_says),
		SUBNET_TEST(a_pulled_cable_leaves_the_records),
		SUBNET_TEST(selectors_choose_a_paths_mtu_and_rate),
		SUBNET_TEST(paths_are_found_by_either_address_or_by_one_end),
		SUBNET_TEST(partitions_decide_paths_and_who_is_seen),
		SUBNET_TEST(a_group_lasts_from_its_first_full_process_to_its_last),
		SUBNET_TEST(groups_end_with_the_multicast_lids),
		SUBNET_TEST(a_service_lasts_for_its_lease_and_hides_its_key),
		SUBNET_TEST(subscribers_hear_once_of_what_they_asked_for),
		SUBNET_TEST(subscribers_hear_of_a_nodes_own_traps),
		SUBNET_TEST(what_is_not_supported_gets_its_status),
		SUBNET_TEST(any_request_is_answered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
