/* QPs, SRQs and CQs. Slots are read from the segment's file, where a stale offset cannot fault. */
#include "base/sys.h"
#include "cli/queues/survey.h"
#include "subnet/address.h"
#include "subnet/name.h"
#include "transport/explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/uio.h>

enum {
	READ_TRIES = 100,
	ENTRIES_AT_ONCE = 64,
};

static bool read_segment(const struct fabric *fabric, offset_t at, void *bytes, size_t size)
{
	return at && pread(fabric->segment.fd, bytes, size, (off_t)at) == (ssize_t)size;
}

#define READ_AFRESH(counter) (atomic_signal_fence(memory_order_seq_cst), (uint32_t)(counter))

/* How far one counter is ahead of another at one moment, unless both move too fast for that. */
#define DISTANCE(ahead, behind, limit)                                                             \
	({                                                                                         \
		uint32_t low_, high_, tries_ = 0;                                                  \
		do {                                                                               \
			low_ = READ_AFRESH(behind);                                                \
			high_ = READ_AFRESH(ahead);                                                \
		} while (low_ != READ_AFRESH(behind) && ++tries_ < READ_TRIES);                    \
		(int32_t)(high_ - low_) < 0 ? 0 : MIN(high_ - low_, (limit));                      \
	})

static void put_words(struct json_object *object, const char *key, struct failure name)
{
	char text[2 * NAME_SIZE];

	failure_word(&name, FAILURE_TEXT, "", text, sizeof(text));
	json_put_text(object, key, text);
}

/* The index of a record that a QP names by its offset. */
static void put_reference(const struct fabric *fabric, struct json_object *object, const char *key,
                          offset_t at)
{
	struct record record;

	if (read_segment(fabric, at, &record, sizeof(record)))
		json_put_number(object, key, handle_index(record_handle(&record)));
	else
		json_put(object, key, NULL);
}

static const char *type_of(const struct qp_record *qp)
{
	if (qp->xrc)
		return qp->xrc == IBV_QPT_XRC_SEND ? "XRC_SEND" : "XRC_RECV";
	return qp->type == IBV_QPT_RC ? "RC" : qp->type == IBV_QPT_UC ? "UC" : "UD";
}

static struct json_object *describe_peer(const struct fabric *fabric, const struct qp_record *qp)
{
	if (qp->type == IBV_QPT_UD || qp->state < IBV_QPS_RTR || !qp->mtu)
		return NULL;
	struct json_object *peer = json_object_new_object();

	put_words(peer, "adapter", name_target(fabric, qp->port, &qp->address));
	json_put_number(peer, "qpn", qp->dest_qp);
	return peer;
}

static const char *opcode_of(const struct send_request *request)
{
	static const char *const NAMES[] = {
		[IBV_WR_RDMA_WRITE] = "write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "write_with_imm",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send_with_imm",
		[IBV_WR_RDMA_READ] = "read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare_and_swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch_and_add",
		[IBV_WR_LOCAL_INV] = "local_inv",
		[IBV_WR_BIND_MW] = "bind_mw",
		[IBV_WR_SEND_WITH_INV] = "send_with_inv",
		[IBV_WR_ATOMIC_WRITE] = "atomic_write",
	};

	return request->opcode < ARRAY_SIZE(NAMES) ? NAMES[request->opcode] : NULL;
}

static const char *awaited_by(const struct requester *requester)
{
	if (requester->acked_psn == requester->high_psn)
		return "start";
	return requester->eager_until && requester->rnr_psn == requester->acked_psn ? "receive"
	                                                                            : "answer";
}

