/*
 * Queues and their requests. A request is an asynchronous slice, since only those may overlap;
 * Perfetto stacks those of one name. An arrow can join only slices of threads, so each QP also has
 * a thread, with a mark where each Send was posted and where each message arrived.
 */
#include "cli/allocate.h"
#include "cli/trace/timeline.h"
#include "transport/explain.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	/* An unreliable Send may have been polled long before it arrives. */
	UNRELIABLE_HISTORY = 256,
	/* An SRQ's slot may be posted to again between a sender's taking it and telling us. */
	SRQ_SLACK = 2,
	/* An arrival behind so many is taken to have lost its poll's event. */
	ARRIVALS_MAX = 1 << 16,
};

#define LOST "event dropped"

struct request {
	uint64_t id; /* of its slice; zero once that has ended */
	nsec_t posted, completed;
	uint32_t index, psn;
	uint32_t packets; /* zero unless it is to fill a receive */
	uint8_t opcode, status;
	bool signalled;
	uint64_t wr_id;
};

/* By index, as in the queue itself. */
struct requests {
	struct request *slots;
	uint32_t size;
};

/* A receive that a message has taken, and that has not been polled. */
struct arrival {
	struct list link;
	struct request receive;
	struct queue *source; /* of the receive: the QP, or its SRQ */
	struct trace_arrival at;
	nsec_t time;
	struct track sender; /* zeros if the Send is not in the trace */
	nsec_t sent;
};

struct queue_key {
	uint32_t node, number, shared;
	handle_t process;
};

/* A QP or an SRQ. */
struct queue {
	struct queue_key key;
	struct list link;
	struct track track;
	char *name;
	struct requests sends, receives;
	uint32_t oldest_send, last_arrived, next_flushed; /* indexes at which searches start */
	struct list arrivals;
	uint32_t arrival_count;
	bool is_xrc;
};

static int compare_queues(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct queue_key));
}

/* A packet names its sender without the process. */
static int compare_senders(const void *left, const void *right)
{
	return memcmp(left, right, offsetof(struct queue_key, shared));
}

static const char *name_type(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return " (RC)";
	case IBV_QPT_UC:
		return " (UC)";
	case IBV_QPT_UD:
		return " (UD)";
	default:
		return type ? " (XRC)" : "";
	}
}

static const char *name_opcode(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "Write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "Write with immediate",
		[IBV_WR_SEND] = "Send",
		[IBV_WR_SEND_WITH_IMM] = "Send with immediate",
		[IBV_WR_RDMA_READ] = "Read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "Compare and swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "Fetch and add",
		[IBV_WR_LOCAL_INV] = "Local invalidate",
		[IBV_WR_BIND_MW] = "Bind window",
		[IBV_WR_SEND_WITH_INV] = "Send with invalidate",
		[IBV_WR_ATOMIC_WRITE] = "Atomic write",
	};

	return opcode < ARRAY_SIZE(names) ? names[opcode] : "Receive";
}

#define OPCODE_RECEIVE UINT8_MAX

