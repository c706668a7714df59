/* PortInfo (IBA vol. 1, 14.2.5.6), and Mellanox's extension of it for FDR10. */
#include "link/power.h"
#include "link/route.h"
#include "sm/agent/sma_attributes.h"
#include "sm/builtin.h"
#include "sm/manager.h"
#include "subnet/training.h"
#include "verbs/verbs.h"
#include "wire/rate.h"

/* Four fields share the speeds: the first three, FDR10, the extended ones, and XDR. */
enum {
	FIRST_SPEEDS = SPEED_SDR | SPEED_DDR | SPEED_QDR,
	EXTENDED_SHIFT = 4,
	EXTENDED_SPEEDS = 0xf << EXTENDED_SHIFT,
	XDR_SHIFT = 8,
};

/* In a Set. */
enum {
	NO_CHANGE = 0,
	NO_EXTENDED_SPEEDS = 30,
};

enum {
	PORT_NUMBER_MASK = 0xff,
	RESPONSE_TIME = 16 /* a quarter of a second */
};

static uint8_t extended(unsigned speeds)
{
	return (uint8_t)((speeds & EXTENDED_SPEEDS) >> EXTENDED_SHIFT);
}

static void describe_link(const struct fabric *fabric, uint32_t index, struct port_info *info)
{
	const struct port *port = &fabric->ports[index];
	const uint16_t supported = port_supported_speeds(port), enabled = port->enabled_speeds;

	info->state = port->state;
	info->physical = port->physical;
	info->width = (struct link_choice){ port_supported_widths(port), port->enabled_widths,
		                            width_to_code(port->width) };
	info->speed = (struct link_choice){ supported & FIRST_SPEEDS, enabled & FIRST_SPEEDS,
		                            (uint8_t)MIN(port->speed, SPEED_QDR) };
	/* Tools that are older than XDR see the nearest speed that they know. */
	info->extended_speed = (struct link_choice){ extended(supported), extended(enabled),
		                                     extended(MIN(port->speed, SPEED_NDR)) };
	info->second_extended_speed =
		(struct link_choice){ supported >> XDR_SHIFT, enabled >> XDR_SHIFT,
		                      port->speed >> XDR_SHIFT };
	info->mtu_capacity = mtu_to_code(port->mtu);
	info->neighbour_mtu = mtu_to_code(cable_mtu(fabric, index));
}

/* What a switch's outer ports lack. */
static void describe_end_port(const struct fabric *fabric, uint32_t index, struct port_info *info)
{
	const struct port *port = &fabric->ports[index];

	info->key = port->key.value;
	info->key_lease = port->key.lease;
	info->key_protection = port->key.protection;
	info->key_violations = port->key.violations;
	info->gid_prefix = port->gid_prefix;
	info->lid = port->lid;
	info->lmc = port->lmc;
	info->sm_lid = port->sm_lid;
	info->capabilities = port_capabilities(fabric, index);
	info->second_capabilities = CAPABILITY_2X | CAPABILITY_HDR | CAPABILITY_NDR |
	                            CAPABILITY_SECOND_EXTENDED_SPEEDS | CAPABILITY_XDR;
	info->pkey_violations = port_pkey_violations(port);
	info->qkey_violations = port_qkey_violations(port);
	info->guid_capacity = 1;
	info->response_time = RESPONSE_TIME;
}

static uint32_t named_port(const struct smp_call *call)
{
	return smp_call_port(call, call->modifier & PORT_NUMBER_MASK);
}

uint16_t port_info_get(const struct smp_call *call, uint8_t *data)
{
	const uint32_t index = named_port(call);

	if (index == NO_INDEX)
		return MAD_STATUS_BAD_VALUE;
	struct port_info info = {
		.local_port = call->fabric->ports[call->entry].number,
		.vl_capacity = PORT_LANES,
		.high_capacity = ARBITRATION_ENTRIES,
		.low_capacity = ARBITRATION_ENTRIES,
		.tuning = call->fabric->ports[index].tuning,
	};

	describe_link(call->fabric, index, &info);
	if (port_addressed(call->fabric, index) == index)
		describe_end_port(call->fabric, index, &info);
	port_info_encode(&info, data);
	return MAD_STATUS_OK;
}

