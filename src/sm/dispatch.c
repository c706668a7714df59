/*
 * Which agent gets a datagram. A response goes by the upper half of its transaction ID, which is
 * the agent's handle, and a request by port, class, version and method. What the node itself must
 * answer is run by the process that asked, since all of a node's state is in the segment.
 */
#include "sm/agent/device.h"
#include "sm/agent/pma.h"
#include "sm/mads.h"
#include "sm/manager.h"

/* A subnet management packet in an inbox. */
struct posted_smp {
	uint16_t slid, dlid;
	uint8_t mad[MAD_SIZE];
};

static bool takes(const struct agent_record *record, const struct mad_header *header,
                  const uint8_t *mad)
{
	return agent_is_published(record) && record->management_class == header->management_class &&
	       record->class_version == header->class_version &&
	       record->methods[header->method / 64] >> header->method % 64 & 1 &&
	       (!mad_class_has_oui(header->management_class) || record->oui == mad_oui(mad));
}

const struct agent_record *agent_record_for(const struct fabric *fabric, uint32_t port,
                                            const uint8_t *mad)
{
	const struct agent_record *builtin = NULL;
	struct mad_header header;

	if (mad_decode(mad, MAD_SIZE, &header))
		return NULL;
	if (mad_is_response(&header)) {
		const struct agent_record *record = pool_find(&fabric->segment, POOL_MAD_AGENT,
		                                              (handle_t)(header.transaction >> 32));

		return agent_is_published(record) ? record : NULL;
	}
	pool_for_each(const struct agent_record, record, &fabric->segment, POOL_MAD_AGENT) {
		if (!takes(record, &header, mad))
			continue;
		if (record->port == port && agent_is_alive(fabric, record))
			return record;
		if (record->port == MANAGER_PORTS)
			builtin = record;
	}
	return builtin && sm_builtin_is_at(fabric, port) ? builtin : NULL;
}

void agent_deliver(struct mad_agent *agent, const struct mad_message *message)
{
	const struct mad_header header = mad_header_of(message->bytes);
	const bool response = mad_is_response(&header);
	struct mad_request *request = response ? request_find(agent, &header) : NULL;

	if (request)
		request_finish(request, message);
	else if (agent->receive && (!response || (!agent->rmpp && rmpp_is_active(message->bytes))))
		agent->receive(agent, message);
}

static struct mad_agent *own_agent(const struct mads *mads, const struct agent_record *record)
{
	return record && record_owner(&record->record) == mads->process->handle ? record->cookie
	                                                                        : NULL;
}

static bool is_get_or_set(const struct mad_header *header)
{
	return header->method == MAD_METHOD_GET || header->method == MAD_METHOD_SET;
}

static bool is_for_pma(const struct mad_header *header)
{
	return header->management_class == MAD_CLASS_PERFORMANCE && is_get_or_set(header);
}

/* As Linux does, the node refuses a Get or a Set that no agent takes, and drops the rest. */
static void answer_for_node(struct mads *mads, const struct mad_message *message)
{
	struct mad_header header;
	uint8_t mad[MAD_SIZE];

	if (mad_decode(message->bytes, message->size, &header))
		return;
	if (header.management_class == MAD_CLASS_SA && !mad_is_response(&header))
		manager_explain_silence(mads->fabric, message->port);
	if (!is_get_or_set(&header))
		return;
	memcpy(mad, message->bytes, MAD_SIZE);
	if (is_for_pma(&header))
		mad_make_response(mad, pma_answer(mads->fabric, message->port, mad));
	else if (header.management_class == MAD_CLASS_DEVICE)
		mad_make_response(mad, device_agent_answer(mads->fabric, message->port, mad));
	else
		mad_make_response(mad, MAD_STATUS_BAD_ATTRIBUTE);
	const struct mad_message reply = mad_reply_to(message, mad, MAD_SIZE);

	mads_transmit(mads, &reply, NULL);
}

static const struct agent_record *general_agent(const struct fabric *fabric,
                                                const struct gsi_datagram *datagram)
{
	const struct mad_header header = mad_header_of(datagram->mad);

	return is_for_pma(&header) ? NULL : agent_record_for(fabric, datagram->port, datagram->mad);
}

static handle_t route_general(struct gsi_agent *gsi, const struct gsi_datagram *datagram)
{
	const struct mads *mads = container_of(gsi, struct mads, gsi);
	const struct agent_record *record = general_agent(mads->fabric, datagram);

	return record ? record_owner(&record->record) : mads->process->handle;
}

static void receive_general(struct gsi_agent *gsi, const struct gsi_datagram *datagram)
{
	struct mads *mads = container_of(gsi, struct mads, gsi);
	const struct mad_message message = {
		.port = datagram->port,
		.address = datagram->address,
		.pkey = datagram->pkey,
		.remote_qp = datagram->remote_qp,
		.bytes = datagram->mad,
		.size = MAD_SIZE,
	};

	/* Only QP0 takes these. */
	if (mad_class_is_subnet(mad_header_of(datagram->mad).management_class))
		return;
	struct mad_agent *agent = own_agent(mads, general_agent(mads->fabric, datagram));

	if (!agent)
		answer_for_node(mads, &message);
	else if (agent->rmpp && rmpp_is_active(message.bytes))
		rmpp_arrive(agent, &message);
	else
		agent_deliver(agent, &message);
}

void dispatch_subnet_packet(struct mads *mads, const struct agent_record *record,
                            const struct mad_message *message)
{
	struct mad_agent *agent = own_agent(mads, record);

	if (agent && agent->eager) {
		agent_deliver(agent, message);
		return;
	}
	struct posted_smp posted_smp = { .slid = message->address.slid,
		                         .dlid = message->address.dlid };

	memcpy(posted_smp.mad, message->bytes, MAD_SIZE);
	process_post(mads->process, record_owner(&record->record),
	             &(struct message){ MESSAGE_SUBNET_PACKET, message->port,
	                                (const uint8_t *)&posted_smp, sizeof(posted_smp) });
}

static void receive_posted_smp(struct message_handler *handler, const struct message *posted)
{
	struct mads *mads = container_of(handler, struct mads, subnet_packets);
	struct posted_smp posted_smp;

	memcpy(&posted_smp, posted->bytes, sizeof(posted_smp));
	const struct mad_message message = {
		.port = posted->argument,
		.address = { .slid = posted_smp.slid, .dlid = posted_smp.dlid },
		.pkey = SMP_PKEY,
		.bytes = posted_smp.mad,
		.size = MAD_SIZE,
	};
	struct mad_agent *agent =
		own_agent(mads, agent_record_for(mads->fabric, message.port, posted_smp.mad));

	if (agent)
		agent_deliver(agent, &message);
}

void mad_dispatch_open(struct mads *mads)
{
	mads->gsi = (struct gsi_agent){
		.management_class = GSI_OTHER_CLASSES,
		.route = route_general,
		.receive = receive_general,
	};
	mads->subnet_packets.receive = receive_posted_smp;
	gsi_register(mads->hca, &mads->gsi);
	process_set_handler(mads->process, MESSAGE_SUBNET_PACKET, &mads->subnet_packets);
}
