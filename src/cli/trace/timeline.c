/* Programs, CM events and faults. */
#include "cli/trace/timeline.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/cm_events.h"
#include "link/fault_names.h"
#include "link/route.h"
#include "subnet/subnets.h"
#include "transport/tracing.h"
#include "wire/cm_message.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

enum {
	PID_LIMIT = 1 << 22 /* Linux's. Our own numbers lie above it. */
};

#define instant(timeline, track, time, category, ...)                                              \
	trace_file_add(&(timeline)->file, 'i', track, time,                                        \
	               "\"s\":\"t\",\"cat\":\"" category "\"," __VA_ARGS__)

struct track timeline_track(struct timeline *timeline, uint32_t pid, const char *name)
{
	const struct track track = { pid, PID_LIMIT + ++timeline->ids };

	trace_file_name(&timeline->file, track, "thread", name);
	return track;
}

static bool node_is_in_subnet_of(const struct fabric *fabric, uint32_t node, uint32_t port)
{
	for (uint8_t number = 1; number <= fabric->nodes[node].port_count; number++)
		if (ports_share_subnet(fabric, adapter_port(fabric, node, number), port))
			return true;
	return false;
}

uint32_t timeline_node_at(struct timeline *timeline, uint32_t near, uint32_t lid)
{
	const struct fabric *fabric = timeline->fabric;

	for (uint32_t tried = 0; tried < fabric->root->port_count; tried++) {
		const struct port *port = &fabric->ports[timeline->last_port];

		if (port_has_lid(port, (uint16_t)lid) &&
		    node_is_in_subnet_of(fabric, near, timeline->last_port))
			return port->node;
		timeline->last_port = (timeline->last_port + 1) % fabric->root->port_count;
	}
	return NO_INDEX;
}

struct escaped timeline_name_lid(struct timeline *timeline, uint32_t near, uint32_t lid)
{
	return timeline_node_at(timeline, near, lid) == NO_INDEX
	               ? escape("LID %u", lid)
	               : escape("%s", port_owner(timeline->fabric, timeline->last_port));
}

static const char *host_name(const struct timeline *timeline, uint32_t host)
{
	return host < timeline->fabric->root->host_count ? timeline->fabric->hosts[host].name : "-";
}

static int compare_programs(const void *left, const void *right)
{
	const struct program *a = left, *b = right;

	return (a->handle > b->handle) - (a->handle < b->handle);
}

/* After an exec, or in two PID namespaces, two programs may have one PID. */
static uint32_t unique_pid(struct timeline *timeline, uint32_t pid)
{
	if (!pid || pid >= PID_LIMIT || isset(timeline->pids_used, pid))
		return PID_LIMIT + ++timeline->ids;
	setbit(timeline->pids_used, pid);
	return pid;
}

static struct program *add_program(struct timeline *timeline, const struct trace_event *event)
{
	struct program *program = allocate(1, sizeof(*program));
	const uint32_t pid = unique_pid(timeline, (uint32_t)event->joined.pid);
	const struct escaped name =
		event->joined.host == NO_INDEX
			? escape("supervisor")
			: escape("%s: %.15s", host_name(timeline, event->joined.host),
	                         event->joined.program);

	program->handle = event->process;
	program->track = timeline_track(timeline, pid, "Events");
	trace_file_name(&timeline->file, program->track, "process", name.text);
	list_init(&program->queues);
	list_append(&timeline->program_list, &program->link);
	allocated(tsearch(program, &timeline->programs, compare_programs));
	return program;
}

/* NULL for one that has ended. */
static struct program *find_program(struct timeline *timeline, const struct trace_event *event)
{
	struct program **known = tfind(&(struct program){ .handle = event->process },
	                               &timeline->programs, compare_programs);

	if (known)
		return *known;
	if (event->kind == TRACE_PROCESS_JOINED)
		return add_program(timeline, event);
	const struct process_record *record = process_find(timeline->fabric, event->process);

	if (!record || record->reaped || event->kind == TRACE_PROCESS_ENDED)
		return NULL;
	const struct trace_event joining = trace_joining(record);

	return add_program(timeline, &joining);
}

static void remove_program(struct timeline *timeline, struct program *program, nsec_t time,
                           const char *reason)
{
	requests_close(timeline, program, time, reason);
	tdelete(program, &timeline->programs, compare_programs);
	list_remove(&program->link);
	free(program);
}

