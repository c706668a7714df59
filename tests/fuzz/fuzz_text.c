/*
 * Every text that we read, but for topologies. The first byte picks the reader, and its top bit an
 * Ethernet fabric.
 */
#include "fuzz.h"
#include "sm/agent/io_unit.h"
#include "sm/builtin.h"
#include "subnet/ethernet.h"
#include "text/readers.h"

#include <stdlib.h>
#include <string.h>

enum {
	ON_ETHERNET = 0x80
};

static const char TOPOLOGY[] = "Ca 2 \"n1\"\nCa 1 \"n2\"\nCa 1 \"n3\"\nCa 1 \"idle\"\n"
			       "Switch 4 \"sw\"\n[1] \"n1\"[1](11)\n[2] \"n1\"[2](12)\n"
			       "[3] \"n2\"[1](21)\n[4] \"t\"[1]\n"
			       "switchguid=0x70(70)\nSwitch 2 \"t\"\n[2] \"n3\"[1]\n";

static const struct reader {
	void (*read)(struct sim *sim, struct input text);
	const char *seeds[9];
} READERS[] = {
	{ read_program, { NULL } },
	{ read_partitions,
	  { "Default=0x7fff, ipoib : ALL=limited, n1=full, SELF ;\n# a remark\n",
	    "A,indx0,defmember=full:0x11,0x70,5\n n2\n;B:ALL_CAS;A:n3=both;",
	    "A=5,ipoib,mtu=5,rate=7,sl=2:\n mgid=ff12:601b::16,TClass=9\n"
	    " mgid=ff12::1,Q_Key=7,scope=5,scope=8,FlowLabel=7\n ALL_SWITCHES;",
	    ":n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:n2;:ALL;" } },
	{ read_sdp_rules,
	  { "use sdp server redis* *:6379\nuse tcp client * 10.0.0.0/8 : 1 - 99 # a remark\n",
	    "log min-level 4 destination file sdp.log\nuse both connect a? [fe80::1]/65:*\n" } },
	{ read_settings,
	  { "port.mtu=2K cm.mtu=1024 tavor_quirk=on cm.veto=never",
	    "cm.redirect=n2 cm.redirect_kind=port cm.memory_age=1.5m memlock=64KiB",
	    "cm.sl=3 cm.rate=2.5 cm.flow_label=0xfffff cm.lid=2", "cm.gid=fe80::12",
	    "cm.gid=::ffff:127.11.0.1", "ipoib.mode=datagram ipoib.mtu=9000 peer.death=silent" } },
	{ read_fault_rule,
	  { "drop --from n1 --to n2 --match cm.req --after 2 --count 3",
	    "delay=5ms --rate 2.5% --seed 7", "error=rem_op_err --host n2 --match recv",
	    "verb=ibv_reg_mr --host=127.11.0.1 --rate=0.9999999999999999" } },
	{ read_port_name, { "n1/2", "sw", "0x70/1", "n1/softband0/1", "127.11.0.1" } },
	{ read_srp_address,
	  { "n1", "n2", "n2:5556", "[fe80::21]:7", "id_ext=1,ioc_guid=2,dest=127.11.0.2:9,src=n1",
	    "id_ext=0x1,ioc_guid=2,dgid=fe800000000000000000000000000021,service_id=10615b3",
	    "id_ext=1,ioc_guid=2,dest=n2,pkey=ffff,initiator_ext=4,io_class=ff00,max_sect=8\n" } },
	{ read_srp_access,
	  { "n1, 10.0.0.0/8 fe80::/10",
	    "0000:0000:0000:0011,0x00000000000000010000000000000021" } },
	{ read_amount, { "0x10", "1.5 GiB", "250us", ".5h" } },
	{ read_devinfo,
	  { "$ ibv_devinfo -v\nhca_id:\ta_0\ntransport: InfiniBand (0)\nfw_ver: 1.2\nvendor_id: "
	    "0x02c9\n"
	    "vendor_part_id: 4123\nmax_mr_size: 0xffff\npage_size_cap: 0x1000\nmax_qp: 9\n"
	    "max_qp_wr: 9\ndevice_cap_flags: 0x21361c36\nmax_sge: 40\nmax_cq: 9\nmax_cqe: 9\n"
	    "max_mr: 9\nmax_pd: 9\nmax_qp_rd_atom: 99\nmax_qp_init_rd_atom: 9\n"
	    "atomic_cap: ATOMIC_HCA (1)\nmax_mw: 9\nmax_mcast_grp: 9\nmax_mcast_qp_attach: 9\n"
	    "max_total_mcast_qp_attach: 9\nmax_ah: 0\nmax_srq: 1\nmax_srq_wr: 9\nmax_srq_sge: 9\n"
	    "max_pkeys: 1\nrc_odp_caps:\n SUPPORT_SEND\nmaximum available device memory: 9Bytes\n"
	    "port: 1\nstate: PORT_ACTIVE (4)\nmax_mtu: 4096 (5)\nlink_layer: Ethernet\n"
	    "max_msg_sz: 0x40000000\npkey_tbl_len: 1\ngid_tbl_len: 255\nGID[ 0]: ::1, RoCE v2\n"
	    "port: 2\nhca_id: b\n" } },
	{ read_suppressions,
	  { "# a remark\nleak : ^f?n*$ # another\nbuffer-*:a.c:7\n",
	    "{\nname\nsoftband:hang\nfun:f*\n...\nsrc:a.c\nobj:*.so\n}\n{\nn\nOther:x\ny\n}\n" } },
	{ read_host_list, { "n1=127.11.0.1,node-2=127.11.1.44," } },
	{ read_port_address, { "10.0.0.1/24", "2001:db8::1", "::ffff:10.0.0.1/120" } },
};

static struct sim *sims[2];

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const uint8_t selector = input_u8(&input);

	READERS[selector % ON_ETHERNET % ARRAY_SIZE(READERS)].read(sims[selector / ON_ETHERNET],
	                                                           input);
}

static void add_srp_target(const struct stack *stack, uint64_t service_id)
{
	const struct io_controller controller = { .service_id = service_id };
	handle_t handle;

	assert_int_equal(io_unit_reserve(&stack->process, &controller, &handle), 0);
	assert_int_equal(io_unit_publish(&stack->fabric, handle), 0);
}

static struct sim *start_fabric(bool ethernet)
{
	struct sim *sim = sim_start(TOPOLOGY);
	const struct stack *n1 = sim_join(sim, "n1");

	if (ethernet) {
		ethernet_adopt(&sim->fabric);
		assert_int_equal(sm_sweep(&sim->fabric), 0);
	}
	add_srp_target(n1, 1);
	add_srp_target(n1, 2);
	add_srp_target(sim_join(sim, "n2"), 3);
	read_partitions(sim, (struct input){ (const uint8_t *)"", 0 });
	return sim;
}

static void finish(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(sims); i++)
		sim_stop(sims[i]);
}

static void start(void)
{
	static struct seed seed;

	for (size_t i = 0; i < ARRAY_SIZE(sims); i++)
		sims[i] = start_fabric(i);
	atexit(finish);
	seed_programs(0);
	for (size_t i = 0; i < ARRAY_SIZE(sims) * ARRAY_SIZE(READERS); i++)
		for (const char *const *text = READERS[i / 2].seeds; *text; text++) {
			seed_u8(&seed, (uint8_t)(i / 2 + i % 2 * ON_ETHERNET));
			seed_bytes(&seed, *text, strlen(*text));
			seed_offer(&seed);
		}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 1500,
	.short_run = 10000,
};
