/*
 * Management datagrams of any class, for the nodes' agents, the administrator and a program's own
 * agent. The input also plays a foreign manager, and answers that program's paths, joins and
 * RMPP transfers.
 *
 * Each request ends once, and nothing stays behind.
 */
#include "fuzz.h"
#include "link/power.h"
#include "sm/agent/io_unit.h"
#include "sm/agent/sma.h"
#include "sm/builtin.h"
#include "sm/mads.h"
#include "sm/manager.h"
#include "subnet/forwarding.h"
#include "support/input.h"
#include "support/leftovers.h"
#include "unit/support/sa_rig.h"
#include "wire/device_management.h"
#include "wire/performance.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

enum {
	FOREIGN = N2, /* the input's own station; the program is on N1 */
	VENDOR_CLASS = 0x30,
	NODES = 8,
	PORTS_MAX = 64,
	/* Putting the nodes back forgets their tables, whose room in the segment stays taken. */
	INPUTS_PER_FABRIC = 1000,
};

enum step {
	DO_SEND,
	DO_ANSWER,
	DO_ASK,
	DO_RULE,
	DO_WAIT,
	DO_UNPLUG,
	STEPS
};
enum question {
	ASK_PATH,
	ASK_JOIN,
	ASK_TABLE,
	ASK_VENDOR,
	QUESTIONS
};

static struct sa_rig *subnet;
static struct node pristine_nodes[NODES];
static struct port pristine_ports[PORTS_MAX];
static struct holdings holdings;
static struct mad_agent foreign_agents[2], vendor_agent;
static handle_t claim;
static unsigned inputs;

static struct {
	uint8_t mad[MAD_SIZE];
	uint16_t slid;
} seen; /* the latest that came to FOREIGN */

static struct {
	struct sa_lookup lookup;
	struct sa_join join;
	struct mad_request request;
	bool looking, joining, requesting;
} program;

static struct mads *mads_of(unsigned host)
{
	return subnet->stations[host].stack->mads;
}

static void note(UNUSED struct mad_agent *agent, const struct mad_message *message)
{
	memcpy(seen.mad, message->bytes, MAD_SIZE);
	seen.slid = message->address.slid;
}

static void read_whole(const struct mad_message *message)
{
	assert_true(message->size >= MAD_HEADER_SIZE);
	assert_null(__asan_region_is_poisoned((void *)message->bytes, message->size));
}

static void echo(struct mad_agent *agent, const struct mad_message *message)
{
	uint8_t *copy = input_copy((struct input){ message->bytes, message->size });

	mad_make_response(copy, 0);
	const struct mad_message reply = mad_reply_to(message, copy, message->size);

	mad_send(agent, &reply);
	free(copy);
}

static void found_path(UNUSED struct sa_lookup *lookup, int status, const struct path *path)
{
	assert_true(program.looking);
	program.looking = false;
	assert_true(status || mtu_is_valid(path->mtu));
}

static void joined(struct sa_join *join, int status)
{
	assert_true(program.joining);
	program.joining = !status;
	assert_true(status || mtu_is_valid(join->group.mtu));
}

static void answered(UNUSED struct mad_request *request, const struct mad_message *response)
{
	assert_true(program.requesting);
	program.requesting = false;
	if (response)
		read_whole(response);
}

static void request(bool vendor, size_t size)
{
	static uint8_t bytes[4 * MAD_SIZE];
	struct station *station = &subnet->stations[N1];
	const struct mad_message message = { station->port,
		                             { subnet_port(subnet, FOREIGN)->lid },
		                             0xffff,
		                             .bytes = bytes,
		                             .size = size };

	mad_encode(&(struct mad_header){ vendor ? VENDOR_CLASS : MAD_CLASS_SA,
	                                 vendor ? 1 : SA_CLASS_VERSION,
	                                 vendor ? MAD_METHOD_SET : SA_METHOD_GET_TABLE },
	           bytes);
	if (vendor)
		mad_set_rmpp_active(bytes);
	program.request = (struct mad_request){ .timeout = SEC, .retries = 1, .done = answered };
	program.requesting =
		!mad_request(vendor ? &vendor_agent : &station->agent, &program.request, &message);
}

