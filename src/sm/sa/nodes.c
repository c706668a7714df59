/* The records that repeat what nodes' agents say, keyed by a LID and the modifier's parts. */
#include "link/route.h"
#include "sm/agent/sma.h"
#include "sm/sa/private.h"

/* In the modifier: the mask's other bits may be set too. */
#define ANY_OF_CAPABILITIES 0x80000000U

enum {
	SHORT_KEY = 4, /* bytes of a record before the attribute */
	LONG_KEY = 8,
	MLIDS_PER_BLOCK = 32,
	PORTS_PER_WORD = 16,
	POSITION_SHIFT = 28,
};

/* A port that has a LID, and the record that is being filled for it. */
struct subject {
	struct sa_call *call;
	uint32_t port;
	const struct node *node;
	uint8_t record[SA_RECORD_MAX];
};

static bool fill(struct subject *subject, size_t offset, enum smp_attribute attribute,
                 uint32_t modifier)
{
	return sma_get(subject->call->fabric, subject->port, attribute, modifier,
	               subject->record + offset) == MAD_STATUS_OK;
}

static void offer(struct subject *subject, size_t offset, enum smp_attribute attribute,
                  uint32_t modifier)
{
	if (fill(subject, offset, attribute, modifier))
		call_offer(subject->call, subject->record);
}

/* Sets the parts of the key that follow the LID. */
static void set_key(struct subject *subject, unsigned first, unsigned second)
{
	sa_put(subject->call->pattern.layout, subject->record, RECORD_LID + 1, first);
	sa_put(subject->call->pattern.layout, subject->record, RECORD_LID + 2, second);
}

/* The numbers of the ports that share the subject's LID. */
static unsigned first_number(const struct subject *subject)
{
	return subject->call->fabric->ports[subject->port].number;
}

static unsigned last_number(const struct subject *subject)
{
	return subject->node->type == NODE_SWITCH ? subject->node->port_count
	                                          : first_number(subject);
}

static void describe_ports(struct subject *subject)
{
	struct sa_pattern pattern = subject->call->pattern;
	uint64_t required = 0;

	if (subject->call->header.modifier & ANY_OF_CAPABILITIES &&
	    sa_names(&pattern, PORT_RECORD_CAPABILITIES)) {
		required = sa_wanted(&pattern, PORT_RECORD_CAPABILITIES);
		pattern.components &= ~COMPONENT(PORT_RECORD_CAPABILITIES);
	}
	for (unsigned number = first_number(subject); number <= last_number(subject); number++) {
		set_key(subject, number, 0);
		if (fill(subject, SHORT_KEY, SMP_PORT_INFO, number) &&
		    !(required & ~sa_get(&sa_port, subject->record, PORT_RECORD_CAPABILITIES)) &&
		    !sa_mismatches(&pattern, subject->record))
			call_add(subject->call, subject->record);
	}
}

static void describe_links(struct subject *subject)
{
	const struct fabric *fabric = subject->call->fabric;

	for (unsigned number = first_number(subject); number <= last_number(subject); number++) {
		const struct port *port = &fabric->ports[subject->node->first_port + number];
		const uint32_t peer = port->peer;

		if (peer == NO_INDEX || port->state != PORT_ACTIVE ||
		    !call_may_see(subject->call, port_addressed(fabric, peer)))
			continue;
		set_key(subject, number, fabric->ports[peer].number);
		sa_put(&sa_link, subject->record, LINK_TO_LID,
		       fabric->ports[port_addressed(fabric, peer)].lid);
		call_offer(subject->call, subject->record);
	}
}

/* OpenSM answers with the block's number in host order, and saquery counts on that. */
static void describe_pkeys(struct subject *subject)
{
	for (unsigned block = 0; block < PKEY_TABLE_SIZE * sizeof(uint16_t) / SMP_DATA_SIZE;
	     block++) {
		set_key(subject, block, first_number(subject));
		if (!fill(subject, LONG_KEY, SMP_PKEY_TABLE, block) ||
		    sa_mismatches(&subject->call->pattern, subject->record))
			continue;
		set_key(subject, htobe16((uint16_t)block), first_number(subject));
		call_add(subject->call, subject->record);
	}
}

