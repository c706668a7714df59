/* ibv_modify_qp and ibv_query_qp: the state machine of IBA vol. 1, 10.3.1, and its attributes. */
#include "base/capability.h"
#include "subnet/traffic.h"
#include "transport/explain.h"
#include "transport/queued/queued.h"
#include "transport/responder/responder.h"
#include "transport/tracing.h"
#include "verbs/address.h"
#include "verbs/driver.h"

#include <errno.h>

#define CONTROLLED_QKEY 0x80000000U

FAILURE(BAD_TRANSITION, "modify_qp",
        "{qp} could not go from {from} to {to}, so ibv_modify_qp failed with {error:errname}: "
        "{cause}.{cause:cure}");
CAUSE(CONTROLLED, "Q_Key {qkey:x} has its top bit set, which needs CAP_NET_RAW",
      " Clear that bit.");

enum {
	PORT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	CONNECTION = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RC_RESPONDER = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RC_REQUESTER =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	ACCESS = IBV_QP_ACCESS_FLAGS,
	PREPARED = IBV_QP_ALT_PATH | ACCESS | IBV_QP_PKEY_INDEX,
	RUNNING = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | ACCESS | IBV_QP_PATH_MIG_STATE,
	RC_RUNNING = RUNNING | IBV_QP_MIN_RNR_TIMER,
	UD_RUNNING = IBV_QP_CUR_STATE | IBV_QP_QKEY,
	DRAINED = PREPARED | IBV_QP_AV | IBV_QP_PATH_MIG_STATE,
	SQD_EVENT = IBV_QP_EN_SQD_ASYNC_NOTIFY,
};

/* Any state may also go to RESET or ERR, with no attributes. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[3], optional[3]; /* for RC, UC and UD */
} TRANSITIONS[] = {
	{ IBV_QPS_RESET,
	  IBV_QPS_INIT,
	  { PORT | ACCESS, PORT | ACCESS, PORT | IBV_QP_QKEY },
	  { 0 } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { 0 }, { PORT | ACCESS, PORT | ACCESS, PORT | IBV_QP_QKEY } },
	{ IBV_QPS_INIT,
	  IBV_QPS_RTR,
	  { CONNECTION | RC_RESPONDER, CONNECTION, 0 },
	  { PREPARED, PREPARED, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR,
	  IBV_QPS_RTS,
	  { IBV_QP_SQ_PSN | RC_REQUESTER, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN },
	  { RC_RUNNING, RUNNING, UD_RUNNING } },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { 0 }, { RC_RUNNING, RUNNING, UD_RUNNING } },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { 0 }, { SQD_EVENT, SQD_EVENT, SQD_EVENT } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, { 0 }, { RC_RUNNING, RUNNING, UD_RUNNING } },
	{ IBV_QPS_SQD,
	  IBV_QPS_SQD,
	  { 0 },
	  { DRAINED | PORT | RC_REQUESTER | RC_RESPONDER, DRAINED,
	    IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_SQE, IBV_QPS_RTS, { 0 }, { 0, IBV_QP_CUR_STATE | ACCESS, UD_RUNNING } },
};

#define ATTRIBUTE(flag, member, low, high)                                                         \
	{                                                                                          \
		flag, #flag, #member, offsetof(struct ibv_qp_attr, member),                        \
			sizeof(((struct ibv_qp_attr *)NULL)->member), low, high                    \
	}
#define ANY UINT32_MAX

