/* The parts of queues_report. Each adds one kind of object to the programs that own them. */
#pragma once

#include "cli/queues/queues.h"
#include "cm/cma/address.h"
#include "loop/process.h"
#include "subnet/selection.h"

struct survey {
	const struct fabric *fabric;
	struct selection ports;
	nsec_t now;
	struct program {
		handle_t handle; /* zero if the process is left out */
		int32_t pid;     /* zero if it is in another PID namespace */
		bool is_stopped;
		struct json_object *json;
	} programs[PROCESSES_MAX];
};

/* Copies a record, and returns its owner. NULL if that is left out, or the record has gone. */
const struct program *survey_copy(const struct survey *survey, void *copy,
                                  const struct record *record, size_t size);
/* A new object in the program's list of that name. */
struct json_object *survey_add(const struct program *program, const char *list);
/* In seconds. */
void survey_put_age(const struct survey *survey, struct json_object *object, const char *key,
                    nsec_t since);

/* Null if it has none yet. */
void survey_put_address(struct json_object *object, const char *key,
                        const union cma_address *address);

void survey_queues(const struct survey *survey);
void survey_cm_ids(const struct survey *survey);

void survey_threads(const struct survey *survey);

#define json_number(object, key) json_object_get_uint64(json_get(object, key))
#define json_real(object, key) json_object_get_double(json_get(object, key))
#define json_is(object, key, text) (strcmp(json_shown(object, key), text) == 0)

static inline void json_put_flag(struct json_object *object, const char *key, bool flag)
{
	json_put(object, key, json_object_new_boolean(flag));
}

/* Whether the array, which may be NULL, has an element that is shown as this text. */
bool json_includes(const struct json_object *array, const char *text);