/* A completion does not tell of an immediate that was sent. */
static uint8_t opcode_of_completion(enum ibv_wc_opcode opcode)
{
	static const uint8_t opcodes[] = {
		[IBV_WC_SEND] = IBV_WR_SEND,
		[IBV_WC_RDMA_WRITE] = IBV_WR_RDMA_WRITE,
		[IBV_WC_RDMA_READ] = IBV_WR_RDMA_READ,
		[IBV_WC_COMP_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
		[IBV_WC_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
		[IBV_WC_BIND_MW] = IBV_WR_BIND_MW,
		[IBV_WC_LOCAL_INV] = IBV_WR_LOCAL_INV,
		[IBV_WC_ATOMIC_WRITE] = IBV_WR_ATOMIC_WRITE,
	};

	return opcode < ARRAY_SIZE(opcodes) ? opcodes[opcode] : OPCODE_RECEIVE;
}

static const char *name_status(enum ibv_wc_status status)
{
	return status == IBV_WC_SUCCESS ? "success" : status_kind(status);
}

static struct queue *find_queue(struct timeline *timeline, struct program *program,
                                const struct trace_event *event, bool shared)
{
	const struct queue_key key = { event->node, shared ? event->srq : event->qpn, shared,
		                       program->handle };
	struct queue **known = tfind(&key, &timeline->queues, compare_queues);

	if (known)
		return *known;
	const struct fabric *fabric = timeline->fabric;
	const struct node *node = &fabric->nodes[key.node];
	const bool alone =
		fabric->nodes[fabric->hosts[node->host].first_adapter].next_adapter == NO_INDEX;
	const struct escaped name = escape("%s 0x%x%s%s", shared ? "SRQ" : "QP", key.number,
	                                   alone ? "" : " on ", alone ? "" : node->device);
	struct queue *queue = allocate(1, sizeof(*queue));
	char title[sizeof(name.text) + 8];

	queue->key = key;
	queue->name = allocated(strdup(name.text));
	snprintf(title, sizeof(title), "%s%s", name.text, name_type(event->qp_type));
	queue->track =
		shared ? program->track : timeline_track(timeline, program->track.pid, title);
	list_init(&queue->arrivals);
	/* QPs go first, since their arrivals refer to SRQs. */
	(shared ? list_append : list_prepend)(&program->queues, &queue->link);
	allocated(tsearch(queue, &timeline->queues, compare_queues));
	return queue;
}

/* JSON's readers lose the low bits of larger numbers. */
#define WR_ID(wr_id) ((wr_id) >> 53 ? "\"" : ""), (wr_id), ((wr_id) >> 53 ? "\"" : "")
#define WR_ID_FORMAT "\"wr_id\":%s%" PRIu64 "%s"
#define SLICE_FORMAT "\"cat\":\"request\",\"id2\":{\"local\":\"0x%" PRIx64 "\"},\"name\":\"%s %s\","
#define MARK_FORMAT "\"dur\":0,\"cat\":\"qp\",\"name\":\"%s\""

/* Here and in `end`, `more` has other arguments, each after a comma. */
static struct request begin(struct timeline *timeline, const struct queue *queue, nsec_t time,
                            const struct trace_request *posted, uint8_t opcode, const char *more)
{
	const struct request request = { .id = ++timeline->requests,
		                         .posted = time,
		                         .index = posted->index,
		                         .opcode = opcode,
		                         .signalled = posted->signalled,
		                         .wr_id = posted->wr_id };

	trace_file_add(&timeline->file, 'b', queue->track, time,
	               SLICE_FORMAT "\"args\":{\"opcode\":\"%s\"," WR_ID_FORMAT ",\"%s\":%u%s}",
	               request.id, queue->name, name_opcode(opcode), name_opcode(opcode),
	               WR_ID(posted->wr_id),
	               opcode == OPCODE_RECEIVE && posted->capacity ? "room" : "length",
	               posted->length, more);
	return request;
}

static void end(struct timeline *timeline, const struct queue *queue, struct request *request,
                nsec_t time, const char *reason, const char *more)
{
	char completion[96] = "";

	if (!request->id)
		return;
	if (request->completed)
		snprintf(completion, sizeof(completion),
		         ",\"status\":\"%s\",\"waited_ns\":%" PRIu64, name_status(request->status),
		         MAX(time, request->completed) - request->completed);
	trace_file_add(&timeline->file, 'e', queue->track, MAX(time, request->posted),
	               SLICE_FORMAT "\"args\":{\"end\":\"%s\"%s%s}", request->id, queue->name,
	               name_opcode(request->opcode), reason, completion, more);
	request->id = 0;
}

/* NULL unless the request is in the trace, and has not ended. */
static struct request *find_request(const struct requests *requests, uint32_t index)
{
	struct request *request = requests->size ? &requests->slots[index % requests->size] : NULL;

	return request && request->id && request->index == index ? request : NULL;
}

static struct request *post(struct timeline *timeline, struct queue *queue,
                            struct requests *requests, const struct trace_event *event,
                            uint32_t size, uint8_t opcode)
{
	if (!requests->size)
		*requests = (struct requests){ allocate(size, sizeof(struct request)), size };
	struct request *request = &requests->slots[event->request.index % requests->size];

	end(timeline, queue, request, event->time, LOST, "");
	*request = begin(
		timeline, queue, event->time, &event->request, opcode,
		opcode == OPCODE_RECEIVE || event->request.signalled ? "" : ",\"signalled\":false");
	return request;
}

static void post_send(struct timeline *timeline, struct queue *queue,
                      const struct trace_event *event)
{
	const struct trace_request *posted = &event->request;
	const bool unreliable = event->qp_type == IBV_QPT_UC || event->qp_type == IBV_QPT_UD;

	if (!queue->sends.size) {
		queue->oldest_send = queue->last_arrived = posted->index;
		*(struct queue **)allocated(tsearch(queue, &timeline->senders, compare_senders)) =
			queue;
	}
	struct request *request =
		post(timeline, queue, &queue->sends, event,
	             MAX(posted->capacity, unreliable ? UNRELIABLE_HISTORY : 1), posted->opcode);

	if (posted->opcode != IBV_WR_SEND && posted->opcode != IBV_WR_SEND_WITH_IMM &&
	    posted->opcode != IBV_WR_SEND_WITH_INV && posted->opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
		return;
	request->psn = posted->psn;
	request->packets = posted->packets;
	trace_file_add(&timeline->file, 'X', queue->track, event->time,
	               MARK_FORMAT ",\"args\":{" WR_ID_FORMAT ",\"length\":%u}",
	               name_opcode(posted->opcode), WR_ID(posted->wr_id), posted->length);
}

static void complete_send(struct timeline *timeline, struct queue *queue,
                          const struct trace_event *event)
{
	struct request *request = find_request(&queue->sends, event->request.index);

	if (!request)
		return;
	request->completed = event->time;
	request->status = event->request.status;
	if (event->request.retires)
		end(timeline, queue, request, event->time, "completed", "");
}

/* `request` is NULL if its post is not in the trace. `source` is the queue that it was posted to.
 */
static void end_polled(struct timeline *timeline, const struct queue *qp,
                       const struct queue *source, struct request *request,
                       const struct trace_event *event)
{
	const struct trace_request *polled = &event->request;
	struct request unseen;
	char more[64] = "";

	if (!request || !request->id) {
		/* It was posted before the trace began, unless that event was dropped. */
		unseen = begin(timeline, source, timeline->file.dropped ? event->time : 0, polled,
		               opcode_of_completion(polled->opcode), ",\"post_seen\":false");
		unseen.completed = request ? request->completed : 0;
		request = &unseen;
	}
	request->completed = request->completed ?: event->time;
	request->status = polled->status;
	if (event->kind == TRACE_RECEIVE_POLLED)
		snprintf(more, sizeof(more), ",\"length\":%u,\"qp\":\"0x%x\"", polled->length,
		         qp->key.number);
	end(timeline, source, request, event->time, "polled", more);
	if (polled->status != IBV_WC_SUCCESS && polled->status != IBV_WC_WR_FLUSH_ERR)
		trace_file_add(&timeline->file, 'X', qp->track, event->time,
		               MARK_FORMAT ",\"args\":{" WR_ID_FORMAT "}",
		               name_status(polled->status), WR_ID(polled->wr_id));
}

static void poll_send(struct timeline *timeline, struct queue *queue,
                      const struct trace_event *event)
{
	const uint32_t index = event->request.index;
	const int32_t earlier = (int32_t)(index - queue->oldest_send);

	for (int32_t back = MIN(earlier, (int32_t)queue->sends.size); back > 0; back--) {
		struct request *request = find_request(&queue->sends, index - (uint32_t)back);

		if (request)
			end(timeline, queue, request, event->time,
			    request->signalled ? LOST : "later completion", "");
	}
	if (earlier >= 0)
		queue->oldest_send = index + 1;
	end_polled(timeline, queue, queue, find_request(&queue->sends, index), event);
}

static void find_sender(struct timeline *timeline, uint32_t receiver, struct arrival *arrival)
{
	const struct queue_key key = { .node = timeline_node_at(timeline, receiver,
		                                                arrival->at.slid),
		                       .number = arrival->at.source_qp };
	struct queue **found = tfind(&key, &timeline->senders, compare_senders);
	struct queue *sender = found ? *found : NULL;

	arrival->sender = (struct track){ 0 };
	for (uint32_t step = 0; sender && step < sender->sends.size; step++) {
		const struct request *send =
			&sender->sends.slots[(sender->last_arrived + step) % sender->sends.size];

		if (((arrival->at.psn - send->psn) & PSN_MASK) < send->packets) {
			sender->last_arrived = send->index;
			arrival->sender = sender->track;
			arrival->sent = send->posted;
			return;
		}
	}
}

/* Only now is it sure which message filled the receive. */
static void draw_arrival(struct timeline *timeline, const struct queue *queue,
                         const struct arrival *arrival)
{
	struct trace_file *file = &timeline->file;

	if (!arrival->at.ends)
		return;
	trace_file_add(file, 'X', queue->track, arrival->time,
	               MARK_FORMAT ",\"args\":{" WR_ID_FORMAT ",\"from_qp\":\"0x%x\"}", "Arrival",
	               WR_ID(arrival->receive.wr_id), arrival->at.source_qp);
	if (!arrival->sender.tid)
		return;
	timeline->arrows++;
	trace_file_add(file, 's', arrival->sender, arrival->sent,
	               "\"cat\":\"qp\",\"name\":\"message\",\"id\":%" PRIu64, timeline->arrows);
	trace_file_add(file, 'f', queue->track, arrival->time,
	               "\"cat\":\"qp\",\"name\":\"message\",\"id\":%" PRIu64 ",\"bp\":\"e\"",
	               timeline->arrows);
}

static void remove_arrival(struct timeline *timeline, struct queue *queue, struct arrival *arrival,
                           nsec_t time, const char *reason)
{
	end(timeline, arrival->source, &arrival->receive, time, reason, "");
	draw_arrival(timeline, queue, arrival);
	list_remove(&arrival->link);
	queue->arrival_count--;
	free(arrival);
}

static void fill_receive(struct timeline *timeline, struct program *program, struct queue *queue,
                         const struct trace_event *event)
{
	struct queue *source = event->shared ? find_queue(timeline, program, event, true) : queue;
	struct arrival *arrival =
		queue->arrival_count ? container_of(queue->arrivals.previous, struct arrival, link)
				     : NULL;

	if (!arrival || arrival->source != source || arrival->at.index != event->arrival.index) {
		struct request *receive = find_request(&source->receives, event->arrival.index);

		arrival = allocate(1, sizeof(*arrival));
		arrival->source = source;
		if (receive) {
			arrival->receive = *receive;
			receive->id = 0;
		}
		list_append(&queue->arrivals, &arrival->link);
		queue->arrival_count++;
	}
	arrival->at = event->arrival;
	arrival->time = event->time;
	arrival->receive.wr_id = event->arrival.wr_id;
	arrival->receive.completed = event->arrival.ends ? event->time : 0;
	arrival->receive.status = event->arrival.status;
	find_sender(timeline, event->node, arrival);
	if (queue->arrival_count > ARRIVALS_MAX)
		remove_arrival(timeline, queue,
		               container_of(queue->arrivals.next, struct arrival, link),
		               event->time, LOST);
}

/* A flushed receive has had no message, which would have told its index. */
static struct request *find_flushed(struct queue *queue, uint64_t wr_id)
{
	for (uint32_t step = 0; step < queue->receives.size; step++) {
		struct request *receive =
			&queue->receives.slots[(queue->next_flushed + step) % queue->receives.size];

		if (receive->id && receive->wr_id == wr_id) {
			queue->next_flushed = receive->index + 1;
			return receive;
		}
	}
	return NULL;
}

static void poll_receive(struct timeline *timeline, struct queue *queue,
                         const struct trace_event *event)
{
	const bool flushed = event->request.status == IBV_WC_WR_FLUSH_ERR;

	list_for_each(struct arrival, arrival, &queue->arrivals, link) {
		const int32_t ahead = (int32_t)(arrival->at.sequence - event->request.index);

		if (ahead > 0)
			break;
		if (ahead == 0) {
			arrival->at.ends &= !flushed;
			end_polled(timeline, queue, arrival->source, &arrival->receive, event);
			remove_arrival(timeline, queue, arrival, event->time, NULL);
			return;
		}
		/* An XRC target's completions go to many CQs, between which there is no order. */
		if (!queue->is_xrc)
			remove_arrival(timeline, queue, arrival, event->time, LOST);
	}
	end_polled(timeline, queue, queue,
	           flushed ? find_flushed(queue, event->request.wr_id) : NULL, event);
}

static void end_requests(struct timeline *timeline, const struct queue *queue,
                         struct requests *requests, nsec_t time, const char *reason)
{
	for (uint32_t slot = 0; slot < requests->size; slot++)
		end(timeline, queue, &requests->slots[slot], time, reason, "");
	free(requests->slots);
	*requests = (struct requests){ 0 };
}

static void empty_queue(struct timeline *timeline, struct queue *queue, nsec_t time,
                        const char *reason)
{
	struct queue **sender = tfind(queue, &timeline->senders, compare_senders);

	if (sender && *sender == queue)
		tdelete(queue, &timeline->senders, compare_senders);
	list_for_each(struct arrival, arrival, &queue->arrivals, link)
		remove_arrival(timeline, queue, arrival, time, reason);
	end_requests(timeline, queue, &queue->sends, time, reason);
	end_requests(timeline, queue, &queue->receives, time, reason);
}

static void remove_queue(struct timeline *timeline, struct queue *queue, nsec_t time,
                         const char *reason)
{
	empty_queue(timeline, queue, time, reason);
	tdelete(queue, &timeline->queues, compare_queues);
	list_remove(&queue->link);
	free(queue->name);
	free(queue);
}

static void remove_arrivals_from(struct timeline *timeline, struct queue *queue,
                                 const struct queue *srq, nsec_t time)
{
	list_for_each(struct arrival, arrival, &queue->arrivals, link)
		if (arrival->source == srq)
			remove_arrival(timeline, queue, arrival, time, "destroyed");
}

/* An XRC target outlives the SRQs that it serves. */
static void remove_srq(struct timeline *timeline, struct program *program, struct queue *srq,
                       nsec_t time)
{
	list_for_each(struct queue, queue, &program->queues, link)
		remove_arrivals_from(timeline, queue, srq, time);
	remove_queue(timeline, srq, time, "destroyed");
}

static void mark_state(struct timeline *timeline, const struct queue *queue,
                       const struct trace_event *event)
{
	const char *state = name_state(event->modified.state);

	if (event->modified.dest_qp)
		trace_file_add(&timeline->file, 'X', queue->track, event->time,
		               MARK_FORMAT ",\"args\":{\"peer\":\"%s\",\"peer_qp\":\"0x%x\"}",
		               state,
		               timeline_name_lid(timeline, event->node, event->modified.dlid).text,
		               event->modified.dest_qp);
	else
		trace_file_add(&timeline->file, 'X', queue->track, event->time, MARK_FORMAT, state);
}

void requests_add(struct timeline *timeline, struct program *program,
                  const struct trace_event *event)
{
	struct queue *queue = find_queue(timeline, program, event,
	                                 event->shared && event->kind != TRACE_RECEIVE_FILLED);

	queue->is_xrc |= event->qp_type == IBV_QPT_XRC_RECV;
	switch (event->kind) {
	case TRACE_SEND_POSTED:
		post_send(timeline, queue, event);
		break;
	case TRACE_SEND_COMPLETED:
		complete_send(timeline, queue, event);
		break;
	case TRACE_SEND_POLLED:
		poll_send(timeline, queue, event);
		break;
	case TRACE_RECEIVE_POSTED:
		post(timeline, queue, &queue->receives, event,
		     event->request.capacity * (event->shared ? SRQ_SLACK : 1), OPCODE_RECEIVE);
		break;
	case TRACE_RECEIVE_FILLED:
		fill_receive(timeline, program, queue, event);
		break;
	case TRACE_RECEIVE_POLLED:
		poll_receive(timeline, queue, event);
		break;
	case TRACE_QP_MODIFIED:
		mark_state(timeline, queue, event);
		break;
	case TRACE_QP_RESET:
		empty_queue(timeline, queue, event->time, "reset");
		break;
	case TRACE_QP_CLOSED:
		remove_queue(timeline, queue, event->time, "destroyed");
		break;
	default:
		remove_srq(timeline, program, queue, event->time);
	}
}

void requests_close(struct timeline *timeline, struct program *program, nsec_t time,
                    const char *reason)
{
	list_for_each(struct queue, queue, &program->queues, link)
		remove_queue(timeline, queue, time, reason);
}
