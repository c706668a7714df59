/* What the verbs keep for a process, beside its adapter. For the files of this directory only. */
#pragma once

#include "transport/notice.h"
#include "verbs/verbs.h"

struct driver {
	_Atomic uint32_t next_pd;
	_Atomic uint64_t registered_bytes, device_memory_used;
	/* Under the process's lock */
	struct list windows, watches;
	struct port_view *port_views;
	struct process_hooks hooks;
	struct hca hca;
};

static inline struct driver *driver_of(const struct hca *hca)
{
	return container_of(hca, struct driver, hca);
}

/* What each control verb checks first: that the device lives, and that no fault rule names it. */
int verb_allowed_by_rules(struct hca *hca, uint32_t node, const char *verb);
/* The same, and a failure point of `softband explore`, which spares the calls that tear down. */
int verb_permitted(struct hca *hca, uint32_t node, const char *verb);
#define SEE_LIMITS " ibv_devinfo -v shows the limits."
/* Report why a verb fails, and return -code. */
int verb_fail(struct hca *hca, uint32_t node, int code, const char *verb, struct failure reason);
int verb_refuse(struct hca *hca, uint32_t node, int code, const char *verb, const char *reason);
/* What verb_fail reports, for probe_refused. */
struct failure verb_refusal(const struct hca *hca, uint32_t node, int code, const char *verb,
                            struct failure reason);
/* Each returns 0, or refuses as verb_fail does and names the model: with EINVAL, and EOPNOTSUPP. */
int verb_check_limit(struct hca *hca, uint32_t node, const char *verb, const char *what,
                     uint64_t value, const char *limit_name, uint64_t limit);
int verb_check_feature(struct hca *hca, uint32_t node, const char *verb, bool present,
                       const char *feature);

/* device.c */
int ports_watch(struct hca *hca);
void ports_report_changes(struct hca *hca);
void devices_report_lost(struct hca *hca);
/* The most that max_rd_atomic may be. */
uint8_t adapter_max_reads(const struct fabric *fabric, uint32_t node);

/* removal.c */
void adapters_report_removed(struct hca *hca);
bool qp_has_lost_adapter(const struct qp *qp);

/* qp_limits.c: whether the adapter makes such a QP. */
int qp_check_setup(struct hca *hca, const struct qp_setup *setup);
uint32_t qp_max_inline(const struct adapter_model *model, enum ibv_qp_type type);

int cq_check_entries(struct hca *hca, uint32_t node, const char *verb, uint32_t entries);
struct cq_record;
struct deferred_free;
void cq_list_blocks(const struct cq_record *cq, struct deferred_free *garbage);
/* Whether any window is bound to this region of ours. */
struct region_record;
bool windows_use(struct hca *hca, const struct region_record *region);
