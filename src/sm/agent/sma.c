/* The checks that every request meets, and the attributes that describe a whole node. */
#include "sm/agent/sma.h"

#include "link/route.h"
#include "sm/agent/sma_attributes.h"
#include "sm/manager.h"
#include "subnet/forwarding.h"
#include "subnet/name.h"
#include "verbs/verbs.h"

FAILURE(BAD_MKEY, "bad_mkey",
        "{node} dropped a subnet management packet that lacked its M_Key. Give the tool the subnet "
        "manager's key (--m_key).");

/* What a Get without the M_Key is shown. */
enum key_protection {
	KEY_SHOWN,
	KEY_HIDDEN,
	KEY_REQUIRED,
};

uint32_t smp_call_port(const struct smp_call *call, uint32_t number)
{
	if (number > call->node->port_count)
		return NO_INDEX;
	if (number == 0 && call->node->type != NODE_SWITCH)
		return call->entry;
	return call->node->first_port + number;
}

static uint16_t description_get(const struct smp_call *call, uint8_t *data)
{
	memcpy(data, call->node->description, strnlen(call->node->description, SMP_DATA_SIZE));
	return MAD_STATUS_OK;
}

static uint64_t addressed_guid(const struct smp_call *call)
{
	return call->fabric->ports[port_addressed(call->fabric, call->entry)].guid;
}

static uint16_t node_info_get(const struct smp_call *call, uint8_t *data)
{
	const struct node_identity identity = node_identity(call->fabric, call->node);
	const struct node_info info = {
		.base_version = MAD_BASE_VERSION,
		.class_version = SMP_CLASS_VERSION,
		.type = call->node->type,
		.port_count = call->node->port_count,
		.local_port = call->fabric->ports[call->entry].number,
		.system_guid = call->node->system_guid,
		.guid = call->node->guid,
		.port_guid = addressed_guid(call),
		.partition_capacity = (uint16_t)node_pkey_count(
			call->fabric, call->fabric->ports[call->entry].node),
		.device_id = (uint16_t)identity.device_id,
		.vendor_id = identity.vendor_id,
		.revision = call->node->revision,
	};

	node_info_encode(&info, data);
	return MAD_STATUS_OK;
}

static uint16_t switch_info_get(const struct smp_call *call, uint8_t *data)
{
	const struct switch_info info = {
		.linear_capacity = UNICAST_LID_MAX + 1,
		.multicast_capacity = MULTICAST_LIDS,
		.linear_top = call->node->linear_top,
		.port_state_changed = call->node->port_state_changed,
		.enhanced_port_0 = !call->node->base_port_zero,
		.tuning = call->node->tuning,
	};

	switch_info_encode(&info, data);
	return MAD_STATUS_OK;
}

static uint16_t switch_info_set(const struct smp_call *call, const uint8_t *data)
{
	struct switch_info info;

	switch_info_decode(data, &info);
	if (info.linear_top > UNICAST_LID_MAX)
		return MAD_STATUS_BAD_VALUE;
	if (info.port_state_changed) /* a one clears it */
		call->node->port_state_changed = false;
	call->node->tuning = info.tuning;
	if (info.linear_top != call->node->linear_top) {
		hca_settle_counters(call->fabric);
		call->node->linear_top = info.linear_top;
		fabric_tables_changed(call->fabric);
	}
	return MAD_STATUS_OK;
}

static uint16_t guid_info_get(const struct smp_call *call, uint8_t *data)
{
	const uint64_t guid = htobe64(addressed_guid(call));

	if (call->modifier != 0)
		return MAD_STATUS_BAD_VALUE;
	memcpy(data, &guid, sizeof(guid));
	return MAD_STATUS_OK;
}

/* A port has room for its own GUID alone, which cannot be written. */
static uint16_t guid_info_set(const struct smp_call *call, const uint8_t *data UNUSED)
{
	return call->modifier == 0 ? MAD_STATUS_OK : MAD_STATUS_BAD_VALUE;
}

/* A program that manages the subnet answers for itself. */
static uint16_t sm_info_get(const struct smp_call *call, uint8_t *data)
{
	if (!sm_builtin_is_at(call->fabric, port_addressed(call->fabric, call->entry)))
		return MAD_STATUS_BAD_ATTRIBUTE;
	const struct sm_info info = {
		.guid = addressed_guid(call),
		.activity = ++call->fabric->root->manager_activity,
		.state = SM_STATE_MASTER,
	};

	sm_info_encode(&info, data);
	return MAD_STATUS_OK;
}

