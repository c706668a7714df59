/* The formats other than ibnetdiscover's own: what they give, and what they refuse. */
#include "support/sim.h"

#include "base/text.h"
#include "subnet/topology/topology.h"
#include "wire/rate.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LST_LEAF(port)                                                                             \
	"{ SW-SM Ports:03 SystemGUID:00000000000000a0 NodeGUID:00000000000000a0 "                  \
	"PortGUID:00000000000000a0 VenID:000002C9 DevID:C7380000 Rev:000000A1 {leaf} LID:0009 "    \
	"PN:" port " } "
#define LST_ALPHA(port, lid)                                                                       \
	"{ CA Ports:02 SystemGUID:00000000000000b3 NodeGUID:00000000000000b1 "                     \
	"PortGUID:00000000000000b" port " VenID:0002C9 DevID:1003 Rev:00000000 {alpha mlx4_0} "    \
	"LID:00" lid " PN:0" port " } "

/* One fabric: both ports of an adapter, on a switch that has a third. */
static const char *const DUMPS[] = {
	"SW     9  3 0x00000000000000a0 4x SDR                                    'leaf'\n"
	"SW     9  2 0x00000000000000a0 1x DDR - CA    22  2 0x00000000000000b2 ( 'leaf' - 'alpha "
	"mlx4_0' )\n"
	"SW     9  1 0x00000000000000a0 4x EDR - CA    21  1 0x00000000000000b1 ( 'leaf' - 'alpha "
	"mlx4_0' )\n"
	"CA    22  2 0x00000000000000b2 1x DDR - SW     9  2 0x00000000000000a0 ( 'alpha mlx4_0' - "
	"'leaf' )\n"
	"CA    21  1 0x00000000000000b1 4x EDR - SW     9  1 0x00000000000000a0 ( 'alpha mlx4_0' - "
	"'leaf' )\n",

	"Switch: 0x00000000000000a0 leaf:\n"
	"    9    1[  ] ==( 4X      25.78125 Gbps Active/  LinkUp)==>      21    1[  ] \"alpha "
	"mlx4_0\" ( )\n"
	"    9    2[ 7] ==( 1X           5.0 Gbps Active/  LinkUp)==>      22    2[  ] \"alpha "
	"mlx4_0\" ( )\n"
	"    9    3[  ] ==(                Down/ Polling)==>             [  ] \"\" ( )\n"
	"CA: alpha mlx4_0:\n"
	"  0x00000000000000b1  21  1[  ] ==( 4X 25.78125 Gbps Active/  LinkUp)==>  9  1[  ] "
	"\"leaf\" ( )\n"
	"  0x00000000000000b2  22  2[  ] ==( 1X      5.0 Gbps Active/  LinkUp)==>  9  2[ 7] "
	"\"leaf\" ( )\n",

	"0xa0 \"    leaf\" 9 1[  ] ==( 4X 25.78125 Gbps Active/  LinkUp)==>  0xb1 21 1[  ] \"alpha "
	"mlx4_0\" ( )\n"
	"0xa0 \"    leaf\" 9 2[  ] ==( 1X 5.0 Gbps Active/  LinkUp)==>  0xb2 22 2[  ] \"alpha "
	"mlx4_0\" ( )\n"
	"0xa0 \"    leaf\" 9 3[  ] ==( 4X 2.5 Gbps   Down/ Polling)==>             [  ] \"\" ( )\n",

	LST_LEAF("01") LST_ALPHA("1", "15") "PHY=4x LOG=ACT SPD=25\n" LST_ALPHA("2", "16")
		LST_LEAF("02") "PHY=1x LOG=INI SPD=5\n",
};
static const char DUMPED[] = "S3 leaf a0 lid 9: 1>1.1 4xEDR 2>1.2 1xDDR; "
			     "H2 alpha/mlx4_0 b1: 1>0.1 4xEDR lid 21 2>0.2 1xDDR lid 22; ";