static bool state_may_follow(enum port_state now, uint8_t next)
{
	if (next == NO_CHANGE || next == PORT_DOWN)
		return true;
	return (next == PORT_ARMED || next == PORT_ACTIVE) && (now == next || now + 1 == next);
}

static bool leaves_a_choice(uint8_t enabled, uint8_t supported)
{
	return enabled == NO_CHANGE || enabled & supported;
}

static bool link_is_valid(const struct port *port, const struct port_info *info)
{
	/* Port 0 of a switch has no link to take down. */
	const bool breaks = info->state == PORT_DOWN || info->physical != NO_CHANGE;

	return state_may_follow(port->state, info->state) && !(breaks && port->number == 0) &&
	       (info->physical == NO_CHANGE || info->physical == PHYSICAL_POLLING ||
	        info->physical == PHYSICAL_DISABLED) &&
	       leaves_a_choice(info->width.enabled, port_supported_widths(port)) &&
	       leaves_a_choice(info->speed.enabled, port_supported_speeds(port) & FIRST_SPEEDS) &&
	       info->tuning.operational_vls <= PORT_LANES &&
	       info->neighbour_mtu <= mtu_to_code(MTU_MAX);
}

static bool address_is_valid(const struct port_info *info)
{
	return info->lid + (1U << info->lmc) <= UNICAST_LID_MAX + 1U &&
	       info->sm_lid <= UNICAST_LID_MAX;
}

static void enable_speeds(struct port *port, uint16_t group, unsigned speeds)
{
	port->enabled_speeds = (uint16_t)((port->enabled_speeds & ~group) |
	                                  (speeds & group & port_supported_speeds(port)));
}

/* Widths and speeds take effect when the link next comes up. */
static void set_choices(struct port *port, const struct port_info *info)
{
	const struct port_tuning before = port->tuning;
	const unsigned wanted = info->extended_speed.enabled;

	port->tuning = info->tuning;
	if (info->tuning.operational_vls == NO_CHANGE)
		port->tuning.operational_vls = before.operational_vls;
	if (info->tuning.link_down_default == NO_CHANGE)
		port->tuning.link_down_default = before.link_down_default;
	if (info->width.enabled != NO_CHANGE)
		port->enabled_widths = info->width.enabled & port_supported_widths(port);
	if (info->speed.enabled != NO_CHANGE)
		enable_speeds(port, FIRST_SPEEDS, info->speed.enabled);
	if (wanted != NO_CHANGE)
		enable_speeds(port, EXTENDED_SPEEDS,
		              wanted == NO_EXTENDED_SPEEDS ? 0 : wanted << EXTENDED_SHIFT);
	if (info->second_extended_speed.enabled != NO_CHANGE)
		enable_speeds(port, SPEED_XDR, info->second_extended_speed.enabled << XDR_SHIFT);
}

/* True if it changed. At the cable's capacity or above, it follows port.mtu again. */
static bool set_neighbour_mtu(const struct fabric *fabric, uint32_t index, uint8_t code)
{
	const uint16_t before = cable_mtu(fabric, index);

	if (code == NO_CHANGE)
		return false;
	const uint16_t mtu = mtu_from_code(code);

	fabric->ports[index].sends_at_most = mtu < cable_capacity(fabric, index) ? mtu : 0;
	return cable_mtu(fabric, index) != before;
}

