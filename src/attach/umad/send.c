/* What the program writes: a header with the address and the timeout, then a MAD. */
#include "attach/umad/file.h"
#include "subnet/pkeys.h"
#include "wire/rmpp.h"

#include <errno.h>
#include <stdlib.h>

struct umad_request {
	struct mad_request request;
	struct umad_agent *agent;
	struct ib_user_mad_hdr header;
};

static void finish(struct mad_request *request, const struct mad_message *response)
{
	struct umad_request *own = container_of(request, struct umad_request, request);
	uint8_t mad[MAD_HEADER_SIZE] = { 0 };

	if (response) {
		umad_receive(&own->agent->agent, response);
	} else {
		/* The request comes back, with the program's header and the MAD's own as sent. */
		own->header.status = ETIMEDOUT;
		mad_encode_header(&request->header, mad);
		umad_enqueue(own->agent->umad, &own->header, mad, sizeof(mad));
	}
	free(own);
}

static int request(struct umad_agent *agent, const struct ib_user_mad_hdr *header,
                   const struct mad_message *message)
{
	struct umad_request *own = malloc(sizeof(*own));

	if (!own)
		return -ENOMEM;
	*own = (struct umad_request){
		.request = { .timeout = header->timeout_ms * MSEC,
		             .retries = header->retries,
		             .done = finish },
		.agent = agent,
		.header = *header,
	};
	const int result = mad_request(&agent->agent, &own->request, message);

	if (result)
		free(own);
	return result;
}

static struct packet_address address_of(const struct port *port,
                                        const struct ib_user_mad_hdr *header)
{
	struct packet_address address = {
		.dlid = be16toh(header->lid),
		.slid = (uint16_t)(port->lid | (header->path_bits & ((1U << port->lmc) - 1))),
		.sl = header->sl & 0xf,
		.global = header->grh_present,
	};

	if (address.global) {
		address.traffic_class = header->traffic_class;
		address.hop_limit = header->hop_limit;
		address.flow_label = be32toh(header->flow_label) & 0xfffff;
		address.sgid = port_gid(port);
		memcpy(address.dgid.raw, header->gid, sizeof(header->gid));
	}
	return address;
}

int umad_send(struct umad_file *umad, const uint8_t *bytes, size_t size)
{
	const struct port *port = &umad->stack->fabric.ports[umad->port];
	struct ib_user_mad_hdr header = { 0 };

	if (size < umad->header_size + RMPP_HEADERS_SIZE)
		return -EINVAL;
	if (umad_has_lost_device(umad))
		return -EIO;
	memcpy(&header, bytes, umad->header_size);
	struct umad_agent *agent = header.id < UMAD_AGENTS ? umad->agents[header.id] : NULL;

	if (!agent || header.pkey_index >= PKEY_TABLE_SIZE ||
	    (header.grh_present && header.gid_index))
		return -EINVAL;
	const struct mad_message message = {
		.port = umad->port,
		.address = address_of(port, &header),
		.pkey = port_pkey_at(port, header.pkey_index),
		.remote_qp = be32toh(header.qpn),
		.bytes = bytes + umad->header_size,
		.size = size - umad->header_size,
	};
	const struct mad_header mad = mad_header_of(message.bytes);

	return header.timeout_ms && !mad_is_response(&mad) ? request(agent, &header, &message)
	                                                   : mad_send(&agent->agent, &message);
}

void umad_agent_destroy(struct umad_agent *agent)
{
	list_for_each(struct umad_request, own, &agent->agent.requests, request.link) {
		mad_cancel(&own->request);
		free(own);
	}
	mad_unregister(&agent->agent);
	agent->umad->agents[agent->id] = NULL;
	free(agent);
}
