/* Hangs are found in two reports, half a second apart, and count only if they are the same in both.
 */
#include "cli/queues/hangs.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "subnet/managers.h"
#include "subnet/name.h"
#include "transport/failures.h"

#include <stdlib.h>

#define CONFIRMATION_TIME (500 * MSEC)

CAUSE(PROGRAM_NAME, "{name} (pid {pid}) on {place}", "");
FAILURE(BLOCKED_DESTROY, "unacked_events",
        "{program} has been blocked for {seconds} s in {call} of {object}, because {cause}. "
        "{cause:cure}");
FAILURE(MISSED_EVENT, "missed_event",
        "{program} has waited {seconds} s in {call} for an event that will not come: CQ {cq} holds "
        "completions ({unpolled} unpolled), but {cause}. {cause:cure}");
CAUSE(CQ_NOT_ARMED, "the CQ is not armed",
      "Call ibv_req_notify_cq after each event, and then poll until the CQ is empty.");
CAUSE(CQ_ARMED_LATE, "they came before the CQ was armed",
      "Poll until the CQ is empty after ibv_req_notify_cq, and only then wait.");
CAUSE(CQ_WANTS_SOLICITED, "the CQ is armed only for solicited completions",
      "Send with IBV_SEND_SOLICITED, or arm for all; and poll until the CQ is empty after arming.");

CAUSE(CQ_EVENTS_UNACKNOWLEDGED,
      "it has read {read} of the CQ's completion events and acknowledged {acknowledged}",
      "Call ibv_ack_cq_events for every event from ibv_get_cq_event first.");
CAUSE(ASYNC_EVENTS_UNACKNOWLEDGED,
      "it has read {read} of the object's asynchronous events and acknowledged {acknowledged}",
      "Call ibv_ack_async_event for every event from ibv_get_async_event first.");
CAUSE(CM_EVENTS_UNACKNOWLEDGED,
      "it has read {read} of the ID's events, the last {event}, and not acknowledged them all",
      "Call rdma_ack_cm_event for every event from rdma_get_cm_event first. A connection "
      "request counts as its listener's.");

FAILURE(PORT_NOT_ACTIVE, "port_init",
        "Port {port} of {adapter} is in {state} and carries no data (such ports: {count}), because "
        "the "
        "subnet manager has not configured it. Check that the manager is not stopped, sweeps, and "
        "has a "
        "way to the port; `softband status` shows where it runs.");

void hangs_add(struct hangs *hangs, const char *host, double age, uint64_t state,
               struct failure failure)
{
	const nsec_t now = clock_read(CLOCK_REALTIME);

	if (hangs->count == HANGS_MAX)
		return;
	struct hang *hang = &hangs->all[hangs->count++];
	struct journal_words *words = &hang->entry.words;

	hang->entry = (struct journal_entry){ .count = 1,
		                              .first = now - (nsec_t)(age * (double)SEC),
		                              .last = now };
	text_copy(words->host, sizeof(words->host), host);
	failure_word(&failure, FAILURE_KIND, host, words->kind, sizeof(words->kind));
	failure_word(&failure, FAILURE_TEXT, host, words->text, sizeof(words->text));
	hang->state = text_hash(state, words->kind);
}

struct failure hang_name_program(const struct json_object *program)
{
	return failure(PROGRAM_NAME, json_shown(program, "name"), json_number(program, "pid"),
	               json_shown(program, "host"));
}

static uint64_t digest(const struct json_object *program, const struct json_object *object,
                       const char *name, const char *counter)
{
	return mix64(mix64(json_number(program, "id")) ^ json_number(object, name) << 32 ^
	             json_number(object, counter));
}

static struct failure unacknowledged(const struct json_object *thread)
{
	const uint64_t read = json_number(thread, "events_read");
	const uint64_t acknowledged = json_number(thread, "events_acknowledged");

	if (json_is(thread, "of", "cm_event"))
		return failure(CM_EVENTS_UNACKNOWLEDGED, read, json_shown(thread, "last_event"));
	return json_is(thread, "of", "cq_event")
	               ? failure(CQ_EVENTS_UNACKNOWLEDGED, read, acknowledged)
	               : failure(ASYNC_EVENTS_UNACKNOWLEDGED, read, acknowledged);
}

static void find_blocked_destroys(struct hangs *hangs, const struct json_object *program)
{
	json_for_each(thread, json_get(program, "threads")) {
		const double age = json_real(thread, "age");

		if (age >= LONG_WAIT && json_get(thread, "of"))
			hangs_add(hangs, json_shown(program, "host"), age,
			          digest(program, thread, "tid", "events_acknowledged"),
			          failure(BLOCKED_DESTROY, hang_name_program(program),
			                  (uint64_t)age, json_shown(thread, "call"),
			                  json_shown(thread, "object"), unacknowledged(thread)));
	}
}