static const struct attribute {
	int flag;
	const char *flag_name, *name;
	size_t offset, size;
	uint32_t low, high;
} ATTRIBUTES[] = {
	ATTRIBUTE(IBV_QP_CUR_STATE, cur_qp_state, 0, IBV_QPS_ERR),
	ATTRIBUTE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, ANY),
	ATTRIBUTE(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, ANY),
	ATTRIBUTE(IBV_QP_PKEY_INDEX, pkey_index, 0, ANY),
	ATTRIBUTE(IBV_QP_PORT, port_num, 0, ANY),
	ATTRIBUTE(IBV_QP_QKEY, qkey, 0, ANY),
	ATTRIBUTE(IBV_QP_AV, ah_attr, 0, ANY),
	ATTRIBUTE(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	ATTRIBUTE(IBV_QP_TIMEOUT, timeout, 0, 31),
	ATTRIBUTE(IBV_QP_RETRY_CNT, retry_cnt, 0, ANY),
	ATTRIBUTE(IBV_QP_RNR_RETRY, rnr_retry, 0, ANY),
	ATTRIBUTE(IBV_QP_RQ_PSN, rq_psn, 0, ANY),
	ATTRIBUTE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, ANY),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_ah_attr, 0, ANY),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_pkey_index, 0, ANY),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_port_num, 0, ANY),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_timeout, 0, 31),
	ATTRIBUTE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, ANY),
	ATTRIBUTE(IBV_QP_SQ_PSN, sq_psn, 0, ANY),
	ATTRIBUTE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, ANY),
	ATTRIBUTE(IBV_QP_PATH_MIG_STATE, path_mig_state, 0, IBV_MIG_ARMED),
	ATTRIBUTE(IBV_QP_DEST_QPN, dest_qp_num, 0, QPN_MASK),
};

static _Atomic bool privileged;

/* A call of ibv_modify_qp. */
struct change {
	const struct ibv_qp_attr *attr;
	int mask;
	enum ibv_qp_state from, to;
};

static const char *name_flag(int flags)
{
	for (size_t i = 0; i < ARRAY_SIZE(ATTRIBUTES); i++)
		if (flags & ATTRIBUTES[i].flag)
			return ATTRIBUTES[i].flag_name;
	return "an attribute that cannot be changed";
}

/* Each end of XRC is half an RC QP. Like Linux, pass over what belongs to the other half. */
static int ignored_attributes(const struct qp_record *qp)
{
	if (qp->xrc == IBV_QPT_XRC_RECV)
		return RC_REQUESTER & ~IBV_QP_TIMEOUT;
	return qp->xrc ? RC_RESPONDER : 0;
}

static int check_transition(const struct qp_record *qp, const struct change *change,
                            struct error *err)
{
	const int type = qp->type - IBV_QPT_RC;
	bool exists = change->to == IBV_QPS_RESET ||
	              (change->to == IBV_QPS_ERR && change->from != IBV_QPS_RESET);
	int required = 0, optional = 0;

	for (size_t i = 0; i < ARRAY_SIZE(TRANSITIONS) && !exists; i++) {
		exists = TRANSITIONS[i].from == change->from && TRANSITIONS[i].to == change->to;
		required = TRANSITIONS[i].required[type] & ~ignored_attributes(qp);
		optional = TRANSITIONS[i].optional[type];
	}
	if (!exists)
		return fail(err, EINVAL, "there is no such transition");
	if (required & ~change->mask)
		return fail(err, EINVAL, "the mask lacks %s", name_flag(required & ~change->mask));
	const int extra = change->mask & ~(required | optional | IBV_QP_STATE);

	return extra ? fail(err, EINVAL, "the mask must not have %s", name_flag(extra)) : 0;
}

static uint32_t value_of(const struct ibv_qp_attr *attr, const struct attribute *attribute)
{
	const uint8_t *at = (const uint8_t *)attr + attribute->offset;

	if (attribute->size == sizeof(uint8_t))
		return *at;
	return attribute->size == sizeof(uint16_t) ? *(const uint16_t *)at : *(const uint32_t *)at;
}

