/* The checks that every request meets, and the way from a handler's records to a response. */
#include "link/route.h"
#include "sm/sa/private.h"
#include "subnet/address.h"
#include "subnet/pkeys.h"

#include <stdlib.h>

enum {
	CAN_MULTICAST = 1 << 9,
	CAN_MATCH_CAPABILITIES = 1 << 13,
	CAN_SEND_ONLY_FULL_MEMBERS = 1 << 12, /* of the second mask */
	RESPONSE_TIME = 18,
	STRIDE_UNIT = 8,
};

static uint16_t class_info_get(struct sa_call *call)
{
	uint8_t record[SA_RECORD_MAX] = { 0 };

	sa_put(&sa_class_info, record, CLASS_INFO_BASE_VERSION, MAD_BASE_VERSION);
	sa_put(&sa_class_info, record, CLASS_INFO_CLASS_VERSION, SA_CLASS_VERSION);
	sa_put(&sa_class_info, record, CLASS_INFO_CAPABILITIES,
	       CAN_MULTICAST | CAN_MATCH_CAPABILITIES);
	sa_put(&sa_class_info, record, CLASS_INFO_MORE_CAPABILITIES, CAN_SEND_ONLY_FULL_MEMBERS);
	sa_put(&sa_class_info, record, CLASS_INFO_RESPONSE_TIME, RESPONSE_TIME);
	call_add(call, record);
	return MAD_STATUS_OK;
}

static const struct sa_attribute {
	const struct sa_layout *layout;
	call_handler *get, *set, *delete;
} attributes[] = {
	{ &sa_class_info, class_info_get, NULL, NULL },
	{ &sa_inform_info, NULL, subscription_set, NULL },
	{ &sa_node, nodes_get, NULL, NULL },
	{ &sa_port, nodes_get, NULL, NULL },
	{ &sa_lane_map, nodes_get, NULL, NULL },
	{ &sa_switch, nodes_get, NULL, NULL },
	{ &sa_linear_table, nodes_get, NULL, NULL },
	{ &sa_multicast_table, nodes_get, NULL, NULL },
	{ &sa_manager, nodes_get, NULL, NULL },
	{ &sa_link, nodes_get, NULL, NULL },
	{ &sa_guids, nodes_get, NULL, NULL },
	{ &sa_service, services_get, service_set, service_delete },
	{ &sa_pkeys, nodes_get, NULL, NULL },
	{ &sa_path, paths_get, NULL, NULL },
	{ &sa_arbitration, nodes_get, NULL, NULL },
	{ &sa_member, members_get, member_set, member_delete },
	{ &sa_subscription, subscriptions_get, NULL, NULL },
};

bool sa_knows(const struct administrator *administrator, uint32_t index)
{
	const struct port *port = &administrator->fabric->ports[index];

	return port->lid && port->state == PORT_ACTIVE && port->subnet == administrator->sm_port &&
	       port_addressed(administrator->fabric, index) == index && !port->silent;
}

bool call_may_see(const struct sa_call *call, uint32_t port)
{
	const struct port *ports = call->fabric->ports;

	return sa_knows(call->administrator, port) &&
	       (port == call->requester ||
	        ports_common_pkey(&ports[call->requester], &ports[port]));
}

uint32_t sa_port_with_gid(const struct administrator *administrator, const struct gid *gid)
{
	const struct fabric *fabric = administrator->fabric;
	uint32_t port = port_by_gid(fabric, gid);

	/* Only adapters' ports are in the index. */
	for (uint32_t index = 0; port == NO_INDEX && index < fabric->root->node_count; index++) {
		const struct node *node = &fabric->nodes[index];
		const uint32_t last = node->type == NODE_ROUTER ? node->port_count : 0;

		for (uint32_t number = node->type != NODE_SWITCH; number <= last; number++) {
			const struct gid own = port_gid(&fabric->ports[node->first_port + number]);

			if (gid_equal(&own, gid))
				port = node->first_port + number;
		}
	}
	return port != NO_INDEX && sa_knows(administrator, port) ? port : NO_INDEX;
}

uint32_t sa_port_with_lid(const struct administrator *administrator, uint16_t lid)
{
	struct way way;

	route_probe(administrator->fabric, administrator->sm_port, lid, &way);
	return way.target;
}