static void describe_lane_maps(struct subject *subject)
{
	const bool is_switch = subject->node->type == NODE_SWITCH;

	for (unsigned out = first_number(subject); out <= last_number(subject); out++)
		for (unsigned in = 0; in <= (is_switch ? subject->node->port_count : 0U); in++) {
			set_key(subject, in, is_switch ? out : 0);
			offer(subject, LONG_KEY, SMP_SL_TO_VL_TABLE, in << 8 | out);
		}
}

static void describe_arbitration(struct subject *subject)
{
	for (unsigned number = first_number(subject); number <= last_number(subject); number++)
		for (unsigned block = 1; block <= 4; block++) {
			set_key(subject, number, block);
			offer(subject, LONG_KEY, SMP_VL_ARBITRATION_TABLE, block << 16 | number);
		}
}

static void describe_linear_table(struct subject *subject)
{
	for (unsigned block = 0; block <= subject->node->linear_top / SMP_DATA_SIZE; block++) {
		set_key(subject, block, 0);
		offer(subject, LONG_KEY, SMP_LINEAR_TABLE, block);
	}
}

static void describe_multicast_table(struct subject *subject)
{
	struct sa_group *const *groups = subject->call->administrator->groups;
	unsigned used = MULTICAST_LIDS;

	while (used && !groups[used - 1])
		used--;
	for (unsigned block = 0; block * MLIDS_PER_BLOCK < used; block++)
		for (unsigned word = 0; word <= subject->node->port_count / PORTS_PER_WORD;
		     word++) {
			set_key(subject, word, 0);
			sa_put(&sa_multicast_table, subject->record, MULTICAST_RECORD_BLOCK, block);
			offer(subject, LONG_KEY, SMP_MULTICAST_TABLE,
			      word << POSITION_SHIFT | block);
		}
}

static void describe(struct subject *subject)
{
	const struct sa_layout *layout = subject->call->pattern.layout;

	if (layout == &sa_node) {
		fill(subject, SHORT_KEY, SMP_NODE_INFO, 0);
		offer(subject, sa_offset(&sa_node, NODE_RECORD_DESCRIPTION), SMP_NODE_DESCRIPTION,
		      0);
	} else if (layout == &sa_pkeys) {
		describe_pkeys(subject);
	} else if (layout == &sa_switch) {
		offer(subject, SHORT_KEY, SMP_SWITCH_INFO, 0);
	} else if (layout == &sa_manager) {
		offer(subject, SHORT_KEY, SMP_SM_INFO, 0);
	} else if (layout == &sa_guids) {
		offer(subject, LONG_KEY, SMP_GUID_INFO, 0);
	} else if (layout == &sa_port) {
		describe_ports(subject);
	} else if (layout == &sa_link) {
		describe_links(subject);
	} else if (layout == &sa_lane_map) {
		describe_lane_maps(subject);
	} else if (layout == &sa_arbitration) {
		describe_arbitration(subject);
	} else if (layout == &sa_linear_table) {
		describe_linear_table(subject);
	} else if (layout == &sa_multicast_table) {
		describe_multicast_table(subject);
	}
}

uint16_t nodes_get(struct sa_call *call)
{
	const bool by_lid = sa_names(&call->pattern, RECORD_LID);
	const uint16_t lid = (uint16_t)sa_wanted(&call->pattern, RECORD_LID);

	/* Any of a port's LIDs finds it. */
	call->pattern.components &= ~COMPONENT(RECORD_LID);
	for (uint32_t port = 0; port < call->fabric->root->port_count; port++) {
		if ((by_lid && !port_has_lid(&call->fabric->ports[port], lid)) ||
		    !call_may_see(call, port))
			continue;
		struct subject subject = { call, port, port_node(call->fabric, port), { 0 } };

		sa_put(call->pattern.layout, subject.record, RECORD_LID,
		       call->fabric->ports[port].lid);
		describe(&subject);
	}
	return MAD_STATUS_OK;
}