static int check_values(const struct fabric *fabric, const struct qp_record *qp,
                        const struct change *change, struct error *err)
{
	const struct ibv_qp_attr *attr = change->attr;
	const uint8_t port = change->mask & IBV_QP_PORT ? attr->port_num : qp->attr.port_num;

	for (const struct attribute *a = ATTRIBUTES; a < ATTRIBUTES + ARRAY_SIZE(ATTRIBUTES); a++)
		if (change->mask & a->flag && a->high != ANY &&
		    (value_of(attr, a) < a->low || value_of(attr, a) > a->high))
			return fail(err, EINVAL, "%s is %u, but must be from %u to %u", a->name,
			            value_of(attr, a), a->low, a->high);
	if (change->mask & IBV_QP_PORT && adapter_port(fabric, qp->node, port) == NO_INDEX)
		return fail(err, EINVAL, "the device has no port %u", port);
	if (change->mask & IBV_QP_AV && attr->ah_attr.port_num != port)
		return fail(err, EINVAL, "ah_attr needs the QP's port_num, %u", port);
	if (change->mask & IBV_QP_ALT_PATH && attr->alt_ah_attr.port_num != attr->alt_port_num)
		return fail(err, EINVAL, "alt_ah_attr needs alt_port_num as its port");
	if (change->mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED &&
	    !(change->mask & IBV_QP_ALT_PATH) && !qp->attr.alt_port_num)
		return fail(err, EINVAL, "no alternate path is loaded");
	return 0;
}

static int check_model(const struct fabric *fabric, uint32_t node, const struct change *change,
                       struct failure *reason)
{
	const struct adapter_model *model = adapter_of(fabric, node);
	const struct ibv_qp_attr *attr = change->attr;
	const uint32_t pkeys = MAX(node_pkey_count(fabric, node), 1),
		       reads = adapter_max_reads(fabric, node);

	if (change->mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE) &&
	    !adapter_has(model, FEATURE_PATH_MIGRATION) &&
	    (change->mask & IBV_QP_ALT_PATH || attr->path_mig_state != IBV_MIG_MIGRATED)) {
		*reason = adapter_lacks(model, "path migration");
		return -EOPNOTSUPP;
	}
	if (change->mask & IBV_QP_PKEY_INDEX && attr->pkey_index >= pkeys)
		*reason = adapter_exceeded(model, "pkey_index", attr->pkey_index, "pkey_tbl_len",
		                           pkeys);
	else if (change->mask & IBV_QP_ALT_PATH && attr->alt_pkey_index >= pkeys)
		*reason = adapter_exceeded(model, "alt_pkey_index", attr->alt_pkey_index,
		                           "pkey_tbl_len", pkeys);
	else if (change->mask & IBV_QP_MAX_DEST_RD_ATOMIC &&
	         attr->max_dest_rd_atomic > model->max_qp_rd_atom)
		*reason = adapter_exceeded(model, "max_dest_rd_atomic", attr->max_dest_rd_atomic,
		                           "max_qp_rd_atom", model->max_qp_rd_atom);
	else if (change->mask & IBV_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > reads &&
	         !model->quirks.lowers_max_rd_atomic)
		*reason = adapter_exceeded(model, "max_rd_atomic", attr->max_rd_atomic,
		                           "max_qp_init_rd_atom", reads);
	else
		return 0;
	return -EINVAL;
}

static int check(const struct fabric *fabric, const struct qp_record *qp,
                 const struct change *change, struct failure *reason)
{
	const struct ibv_qp_attr *attr = change->attr;
	struct error err;

	if (change->mask & IBV_QP_QKEY && attr->qkey & CONTROLLED_QKEY && !privileged &&
	    !has_capability(CAP_NET_RAW)) {
		*reason = failure(CONTROLLED, attr->qkey);
		return -EPERM;
	}
	if (check_transition(qp, change, &err) || check_values(fabric, qp, change, &err)) {
		*reason = failure(PLAIN_TEXT, err.text);
		return -EINVAL;
	}
	int result = check_model(fabric, qp->node, change, reason);

	if (change->mask & IBV_QP_AV && !result)
		result = address_vector_check(fabric, qp->node, &attr->ah_attr, reason);
	if (change->mask & IBV_QP_ALT_PATH && !result)
		result = address_vector_check(fabric, qp->node, &attr->alt_ah_attr, reason);
	return result;
}

static void store_attributes(struct qp_record *qp, const struct change *change)
{
	struct ibv_qp_attr *attr = &qp->attr;

	for (const struct attribute *a = ATTRIBUTES; a < ATTRIBUTES + ARRAY_SIZE(ATTRIBUTES); a++)
		if (change->mask & a->flag)
			memcpy((uint8_t *)attr + a->offset,
			       (const uint8_t *)change->attr + a->offset, a->size);
	/* Like Linux and hardware, keep the bits that the fields have. */
	attr->rq_psn &= PSN_MASK;
	attr->sq_psn &= PSN_MASK;
	attr->retry_cnt &= 7;
	attr->rnr_retry &= 7;
	attr->min_rnr_timer &= SYNDROME_VALUE;
	/* There is no hardware whose loading of the path the peer would have to wait for. */
	if (attr->path_mig_state == IBV_MIG_REARM)
		attr->path_mig_state = IBV_MIG_ARMED;
}