static size_t stride_of(const struct sa_call *call)
{
	return call->pattern.layout ? align_up(call->pattern.layout->size, STRIDE_UNIT) : 0;
}

void call_add(struct sa_call *call, const uint8_t *record)
{
	if (call->count == call->room) {
		const size_t room = MAX(2 * call->room, 1);
		uint8_t *answer =
			room <= SA_TABLE_MAX
				? realloc(call->answer, SA_DATA_OFFSET + room * stride_of(call))
				: NULL;

		if (!answer) {
			call->overflowed = true;
			return;
		}
		call->answer = answer;
		call->room = room;
	}
	uint8_t *place = call->answer + SA_DATA_OFFSET + call->count++ * stride_of(call);

	memset(place, 0, stride_of(call));
	memcpy(place, record, call->pattern.layout->size);
}

void call_offer(struct sa_call *call, const uint8_t *record)
{
	if (!sa_mismatches(&call->pattern, record))
		call_add(call, record);
}

static uint16_t choose_handler(struct sa_call *call, call_handler **handler)
{
	const struct sa_attribute *attribute = &(const struct sa_attribute){ 0 };
	const uint8_t method = call->header.method;

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].layout->attribute == call->header.attribute)
			attribute = &attributes[i];
	call->pattern.layout = attribute->layout;
	if (method == MAD_METHOD_GET || method == SA_METHOD_GET_TABLE)
		*handler = method != MAD_METHOD_GET && attribute->layout == &sa_class_info
		                   ? NULL
		                   : attribute->get;
	else if (method == MAD_METHOD_SET || method == SA_METHOD_DELETE)
		*handler = method == MAD_METHOD_SET ? attribute->set : attribute->delete;
	else
		return MAD_STATUS_BAD_METHOD;
	return *handler ? MAD_STATUS_OK : MAD_STATUS_BAD_ATTRIBUTE;
}

static uint16_t perform(struct sa_call *call)
{
	call_handler *handler = NULL;
	const uint16_t status = choose_handler(call, &handler) ?: handler(call);

	if (status != MAD_STATUS_OK)
		return status;
	if (call->overflowed)
		return SA_NO_RESOURCES;
	if (call->header.method == SA_METHOD_GET_TABLE || call->count == 1)
		return MAD_STATUS_OK;
	return call->count ? SA_TOO_MANY_RECORDS : SA_NO_RECORDS;
}

static void respond(const struct sa_call *call, uint16_t status)
{
	const size_t count = status ? 0 : call->count;
	const bool table = call->header.method == SA_METHOD_GET_TABLE;
	struct mad_header header = call->header;
	uint8_t headers[SA_DATA_OFFSET];
	uint8_t *bytes = count ? call->answer : headers;

	header.method = header.method == MAD_METHOD_SET ? MAD_METHOD_GET_RESPONSE
	                                                : header.method | MAD_METHOD_RESPONSE;
	header.status = status;
	memset(bytes, 0, SA_DATA_OFFSET);
	memcpy(bytes, call->message->bytes, MAD_HEADER_SIZE);
	mad_encode_header(&header, bytes);
	sa_header_encode(
		&(struct sa_header){ .stride = count ? stride_of(call) / STRIDE_UNIT : 0,
	                             .components = sa_header_of(call->message->bytes).components },
		bytes);
	if (table && !status)
		mad_set_rmpp_active(bytes);
	const struct mad_message reply =
		mad_reply_to(call->message, bytes, SA_DATA_OFFSET + count * stride_of(call));

	mad_send(call->administrator->agent, &reply);
}

void sa_answer(struct administrator *administrator, const struct mad_message *message)
{
	uint8_t record[SA_RECORD_MAX] = { 0 };
	const struct sa_header header = sa_header_of(message->bytes);
	struct sa_call call = {
		.administrator = administrator,
		.fabric = administrator->fabric,
		.message = message,
		.header = mad_header_of(message->bytes),
		.pattern = { .components = header.components, .record = record },
		.requester = sa_port_with_lid(administrator, message->address.slid),
		.trusted = header.key != 0,
	};

	memcpy(record, message->bytes + SA_DATA_OFFSET,
	       MIN(message->size - SA_DATA_OFFSET, sizeof(record)));
	if (call.requester != NO_INDEX)
		respond(&call, perform(&call));
	free(call.answer);
}
