#include "ulp/srp/channel.h"

#include "transport/explain.h"
#include "wire/srp_iu.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	SIGNAL_EVERY = 16,
	/* A transfer and a response for each request, and Sends whose ACKs are yet to be seen. */
	READS = 16, /* in flight, if the adapter allows so many */
	SEND_DEPTH = 2 * SRP_REQUEST_LIMIT + 4 * SIGNAL_EVERY,
	RETRIES = 7,
};

#define NO_OWNER UINT64_MAX

void srp_channel_end(struct srp_channel *channel, const char *format, ...)
{
	va_list arguments;

	if (channel->state == CHANNEL_ENDED)
		return;
	va_start(arguments, format);
	vsnprintf(channel->why.text, sizeof(channel->why.text), format, arguments);
	va_end(arguments);
	if (channel->qp)
		qp_modify(channel->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		          IBV_QP_STATE);
	if (channel->id)
		cma_disconnect(channel->id);
	channel->state = CHANNEL_ENDED;
	srp_waiter_wake(channel->waiter);
}

static bool check(struct srp_channel *channel, int result, const char *action)
{
	if (result)
		srp_channel_end(channel, "cannot %s: %s", action, strerror(-result));
	return !result;
}

static int move_qp(struct srp_channel *channel, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;
	const int result = cma_qp_attr(channel->id, &attr, &mask);

	attr.max_rd_atomic = MIN(attr.max_rd_atomic, channel->most_reads_sent);
	attr.max_dest_rd_atomic = MIN(attr.max_dest_rd_atomic, channel->most_reads_served);
	return result ?: qp_modify(channel->qp, &attr, mask);
}

static bool ready_qp(struct srp_channel *channel)
{
	const int result = move_qp(channel, IBV_QPS_INIT) ?: move_qp(channel, IBV_QPS_RTR);

	return check(channel, result ?: move_qp(channel, IBV_QPS_RTS), "connect the QP");
}

static void keep_answer(struct srp_channel *channel, struct cm_data data)
{
	if (data.size)
		memcpy(channel->answer, data.bytes, MIN(data.size, sizeof(channel->answer)));
}

static void on_event(struct cma_client *client, const struct cma_event *event)
{
	struct srp_channel *channel = container_of(client, struct srp_channel, client);

	channel->ended_by_peer |=
		event->kind == CMA_DISCONNECTED && channel->state != CHANNEL_ENDED;
	if (channel->state == CHANNEL_ENDED)
		return;
	switch (event->kind) {
	case CMA_ADDR_RESOLVED:
		check(channel, cma_resolve_route(channel->id), "find a path");
		break;
	case CMA_ROUTE_RESOLVED:
		channel->state = CHANNEL_ROUTED;
		srp_waiter_wake(channel->waiter);
		break;
	case CMA_CONNECT_RESPONSE:
		keep_answer(channel, event->offer.data);
		if (ready_qp(channel) && check(channel, cma_establish(channel->id), "connect"))
			channel->state = CHANNEL_OPEN;
		srp_waiter_wake(channel->waiter);
		break;
	case CMA_REJECTED:
		keep_answer(channel, event->offer.data);
		channel->reject_reason = (uint16_t)event->status;
		srp_channel_end(channel, "the connection was rejected with CM reason %d",
		                event->status);
		break;
	case CMA_ADDR_ERROR:
	case CMA_ROUTE_ERROR:
		srp_channel_end(channel, "no path leads there");
		break;
	case CMA_UNREACHABLE:
		srp_channel_end(channel, "the peer does not answer");
		break;
	case CMA_DISCONNECTED:
		srp_channel_end(channel, "the peer disconnected");
		break;
	case CMA_DEVICE_REMOVAL:
		srp_channel_end(channel, "the adapter has gone");
		break;
	default:
		break;
	}
}

static enum cma_space space_of(sa_family_t family)
{
	return family == AF_IB ? CMA_SPACE_IB : CMA_SPACE_TCP;
}

int srp_listen(struct stack *stack, sa_family_t family, uint16_t number, bool any_user,
               struct cma_client *client, struct cma_id **id)
{
	union cma_address any = { .ib.sib_family = family };
	int result = cma_create(stack->cma, space_of(family), IBV_QPT_RC, client, id);