/* NULL if there is none, or if some thread on the channel has been awake lately. */
static const struct json_object *long_sleeper_on(const struct json_object *program,
                                                 const char *channel)
{
	const struct json_object *sleeper = NULL;

	json_for_each(thread, json_get(program, "threads")) {
		if (!json_includes(json_get(thread, "channels"), channel))
			continue;
		if (json_real(thread, "age") < LONG_WAIT)
			return NULL;
		sleeper = thread;
	}
	return sleeper;
}

/* A program may share a channel with a CQ that it never arms, and polls when it needs room. */
static bool is_bystander(const struct json_object *program, const struct json_object *cq)
{
	if (!json_is(cq, "armed", "no") || json_number(cq, "events_read"))
		return false;
	json_for_each(other, json_get(program, "cqs"))
		if (json_is(other, "channel", json_shown(cq, "channel")) &&
		    !json_is(other, "armed", "no"))
			return true;
	return false;
}

static void find_missed_events(struct hangs *hangs, const struct json_object *program)
{
	json_for_each(cq, json_get(program, "cqs")) {
		if (!json_number(cq, "unpolled") || json_number(cq, "events_unread") ||
		    !json_get(cq, "channel"))
			continue;
		const struct json_object *thread =
			long_sleeper_on(program, json_shown(cq, "channel"));

		if (!thread || is_bystander(program, cq))
			continue;
		const struct failure cause = json_is(cq, "armed", "no") ? failure(CQ_NOT_ARMED)
		                             : json_is(cq, "armed", "yes")
		                                     ? failure(CQ_ARMED_LATE)
		                                     : failure(CQ_WANTS_SOLICITED);

		hangs_add(hangs, json_shown(program, "host"), json_real(thread, "age"),
		          digest(program, cq, "cq", "poll_counter") +
		                  json_number(cq, "events_read"),
		          failure(MISSED_EVENT, hang_name_program(program),
		                  (uint64_t)json_real(thread, "age"), json_shown(thread, "call"),
		                  json_number(cq, "cq"), json_number(cq, "unpolled"), cause));
	}
}

/* The sender notes this in the journal too, but only once, and not while it is stopped. */
static void find_waits_for_receives(struct hangs *hangs, const struct json_object *program)
{
	json_for_each(qp, json_get(program, "qps")) {
		const struct json_object *oldest = json_get(qp, "oldest"),
					 *peer = json_get(qp, "peer");

		if (json_real(oldest, "age") >= LONG_WAIT &&
		    json_is(oldest, "waits_for", "receive"))
			hangs_add(hangs, json_shown(program, "host"), json_real(oldest, "age"),
			          digest(program, qp, "qpn", "send_counter"),
			          failure(LONG_WAIT_FOR_RECEIVE,
			                  failure(QP_NAME, json_shown(qp, "adapter"),
			                          json_number(qp, "qpn")),
			                  json_shown(peer, "adapter"), json_number(peer, "qpn"),
			                  json_number(qp, "rnr_retry")));
	}
}

static void find_inactive_ports(struct hangs *hangs, const struct fabric *fabric)
{
	uint32_t first = NO_INDEX, count = 0;

	for (uint32_t port = 0; port < fabric->root->port_count; port++) {
		const uint8_t state = fabric->ports[port].state;

		/* The lack of a manager has an explanation of its own. */
		if (port_node(fabric, port)->type == NODE_ADAPTER &&
		    (state == PORT_INIT || state == PORT_ARMED) && !sm_is_absent(fabric, port) &&
		    !count++)
			first = port;
	}
	if (count)
		hangs_add(hangs, port_host(fabric, first)->name, 0, (uint64_t)first << 32 | count,
		          failure(PORT_NOT_ACTIVE, fabric->ports[first].number,
		                  name_port_node(fabric, first),
		                  fabric->ports[first].state == PORT_ARMED ? "ARMED" : "INIT",
		                  count));
}

/* In the order in which they are kept, if there are too many. */
static struct hangs *look(const struct fabric *fabric)
{
	struct hangs *hangs = allocate(1, sizeof(*hangs));
	struct json_object *report = queues_report(fabric, EVERY_PORT);
	const struct json_object *programs = json_get(report, "programs");

	find_inactive_ports(hangs, fabric);
	json_for_each(program, programs)
		find_blocked_destroys(hangs, program);
	find_deadlocks(hangs, programs);
	json_for_each(program, programs)
		find_missed_events(hangs, program);
	json_for_each(program, programs)
		find_waits_for_receives(hangs, program);
	json_object_put(report);
	return hangs;
}

size_t hangs_find(const struct fabric *fabric, struct journal_entry entries[HANGS_MAX])
{
	const struct timespec pause = clock_timespec(CONFIRMATION_TIME);
	struct hangs *first = look(fabric), *second = NULL;
	size_t count = 0;

	if (first->count) {
		nanosleep(&pause, NULL);
		second = look(fabric);
	}
	for (size_t i = 0; second && i < second->count; i++)
		for (size_t j = 0; j < first->count; j++)
			if (second->all[i].state == first->all[j].state) {
				entries[count++] = second->all[i].entry;
				break;
			}
	free(first);
	free(second);
	return count;
}