static const struct attribute {
	enum smp_attribute id;
	bool of_switches;
	smp_getter *get;
	smp_setter *set;
} attributes[] = {
	{ SMP_NODE_DESCRIPTION, false, description_get, NULL },
	{ SMP_NODE_INFO, false, node_info_get, NULL },
	{ SMP_SWITCH_INFO, true, switch_info_get, switch_info_set },
	{ SMP_GUID_INFO, false, guid_info_get, guid_info_set },
	{ SMP_PORT_INFO, false, port_info_get, port_info_set },
	{ SMP_PKEY_TABLE, false, pkey_table_get, pkey_table_set },
	{ SMP_SL_TO_VL_TABLE, false, lane_map_get, lane_map_set },
	{ SMP_VL_ARBITRATION_TABLE, false, arbitration_get, arbitration_set },
	{ SMP_LINEAR_TABLE, true, linear_table_get, linear_table_set },
	{ SMP_MULTICAST_TABLE, true, multicast_table_get, multicast_table_set },
	{ SMP_SM_INFO, false, sm_info_get, NULL },
	{ SMP_MELLANOX_PORT_INFO, false, mellanox_info_get, mellanox_info_set },
};

static const struct attribute *attribute_of(const struct node *node, uint16_t id)
{
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].id == id &&
		    (!attributes[i].of_switches || node->type == NODE_SWITCH))
			return &attributes[i];
	return NULL;
}

static uint16_t get(const struct smp_call *call, uint16_t id, bool hide_key, uint8_t *data)
{
	const struct attribute *attribute = attribute_of(call->node, id);

	memset(data, 0, SMP_DATA_SIZE);
	const uint16_t status = attribute ? attribute->get(call, data) : MAD_STATUS_BAD_ATTRIBUTE;

	if (hide_key && id == SMP_PORT_INFO)
		port_info_hide_key(data);
	return status;
}

uint16_t sma_get(const struct fabric *fabric, uint32_t entry, enum smp_attribute attribute,
                 uint32_t modifier, uint8_t data[SMP_DATA_SIZE])
{
	const struct smp_call call = { fabric, port_node(fabric, entry), entry, modifier };

	return get(&call, attribute, true, data);
}

/* The response to a Set shows the attribute as it then is. */
static uint16_t perform(const struct smp_call *call, const struct mad_header *header, bool hide_key,
                        uint8_t *data)
{
	const struct attribute *attribute = attribute_of(call->node, header->attribute);

	if (header->class_version != SMP_CLASS_VERSION)
		return MAD_STATUS_BAD_VERSION;
	if (header->method == MAD_METHOD_GET)
		return get(call, header->attribute, hide_key, data);
	if (header->method != MAD_METHOD_SET)
		return MAD_STATUS_BAD_METHOD;
	if (!attribute || !attribute->set)
		return MAD_STATUS_BAD_ATTRIBUTE;
	const uint16_t status = attribute->set(call, data);

	get(call, header->attribute, hide_key, data);
	return status;
}

/* IBA 14.2.4: protection lapses unless a manager ends the lease that a violation began. */
static bool key_matches(struct management_key *key, uint64_t given, nsec_t now)
{
	if (key->lease_ends && now >= key->lease_ends) {
		key->protection = KEY_SHOWN;
		key->lease_ends = 0;
	}
	if (key->value && key->value != given)
		return false;
	key->lease_ends = 0;
	return true;
}

static void count_violation(const struct fabric *fabric, uint32_t port, nsec_t now)
{
	struct management_key *key = &fabric->ports[port].key;

	key->violations += key->violations < UINT16_MAX;
	if (key->lease && !key->lease_ends)
		key->lease_ends = now + key->lease * SEC;
	journal_add(fabric, port_host_index(fabric, port), BAD_MKEY, name_port_node(fabric, port));
}

bool sma_answer(const struct fabric *fabric, uint32_t entry, nsec_t now, uint8_t mad[MAD_SIZE])
{
	const struct mad_header header = mad_header_of(mad);
	const struct smp_call call = { fabric, port_node(fabric, entry), entry, header.modifier };
	const uint32_t port = port_addressed(fabric, entry);
	struct management_key *key = &fabric->ports[port].key;
	const bool trusted = key_matches(key, smp_key(mad), now);

	if (!trusted && (header.method != MAD_METHOD_GET || key->protection >= KEY_REQUIRED)) {
		count_violation(fabric, port, now);
		return false;
	}
	mad_make_response(mad, perform(&call, &header, !trusted && key->protection == KEY_HIDDEN,
	                               mad + SMP_DATA_OFFSET));
	return true;
}