	if (result)
		return result;
	if (family == AF_IB)
		any.ib.sib_sid = htobe64(cma_service_id(CMA_SPACE_IB, 0));
	cma_address_set_number(&any, number);
	cma_set_option(*id, CMA_OPTION_ANY_USER, any_user);
	return cma_bind(*id, &any) ?: cma_listen(*id);
}

void srp_channel_adopt(struct srp_channel *channel, struct srp_waiter *waiter, struct cma_id *id,
                       const struct cma_event *request)
{
	*channel = (struct srp_channel){ .client.event = on_event,
		                         .waiter = waiter,
		                         .id = id,
		                         .state = CHANNEL_REQUESTED,
		                         .peer_reads = request->offer.responder_resources };
	cma_set_client(id, &channel->client);
}

void srp_channel_resolve(struct srp_channel *channel, struct srp_waiter *waiter,
                         const union cma_address *source, const union cma_address *destination)
{
	*channel = (struct srp_channel){ .client.event = on_event, .waiter = waiter };
	int result = cma_create(waiter->stack->cma, space_of(destination->family), IBV_QPT_RC,
	                        &channel->client, &channel->id);

	if (!result)
		result = cma_resolve_address(channel->id, source, destination);
	check(channel, result, "resolve the address");
}

static int make_cq(struct srp_channel *channel, const struct pd *pd, uint32_t entries,
                   struct cq **cq)
{
	return cq_create(channel->waiter->stack->hca, pd->node, &entries,
	                 channel->waiter->completions, NULL, cq);
}

int srp_channel_create_queues(struct srp_channel *channel, struct pd *pd,
                              const struct srp_memory *receives, uint32_t size)
{
	const struct adapter_model *model = adapter_of(&channel->waiter->stack->fabric, pd->node);
	const uint32_t count = (uint32_t)(receives->size / size);
	int result = make_cq(channel, pd, SEND_DEPTH, &channel->send_cq)
	                     ?: make_cq(channel, pd, count, &channel->receive_cq);
	struct qp_setup setup = { .type = IBV_QPT_RC,
		                  .pd = pd,
		                  .send_cq = channel->send_cq,
		                  .recv_cq = channel->receive_cq,
		                  .cap = { SEND_DEPTH, count, 2, 1, SRP_INLINE_MAX } };

	channel->most_reads_sent = (uint8_t)MIN(model->max_qp_init_rd_atom, READS);
	channel->most_reads_served = (uint8_t)MIN(model->max_qp_rd_atom, READS);
	result = result ?: qp_create(channel->waiter->stack->hca, &setup, &channel->qp);
	result = result ?: move_qp(channel, IBV_QPS_INIT);
	if (result)
		return result;
	channel->receive_size = size;
	channel->receives = receives;
	for (uint32_t i = 0; i < count; i++)
		srp_channel_post_receive(channel, i);
	return 0;
}

static struct cm_offer offer_of(const struct srp_channel *channel, struct cm_data data)
{
	return (struct cm_offer){ .qpn = qp_number(channel->qp),
		                  .rnr_retry_count = RETRIES,
		                  .flow_control = true,
		                  .data = data };
}

void srp_channel_connect(struct srp_channel *channel, struct cm_data login)
{
	struct cm_offer offer = offer_of(channel, login);

	offer.responder_resources = channel->most_reads_served;
	if (check(channel, cma_connect(channel->id, &offer, RETRIES), "connect"))
		channel->state = CHANNEL_REQUESTED;
}

/* The QP may send at once: an IU that overtakes the RTU shows just as well that the REP came. */
void srp_channel_accept(struct srp_channel *channel, struct cm_data answer)
{
	struct cm_offer offer = offer_of(channel, answer);

	offer.initiator_depth = MIN(channel->peer_reads, channel->most_reads_sent);
	if (ready_qp(channel) && check(channel, cma_accept(channel->id, &offer), "accept"))
		channel->state = CHANNEL_OPEN;
}

void srp_channel_destroy(struct srp_channel *channel)
{
	if (channel->id)
		cma_destroy(channel->id);
	if (channel->qp)
		qp_destroy(channel->qp);
	if (channel->send_cq)
		cq_destroy(channel->send_cq);
	if (channel->receive_cq)
		cq_destroy(channel->receive_cq);
}

