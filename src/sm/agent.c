/* Agents' lives, and their requests from the first try to the response or the timeout. */
#include "link/explain.h"
#include "link/route.h"
#include "sm/agent/io_unit.h"
#include "sm/mads.h"
#include "sm/manager.h"
#include "subnet/name.h"

#include <errno.h>
#include <stdlib.h>

FAILURE(MAD_TIMED_OUT, "mad_timeout",
        "A management request (class {class:x}) timed out: {program} on {sender} {drop}. "
        "{drop:cure}");

static void close_mads(struct process_hooks *hooks)
{
	struct mads *mads = container_of(hooks, struct mads, hooks);

	traps_close(mads);
	list_remove(&mads->gsi.link);
	free(mads);
}

static bool reap(struct process_hooks *hooks, handle_t dead)
{
	const struct fabric *fabric = container_of(hooks, struct mads, hooks)->fabric;

	managers_reap(fabric, dead);
	io_unit_reap(fabric, dead);
	return true;
}

int mads_open(struct process *process, struct hca *hca, struct mads **result)
{
	struct mads *mads = malloc(sizeof(*mads));

	if (!mads)
		return -ENOMEM;
	*mads = (struct mads){ .process = process,
		               .fabric = process->fabric,
		               .hca = hca,
		               .hooks = { .close = close_mads, .reap = reap } };
	process_lock(process);
	mad_dispatch_open(mads);
	traps_open(mads);
	process_add_hooks(process, &mads->hooks);
	process_unlock(process);
	*result = mads;
	return 0;
}

bool agent_is_alive(const struct fabric *fabric, const struct agent_record *record)
{
	const uint32_t port = record->port;

	return process_alive(&fabric->segment, record_owner(&record->record)) &&
	       (port >= fabric->root->port_count ||
	        !adapter_left_since(fabric, fabric->ports[port].node, record->unplugs_before));
}

static bool overlaps(const struct agent_record *other, const struct mad_agent *agent)
{
	return agent_is_published(other) && other->port == agent->port &&
	       other->management_class == agent->management_class &&
	       other->class_version == agent->class_version &&
	       (!mad_class_has_oui(agent->management_class) || other->oui == agent->oui) &&
	       (other->methods[0] & agent->methods[0] || other->methods[1] & agent->methods[1]);
}

static bool methods_are_taken(const struct fabric *fabric, const struct mad_agent *agent)
{
	if (agent->management_class == MAD_CLASS_CM && agent->methods[0] >> MAD_METHOD_SEND & 1)
		return true;
	pool_for_each(const struct agent_record, other, &fabric->segment, POOL_MAD_AGENT)
		if (overlaps(other, agent) && agent_is_alive(fabric, other))
			return true;
	return false;
}

int mad_register(struct mads *mads, struct mad_agent *agent)
{
	if (methods_are_taken(mads->fabric, agent))
		return -EBUSY;
	struct agent_record *record = pool_claim(&mads->fabric->segment, POOL_MAD_AGENT,
	                                         sizeof(*record), mads->process->handle);

	if (!record)
		return -ENOMEM;
	agent->mads = mads;
	agent->handle = record_handle(&record->record);
	list_init(&agent->requests);
	list_init(&agent->sending);
	list_init(&agent->receiving);
	record->port = agent->port;
	record->oui = agent->oui;
	record->unplugs_before = mads->fabric->root->unplugs;
	record->management_class = agent->management_class;
	record->class_version = agent->class_version;
	memcpy(record->methods, agent->methods, sizeof(record->methods));
	record->cookie = agent;
	record->published = agent->handle;
	return 0;
}

void mad_unregister(struct mad_agent *agent)
{
	const struct fabric *fabric = agent->mads->fabric;
	struct agent_record *record = pool_find(&fabric->segment, POOL_MAD_AGENT, agent->handle);

	list_for_each(struct mad_request, request, &agent->requests, link)
		mad_cancel(request);
	rmpp_cancel_sending(agent, NULL);
	rmpp_cancel_receiving(agent);
	if (record) {
		record->published = 0;
		pool_release(&fabric->segment, POOL_MAD_AGENT, &record->record);
	}
}

struct mad_message mad_reply_to(const struct mad_message *request, const uint8_t *bytes,
                                size_t size)
{
	struct mad_message reply = *request;

	reply.address = packet_way_back(&request->address);
	reply.bytes = bytes;
	reply.size = size;
	return reply;
}

int mads_transmit(struct mads *mads, const struct mad_message *message, struct drop *drop)
{
	struct mad_message sent = *message;

	if (mads->process->defunct)
		return 0;
	if (!sent.address.slid)
		sent.address.slid = mads->fabric->ports[sent.port].lid;
	if (mad_class_is_subnet(mad_header_of(sent.bytes).management_class))
		return qp0_send(mads, &sent, drop);
	gsi_send(mads->hca,
	         &(struct gsi_datagram){ .port = sent.port,
	                                 .address = sent.address,
	                                 .pkey = sent.pkey,
	                                 .remote_qp = sent.remote_qp,
	                                 .mad = sent.bytes },
	         drop);
	return 0;
}

