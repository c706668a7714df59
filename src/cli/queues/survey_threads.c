/* The threads that are blocked in our calls, or poll an empty CQ. */
#include "cli/cm_events.h"
#include "cli/queues/survey.h"
#include "loop/blocked.h"
#include "transport/cq/cq.h"
#include "ulp/sdp/sdp.h"

#include <rdma/rdma_cma.h>

/* A poller leaves a mark now and then. It has given up once so many are overdue, and a second. */
enum {
	MARKS_OVERDUE = 4
};

static const char *const SOURCE_NAMES[] = {
	"cq_event", "async_event", "cm_event", "mad", "sdp", "other_descriptor", "timeout",
};

/* librdmacm shows a response to its programs as ESTABLISHED. */
static const char *name_as_shown(uint32_t event)
{
	return cm_event_name(event == RDMA_CM_EVENT_CONNECT_RESPONSE ? RDMA_CM_EVENT_ESTABLISHED
	                                                             : event);
}

static struct json_object *add_thread(const struct survey *survey, const struct program *program,
                                      int32_t thread, const char *call, nsec_t since)
{
	struct json_object *object = survey_add(program, "threads");

	json_put_number(object, "tid", (uint64_t)thread);
	json_put_text(object, "call", call);
	survey_put_age(survey, object, "age", since);
	json_put(object, "waits_for", json_object_new_array());
	return object;
}

static void add_source(struct json_object *object, const char *name)
{
	json_object_array_add(json_get(object, "waits_for"), json_object_new_string(name));
}

static void add_number(struct json_object *list, uint64_t number)
{
	json_object_array_add(list, json_object_new_uint64(number));
}

static void put_acks(struct json_object *object, const struct blocked *blocked)
{
	add_source(object, "acknowledgements");
	json_put_text(object, "of", SOURCE_NAMES[__builtin_ctz(blocked->sources | SOURCE_TIMEOUT)]);
	if (blocked->cm_id)
		json_put_format(object, "object", "CM ID %u", blocked->object);
	else if (strstr(blocked->call, "_qp"))
		json_put_format(object, "object", "QP %#x", blocked->object);
	else
		json_put_format(object, "object", "%s %u",
		                strstr(blocked->call, "_cq") ? "CQ" : "SRQ", blocked->object);
	json_put_number(object, "events_read", blocked->events_read);
	if (blocked->cm_id)
		json_put_text(object, "last_event", name_as_shown(blocked->last_cm_event));
	else
		json_put_number(object, "events_acknowledged", blocked->events_acknowledged);
}

static void put_sources(const struct fabric *fabric, struct json_object *object,
                        const struct thread_record *thread)
{
	const struct blocked *blocked = &thread->blocked;
	struct json_object *channels = json_put(object, "channels", json_object_new_array());
	struct sdp_summary socket;

	for (unsigned i = 0; i < MIN(blocked->channel_count, BLOCKED_CHANNELS_MAX); i++)
		add_number(channels, handle_index(blocked->channels[i]));
	if (blocked->epoll)
		pool_for_each(const struct channel_record, channel, &fabric->segment, POOL_CHANNEL)
			if (channel->epoll == blocked->epoll &&
			    record_owner(&channel->record) == record_owner(&thread->record))
				add_number(channels, handle_index(record_handle(&channel->record)));
	for (unsigned bit = 0; bit < ARRAY_SIZE(SOURCE_NAMES); bit++)
		if (blocked->sources & 1 << bit &&
		    (1 << bit != SOURCE_CQ_EVENT || json_length(channels)))
			add_source(object, SOURCE_NAMES[bit]);
	if (blocked->sources & SOURCE_SDP && sdp_summarise(fabric, blocked->object, &socket)) {
		survey_put_address(object, "local", &socket.ends.local);
		survey_put_address(object, "peer", &socket.ends.peer);
	}
}

static void add_blocked(const struct survey *survey, const struct thread_record *live)
{
	struct thread_record thread;
	const struct program *program = survey_copy(survey, &thread, &live->record, sizeof(thread));

	if (!program || thread.state != live->state)
		return;
	const enum blocked_kind kind = blocked_kind_of(thread.state);
	/* One that is between a timeout and its next wait still waits. */
	const bool resumes = thread.timed_out_at + BLOCKED_RESUME_WITHIN > survey->now;

	if (kind == BLOCKED_PERHAPS || (kind == BLOCKED_NOWHERE && !resumes))
		return;
	/* The program's own look may be out of date. */
	if (thread.blocked.cm_id && program->pid &&
	    blocked_in_librdmacm(json_shown(program->json, "pid"), thread.thread,
	                         thread.blocked.cm_id, kind) != kind)
		return;
	thread.blocked.call[sizeof(thread.blocked.call) - 1] = '\0';
	struct json_object *object =
		add_thread(survey, program, thread.thread, thread.blocked.call, thread.since);

	if (kind == BLOCKED_ON_ACKS)
		put_acks(object, &thread.blocked);
	else
		put_sources(survey->fabric, object, &thread);
}

static struct json_object *find_thread(const struct program *program, int32_t thread)
{
	json_for_each(object, json_get(program->json, "threads"))
		if (json_number(object, "tid") == (uint64_t)thread)
			return object;
	return NULL;
}

static void add_poller(const struct survey *survey, const struct cq_record *live)
{
	struct cq_record cq;
	const struct program *program = survey_copy(survey, &cq, &live->record, sizeof(cq));

	if (!program || !cq.cookie || !cq.activity.poller ||
	    cq.activity.polled_head != cq.ring.head)
		return;
	const nsec_t last = cq.activity.polled_last;
	const nsec_t period = last - MIN(cq.activity.polled_before, last);
	struct json_object *object = find_thread(program, cq.activity.poller);

	if (!program->is_stopped && survey->now > last + SEC + MARKS_OVERDUE * period)
		return;
	if (!object) {
		object = add_thread(survey, program, cq.activity.poller, "ibv_poll_cq",
		                    cq.activity.polled_since);
		add_source(object, "completion");
		json_put(object, "cqs", json_object_new_array());
	}
	if (json_get(object, "cqs"))
		add_number(json_get(object, "cqs"), handle_index(record_handle(&cq.record)));
}

void survey_threads(const struct survey *survey)
{
	pool_for_each(const struct thread_record, thread, &survey->fabric->segment, POOL_THREAD)
		add_blocked(survey, thread);
	pool_for_each(const struct cq_record, cq, &survey->fabric->segment, POOL_CQ)
		add_poller(survey, cq);
}
