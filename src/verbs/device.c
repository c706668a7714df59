/* What a device and its ports report, by query and by event. */
#include "base/text.h"
#include "link/route.h"
#include "subnet/adapter/figures.h"
#include "subnet/ethernet.h"
#include "subnet/forwarding.h"
#include "subnet/managers.h"
#include "subnet/pkeys.h"
#include "verbs/driver.h"
#include "wire/rate.h"

#include <errno.h>
#include <stdlib.h>

enum {
	/* The default's Reads as initiator on a network: perftest asks for what Linux can take. */
	NETWORK_READS = 128,
};

/* A port of this process's host, as it was last reported. */
struct port_view {
	uint32_t port;
	bool active;
	uint16_t lid, sm_lid;
	uint32_t reregistrations, gid_changes;
	uint64_t gid_prefix, guid;
	uint16_t pkeys[PKEY_TABLE_SIZE];
	uint64_t times_downed;
};

uint8_t adapter_max_reads(const struct fabric *fabric, uint32_t node)
{
	return fabric_is_networked(fabric) && !fabric->nodes[node].model
	               ? NETWORK_READS
	               : (uint8_t)adapter_of(fabric, node)->max_qp_init_rd_atom;
}

static unsigned cap_flags(const struct adapter_model *model)
{
	unsigned flags = model->cap_flags;

	for (const struct feature *feature = adapter_features; feature->name; feature++)
		flags |= adapter_has(model, feature->bit) ? feature->cap_flag : 0;
	return flags;
}

void hca_query_device(const struct fabric *fabric, uint32_t node, struct ibv_device_attr *attr)
{
	const struct node *adapter = &fabric->nodes[node];
	const struct adapter_model *model = adapter_of(fabric, node);

	*attr = (struct ibv_device_attr){
		.node_guid = htobe64(adapter->guid),
		.sys_image_guid = htobe64(adapter->system_guid),
		.max_mr_size = model->max_mr_size,
		.page_size_cap = model->page_size_cap,
		.vendor_id = model->vendor_id,
		.vendor_part_id = model->vendor_part_id,
		.hw_ver = model->hw_ver,
		.device_cap_flags = cap_flags(model),
		.max_qp = (int)model->max_qp,
		.max_qp_wr = (int)model->max_qp_wr,
		.max_sge = (int)model->max_sge,
		.max_sge_rd = (int)model->max_sge_rd,
		.max_cq = (int)model->max_cq,
		.max_cqe = (int)model->max_cqe,
		.max_mr = (int)model->max_mr,
		.max_mw = (int)model->max_mw,
		.max_pd = (int)model->max_pd,
		.max_qp_rd_atom = (int)model->max_qp_rd_atom,
		.max_res_rd_atom = (int)model->max_res_rd_atom,
		.max_mcast_grp = (int)model->max_mcast_grp,
		.max_mcast_qp_attach = (int)model->max_mcast_qp_attach,
		.max_total_mcast_qp_attach = (int)model->max_total_mcast_qp_attach,
		.max_ah = (int)model->max_ah,
		.max_srq = (int)model->max_srq,
		.max_srq_wr = (int)model->max_srq_wr,
		.max_srq_sge = (int)model->max_srq_sge,
		.max_qp_init_rd_atom = adapter_max_reads(fabric, node),
		.atomic_cap = model->atomic_cap,
		.max_pkeys = (uint16_t)model->max_pkeys,
		.local_ca_ack_delay = HCA_ACK_DELAY,
		.phys_port_cnt = adapter->port_count,
	};
	text_copy(attr->fw_ver, sizeof(attr->fw_ver), model->fw_ver);
}

void hca_query_device_ex(const struct fabric *fabric, uint32_t node,
                         struct ibv_device_attr_ex *attr)
{
	const struct adapter_model *model = adapter_of(fabric, node);

	*attr = (struct ibv_device_attr_ex){
		.odp_caps = { model->general_odp_caps,
		              { model->rc_odp_caps, model->uc_odp_caps, model->ud_odp_caps } },
		.xrc_odp_caps = model->xrc_odp_caps,
		.completion_timestamp_mask = model->completion_timestamp_mask,
		/* In kHz: a tick is a nanosecond. */
		.hca_core_clock = model->completion_timestamp_mask ? SEC / 1000 : 0,
		.max_dm_size = model->max_dm_size,
	};
	hca_query_device(fabric, node, &attr->orig_attr);
	attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags;
	attr->phys_port_cnt_ex = attr->orig_attr.phys_port_cnt;
}

static void show_as_roce(const struct fabric *fabric, const struct port *port,
                         struct ibv_port_attr *attr)
{
	attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	attr->lid = attr->sm_lid = 0;
	attr->subnet_timeout = 0;
	attr->max_mtu = mtu_to_code(adapter_of(fabric, port->node)->max_mtu);
	attr->port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
	attr->flags = IBV_QPF_GRH_REQUIRED;
}

int hca_query_port(const struct fabric *fabric, uint32_t node, uint8_t number,
                   struct ibv_port_attr *attr)
{
	const uint32_t index = adapter_port(fabric, node, number);

	if (index == NO_INDEX)
		return -EINVAL;
	const struct port *port = &fabric->ports[index];