static const char TREE[] = "SwitchName=top Switches=leaf[1-2] LinkSpeed=200 # the spine\n"
			   "SwitchName=leaf1 \\\n"
			   "  Nodes=c[09-10], c09\n"
			   "SwitchName = leaf2 Nodes=\"c10\" LinkSpeed=900\n";
static const char TREE_GIVES[] =
	"S36 top: 1>1.3 4xHDR 2>2.2 4xHDR; S36 leaf1: 1>3.1 4xEDR 2>4.1 4xEDR 3>0.1 4xHDR; "
	"S36 leaf2: 1>5.1 4xEDR 2>0.2 4xHDR; H1 c09/softband0: 1>1.1 4xEDR; "
	"H1 c10/softband0: 1>1.2 4xEDR; H1 c10/softband1: 1>2.1 4xEDR; ";

static char shown[1 << 16];

#define show(...) text_append(shown, sizeof(shown), __VA_ARGS__)

static void show_node(const struct topology_node *node)
{
	show("%c%u ", " HSR"[node->type], node -> port_count);
	if (node->type == NODE_ADAPTER)
		show("%s/%s", node->host, node->device);
	else
		show("%s", node->description);
	if (node->guid <= UINT32_MAX) /* others are made up */
		show(" %" PRIx64, node->guid);
	if (node->ports[0].lid)
		show(" lid %u", node->ports[0].lid);
	show(":");
	for (unsigned number = 1; number <= node->port_count; number++) {
		const struct topology_port *port = &node->ports[number];

		if (port->peer_node != NO_INDEX)
			show(" %u>%u.%u %ux%s", number, port->peer_node, port->peer_port,
			     port->width, speed_name(port->speed));
		if (port->lid)
			show(" lid %u", port->lid);
	}
	show("; ");
}

/* The nodes with their cables, as PORT>NODE.PORT, and then the warnings; or else the error. */
static const char *result_of(const char *text, size_t length)
{
	char *exact = memcpy(malloc(length + !length), text, length);
	struct topology topology;
	struct error err;

	shown[0] = '\0';
	if (topology_parse(exact, length, "f", &topology, &err) < 0)
		show("%s", err.text);
	for (uint32_t i = 0; i < topology.node_count; i++)
		show_node(&topology.nodes[i]);
	for (size_t kind = 0; kind < TOPOLOGY_WARNINGS; kind++)
		show("%s", topology.warnings[kind].text);
	topology_free(&topology);
	free(exact);
	return shown;
}

static void expect_within(const char *text, const char *part)
{
	if (!strstr(result_of(text, strlen(text)), part))
		fail_msg("%s\nwanted '%s', got '%s'", text, part, shown);
}

static void expect_with(const char *text, const char *gives, const char *top, char old,
                        const char *new, const char *bottom)
{
	char saved[8192];
	char *end = stpcpy(saved, top);

	for (const char *at = text; *at; at++)
		end = *at == old ? stpcpy(end, new) : mempcpy(end, at, 1);
	end = stpcpy(end, bottom);
	assert_string_equal(result_of(saved, (size_t)(end - saved)), gives);
}

static void expect_however_saved(const char *text, const char *gives)
{
	char upper[2048];

	expect_with(text, gives, "", 0, "", "");
	expect_with(text, gives, "\xef\xbb\xbf", '\n', "\r\n", "");
	expect_with(text, gives, "", '\n', "\r", "");
	expect_with(text, gives, "\t", '\n', " \n\n\xc2\xa0 ", "");
	expect_with(text, gives, "", ' ', "\t", "");
	expect_with(text, gives, "", ' ', "\xc2\xa0", "");
	expect_with(text, gives, "", '\n', "\x1b[m\x1b[K\n\x1b[1;32m", "");
	expect_with(text, gives, "Last login: today\n[root@head ~]# cat saved\n", 0, "",
	            "[root@head ~]# ");
	expect_with(text, gives, "ibwarn: [7] mad_rpc: failed\nSwitch : 0xa0 ports 3 \"leaf\"\n", 0,
	            "",
	            "src/query_smp.c:195; umad (DR path 0,1) bad status 110\nme@head:~$ exit\n");
	assert_string_equal(result_of(text, strlen(text) - 1), gives);
	for (size_t i = 0; i <= strlen(text); i++)
		upper[i] = (char)toupper(text[i]);
	assert_int_equal(strcasecmp(result_of(upper, strlen(upper)), gives), 0);
}

