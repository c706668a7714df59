/* partitions.conf, and partitions on QP1. */
#include "base/text.h"
#include "sm/manager.h"
#include "sm/partition/plan.h"
#include "subnet/pkeys.h"
#include "support/sa_rig.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Such as "7fff 8010|7fff|7fff|7fff", for n1 to n4. */
static const char *tables(const struct sa_rig *subnet)
{
	static char text[512];

	text[0] = '\0';
	for (unsigned host = N1; host < SUBNET_HOSTS; host++)
		for (size_t i = 0;
		     i < PKEY_TABLE_SIZE && port_pkey_at(subnet_port(subnet, host), i); i++)
			text_append(text, sizeof(text), "%s%04x",
			            i      ? " "
			            : host ? "|"
			                   : "",
			            port_pkey_at(subnet_port(subnet, host), i));
	return text;
}

static void files_give_their_tables(void **state)
{
	static const struct {
		const char *file, *tables;
	} cases[] = {
		{ "", "7fff|7fff|7fff|7fff" },
		{ "Default=0x7fff,ipoib:ALL=full;", "ffff|ffff|ffff|ffff" },
		{ "Default=0xffff : ALL_CAS=both, n2=limi, ALL_ROUTERS=full, NONE",
		  "ffff|7fff|ffff|ffff" },
		{ "default:ALL_SWITCHES=full,N3=F;;", "7fff|7fff|ffff|7fff" },
		{ "A:n1;B:n2=full;A:n3;", "7fff 0001|7fff 8002|7fff 0001|7fff" },
		{ "A=1:n1; B:n2; :n3; 0x20:n4;", "7fff 0001|7fff 0002|7fff 0003|7fff 0020" },
		{ "A=16,defmember=full:n1,n2=limited;\nB=0x10:n3;",
		  "7fff 8010|7fff 0010|7fff 0010|7fff" },
		{ "A=0x80 : defmember=full : n1;", "7fff 8080|7fff|7fff|7fff" },
		{ "A=5:n1,n2; B=6,indx0:n1=full;", "8006 7fff 0005|7fff 0005|7fff|7fff" },
		{ "A=9:; a=5:; A:n1; B=5:; B:n2;", "7fff 0009|7fff 0001|7fff|7fff" },
		{ "A=5: 0x1234, n4;", "7fff|7fff|7fff|7fff 0005" },
		{ "\xef\xbb\xbf# a; b: c\r\n\r\nMy store = 0X5 ,\r\n\tipoib\r\n:\r\n n1 = FULL # "
		  "one\r\n n2,\r\n;\r\n",
		  "7fff 8005|7fff 0005|7fff|7fff" },
		{ "A\xc2\xa0=\xc2\xa0 5\xc2\xa0:n1\xc2\xa0;", "7fff 0005|7fff|7fff|7fff" },
		{ "A=5:\r n1\r;\r", "7fff 0005|7fff|7fff|7fff" },
		{ "A=5:\n mgid=ff12::1,sl=1\n n3\n mgid = ff12::2;B=6:n4",
		  "7fff|7fff|7fff 0005|7fff 0006" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		subnet_partition(*state, cases[i].file);
		assert_string_equal(tables(*state), cases[i].tables);
	}
}

static void a_guid_may_be_hexadecimal_or_decimal(void **state)
{
	char file[128] = "";

	text_append(file, sizeof(file), "A=5: 0x%016llx=full, %llu;",
	            (unsigned long long)subnet_port(*state, N2)->guid,
	            (unsigned long long)subnet_port(*state, N3)->guid);
	subnet_partition(*state, file);
	assert_string_equal(tables(*state), "7fff|7fff 8005|7fff 0005|7fff");
}

static void a_switch_is_named_by_its_guid(void **state)
{
	const struct sa_rig *subnet = *state;
	const struct fabric *fabric = subnet->fabric;
	const struct port *leaf =
		&fabric->ports[port_addressed(fabric, subnet_port(subnet, N3)->peer)];
	char file[64] = "";

	text_append(file, sizeof(file), "A=5: %#llx=full;", (unsigned long long)leaf->guid);
	subnet_partition(*state, file);
	assert_int_equal(leaf->pkeys[1], 0x8005);
	assert_string_equal(tables(subnet), "7fff|7fff|7fff|7fff");
}

/* Each copy has its number, from zero, between the two parts. */
static char *repeated(char *end, const char *before, const char *after, unsigned times)
{
	for (unsigned i = 0; i < times; i++)
		end += sprintf(end, "%s%u%s", before, i, after);
	return end;
}

static void every_key_can_be_taken_by_name_and_no_more(void **state)
{
	char *const file = malloc(1 << 20), *end = repeated(file, "t", ":;\n", 0x7ffe);
	struct error err;

	stpcpy(end, "T32765:n1;");
	subnet_partition(*state, file);
	assert_string_equal(tables(*state), "7fff 7ffe|7fff|7fff|7fff");
	stpcpy(end, "more:n1;");
	assert_int_equal(subnet_try_partitions(*state, file, &err), -EINVAL);
	assert_string_equal(err.text, "file:32767: every P_Key is taken");
	free(file);
}

static void mentions_of_ports_have_a_limit(void **state UNUSED)
{
	char *const text = malloc(1 << 16);
	struct error err;

	repeated(text, "Ca 128 \"h", "\"\n", 32);
	struct sa_rig subnet = { .sim = sim_start(text) };

	subnet.fabric = &subnet.sim->fabric;
	stpcpy(repeated(stpcpy(text, "A=5:"), "ALL #", "\n", 4096), "h7");
	assert_int_equal(subnet_try_partitions(&subnet, text, &err), -EINVAL);
	assert_non_null(
		strstr(err.text, "file:4097: the file names ports more than 16777216 times"));
	sim_stop(subnet.sim);
	free(text);
}

static void mistakes_get_their_line_and_change_nothing(void **state)
{
	static const struct {
		const char *file, *message;
	} cases[] = {
		{ "\nA=5 ALL;", "file:2: '5 ALL' is not a P_Key" },
		{ "A=5\nALL;", "file:1: 'A' has no ':'" },
		{ "A=5:n1;\nB=6,ipoib\n\n", "file:2: 'B' has no ':'" },
		{ "A=0x10000:;", "file:1: '0x10000' is not a P_Key" },
		{ "A=5:n1\nB=6:n2;",
		  "file:2: unexpected ':' after 'B'; does the definition on line 1 lack" },
		{ "A=5:n1\nB=6,ipoib:n2;", "file:2: unexpected ':' after 'B'" },
		{ "A=5,ipob:;", "file:1: unknown flag 'ipob'" },
		{ "A=5,ipoib,mtu=2048:;", "file:1: mtu is '2048', but must be a code from 1" },
		{ "A=5,rate=60:;", "file:1: rate is '60'" },
		{ "A=5,sl:;", "file:1: sl is ''" },
		{ "A=5,defmember=all:;", "file:1: defmember is 'all'" },
		{ "A=5:\r\n\r\nn1=fool;",
		  "file:3: n1 is 'fool', but must be full, limited or both" },
		{ "A=5:n9;", "file:1: 'n9' is not a port's GUID, a host" },
		{ "A=5:0x12g4;", "file:1: '0x12g4' is not a GUID" },
		{ "A=5:\nmgid=fe80::1\n;", "file:2: 'fe80::1' is not a multicast GID" },
		{ "A=5:mgid=ff12::1,ALL;", "file:1: unknown flag 'ALL'" },
		{ "A=5,ipoib:mgid=ff12:401b:8006::1;",
		  "file:1: group ff12:401b:8006::1 has P_Key 0x8006" },
		{ "A=5,ipoib:mgid=ff12:401b::1,mtu=5;", "must have its partition's mtu and rate" },
	};
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(subnet_try_partitions(*state, cases[i].file, &err), -EINVAL);
		if (!strstr(err.text, cases[i].message))
			fail_msg("%s", err.text);
		assert_string_equal(tables(*state), "ffff|ffff|ffff|ffff");
	}
}