	*attr = (struct ibv_port_attr){
		.state = port->state,
		.max_mtu = mtu_to_code(port->mtu),
		.active_mtu = mtu_to_code(cable_mtu(fabric, index)),
		.gid_tbl_len = (int)gid_table_size(fabric, port),
		.port_cap_flags = port_capabilities(fabric, index),
		.max_msg_sz = adapter_of(fabric, node)->max_msg_sz,
		.bad_pkey_cntr = port_pkey_violations(port),
		.qkey_viol_cntr = port_qkey_violations(port),
		.pkey_tbl_len = (uint16_t)node_pkey_count(fabric, node),
		.lid = port->lid,
		.sm_lid = port->sm_lid,
		.lmc = port->lmc,
		.max_vl_num = PORT_LANES,
		.subnet_timeout = port->tuning.subnet_timeout,
		.sm_sl = port->tuning.sm_sl,
		.active_width = width_to_code(port->width),
		.active_speed = (uint8_t)MIN(port->speed, SPEED_NDR), /* as Linux does */
		.phys_state = port->physical,
		.link_layer = IBV_LINK_LAYER_INFINIBAND,
	};
	if (fabric_is_ethernet(fabric))
		show_as_roce(fabric, port, attr);
	return 0;
}

void hca_watch_device(struct hca *hca, struct device_watch *watch)
{
	process_lock(hca->process);
	list_append(&driver_of(hca)->watches, &watch->link);
	adapters_report_removed(hca); /* we may have heard the news already */
	process_unlock(hca->process);
}

void hca_unwatch_device(struct hca *hca, struct device_watch *watch)
{
	process_lock(hca->process);
	list_remove(&watch->link);
	process_unlock(hca->process);
}

static struct port_view view_port(const struct fabric *fabric, uint32_t index)
{
	const struct port *port = &fabric->ports[index];
	struct port_view view = {
		.port = index,
		.active = port->state == PORT_ACTIVE,
		.lid = port->lid,
		.sm_lid = port->sm_lid,
		.reregistrations = port->reregistrations,
		.gid_changes = gid_table_changes(fabric, port),
		.gid_prefix = port->gid_prefix,
		.guid = port->guid,
		.times_downed = port->counters[COUNTER_LINK_DOWNED],
	};

	for (size_t i = 0; i < PKEY_TABLE_SIZE; i++)
		view.pkeys[i] = port_pkey_at(port, i);
	return view;
}

int ports_watch(struct hca *hca)
{
	const struct fabric *fabric = hca->fabric;
	const uint32_t host = hca->process->host;
	const uint32_t first = host == NO_INDEX ? NO_INDEX : fabric->hosts[host].first_adapter;
	size_t count = 0;

	for (uint32_t node = first; node != NO_INDEX; node = fabric->nodes[node].next_adapter)
		count += fabric->nodes[node].port_count;
	struct port_view *view = driver_of(hca)->port_views = calloc(count + 1, sizeof(*view));

	if (!view)
		return -ENOMEM;
	for (uint32_t node = first; node != NO_INDEX; node = fabric->nodes[node].next_adapter)
		for (uint32_t number = 1; number <= fabric->nodes[node].port_count; number++)
			*view++ = view_port(fabric, fabric->nodes[node].first_port + number);
	view->port = NO_INDEX;
	return 0;
}

static void report(struct hca *hca, uint32_t index, enum ibv_event_type event)
{
	const struct port *port = &hca->fabric->ports[index];

	list_for_each(struct device_watch, watch, &driver_of(hca)->watches, link)
		if (watch->node == port->node)
			watch->sink.raise(&watch->sink, event, port->number);
}

static void report_settings(struct hca *hca, const struct port_view *old,
                            const struct port_view *new)
{
	if (new->lid != old->lid)
		report(hca, old->port, IBV_EVENT_LID_CHANGE);
	if (new->sm_lid != old->sm_lid)
		report(hca, old->port, IBV_EVENT_SM_CHANGE);
	if (new->gid_prefix != old->gid_prefix || new->guid != old->guid)
		report(hca, old->port, IBV_EVENT_GID_CHANGE);
	for (uint32_t entry = old->gid_changes; entry != new->gid_changes; entry++)
		report(hca, old->port, IBV_EVENT_GID_CHANGE);
	if (memcmp(new->pkeys, old->pkeys, sizeof(new->pkeys)) != 0)
		report(hca, old->port, IBV_EVENT_PKEY_CHANGE);
}

void ports_report_changes(struct hca *hca)
{
	for (struct port_view *old = driver_of(hca)->port_views; old->port != NO_INDEX; old++) {
		const struct port_view new = view_port(hca->fabric, old->port);
		/* It may be up again before we look. */
		const bool fell =
			old->active && (!new.active || new.times_downed > old->times_downed);
		const bool rose = new.active && (fell || !old->active);

		if (fell)
			report(hca, old->port, IBV_EVENT_PORT_ERR);
		report_settings(hca, old, &new);
		/* A manager asks before the port is active, when clients could not yet comply. */
		if (!fabric_is_ethernet(hca->fabric) &&
		    (rose || (new.active &&new.reregistrations != old->reregistrations)))
			report(hca, old->port, IBV_EVENT_CLIENT_REREGISTER);
		if (rose)
			report(hca, old->port, IBV_EVENT_PORT_ACTIVE);
		*old = new;
	}
}

void devices_report_lost(struct hca *hca)
{
	list_for_each(struct device_watch, watch, &driver_of(hca)->watches, link)
		event_raise(&watch->sink, IBV_EVENT_DEVICE_FATAL);
}