static void ask(enum question question)
{
	const struct station *station = &subnet->stations[N1];
	struct path path;

	if (question == ASK_PATH && !program.looking) {
		program.lookup =
			(struct sa_lookup){ station->port, port_gid(subnet_port(subnet, N3)),
			                    .done = found_path };
		program.looking =
			sa_find_path(station->stack->sa, &program.lookup, &path) == -EINPROGRESS;
	} else if (question == ASK_JOIN && !program.joining) {
		program.join = (struct sa_join){
			station->port, JOIN_FULL, { mgid_broadcast(0xffff) }, .done = joined
		};
		program.joining = !sa_join(station->stack->sa, &program.join);
	} else if (question >= ASK_TABLE && !program.requesting) {
		request(question == ASK_VENDOR, question == ASK_VENDOR ? 4 * MAD_SIZE : MAD_SIZE);
	}
}

static void transmit(unsigned host, uint16_t dlid, const uint8_t *mad)
{
	const struct mad_message message = { subnet->stations[host].port,
		                             { dlid, subnet_port(subnet, host)->lid },
		                             0xffff,
		                             .bytes = mad,
		                             .size = MAD_SIZE };

	mads_transmit(mads_of(host), &message, NULL);
}

/* LID zero stands for the manager's, and an agent zero for FOREIGN's, which sees the answer. */
static void send_datagram(struct input *input)
{
	const unsigned host = (input_u8(input) + FOREIGN) % SUBNET_HOSTS;
	const uint16_t dlid = input_u8(input) ?: subnet_port(subnet, host)->sm_lid;
	struct input given = input_piece(input, MAD_SIZE);
	uint8_t mad[MAD_SIZE];
	struct mad_header header;

	input_fill(&given, mad, MAD_SIZE);
	if (!mad_decode(mad, MAD_SIZE, &header)) {
		header.transaction ^= (uint64_t)foreign_agents[0].handle << 32;
		mad_encode_header(&header, mad);
	}
	transmit(host, dlid, mad);
}

/* The common header is that of the latest datagram, turned round. The input has the rest. */
static void answer(struct input *input)
{
	struct mad_header header = mad_header_of(seen.mad);
	const uint8_t flags = input_u8(input);
	const uint16_t status = input_u16(input);
	struct input given = input_piece(input, MAD_SIZE - MAD_HEADER_SIZE);
	uint8_t mad[MAD_SIZE];

	header.status = status;
	if (!(flags & 1))
		header.method = header.method == MAD_METHOD_SET
		                        ? MAD_METHOD_GET_RESPONSE
		                        : header.method ^ MAD_METHOD_RESPONSE;
	mad_encode(&header, mad);
	input_fill(&given, mad + MAD_HEADER_SIZE, MAD_SIZE - MAD_HEADER_SIZE);
	transmit(FOREIGN, seen.slid, mad);
}

static void rule(void)
{
	const struct station *station = &subnet->stations[FOREIGN];

	if (claim ||
	    manager_declare(subnet->fabric, station->port, station->stack->process.handle, &claim))
		return;
	for (unsigned host = N1; host < SUBNET_HOSTS; host++)
		subnet_port(subnet, host)->sm_lid = subnet_port(subnet, FOREIGN)->lid;
	fabric_changed(subnet->fabric);
}

static void take_step(struct input *input)
{
	switch (input_u8(input) % STEPS) {
	case DO_SEND:
		send_datagram(input);
		break;
	case DO_ANSWER:
		answer(input);
		break;
	case DO_ASK:
		ask(input_u8(input) % QUESTIONS);
		break;
	case DO_RULE:
		rule();
		break;
	case DO_WAIT:
		sim_advance(subnet->sim, input_u8(input) * 200 * MSEC);
		break;
	default:
		port_disable(subnet->fabric, subnet->stations[N4].port);
		sm_sweep(subnet->fabric);
	}
	sim_settle(subnet->sim);
}

