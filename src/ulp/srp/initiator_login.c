/* The initiator's side of a login. */
#include "base/text.h"
#include "ulp/srp/initiator_private.h"

#include <errno.h>
#include <inttypes.h>

static struct srp_port_id on_wire(const struct srp_initiator *initiator, struct srp_port_id id)
{
	return initiator->address.swapped ? (struct srp_port_id){ id.guid, id.extension } : id;
}

static int move_to_adapter(struct srp_initiator *initiator, uint32_t node)
{
	struct pd fresh;
	const int result = pd_alloc(initiator->waiter->stack->hca, node, &fresh);

	if (result)
		return result;
	if (initiator->has_pd) {
		initiator->leave_adapter(initiator);
		srp_memory_deregister(initiator->receives);
		srp_memory_deregister(initiator->headers);
		pd_dealloc(&initiator->pd);
	}
	initiator->pd = fresh;
	initiator->has_pd = true;
	return 0;
}

static int provide(struct srp_initiator *initiator, struct srp_memory **memory, size_t size,
                   enum srp_use use)
{
	struct stack *stack = initiator->waiter->stack;

	if (*memory)
		return srp_memory_register(stack, &initiator->pd, *memory);
	*memory = srp_memory_create(stack, &initiator->pd, size, use);
	return *memory ? 0 : -ENOMEM;
}

/* The port ID is that of the first login that succeeds, whichever port later ones come from. */
static int settle_on_port(struct srp_initiator *initiator)
{
	const struct fabric *fabric = &initiator->waiter->stack->fabric;
	const uint32_t index = cma_route(initiator->channel.id)->port;
	const struct port *port = &fabric->ports[index];
	const int result = initiator->has_pd && initiator->pd.node == port->node
	                           ? 0
	                           : move_to_adapter(initiator, port->node);

	initiator->path.source = index;
	if (!initiator->logins)
		initiator->id = (struct srp_port_id){ initiator->address.extension, port->guid };
	return result
	               ?: provide(initiator, &initiator->receives,
	                          INITIATOR_RECEIVES * INITIATOR_RECEIVE_SIZE, SRP_FOR_RECEIVES)
	               ?: provide(initiator, &initiator->headers, SRP_REQUEST_LIMIT * HEADER_STRIDE,
	                          SRP_OURS_ALONE);
}

void login_send(struct srp_initiator *initiator)
{
	struct srp_channel *channel = &initiator->channel;
	int result = settle_on_port(initiator);

	if (!result)
		result = srp_channel_create_queues(channel, &initiator->pd, initiator->receives,
		                                   INITIATOR_RECEIVE_SIZE);
	if (result) {
		srp_channel_end(channel, "cannot make the queues: %s", strerror(-result));
		return;
	}
	const struct srp_login_req req = {
		.tag = ++initiator->serial,
		.max_iu = SRP_IMMEDIATE_OFFSET + SRP_IMMEDIATE_MAX,
		.formats = SRP_FORMATS_DIRECT,
		.immediate = true,
		.immediate_offset = SRP_IMMEDIATE_OFFSET,
		/* So the target drops what remains of our earlier channel. */
		.action = SRP_SINGLE_CHANNEL,
		.initiator = on_wire(initiator, initiator->id),
		.target = on_wire(initiator, initiator->address.target),
	};
	const bool compact = initiator->address.destination.family != AF_IB;
	uint8_t bytes[SRP_LOGIN_REQ_SIZE];

	initiator->unanswered_logins++;
	srp_channel_connect(channel,
	                    (struct cm_data){ bytes, srp_login_req_encode(&req, compact, bytes) });
}

bool login_take_answer(struct srp_initiator *initiator)
{
	struct srp_channel *channel = &initiator->channel;
	struct srp_login_rsp rsp;

	initiator->unanswered_logins--;
	if (srp_login_rsp_decode(channel->answer, sizeof(channel->answer), &rsp) ||
	    rsp.max_initiator_iu < SRP_IU_MIN) {
		srp_channel_end(channel, "what listens there is no SRP target");
		return false;
	}
	initiator->credits = (int32_t)rsp.request_limit;
	initiator->immediate_max =
		rsp.immediate && rsp.max_initiator_iu > SRP_IMMEDIATE_OFFSET
			? MIN(rsp.max_initiator_iu - SRP_IMMEDIATE_OFFSET, SRP_IMMEDIATE_MAX)
			: 0;
	return true;
}

static int explain_refusal(struct srp_initiator *initiator, uint32_t reason)
{
	struct error *why = &initiator->why;

	initiator->refusal = reason;
	error_set(why, "the target refused the login with SRP reason %#010x: %s", reason,
	          srp_refusal_text(reason));
	if (reason == SRP_REFUSED_CHANNEL_LIMIT) {
		text_append(why->text, sizeof(why->text),
		            ". This initiator's port ID is 0x%016" PRIx64 "%016" PRIx64,
		            initiator->id.extension, initiator->id.guid);
		return EACCES;
	}
	if (reason == SRP_REFUSED_ASSOCIATION)
		text_append(why->text, sizeof(why->text),
		            ". Name it by an add_target string with its own id_ext and ioc_guid");
	return ECONNREFUSED;
}

int login_explain(struct srp_initiator *initiator)
{
	const struct srp_channel *channel = &initiator->channel;
	struct srp_login_rej rej;

	initiator->refusal = 0;
	if (channel->reject_reason && initiator->state == INITIATOR_LOGGING_IN)
		initiator->unanswered_logins--;
	if (channel->reject_reason == CM_REJ_CONSUMER &&
	    srp_login_rej_decode(channel->answer, sizeof(channel->answer), &rej) == 0)
		return explain_refusal(initiator, rej.reason);
	if (channel->reject_reason == CM_REJ_SERVICE_ID)
		error_set(&initiator->why, "no SRP target listens there (CM reason 8)");
	else if (channel->reject_reason)
		error_set(&initiator->why, "%.900s, which `softband why` explains",
		          channel->why.text);
	else
		initiator->why = channel->why;
	return channel->reject_reason ? ECONNREFUSED : ENOTCONN;
}