static COLD void fail_with(struct srp_channel *channel, enum ibv_wc_status status)
{
	/* A flush has its cause elsewhere: most often the peer has just disconnected. */
	channel->broken |= status != IBV_WC_WR_FLUSH_ERR;
	srp_channel_end(channel, "the connection failed with %s", status_kind(status));
}

/* cq_poll would yield now and then, with the lock held and work waiting in the other queue. */
static bool poll_one(struct srp_channel *channel, struct cq *cq, struct ibv_wc *completion)
{
	const int count = cq_take(cq, 1, completion);

	if (count <= 0) {
		check(channel, count, "poll");
		return false;
	}
	if (unlikely(completion->status))
		fail_with(channel, completion->status);
	return !completion->status;
}

bool srp_channel_receive(struct srp_channel *channel, uint32_t *index, uint32_t *size)
{
	struct ibv_wc completion;

	if (!poll_one(channel, channel->receive_cq, &completion))
		return false;
	*index = (uint32_t)completion.wr_id;
	/* A Write with immediate data uses a receive, and puts nothing in it. */
	*size = completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
	return true;
}

void srp_channel_post_receive(struct srp_channel *channel, uint32_t index)
{
	struct ibv_sge range = srp_memory_range(
		channel->receives, srp_channel_buffer(channel, index), channel->receive_size);
	struct ibv_recv_wr request = { .wr_id = index, .sg_list = &range, .num_sge = 1 }, *bad;

	if (channel->state != CHANNEL_ENDED)
		check(channel, qp_post_recv(channel->qp, &request, &bad), "post a receive");
}

static void post(struct srp_channel *channel, struct ibv_send_wr *request)
{
	struct ibv_send_wr *bad;

	if (request->wr_id != NO_OWNER || ++channel->unsignalled == SIGNAL_EVERY) {
		request->send_flags |= IBV_SEND_SIGNALED;
		channel->unsignalled = 0;
	}
	if (channel->state == CHANNEL_OPEN)
		check(channel, qp_post_send(channel->qp, request, &bad), "send");
}

void srp_channel_send(struct srp_channel *channel, const uint8_t *iu, size_t size)
{
	struct ibv_sge range = { (uintptr_t)iu, (uint32_t)size, 0 };

	post(channel, &(struct ibv_send_wr){ .wr_id = NO_OWNER,
	                                     .sg_list = &range,
	                                     .num_sge = 1,
	                                     .opcode = IBV_WR_SEND,
	                                     .send_flags = IBV_SEND_INLINE });
}

void srp_channel_send_header(struct srp_channel *channel, uint8_t type, uint32_t value,
                             uint64_t tag)
{
	uint8_t iu[SRP_HEADER_SIZE];

	srp_channel_send(channel, iu,
	                 srp_header_encode(&(struct srp_header){ type, value, tag }, iu));
}

void srp_channel_send_parts(struct srp_channel *channel, struct ibv_sge parts[2])
{
	post(channel,
	     &(struct ibv_send_wr){
		     .wr_id = NO_OWNER, .sg_list = parts, .num_sge = 2, .opcode = IBV_WR_SEND });
}

void srp_channel_transfer(struct srp_channel *channel, enum ibv_wr_opcode opcode,
                          struct ibv_sge local, uint64_t address, uint32_t key, uint32_t owner)
{
	channel->transfers++;
	post(channel, &(struct ibv_send_wr){ .wr_id = owner,
	                                     .sg_list = &local,
	                                     .num_sge = 1,
	                                     .opcode = opcode,
	                                     .wr.rdma = { address, key } });
}

void srp_channel_probe(struct srp_channel *channel)
{
	post(channel, &(struct ibv_send_wr){ .wr_id = NO_OWNER, .opcode = IBV_WR_RDMA_WRITE });
}

bool srp_channel_reap(struct srp_channel *channel, uint32_t *owner)
{
	struct ibv_wc completion;

	while (channel->state == CHANNEL_OPEN && poll_one(channel, channel->send_cq, &completion)) {
		if (completion.wr_id != NO_OWNER) {
			*owner = (uint32_t)completion.wr_id;
			channel->transfers--;
			return true;
		}
	}
	return false;
}

/* A Send that fails flushes the receives, so only transfers need events of their own. */
void srp_channel_arm(struct srp_channel *channel)
{
	if (channel->state != CHANNEL_OPEN)
		return;
	cq_arm(channel->receive_cq, false);
	if (channel->transfers)
		cq_arm(channel->send_cq, false);
}