static void each_format_reads_the_same_however_it_was_saved(UNUSED void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(DUMPS); i++)
		expect_however_saved(DUMPS[i], DUMPED);
	expect_however_saved(TREE, TREE_GIVES);
}

static void a_lst_has_the_ids_whichever_end_gives_them(UNUSED void **state)
{
	struct topology topology;

	assert_int_equal(topology_parse(DUMPS[3], strlen(DUMPS[3]), "f", &topology, NULL), 0);
	assert_int_equal(topology.nodes[0].vendor_id, 0x2c9);
	assert_int_equal(topology.nodes[0].device_id, 0xc738);
	assert_int_equal(topology.nodes[0].revision, 0xa1);
	assert_int_equal(topology.nodes[1].device_id, 0x1003);
	assert_int_equal(topology.nodes[1].system_guid, 0xb3);
	topology_free(&topology);
}

static void a_cut_ports_report_is_refused_or_warned_of_or_whole(UNUSED void **state)
{
	unsigned warned = 0;

	for (size_t length = 0; length < strlen(DUMPS[0]) - 1; length++) {
		const char *result = result_of(DUMPS[0], length);
		const char *line = memrchr(DUMPS[0], '\n', length + 1);

		warned += strstr(result, "may be cut short") != NULL;
		/* Before an adapter's own line, it cannot be told from a list of switches. */
		if (line && (size_t)(line - DUMPS[0]) + 1 >= length && !strstr(result, "f:"))
			assert_true(length <= (size_t)(strstr(DUMPS[0], "\nCA") + 1 - DUMPS[0]));
		else
			assert_non_null(strstr(result, "f:"));
	}
	assert_true(warned > 0);
}