static const char GROUPS[] = "A=5,ipoib,mtu=5,rate=7,sl=2:\n"
			     " mgid=ff12:601b::16,TClass=9\n"
			     " mgid=ff12::1,Q_Key=0xDEADBEEF,mtu=2,scope=5,scope=8,FlowLabel=7\n"
			     " ALL=full;";

static void groups_take_their_partitions_flags(void **state)
{
	const struct sa_rig *subnet = *state;
	struct group groups[5];

	subnet_partition(*state, GROUPS);
	for (uint32_t i = 0; i < ARRAY_SIZE(groups); i++)
		assert_int_equal(plan_group(subnet->fabric, i, &groups[i]), i < 4);
	assert_string_equal(gid_text(&groups[0].mgid).text, "ff12:401b:8005::ffff:ffff");
	assert_true(groups[0].mtu == 4096 && groups[0].rate == 7 && groups[0].qkey == 0xb1b);
	assert_string_equal(gid_text(&groups[1].mgid).text, "ff12:601b:8005::16");
	assert_true(groups[1].sl == 2 && groups[1].tclass == 9 && groups[1].pkey == 0x8005);
	assert_string_equal(gid_text(&groups[3].mgid).text, "ff18::1");
	assert_true(groups[3].qkey == 0xdeadbeef && groups[3].mtu == 512 &&
	            groups[3].flow_label == 7);
	assert_int_equal(
		subnet_ask(*state, N1,
	                   &(struct sa_question){ &sa_member, SA_METHOD_GET_TABLE, .key = 0 })
			->count,
		4);
}

