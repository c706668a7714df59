#include "cli/queues/survey.h"
#include "cm/cma/summary.h"

enum {
	READ_TRIES = 100
};

void survey_put_address(struct json_object *object, const char *key,
                        const union cma_address *address)
{
	if (cma_address_size(address))
		json_put_format(object, key, address->family == AF_INET ? "%s:%u" : "[%s]:%u",
		                cma_address_text(address).text, cma_address_number(address));
	else
		json_put(object, key, NULL);
}

static const char *space_name(enum cma_space space)
{
	switch (space) {
	case CMA_SPACE_TCP:
		return "tcp";
	case CMA_SPACE_UDP:
		return "udp";
	case CMA_SPACE_IPOIB:
		return "ipoib";
	default:
		return "ib";
	}
}

static void add_id(const struct survey *survey, const struct program *program,
                   const struct cma_summary *id)
{
	const uint32_t port = cma_address_port(survey->fabric, &id->source);

	if (port != NO_INDEX && !selection_has(survey->fabric, &survey->ports, port))
		return;
	const struct cma_progress progress = cma_progress_of(survey->fabric, id);
	struct json_object *object = survey_add(program, "cm_ids");

	json_put_number(object, "cm_id", id->number);
	json_put_text(object, "port_space", space_name(id->space));
	json_put_text(object, "state", progress.state);
	json_put_flag(object, "changing", progress.is_changing);
	survey_put_address(object, "local", &id->source);
	survey_put_address(object, "peer", &id->destination);
	json_put(object, "qpn", progress.qpn ? json_object_new_uint64(progress.qpn) : NULL);
	json_put_number(object, "events_read", id->events_read);
	json_put_number(object, "events_unread", id->events_waiting);
}

void survey_cm_ids(const struct survey *survey)
{
	pool_for_each(const struct cma_summary, live, &survey->fabric->segment, POOL_CM_ID)
		for (unsigned tries = 0; tries < READ_TRIES; tries++) {
			struct cma_summary id;
			const struct program *program =
				survey_copy(survey, &id, &live->record, sizeof(id));

			if (program && id.valid == record_handle(&id.record) &&
			    memcmp((const void *)&id, (const void *)live, sizeof(id)) == 0) {
				add_id(survey, program, &id);
				break;
			}
		}
}