static void configure(struct qp *qp, const struct change *change)
{
	struct qp_record *record = qp->shared;
	struct requester *requester = &record->requester;
	const bool migrating = change->mask & IBV_QP_PATH_MIG_STATE &&
	                       change->attr->path_mig_state == IBV_MIG_MIGRATED &&
	                       record->attr.path_mig_state == IBV_MIG_ARMED;
	struct responder *responder = responder_lock_as_owner(qp->hca, record);
	uint8_t from = (uint8_t)change->from;

	store_attributes(record, change);
	record->attr.max_rd_atomic =
		MIN(record->attr.max_rd_atomic, adapter_max_reads(qp->hca->fabric, record->node));
	qp_apply_path(qp->hca->fabric, record);
	if (change->mask & (IBV_QP_RQ_PSN | IBV_QP_SQ_PSN))
		traffic_note_connected();
	if (change->mask & IBV_QP_RQ_PSN)
		responder->expected_psn = record->attr.rq_psn;
	if (change->mask & IBV_QP_SQ_PSN)
		requester->posted_psn = requester->send_psn = requester->high_psn =
			requester->acked_psn = record->attr.sq_psn;
	if (change->mask & RC_REQUESTER) {
		requester->retries_left = record->attr.retry_cnt;
		requester->rnr_retries_left = record->attr.rnr_retry;
	}
	if (change->from != change->to)
		requester->draining = change->to == IBV_QPS_SQD;
	/* A responder may have failed it meanwhile. */
	atomic_compare_exchange_strong(&record->state, &from, (uint8_t)change->to);
	responder_release(responder);
	if (migrating)
		qp_migrate(qp);
	if (change->to >= IBV_QPS_RTS)
		requester_run(qp);
}

static int modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct fabric *fabric = qp->hca->fabric;
	const enum ibv_qp_state state = qp->shared->state;
	const struct change change = { attr, mask & ~ignored_attributes(qp->shared), state,
		                       mask & IBV_QP_STATE ? attr->qp_state : state };
	struct failure reason;
	const int result = check(fabric, qp->shared, &change, &reason);

	if (result) {
		journal_add(fabric, qp->hca->process->host, BAD_TRANSITION,
		            name_qp(fabric, qp->shared), name_state(change.from),
		            name_state(change.to), -result, reason);
		return result;
	}
	if (unlikely(qp->queued))
		queued_before_state(qp, change.to);
	if (change.to == IBV_QPS_RESET)
		qp_reset(qp);
	else if (change.to == IBV_QPS_ERR)
		qp_fail(qp);
	else
		configure(qp, &change);
	trace_qp(qp, TRACE_QP_MODIFIED);
	return 0;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const bool tears_down = mask & IBV_QP_STATE &&
	                        (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET);
	int result = (tears_down ? verb_allowed_by_rules
	                         : verb_permitted)(qp->hca, qp->shared->node, "modify_qp");

	if (result)
		return result;
	qp_lock(qp);
	result = modify(qp, attr, mask);
	qp_unlock(qp);
	return result;
}

void verbs_grant_privilege(void)
{
	privileged = true;
}

void qp_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	const struct qp_record *record = qp->shared;
	/* A forked child has the lock as some other thread left it. */
	const bool ours = !qp->hca->process->inherited;

	if (ours)
		qp_lock(qp);
	*attr = record->attr;
	attr->qp_state = attr->cur_qp_state = record->state;
	attr->sq_psn = record->requester.high_psn & PSN_MASK;
	attr->rq_psn = RACY_READ(record->responders[record->current].expected_psn);
	attr->sq_draining = record->requester.draining;
	if (ours)
		qp_unlock(qp);
}