static void register_agent(struct mad_agent *agent, unsigned host, uint8_t management_class)
{
	*agent = (struct mad_agent){ subnet->stations[host].port,
		                     management_class,
		                     management_class == MAD_CLASS_SA ? SA_CLASS_VERSION : 1,
		                     .methods = { ~(UINT64_C(1) << MAD_METHOD_REPORT), UINT64_MAX },
		                     .rmpp = host != FOREIGN,
		                     .receive = host == FOREIGN ? note : echo };
	assert_int_equal(mad_register(mads_of(host), agent), 0);
}

static void open_subnet(void)
{
	handle_t controller;

	assert_int_equal(subnet_setup((void **)&subnet), 0);
	const struct fabric *fabric = subnet->fabric;

	register_agent(&foreign_agents[0], FOREIGN, MAD_CLASS_SA);
	register_agent(&foreign_agents[1], FOREIGN, VENDOR_CLASS);
	register_agent(&vendor_agent, N1, VENDOR_CLASS);
	assert_int_equal(io_unit_reserve(&subnet->stations[N3].stack->process,
	                                 &(struct io_controller){ .service_id = 1,
	                                                          .send_size = 4096,
	                                                          .send_depth = 16,
	                                                          .units = 1 },
	                                 &controller),
	                 0);
	assert_int_equal(io_unit_publish(fabric, controller), 0);
	/* The client keeps the agent of its first question. */
	ask(ASK_JOIN);
	sim_settle(subnet->sim);
	sa_leave(&program.join);
	program.joining = false;
	sim_settle(subnet->sim);
	assert_true(fabric->root->node_count == NODES && fabric->root->port_count <= PORTS_MAX);
	memcpy(pristine_nodes, fabric->nodes, sizeof(pristine_nodes));
	memcpy(pristine_ports, fabric->ports, fabric->root->port_count * sizeof(struct port));
	holdings = holdings_of(subnet->sim);
}

static void close_subnet(void)
{
	mad_unregister(&foreign_agents[0]);
	mad_unregister(&foreign_agents[1]);
	mad_unregister(&vendor_agent);
	subnet_teardown((void **)&subnet);
}

/* Asking clients to register again also empties the administrator. */
static void put_back(void)
{
	const struct fabric *fabric = subnet->fabric;

	sa_cancel_lookup(&program.lookup);
	sa_leave(&program.join);
	mad_cancel(&program.request);
	memset(&program, 0, sizeof(program));
	manager_resign(fabric, claim);
	claim = 0;
	memcpy(fabric->nodes, pristine_nodes, sizeof(pristine_nodes));
	memcpy(fabric->ports, pristine_ports, fabric->root->port_count * sizeof(struct port));
	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		fabric->ports[port].reregistrations = inputs + 1;
	assert_int_equal(sm_sweep(fabric), 0);
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	if (++inputs % INPUTS_PER_FABRIC == 0) {
		close_subnet();
		open_subnet();
	}
	memset(&seen, 0, sizeof(seen));
	while (input.left)
		take_step(&input);
	put_back();
	assert_no_leftovers(subnet->sim, &holdings);
}

static void seed_trimmed(struct seed *seed, const uint8_t *bytes, size_t size)
{
	while (size && !bytes[size - 1])
		size--;
	seed_piece(seed, bytes, size);
}

static void seed_send(struct seed *seed, uint16_t dlid, const uint8_t mad[MAD_SIZE])
{
	seed_bytes(seed, (const uint8_t[]){ DO_SEND, 0, (uint8_t)dlid }, 3);
	seed_trimmed(seed, mad, MAD_SIZE);
}

static void seed_answer(struct seed *seed, const uint8_t mad[MAD_SIZE])
{
	seed_bytes(seed, (const uint8_t[]){ DO_ANSWER, 0, 0, 0 }, 4);
	seed_trimmed(seed, mad + MAD_HEADER_SIZE, MAD_SIZE - MAD_HEADER_SIZE);
}