static void every_truncation_is_read_or_refused_with_a_line(void **state)
{
	char file[sizeof(GROUPS)];
	struct error err;

	for (size_t length = 1; length <= sizeof(file); length++) {
		text_copy(file, length, GROUPS);
		if (subnet_try_partitions(*state, file, &err))
			assert_memory_equal(err.text, "file:", 5);
	}
	assert_string_equal(tables(*state), "7fff 8005|7fff 8005|7fff 8005|7fff 8005");
}

static void the_plan_is_back_after_another_manager(void **state)
{
	struct sa_rig *subnet = *state;
	handle_t claim;

	subnet_partition(subnet, "A=5:n1;");
	assert_int_equal(manager_declare(subnet->fabric, subnet->stations[N4].port,
	                                 subnet->stations[N4].stack->process.handle, &claim),
	                 0);
	subnet_port(subnet, N2)->pkeys[1] = 0x8009;
	manager_resign(subnet->fabric, claim);
	assert_string_equal(tables(subnet), "7fff 0005|7fff|7fff|7fff");
}

/* Where no agent takes a Get, the node answers, if the datagram gets that far. */
static bool answers(struct sa_rig *subnet, unsigned from, unsigned to)
{
	uint8_t mad[MAD_SIZE];

	subnet_port(subnet, from)->sm_lid = subnet_port(subnet, to)->lid;
	mad_encode(&(struct mad_header){ MAD_CLASS_SA, SA_CLASS_VERSION, MAD_METHOD_GET,
	                                 .attribute = 1 },
	           mad);
	return subnet_send(subnet, from, mad)->came;
}

static void management_datagrams_need_a_full_process_too(void **state)
{
	struct sa_rig *subnet = *state;

	subnet_partition(subnet, "Default: n1=full;");
	assert_true(answers(subnet, N2, N1));
	assert_true(answers(subnet, N1, N2));
	assert_false(answers(subnet, N2, N3));
	assert_int_equal(subnet_port(subnet, N3)->counters[COUNTER_PKEY_VIOLATIONS], 1);
	assert_true(
		subnet_why_has(subnet, "P_Key 0x7fff to n3, which is only a limited member too"));
}

static void a_port_holds_128_keys_and_pays_only_when_it_has_many(void **state)
{
	const struct sa_rig *subnet = *state;
	const struct port *n1 = subnet_port(subnet, N1), *n2 = subnet_port(subnet, N2);
	char file[1024] = "";
	struct error err;

	for (unsigned i = 1; i < PKEY_TABLE_SIZE - 1; i++)
		text_append(file, sizeof(file), ":n2;");
	text_append(file, sizeof(file), "\n:n1=full,n2;");
	subnet_partition(*state, file);
	assert_int_equal(port_pkey_index(n2, 127), 127);
	assert_int_equal(ports_common_pkey(n2, n1), 127);
	assert_int_equal(port_pkey_room(n1), PKEYS_IN_PORT);

	text_append(file, sizeof(file), "\n:n2;");
	assert_int_equal(subnet_try_partitions(*state, file, &err), -EINVAL);
	assert_non_null(strstr(err.text, "file:3: n2 would be in more than 128 partitions"));
	subnet_partition(*state, "");
	assert_int_equal(port_pkey(n2, 127), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SUBNET_TEST(files_give_their_tables),
		SUBNET_TEST(a_guid_may_be_hexadecimal_or_decimal),
		SUBNET_TEST(a_switch_is_named_by_its_guid),
		SUBNET_TEST(every_key_can_be_taken_by_name_and_no_more),
		cmocka_unit_test(mentions_of_ports_have_a_limit),
		SUBNET_TEST(mistakes_get_their_line_and_change_nothing),
		SUBNET_TEST(a_port_holds_128_keys_and_pays_only_when_it_has_many),
		SUBNET_TEST(groups_take_their_partitions_flags),
		SUBNET_TEST(every_truncation_is_read_or_refused_with_a_line),
		SUBNET_TEST(the_plan_is_back_after_another_manager),
		SUBNET_TEST(management_datagrams_need_a_full_process_too),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