static bool is_segmented(const struct mad_agent *agent, const struct mad_message *message)
{
	return agent->rmpp && message->size >= RMPP_HEADERS_SIZE && rmpp_is_active(message->bytes);
}

/* Checks the size, and gives the header as it will be sent. */
static int prepare(const struct mad_agent *agent, const struct mad_message *message,
                   struct mad_header *header)
{
	if (message->size < MAD_HEADER_SIZE)
		return -EINVAL;
	*header = mad_header_of(message->bytes);
	if (!mad_is_response(header))
		header->transaction = (uint64_t)agent->handle << 32 | (uint32_t)header->transaction;
	if (!is_segmented(agent, message))
		return message->size <= MAD_SIZE ? 0 : -EINVAL;
	const size_t least = rmpp_data_offset(header->management_class);

	return message->size >= least && message->size <= MAD_MESSAGE_MAX ? 0 : -EINVAL;
}

static struct mad_message padded(const struct mad_message *message, const struct mad_header *header,
                                 uint8_t *mad)
{
	struct mad_message copy = *message;

	memcpy(mad, message->bytes, message->size);
	memset(mad + message->size, 0, MAD_SIZE - message->size);
	mad_encode_header(header, mad);
	copy.bytes = mad;
	copy.size = MAD_SIZE;
	return copy;
}

int mad_send(struct mad_agent *agent, const struct mad_message *message)
{
	struct mad_header header;
	uint8_t mad[MAD_SIZE];
	const int result = prepare(agent, message, &header);

	if (result)
		return result;
	if (is_segmented(agent, message))
		return rmpp_send(agent, message, &header, NULL);
	const struct mad_message whole = padded(message, &header, mad);

	return mads_transmit(agent->mads, &whole, NULL);
}

struct mad_request *request_find(struct mad_agent *agent, const struct mad_header *response)
{
	list_for_each(struct mad_request, request, &agent->requests, link)
		if (request->header.transaction == response->transaction &&
		    request->header.management_class == response->management_class)
			return request;
	return NULL;
}

void request_await(struct mad_request *request)
{
	struct process *process = request->agent->mads->process;

	process_set_timer(process, &request->timer, process_now(process) + request->timeout);
}

void mad_cancel(struct mad_request *request)
{
	if (!request->agent)
		return;
	struct mads *mads = request->agent->mads;

	if (mads->starting == request)
		mads->starting = NULL;
	rmpp_cancel_sending(request->agent, request);
	process_cancel_timer(mads->process, &request->timer);
	list_remove(&request->link);
	request->agent = NULL;
}

/* A program learns only of a timeout, where the fabric knows what became of the datagram. */
static void explain_timeout(const struct mad_request *request)
{
	const struct process *process = request->agent->mads->process;
	const uint32_t port = request->message.port;

	if (request->drop.cause == DROP_NONE)
		return;
	journal_add(process->fabric, port_host_index(process->fabric, port), MAD_TIMED_OUT,
	            request->header.management_class, process->shared->program,
	            name_port_node(process->fabric, port),
	            drop_cause(process->fabric, &request->drop));
}

void request_finish(struct mad_request *request, const struct mad_message *response)
{
	if (!response)
		explain_timeout(request);
	mad_cancel(request);
	request->done(request, response);
}

/* The timer comes second: most SMPs are answered on the spot, and it would wake the helper. */
static int try_request(struct mad_request *request)
{
	struct mads *mads = request->agent->mads;
	const struct mad_message message = request->message;
	struct drop drop = { 0 };

	mads->starting = request;
	const int result = mads_transmit(mads, &message, &drop);

	if (mads->starting) {
		request->drop = drop;
		request_await(request);
	}
	mads->starting = NULL;
	return result;
}

static void request_expired(struct timer *timer)
{
	struct mad_request *request = container_of(timer, struct mad_request, timer);

	if (request->tries_left--)
		try_request(request);
	else
		request_finish(request, NULL);
}

int mad_request(struct mad_agent *agent, struct mad_request *request,
                const struct mad_message *message)
{
	int result = prepare(agent, message, &request->header);

	if (result || request_find(agent, &request->header))
		return -EINVAL;
	request->agent = agent;
	request->timer = (struct timer){ .expired = request_expired };
	request->drop = (struct drop){ 0 };
	list_append(&agent->requests, &request->link);
	if (is_segmented(agent, message)) {
		/* Its retries go to the segments: once they are acknowledged, it has arrived. */
		request->tries_left = 0;
		request->message = (struct mad_message){ .port = message->port };
		result = rmpp_send(agent, message, &request->header, request);
	} else {
		request->tries_left = request->retries;
		request->message = padded(message, &request->header, request->mad);
		result = try_request(request);
	}
	if (result)
		mad_cancel(request);
	return result;
}
