#include "verbs/driver.h"

#include "loop/points/points.h"
#include "subnet/name.h"
#include "transport/qp.h"
#include "verbs/explain_post.h"

#include <errno.h>
#include <stdlib.h>

FAILURE(VERB_REFUSED, "{verb}",
        "ibv_{verb} failed with {error:errname} in {program} on {device}: {reason}.{reason:cure}");

int verb_allowed_by_rules(struct hca *hca, uint32_t node, const char *verb)
{
	if (hca->process->defunct)
		return -EIO;
	if (hca->process->host == NO_INDEX) /* the supervisor, standing in for a program */
		return 0;
	return -link_fault_verb(&hca->link, node, verb);
}

int verb_permitted(struct hca *hca, uint32_t node, const char *verb)
{
	return verb_allowed_by_rules(hca, node, verb)
	               ?: points_fail(hca->process, POINT_VERB, verb, ENOMEM);
}

struct failure verb_refusal(const struct hca *hca, uint32_t node, int code, const char *verb,
                            struct failure reason)
{
	return failure(VERB_REFUSED, verb, code, hca->process->shared->program,
	               name_node(hca->fabric, node), reason);
}

int verb_fail(struct hca *hca, uint32_t node, int code, const char *verb, struct failure reason)
{
	fabric_report(hca->fabric, hca->process->host, verb_refusal(hca, node, code, verb, reason));
	return -code;
}

int verb_check_limit(struct hca *hca, uint32_t node, const char *verb, const char *what,
                     uint64_t value, const char *limit_name, uint64_t limit)
{
	if (value <= limit)
		return 0;
	return verb_fail(
		hca, node, EINVAL, verb,
		adapter_exceeded(adapter_of(hca->fabric, node), what, value, limit_name, limit));
}

int verb_check_feature(struct hca *hca, uint32_t node, const char *verb, bool present,
                       const char *feature)
{
	return present ? 0
	               : verb_fail(hca, node, EOPNOTSUPP, verb,
	                           adapter_lacks(adapter_of(hca->fabric, node), feature));
}

int verb_refuse(struct hca *hca, uint32_t node, int code, const char *verb, const char *reason)
{
	return verb_fail(hca, node, code, verb, failure(PLAIN_TEXT, reason));
}

static void on_news(struct process_hooks *hooks, enum process_news news)
{
	struct hca *hca = &container_of(hooks, struct driver, hooks)->hca;

	if (news == NEWS_CONFIG_CHANGED) {
		adapters_report_removed(hca);
		ports_report_changes(hca);
		return;
	}
	devices_report_lost(hca);
	list_for_each(struct qp, qp, &hca->qps, link)
		qp_force_error(qp);
	channels_end(hca);
}

static void flush(struct process_hooks *hooks)
{
	struct hca *hca = &container_of(hooks, struct driver, hooks)->hca;

	list_for_each(const struct qp, qp, &hca->qps, link)
		review_full_queues(qp);
	hca_finish_requests(hca);
	link_flush(&hca->link);
}

static bool reap(struct process_hooks *hooks, handle_t dead)
{
	return hca_reap(&container_of(hooks, struct driver, hooks)->hca, dead);
}

static void close_driver(struct process_hooks *hooks)
{
	struct driver *driver = container_of(hooks, struct driver, hooks);

	hca_stop(&driver->hca);
	free(driver->port_views);
	free(driver);
}

int hca_open(struct process *process, struct hca **result)
{
	struct driver *driver = calloc(1, sizeof(*driver));

	if (!driver || hca_start(&driver->hca, process)) {
		free(driver);
		return -ENOMEM;
	}
	/* A forked child's numbers must differ from those of the PDs that it inherits. */
	driver->next_pd = (uint32_t)process_random(process);
	driver->hooks = (struct process_hooks){ on_news, flush, close_driver, .reap = reap };
	list_init(&driver->windows);
	list_init(&driver->watches);
	process_add_hooks(process, &driver->hooks);
	*result = &driver->hca;
	return ports_watch(*result);
}