static void set_keys(struct port *port, const struct port_info *info)
{
	port->key.value = info->key;
	port->key.lease = info->key_lease;
	port->key.protection = info->key_protection;
	if (info->key_violations == 0)
		port->key.violations = 0;
	if (info->pkey_violations == 0)
		port->pkey_violations_cleared = port->counters[COUNTER_PKEY_VIOLATIONS];
	if (info->qkey_violations == 0)
		port->qkey_violations_cleared = port->counters[COUNTER_QKEY_VIOLATIONS];
}

/* True if the port's own programs must be told. */
static bool set_address(struct port *port, const struct port_info *info)
{
	const bool changed = port->lid != info->lid || port->lmc != info->lmc ||
	                     port->sm_lid != info->sm_lid || port->gid_prefix != info->gid_prefix;

	port->lid = info->lid;
	port->lmc = info->lmc;
	port->sm_lid = info->sm_lid;
	port->gid_prefix = info->gid_prefix;
	port->reregistrations += info->reregister;
	return changed || info->reregister;
}

/* Down and Polling both make the link train anew, but only Polling enables a disabled port. */
static bool set_physical(const struct fabric *fabric, uint32_t index, const struct port_info *info)
{
	const bool disabled = fabric->ports[index].physical == PHYSICAL_DISABLED;

	if (info->physical == PHYSICAL_DISABLED)
		return port_disable(fabric, index);
	if (info->physical == NO_CHANGE && (info->state != PORT_DOWN || disabled))
		return false;
	port_disable(fabric, index);
	return port_enable(fabric, index);
}

/* The link may have gone down since the check. */
static bool advance_state(struct port *port, uint8_t next)
{
	uint8_t before = (uint8_t)(next - 1);

	return next >= PORT_ARMED && atomic_compare_exchange_strong(&port->state, &before, next);
}

uint16_t port_info_set(const struct smp_call *call, const uint8_t *data)
{
	const struct fabric *fabric = call->fabric;
	const uint32_t index = named_port(call);
	struct port_info info;

	if (index == NO_INDEX)
		return MAD_STATUS_BAD_VALUE;
	struct port *port = &fabric->ports[index];
	const bool is_end = port_addressed(fabric, index) == index;

	port_info_decode(data, &info);
	if (!link_is_valid(port, &info) || (is_end && !address_is_valid(&info)))
		return MAD_STATUS_BAD_VALUE;
	hca_settle_counters(fabric);
	set_choices(port, &info);
	if (is_end)
		set_keys(port, &info);
	const bool moved = is_end && set_address(port, &info);
	const bool resized = set_neighbour_mtu(fabric, index, info.neighbour_mtu);
	const bool advanced = advance_state(port, info.state);

	if (set_physical(fabric, index, &info) || (moved && sm_builtin_rules(fabric, index)))
		sm_sweep(fabric);
	else if (moved || advanced || resized)
		fabric_port_changed(fabric, index);
	return MAD_STATUS_OK;
}

uint16_t mellanox_info_get(const struct smp_call *call, uint8_t *data)
{
	const uint32_t index = named_port(call);

	if (index == NO_INDEX)
		return MAD_STATUS_BAD_VALUE;
	const struct port *port = &call->fabric->ports[index];
	const struct link_choice fdr10 = {
		.supported = (port_supported_speeds(port) & SPEED_FDR10) != 0,
		.enabled = (port->enabled_speeds & SPEED_FDR10) != 0,
		.active = port->speed == SPEED_FDR10,
	};

	mellanox_speed_encode(&fdr10, data);
	return MAD_STATUS_OK;
}

uint16_t mellanox_info_set(const struct smp_call *call, const uint8_t *data)
{
	const uint32_t index = named_port(call);
	struct link_choice fdr10;

	if (index == NO_INDEX)
		return MAD_STATUS_BAD_VALUE;
	mellanox_speed_decode(data, &fdr10);
	enable_speeds(&call->fabric->ports[index], SPEED_FDR10,
	              fdr10.enabled & 1 ? SPEED_FDR10 : 0);
	return MAD_STATUS_OK;
}