/* NULL if it has completed since the copy was made, and so its slot may hold another. */
static struct json_object *describe_oldest(const struct survey *survey, const struct qp_record *qp,
                                           const struct qp_record *live)
{
	const struct requester *requester = &qp->requester;
	struct send_request request;

	if (requester->completed == requester->posted ||
	    !read_segment(survey->fabric, send_slot_offset(requester, requester->completed),
	                  &request, sizeof(request)) ||
	    live->requester.completed != requester->completed || !opcode_of(&request))
		return NULL;
	struct json_object *oldest = json_object_new_object();

	json_put_text(oldest, "opcode", opcode_of(&request));
	json_put_format(oldest, "wr_id", "%#" PRIx64, request.wr_id);
	json_put_number(oldest, "length", request.length);
	survey_put_age(survey, oldest, "age",
	               post_times_oldest(&qp->post_times, requester->completed, requester->posted));
	json_put_text(oldest, "waits_for", awaited_by(requester));
	return oldest;
}

static void add_qp(const struct survey *survey, const struct qp_record *live)
{
	const struct fabric *fabric = survey->fabric;
	struct qp_record qp;
	const struct program *program = survey_copy(survey, &qp, &live->record, sizeof(qp));

	if (!program || !qp.number || qp.number != qp.qpn || qp.node >= fabric->root->node_count)
		return;
	/* It has no port before INIT. */
	if (!selection_meets(fabric, &survey->ports, qp.node) ||
	    (survey->ports.number && qp.state != IBV_QPS_RESET &&
	     qp.attr.port_num != survey->ports.number))
		return;
	const uint32_t depth = qp.attr.cap.max_send_wr;
	const uint32_t outstanding =
		DISTANCE(live->requester.posted, live->requester.completed, depth);
	const uint32_t used = DISTANCE(live->requester.posted, live->sends_polled, depth);
	const uint32_t receives = DISTANCE(live->receives.posted,
	                                   receive_queue_taken(&live->receives), qp.receives.depth);

	if (live->number != qp.number)
		return;
	struct json_object *object = survey_add(program, "qps");

	json_put_number(object, "qpn", qp.qpn);
	put_words(object, "adapter", name_node(fabric, qp.node));
	json_put_text(object, "type", type_of(&qp));
	json_put_text(object, "state", name_state(qp.state));
	json_put(object, "peer", describe_peer(fabric, &qp));
	json_put_number(object, "outstanding", outstanding);
	json_put(object, "oldest", outstanding ? describe_oldest(survey, &qp, live) : NULL);
	json_put_number(object, "send_slots_used", MAX(used, outstanding));
	json_put_number(object, "max_send_wr", qp.attr.cap.max_send_wr);
	json_put_number(object, "receives_posted", receives);
	json_put_number(object, "max_recv_wr", qp.attr.cap.max_recv_wr);
	json_put_number(object, "rnr_retry", qp.attr.rnr_retry);
	put_reference(fabric, object, "send_cq", qp.send_cq);
	put_reference(fabric, object, "recv_cq", qp.recv_cq);
	put_reference(fabric, object, "srq", qp.srq);
	json_put_number(object, "send_counter", qp.requester.completed);
	json_put_number(object, "receive_counter", qp.responders[qp.current & 1].receives);
}

static void add_srq(const struct survey *survey, const struct srq_record *live)
{
	struct srq_record srq;
	const struct program *program = survey_copy(survey, &srq, &live->record, sizeof(srq));

	if (!program || !srq.cookie)
		return;
	struct json_object *object = survey_add(program, "srqs");

	json_put_number(object, "srq", handle_index(record_handle(&srq.record)));
	json_put_number(object, "receives_posted",
	                DISTANCE(live->queue.posted, live->queue.taken, srq.queue.depth));
	json_put_number(object, "max_wr", srq.queue.depth);
	json_put_number(object, "limit", (uint32_t)srq.limit);
	json_put_number(object, "receive_counter", (uint32_t)srq.queue.taken);
}

