#include "cli/queues/survey.h"

#include "base/pid_namespace.h"
#include "base/sys.h"
#include "cli/allocate.h"
#include "subnet/directory.h"

#include <stdlib.h>

static const char *const LISTS[] = { "threads", "qps", "cqs", "srqs", "cm_ids" };

const struct program *survey_copy(const struct survey *survey, void *copy,
                                  const struct record *record, size_t size)
{
	const uint64_t tag = record->tag;
	const handle_t owner = (handle_t)(tag >> 32);
	const struct program *program = &survey->programs[handle_index(owner) % PROCESSES_MAX];

	if (!owner || program->handle != owner)
		return NULL;
	memcpy(copy, record, size);
	atomic_thread_fence(memory_order_acquire);
	return record->tag == tag ? program : NULL;
}

struct json_object *survey_add(const struct program *program, const char *list)
{
	return json_append(json_get(program->json, list));
}

void survey_put_age(const struct survey *survey, struct json_object *object, const char *key,
                    nsec_t since)
{
	const double age = (double)(survey->now - MIN(since, survey->now)) / (double)SEC;
	char text[32];

	snprintf(text, sizeof(text), "%.3f", age);
	json_put(object, key, json_object_new_double_s(age, text));
}

bool json_includes(const struct json_object *array, const char *text)
{
	for (size_t i = 0; array && i < json_length(array); i++)
		if (strcmp(json_object_get_string(json_object_array_get_idx(array, i)), text) == 0)
			return true;
	return false;
}

static void add_program(struct survey *survey, struct json_object *list,
                        const struct process_record *process, uint32_t host, bool is_visible)
{
	const handle_t handle = record_handle(&process->record);
	struct program *program = &survey->programs[handle_index(handle) % PROCESSES_MAX];
	const char state =
		is_visible ? thread_state(process->pid, owner_thread(&process->owner)) : '?';

	*program = (struct program){ handle, is_visible ? process->pid : 0,
		                     state == 'T' || state == 't', json_append(list) };
	json_put_number(program->json, "id", handle);
	json_put_number(program->json, "pid", (uint64_t)process->pid);
	json_put_format(program->json, "name", "%.*s", (int)sizeof(process->program),
	                process->program);
	json_put_text(program->json, "host", survey->fabric->hosts[host].name);
	json_put(program->json, "stopped",
	         is_visible ? json_object_new_boolean(program->is_stopped) : NULL);
	for (size_t i = 0; i < ARRAY_SIZE(LISTS); i++)
		json_put(program->json, LISTS[i], json_object_new_array());
}

static int compare_programs(const void *left, const void *right)
{
	const struct json_object *const *a = left, *const *b = right;

	return strverscmp(json_shown(*a, "host"), json_shown(*b, "host"))
	               ?: (int)json_number(*a, "pid") - (int)json_number(*b, "pid");
}

static bool is_used(const struct json_object *program, const struct json_object *queue,
                    const char *kind)
{
	const bool is_srq = strcmp(kind, "srq") == 0;

	json_for_each(qp, json_get(program, "qps"))
		if (json_is(qp, is_srq ? "srq" : "send_cq", json_shown(queue, kind)) ||
		    (!is_srq && json_is(qp, "recv_cq", json_shown(queue, kind))))
			return true;
	return false;
}

static void keep_used(const struct json_object *program, const char *list, const char *kind)
{
	struct json_object *queues = json_get(program, list);

	for (size_t i = json_length(queues); i-- > 0;)
		if (!is_used(program, json_object_array_get_idx(queues, i), kind))
			json_object_array_del_idx(queues, i, 1);
}

/* CQs and SRQs have no port, so they go with the QPs that use them. */
static void keep_what_is_used(struct json_object *programs)
{
	for (size_t i = json_length(programs); i-- > 0;) {
		const struct json_object *program = json_object_array_get_idx(programs, i);

		keep_used(program, "cqs", "cq");
		keep_used(program, "srqs", "srq");
		if (!json_length(json_get(program, "qps")) &&
		    !json_length(json_get(program, "cm_ids")))
			json_object_array_del_idx(programs, i, 1);
	}
}

struct json_object *queues_report(const struct fabric *fabric, struct selection ports)
{
	struct json_object *report = json_object_new_object(), *programs = json_object_new_array();
	struct survey *survey = allocate(1, sizeof(*survey));
	const uint32_t host = ports.host;
	const uint64_t pid_namespace = pid_namespace_id();

	survey->fabric = fabric;
	survey->ports = ports;
	survey->now = clock_now();
	json_put_text(report, "fabric", directory_fabric_name());
	json_put(report, "host", host == NO_INDEX ? NULL : cli_json_text(fabric->hosts[host].name));
	json_put(report, "programs", programs);
	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS) {
		const uint32_t home = process->host;

		if (process->joined && process_record_alive(process) &&
		    home < fabric->root->host_count && (host == NO_INDEX || home == host))
			add_program(survey, programs, process, home,
			            process->pid_namespace == pid_namespace);
	}
	/* Threads first, so that the queues show all that a waiting thread did before its wait. */
	survey_threads(survey);
	survey_queues(survey);
	survey_cm_ids(survey);
	if (ports.node != NO_INDEX || ports.number)
		keep_what_is_used(programs);
	json_object_array_sort(programs, compare_programs);
	free(survey);
	return report;
}
