/* GUIDs and LIDs that are set by hand. They may be duplicates, which managers must cope with. */
#include "link/power.h"
#include "stack/change/private.h"
#include "subnet/ethernet.h"
#include "subnet/managers.h"

static int refuse_on_ethernet(struct error *err)
{
	return fail(err, EINVAL, "only an InfiniBand fabric goes by GUIDs and LIDs");
}

int change_guid(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const struct selection *subject = &change->subject;

	if (fabric_is_ethernet(fabric))
		return refuse_on_ethernet(err);
	return subject->number ? port_set_guid(fabric, selected_port(fabric, subject), change->guid)
	                       : node_set_guid(fabric, subject->node, change->guid);
}

int change_lid(const struct fabric *fabric, const struct change *change, struct error *err)
{
	const uint32_t index = port_addressed(fabric, selected_port(fabric, &change->subject));
	struct port *port = &fabric->ports[index];
	const uint8_t lmc = change->lmc < 0 ? port->lmc : (uint8_t)change->lmc;
	const uint32_t peer = port->peer;

	if (fabric_is_ethernet(fabric))
		return refuse_on_ethernet(err);
	if (change->lid % (1U << lmc))
		return fail(err, EINVAL, "with LMC %u a LID is a multiple of %u, and %u is not",
		            lmc, 1U << lmc, change->lid);
	port->lmc = lmc;
	port->lid = change->lid;
	port_report_change(fabric, peer == NO_INDEX ? index : peer);
	return 1;
}