/* Entries of QPs that have been reset or destroyed are left out, since a poll drops them. */
static uint32_t count_unpolled(const struct fabric *fabric, const struct cq_record *live,
                               const struct ring *ring)
{
	struct completion entries[ENTRIES_AT_ONCE];
	uint32_t position = ring->head, count = 0;

	while (position - ring->head <= ring->mask) {
		const uint32_t first = position & ring->mask;
		const uint32_t batch = MIN(ENTRIES_AT_ONCE - 1, ring->mask - first) + 1;

		if (!read_segment(fabric, ring->slots + first * sizeof(*entries), entries,
		                  batch * sizeof(*entries)))
			break;
		for (const struct completion *entry = entries; entry < entries + batch; entry++) {
			const uint64_t state = entry->slot.state;

			if (ring_phase(state) == RING_UNUSED || ring_position(state) != position++)
				return count;
			count += ring_phase(state) == RING_FULL &&
			         (entry->flags & COMPLETION_OF_XRC ||
			          entry->qp_index < pool_size(&fabric->segment, POOL_QP)) &&
			         completion_is_live(fabric, live, entry);
		}
	}
	return count;
}

/* The count is in the program's memory. Where that is closed to us, an earlier one has to do. */
static void put_unacknowledged(struct json_object *object, const struct program *program,
                               const struct cq_activity *activity)
{
	uint32_t acknowledged = activity->events_acknowledged;
	const bool is_exact =
		acknowledged == activity->events_read || !activity->acknowledged_at ||
		(program->pid && strcmp(getenv("SOFTBAND_CROSS_MEMORY") ?: "", "off") != 0 &&
	         process_vm_readv(
			 program->pid, &(struct iovec){ &acknowledged, sizeof(uint32_t) }, 1,
			 &(struct iovec){ (void *)activity->acknowledged_at, sizeof(uint32_t) }, 1,
			 0) == sizeof(uint32_t));
	const int32_t count = (int32_t)(activity->events_read - acknowledged);

	json_put_number(object, "events_unacknowledged",
	                activity->acknowledged_at ? (uint64_t)MAX(count, 0) : 0);
	json_put_flag(object, "events_unacknowledged_exact", is_exact);
}

static void put_events(const struct fabric *fabric, struct json_object *object,
                       const struct cq_record *cq)
{
	static const char *const ARMINGS[] = { "no", "yes", "solicited", "no" };
	const struct channel_record *channel =
		pool_find(&fabric->segment, POOL_CHANNEL, cq->channel);
	const enum arming arming = cq->arm & FIRING;
	const uint32_t fired = (cq->arm >> ARMING_BITS) - (arming != UNARMED && arming != FIRING);
	const int32_t unread = (int32_t)((fired - cq->activity.events_read) << ARMING_BITS);

	json_put(object, "channel",
	         channel ? json_object_new_uint64(handle_index(cq->channel)) : NULL);
	json_put_text(object, "armed", ARMINGS[arming]);
	json_put_number(object, "events_read", cq->activity.events_read);
	json_put_number(object, "events_unread",
	                channel ? (uint64_t)MAX(unread, 0) >> ARMING_BITS : 0);
}

static void add_cq(const struct survey *survey, const struct cq_record *live)
{
	struct cq_record cq;
	const struct program *program = survey_copy(survey, &cq, &live->record, sizeof(cq));

	if (!program || !cq.cookie)
		return;
	const uint32_t unpolled = count_unpolled(survey->fabric, live, &cq.ring);

	if (live->record.tag != cq.record.tag)
		return;
	struct json_object *object = survey_add(program, "cqs");

	json_put_number(object, "cq", handle_index(record_handle(&cq.record)));
	json_put_number(object, "unpolled", unpolled);
	json_put_number(object, "size", cq.ring.mask);
	json_put_flag(object, "overrun", cq.overrun);
	put_events(survey->fabric, object, &cq);
	put_unacknowledged(object, program, &cq.activity);
	json_put_number(object, "poll_counter", cq.ring.head);
}

void survey_queues(const struct survey *survey)
{
	const struct segment *segment = &survey->fabric->segment;

	pool_for_each(const struct qp_record, qp, segment, POOL_QP)
		add_qp(survey, qp);
	pool_for_each(const struct srq_record, srq, segment, POOL_SRQ)
		add_srq(survey, srq);
	pool_for_each(const struct cq_record, cq, segment, POOL_CQ)
		add_cq(survey, cq);
}