/* A Set of what a Get shows: to an adapter by LID, and to a switch by directed route. */
static void seed_subnet_attribute(struct seed *seed, uint16_t attribute, bool directed)
{
	const uint32_t port = subnet->stations[N3].port;
	const uint32_t modifier = attribute == SMP_VL_ARBITRATION_TABLE ? 1 << 16 | 1 : 0;
	const struct smp_route route = {
		.count = 1, .slid = LID_PERMISSIVE, .dlid = LID_PERMISSIVE, .initial_path = { 0, 1 }
	};
	uint8_t mad[MAD_SIZE];

	mad_encode(&(struct mad_header){ directed ? MAD_CLASS_DIRECTED : MAD_CLASS_SUBNET,
	                                 SMP_CLASS_VERSION, MAD_METHOD_SET, .attribute = attribute,
	                                 .modifier = modifier },
	           mad);
	if (directed)
		smp_route_encode(&route, mad);
	if (sma_get(subnet->fabric, directed ? subnet_port(subnet, FOREIGN)->peer : port, attribute,
	            modifier, mad + SMP_DATA_OFFSET))
		return;
	seed_send(seed, subnet_port(subnet, N3)->lid, mad);
	seed_offer(seed);
}

static void seed_node_agents(struct seed *seed)
{
	uint8_t mad[MAD_SIZE];

	for (unsigned attribute = 1; attribute <= PERFORMANCE_LANE_CONGESTION; attribute++) {
		seed_subnet_attribute(seed, attribute, false);
		seed_subnet_attribute(seed, attribute, true);
	}
	seed_subnet_attribute(seed, SMP_MELLANOX_PORT_INFO, true);
	for (unsigned attribute = DM_IO_UNIT_INFO; attribute <= PERFORMANCE_EXTENDED_SPEED_ERRORS;
	     attribute++) {
		mad_encode(&(struct mad_header){ MAD_CLASS_PERFORMANCE, 1, MAD_METHOD_SET,
		                                 .attribute = attribute },
		           mad);
		counter_selection_encode(&(struct counter_selection){ 1, UINT16_MAX },
		                         mad + PERFORMANCE_DATA_OFFSET);
		seed_send(seed, 0, mad);
		mad_encode(
			&(struct mad_header){
				MAD_CLASS_DEVICE, 1, MAD_METHOD_GET, .attribute = attribute,
				.modifier = attribute == DM_SERVICE_ENTRIES ? 1 << 16 : 1 },
			mad);
		seed_send(seed, subnet_port(subnet, N3)->lid, mad);
		seed_offer(seed);
	}
}

static void seed_question(struct seed *seed, const struct sa_question *question)
{
	uint8_t mad[MAD_SIZE];

	mad_encode(&(struct mad_header){ MAD_CLASS_SA, SA_CLASS_VERSION, question->method,
	                                 .attribute = question->layout->attribute },
	           mad);
	sa_header_encode(&(struct sa_header){ .key = 1, .components = question->components }, mad);
	memcpy(mad + SA_DATA_OFFSET, question->record, SA_RECORD_MAX);
	seed_send(seed, 0, mad);
}

static void seed_segment(struct seed *seed, struct rmpp_header header)
{
	uint8_t mad[MAD_SIZE] = { 0 };

	header.version = RMPP_VERSION;
	header.active = true;
	rmpp_encode(&header, mad);
	seed_answer(seed, mad);
}

