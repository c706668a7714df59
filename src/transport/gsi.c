#include "transport/gsi.h"

#include "link/bad_key.h"
#include "link/route.h"
#include "subnet/pkeys.h"
#include "transport/delivery.h"
#include "transport/explain.h"

enum {
	CLASS_OFFSET = 1
};

void gsi_register(struct hca *hca, struct gsi_agent *agent)
{
	process_lock(hca->process);
	list_append(&hca->gsi.agents, &agent->link);
	process_unlock(hca->process);
}

static struct gsi_agent *agent_for(struct hca *hca, const uint8_t *mad)
{
	struct gsi_agent *fallback = NULL;

	list_for_each(struct gsi_agent, agent, &hca->gsi.agents, link) {
		if (agent->management_class == mad[CLASS_OFFSET])
			return agent;
		if (agent->management_class == GSI_OTHER_CLASSES)
			fallback = agent;
	}
	return fallback;
}

static struct gsi_datagram datagram_of(uint32_t port, const struct packet *packet,
                                       const uint8_t *mad)
{
	return (struct gsi_datagram){ port, packet->address, packet->pkey, packet->source_qp, mad };
}

static COLD void explain_pkey(const struct fabric *fabric, uint32_t port,
                              const struct packet *packet)
{
	const uint16_t own = port_pkey(&fabric->ports[port], packet->pkey);

	journal_add(fabric, port_host_index(fabric, port), MAD_WRONG_PKEY,
	            name_sender(fabric, port, &packet->address), packet->pkey,
	            port_owner(fabric, port),
	            own ? "is only a limited member too" : "is not in that partition");
}

void gsi_arrive(struct hca *hca, uint32_t port, const struct packet *packet)
{
	uint8_t mad[GSI_MAD_SIZE];

	if (packet->opcode != IBV_OPCODE_UD_SEND_ONLY || packet->payload.length != GSI_MAD_SIZE) {
		hca->fabric->ports[port].counters[COUNTER_RCV_ERRORS]++;
		return;
	}
	/* QP1 is in every partition of its port. */
	if (!pkeys_match(packet->pkey, port_pkey(&hca->fabric->ports[port], packet->pkey))) {
		bad_key_report(hca->process, port, TRAP_BAD_PKEY, packet);
		explain_pkey(hca->fabric, port, packet);
		return;
	}
	if (packet->qkey != GSI_QKEY) {
		bad_key_report(hca->process, port, TRAP_BAD_QKEY, packet);
		return;
	}
	payload_copy(&packet->payload, mad, sizeof(mad));
	const struct gsi_datagram datagram = datagram_of(port, packet, mad);
	struct gsi_agent *agent = agent_for(hca, mad);
	const handle_t process = agent ? agent->route(agent, &datagram) : 0;

	delivery_post(hca, process ? process : hca->fabric->root->supervisor, port, packet);
}

void gsi_receive(struct hca *hca, uint32_t port, const struct packet *packet)
{
	const struct gsi_datagram datagram =
		datagram_of(port, packet, packet->payload.parts[0].iov_base);
	struct gsi_agent *agent = agent_for(hca, datagram.mad);

	if (agent)
		agent->receive(agent, &datagram);
}

void gsi_send(struct hca *hca, const struct gsi_datagram *datagram, struct drop *drop)
{
	const struct iovec mad = { (void *)datagram->mad, GSI_MAD_SIZE };
	struct packet packet = {
		.address = datagram->address,
		.opcode = IBV_OPCODE_UD_SEND_ONLY,
		.migrated = true,
		.pkey = port_pkey(&hca->fabric->ports[datagram->port], datagram->pkey),
		.dest_qp = MAX(datagram->remote_qp & QPN_MASK, QPN_GSI),
		.psn = hca->gsi.psn++ & PSN_MASK,
		.qkey = GSI_QKEY,
		.source_qp = QPN_GSI,
		.payload = { &mad, 1, GSI_MAD_SIZE, NULL },
	};

	if (hca->process->defunct)
		return;
	address_complete(hca->fabric, datagram->port, &packet.address);
	route_aim(hca->fabric, &hca->gsi.route, datagram->port, packet.address.dlid);
	link_send(&hca->link, &hca->gsi.route, &packet, &hca->link.late, drop);
	route_settle(hca->fabric, &hca->gsi.route);
	link_call(&hca->link, push);
}