static void add_to_program(struct timeline *timeline, struct program *program,
                           const struct trace_event *event)
{
	switch (event->kind) {
	case TRACE_PROCESS_JOINED:
		break;
	case TRACE_PROCESS_ENDED:
		if (event->orderly)
			instant(timeline, program->track, event->time, "program",
			        "\"name\":\"exited\"");
		else
			instant(timeline, program->track, event->time, "fault",
			        "\"name\":\"killed\",\"args\":{\"by\":\"a signal, _exit or "
			        "exec\"}");
		remove_program(timeline, program, event->time, "program ended");
		break;
	case TRACE_CM_EVENT:
		instant(timeline, program->track, event->time, "cm",
		        "\"name\":\"RDMA_CM_EVENT_%s\",\"args\":{\"id\":%u,\"status\":%d}",
		        cm_event_name(event->cm.what), event->cm.id, event->cm.status);
		break;
	case TRACE_CM_MESSAGE:
		instant(timeline, program->track, event->time, "cm",
		        "\"name\":\"%s sent\",\"args\":{\"to\":\"%s\",\"local_id\":\"0x%x\","
		        "\"remote_id\":\"0x%x\",\"reason\":%d}",
		        cm_kind_name(event->cm.what),
		        timeline_name_lid(timeline, event->node, event->cm.dlid).text, event->cm.id,
		        event->cm.remote_id, event->cm.status);
		break;
	default:
		requests_add(timeline, program, event);
	}
}

static void add_strike(struct timeline *timeline, const struct trace_event *event)
{
	const enum fault_action action = event->rule.action;
	const struct duration_text delay = text_of_duration(event->rule.value);
	const char *value =
		action == FAULT_DELAY   ? delay.text
		: action == FAULT_ERROR ? vocabulary_word(&fault_statuses, event->rule.value)
		: action == FAULT_VERB  ? vocabulary_word(&fault_verbs, event->rule.value)
					: "";

	instant(timeline, timeline->faults, event->time, "fault",
	        "\"name\":\"%s%s%s\",\"args\":{\"match\":\"%s\",\"from\":\"%s\",\"to\":\"%s\"}",
	        vocabulary_word(&fault_actions, action), *value ? "=" : "", value,
	        event->rule.kind ? vocabulary_word(&fault_kinds, event->rule.kind) : "-",
	        escape("%s", host_name(timeline, event->rule.from)).text,
	        escape("%s", host_name(timeline, action < FAULT_ERROR ? event->rule.to : NO_INDEX))
	                .text);
}

static struct escaped name_port(const struct fabric *fabric, uint32_t port)
{
	const struct node *node = port_node(fabric, port);

	return escape("%s%s%s/%u", port_owner(fabric, port), node->type == NODE_ADAPTER ? "/" : "",
	              node->type == NODE_ADAPTER ? node->device : "", fabric->ports[port].number);
}

void timeline_add(struct timeline *timeline, const struct trace_event *event)
{
	struct program *program;

	if (event->kind == TRACE_RULE_STRUCK)
		add_strike(timeline, event);
	else if (event->kind == TRACE_LINK)
		instant(timeline, timeline->faults, event->time, "fault",
		        "\"name\":\"port %s: %s\"", event->change.up ? "up" : "down",
		        name_port(timeline->fabric, event->change.index).text);
	else if (event->kind == TRACE_POWER)
		instant(timeline, timeline->faults, event->time, "fault",
		        "\"name\":\"power %s: %s\"", event->change.up ? "on" : "off",
		        escape("%s", host_name(timeline, event->change.index)).text);
	else if ((program = find_program(timeline, event)))
		add_to_program(timeline, program, event);
}

void timeline_note_drops(struct timeline *timeline, uint64_t dropped)
{
	if (dropped != timeline->file.dropped)
		instant(timeline, timeline->faults, clock_now(), "trace",
		        "\"name\":\"events dropped\",\"args\":{\"count\":%" PRIu64 "}",
		        dropped - timeline->file.dropped);
	timeline->file.dropped = dropped;
}

void timeline_open(struct timeline *timeline)
{
	const struct segment *segment = &timeline->fabric->segment;

	list_init(&timeline->program_list);
	timeline->pids_used = allocate(PID_LIMIT / CHAR_BIT, 1);
	timeline->faults = timeline_track(timeline, unique_pid(timeline, 0), "Faults");
	trace_file_name(&timeline->file, timeline->faults, "process", "fabric");
	pool_for_each(const struct process_record, process, segment, POOL_PROCESS) {
		const struct trace_event event = trace_joining(process);

		if (process_record_alive(process))
			timeline_add(timeline, &event);
	}
	pool_for_each(const struct qp_record, qp, segment, POOL_QP) {
		struct trace_event event = trace_qp_event(qp, TRACE_QP_MODIFIED);

		event.process = record_owner(&qp->record);
		if (qp->number)
			timeline_add(timeline, &event);
	}
}

void timeline_close(struct timeline *timeline)
{
	const nsec_t now = clock_now();

	list_for_each(struct program, program, &timeline->program_list, link)
		remove_program(timeline, program, now, "trace ended");
	free(timeline->pids_used);
}