static void seed_registrations(struct seed *seed)
{
	const struct gid own = port_gid(subnet_port(subnet, FOREIGN));
	struct sa_question questions[] = { { &sa_member }, { &sa_service }, { &sa_inform_info } };
	uint8_t trap[MAD_SIZE];

	question_put_gid(&questions[0], MC_PORT_GID, own);
	question_put_gid(&questions[0], MC_MGID,
	                 mgid_of_ipv4(0xffff, (struct in_addr){ 0x010000e0 }));
	question_put(&questions[0], MC_JOIN_STATE, JOIN_FULL);
	question_put(&questions[0], MC_PKEY, 0xffff);
	question_put(&questions[0], MC_QKEY, BROADCAST_QKEY);
	questions[0].components |= GROUP_TO_CREATE;
	question_put_gid(&questions[1], SERVICE_RECORD_GID, own);
	question_put(&questions[1], SERVICE_RECORD_ID, 1);
	question_put(&questions[1], SERVICE_RECORD_PKEY, 0xffff);
	question_put(&questions[1], SERVICE_RECORD_LEASE, 10);
	for (unsigned component = INFORM_LID_FIRST; component <= INFORM_PRODUCER; component++)
		question_put(&questions[2], component,
		             component == INFORM_QPN ? QPN_GSI
		             : component == INFORM_GENERIC || component == INFORM_SUBSCRIBE
		                     ? 1
		                     : 0xffffff);
	mad_encode(&(struct mad_header){ MAD_CLASS_SUBNET, 1, MAD_METHOD_TRAP,
	                                 .attribute = SMP_NOTICE },
	           trap);
	trap_notice_encode(&(struct trap_notice){ TRAP_LINK_STATE, 1, NODE_SWITCH },
	                   trap + SMP_DATA_OFFSET);
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++) {
		questions[i].method = MAD_METHOD_SET;
		seed_question(seed, &questions[i]);
		seed_send(seed, 0, trap);
		seed_u8(seed, DO_UNPLUG);
		questions[i].method = SA_METHOD_DELETE;
		seed_question(seed, &questions[i]);
		seed_offer(seed);
	}
}

static void seed_tables(struct seed *seed)
{
	static const struct sa_layout *const layouts[] = {
		&sa_class_info,
		&sa_node,
		&sa_port,
		&sa_lane_map,
		&sa_switch,
		&sa_linear_table,
		&sa_multicast_table,
		&sa_manager,
		&sa_link,
		&sa_guids,
		&sa_service,
		&sa_pkeys,
		&sa_path,
		&sa_arbitration,
		&sa_member,
		&sa_subscription,
	};

	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		struct sa_question question = { layouts[i],
			                        i ? SA_METHOD_GET_TABLE : MAD_METHOD_GET };

		if (layouts[i] == &sa_path)
			question_put_gid(&question, PATH_SGID, port_gid(subnet_port(subnet, N1)));
		seed_question(seed, &question);
		seed_segment(seed, (struct rmpp_header){
					   .type = RMPP_ACK, .segment = 1, .window_last = 4 });
		seed_offer(seed);
	}
}

static void seed_foreign_manager(struct seed *seed)
{
	const struct group group = { mgid_broadcast(0xffff), .mlid = MULTICAST_LID_FIRST,
		                     .pkey = 0xffff, .mtu = 2048 };
	uint8_t mad[MAD_SIZE] = { 0 };
	struct path path;

	assert_int_equal(path_to_port(subnet->fabric, subnet->stations[N1].port,
	                              subnet->stations[N3].port, &path),
	                 0);
	for (enum question question = 0; question < QUESTIONS; question++) {
		seed_bytes(seed, (const uint8_t[]){ DO_RULE, DO_ASK, (uint8_t)question }, 3);
		if (question == ASK_PATH)
			path_encode(&path, 0, mad + SA_DATA_OFFSET);
		else
			group_encode(&group, mad + SA_DATA_OFFSET);
		if (question <= ASK_JOIN)
			seed_answer(seed, mad);
		if (question == ASK_VENDOR)
			seed_segment(seed, (struct rmpp_header){ .type = RMPP_ACK,
			                                         .segment = 1,
			                                         .window_last = 9 });
		if (question >= ASK_TABLE) {
			seed_segment(seed, (struct rmpp_header){ .type = RMPP_DATA,
			                                         .first = true,
			                                         .segment = 1,
			                                         .length = 320 });
			seed_segment(seed, (struct rmpp_header){ .type = RMPP_DATA,
			                                         .last = true,
			                                         .segment = 2,
			                                         .length = 100 });
		}
		seed_offer(seed);
	}
}

static void start(void)
{
	static struct seed seed;

	open_subnet();
	seed_node_agents(&seed);
	seed_registrations(&seed);
	seed_tables(&seed);
	seed_foreign_manager(&seed);
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 1024,
	.short_run = 2000,
};