static void what_real_files_hold(UNUSED void **state)
{
	static const char *const CASES[][2] = {
		{ "CA 2 1 0x11 4x XDR - RT 3 2 0x21 ( 'a' - ' it's - 'r' ' )\n",
		  "R2 it's - 'r' 21: 2>0.1 4xXDR" },
		{ "CA 2 1 0x11 4x ??? - SW 1 7 0x20 ( 'a' - 's' )\n",
		  "f:1: the tool that wrote this did not know" },
		{ "CA 0 1 0x11 4x QDR - SW 0 7 0x20 ( 'a' - 's' )\nSW 0 9 0x20 ?? ???   s\n",
		  "S9 s 20:" },
		/* Connect-IB's ports, and then two adapters. */
		{ "CA 2 1 0x10 4x FDR - CA 3 2 0x18 ( 'a mlx5_0' - 'a mlx5_0' )\n",
		  "H2 a/mlx5_0 10: 1>0.2" },
		{ "CA 2 1 0x11 4x FDR - CA 3 2 0x16 ( 'MT25408' - 'MT25408' )\n", "11: 1>1.2" },
		/* Old versions list only switches. */
		{ "Switch 0xa0 s:\n 8 1[] ==( 4X 10.0 Gbps Active/ LinkUp)==> 5 2[] \"a HCA-1\" ( "
		  ")\n"
		  " 8 2[] ==( 4X 10.0 Gbps Active/ LinkUp)==> 6 1[] \"a HCA-1\" ( )\n",
		  "H2 a/hca_1: 1>0.2 4xQDR lid 6 2>0.1 4xQDR lid 5; " },
		{ "Switch 0xa0 s:\n 8 10[  ] ==( 4X 10.0 Gbps (FDR10) Active/ LinkUp)==> 15 1[  ] "
		  "\"MT25408 ConnectX\" ( )\n"
		  " 8 11[  ] ==( 4X 5.0 Gbps Active/ LinkUp)==>    \"Port not available\"\n",
		  "S11 s a0 lid 8: 10>1.1 4xFDR10; H1 lid-15/softband0: 1>0.10 4xFDR10 lid 15; " },
		{ "CA: a:\n 0x11 2 1[  ] ==( undefined (16) undefined (8) Active/ LinkUp)==> 1 1[  "
		  "] \"s\" ( )\n",
		  "S1 s lid 1: 1>0.1 2xNDR; f:2: port 1 of \"s\" has no line of its own" },
		{ LST_LEAF("01") LST_ALPHA("1", "15") "PHY=12x LOG=ACT\n", "12xSDR" },
		{ LST_LEAF("01") LST_ALPHA("1", "15") "PHY=4x LOG=ACT SPD=??\n", "taken as 4xNDR" },
		{ "SwitchName=s Nodes=r[1-2]n[8,010-011]-ib\n",
		  "r1n011-ib/softband0: 1>0.3 4xEDR; H1 r2n8-ib/" },
		{ "SwitchName=s Nodes=n[99-100],\\\nm LinkSpeed=56000\n",
		  "n100/softband0: 1>0.2 4xFDR; H1 m/" },
		{ "SwitchName=s0 Level=0 LinkSpeed=1 Nodes=a\nSwitchName=s1 Level=1 LinkSpeed=1 "
		  "Nodes=a Switches=s0\n",
		  "S36 s1: 1>0.2 4xEDR; H1 a/softband0: 1>0.1 4xEDR; " },
		{ "BlockName=b1 Nodes=a\nBlockName=b2\nBlockSizes=1,2\n",
		  "S36 all-blocks: 1>0.2 4xEDR 2>1.1 4xEDR; H1 a/" },
		{ "BlockName=b Nodes=a\nSwitchName=s Nodes=a\n",
		  "S36 s: 1>1.1 4xEDR; H1 a/softband0" },
		{ "SwitchName=s Nodes=n[1-255]\n",
		  "H1 n255/softband0: 1>3.1 4xEDR; f:1: s has more cables" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(CASES); i++)
		expect_within(CASES[i][0], CASES[i][1]);
}

#define UNLABELLED(guid)                                                                           \
	"CA: MT25408:\n " guid                                                                     \
	" 0 1[  ] ==( 4X 10.0 Gbps Initialize/ LinkUp)==> 0 1[  ] \"SwitchX\" ( )\n"

static void a_fault_is_reported_with_its_line(UNUSED void **state)
{
	static const char *const CASES[][2] = {
		{ "- topology: tree\n", "f:1: no Switch or Ca line" },
		{ "SW 1 1 0x20 4x SDR 's'\n", "f:1: the file ends without any adapter" },
		{ "SW 1 1 0x20 4x SDR 's'\nnonsense\n", "f:2: expected CA, SW or RT" },
		{ "CA 2 1 0x11 4x QDR - SW 1 7 0x20 ( 'a' - 's", "f:1: expected ( 'description'" },
		{ "CA 2 1 0x11 4x QD", "but the line ends; is the file cut short?" },
		{ "CA 2 1 0x11 4x QDR - SW 1 255 0x20 ( 'a' - 's' )\n",
		  "f:1: a cable goes to a port from 1 to 254" },
		{ "SW 1 1 0x20 4x SDR 's'\nSW 2 2 0x20 4x SDR 's'\n",
		  "f:2: \"s\" has LID 2 here, but 1 on line 1" },
		{ "SW 1 1 0x20 4x SDR 's'\nCA 1 1 0x20 4x SDR 's'\n",
		  "f:2: \"s\" is another type of node" },
		{ "CA 2 1 0x11 4x QDR - SW 1 7 0x20 ( 'a' - 's' )\nCA 3 1 0x31 4x QDR - SW 1 7 "
		  "0x20 ( 'b' - 's' )\n",
		  "f:2: \"S-0000000000000020\"[7] is cabled to \"H-0000000000000031\"[1] here, but "
		  "to "
		  "\"H-0000000000000011\"[1] on line 1" },
		{ " 1 1[  ] ==( Down/ Polling)==> [  ] \"\" ( )\n",
		  "f:1: this port's heading is missing" },
		{ "CA: a:\n 0x11 2 1[  ] ==( 4X 10.0 Gbps Act", "f:2: expected the link's state" },
		{ "CA: a:\n 0x11 2 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 1 1[  ] \"s",
		  "f:2: expected a description" },
		{ UNLABELLED("0x11") UNLABELLED("0x21") "Switch: 0x30 SwitchX:\n"
		                                        " 0 1[  ] ==( 4X 10.0 Gbps Initialize/ "
		                                        "LinkUp)==> 0 1[  ] \"MT25408\" ( )\n",
		  "f:6: several nodes are called \"MT25408\"" },
		{ LST_LEAF("04") LST_ALPHA("1", "15") "PHY=4x LOG=ACT SPD=5\n",
		  "f:1: there is no port 4" },
		{ LST_LEAF("01") LST_ALPHA("1", "15") "PHY=4x LOG=ACT", "f:1: expected SPD=" },
		{ LST_LEAF("01") "{ CA Ports:01 SystemGUID:", "f:1: expected SystemGUID:" },
		{ "SwichName=a Nodes=m\nSwitchName=s Nodes=n\n",
		  "f:1: unknown key 'SwichName'; did you mean SwitchName" },
		{ "SwitchName=s\nNodes=n\n", "f:2: this line has no SwitchName" },
		{ "SwitchName=s Nodes=a\nswitchname=S Nodes=b\n",
		  "f:2: S is already defined on line 1" },
		{ "SwitchName=s Nodes=a Nodes=b\n", "f:1: Nodes is given twice" },
		{ "SwitchName=top Switches=leaf[1-2]\nSwitchName=leaf1 Nodes=a\n",
		  "f:1: switch leaf2 is never defined" },
		{ "SwitchName=\"s Nodes=a\n", "f:1: expected one name" },
		{ "SwitchName=s Switches=s\n", "f:1: switch s lists itself" },
		{ "#\nSwitchName=s \\\nNodes=n[1-\n", "f:2: expected a number or a range" },
		{ "SwitchName=s Nodes=n[1-4\n", "f:1: expected a comma or a closing bracket" },
		{ "SwitchName=s Nodes=n1-4]\n", "f:1: a bracket is closed but was not opened" },
		{ "SwitchName=s Nodes=n[4-1]\n", "f:1: the range 4-1 runs backwards" },
		{ "SwitchName=s Nodes=n[0-18446744073709551615]\n",
		  "f:1: a range has too many names" },
		{ "SwitchName=s Nodes=n[1-999]m[1-999]\n", "f:1: a range has too many names" },
		{ "SwitchName=s Nodes=n[1-9000],m[1-9000]\n", "f:1: too many adapters" },
		{ "SwitchName=s Nodes=$(id)\n", "f:1: '$(id)' is not a host's name" },
		{ "SwitchName=s Nodes=a,\\\n", "f:1: the file ends after a backslash" },
		{ "Include more.conf\nSwitchName=s Nodes=a\n",
		  "f:1: Slurm's Include is not supported" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
		expect_within(CASES[i][0], CASES[i][1]);
		assert_memory_equal(shown, "f:", 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_format_reads_the_same_however_it_was_saved),
		cmocka_unit_test(a_lst_has_the_ids_whichever_end_gives_them),
		cmocka_unit_test(a_cut_ports_report_is_refused_or_warned_of_or_whole),
		cmocka_unit_test(what_real_files_hold),
		cmocka_unit_test(a_fault_is_reported_with_its_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
