#include "link/fault_names.h"

#include "wire/performance.h"
#include "wire/smp.h"

#include <infiniband/verbs.h>
#include <strings.h>

static const char *const actions[FAULT_ACTIONS] = {
	[FAULT_DROP] = "drop",       [FAULT_CORRUPT] = "corrupt",  [FAULT_DUPLICATE] = "duplicate",
	[FAULT_REORDER] = "reorder", [FAULT_DELAY] = "delay",      [FAULT_ERROR] = "error",
	[FAULT_VERB] = "verb",       [FAULT_BAD_CABLE] = "errors",
};

static const char *const kinds[FAULT_KINDS] = {
	[KIND_SEND] = "send",
	[KIND_WRITE] = "write",
	[KIND_READ] = "read",
	[KIND_ATOMIC] = "atomic",
	[KIND_ACK] = "ack",
	[KIND_RECV] = "recv",
	[KIND_SMP] = "smp",
	[KIND_GMP] = "gmp",
	[KIND_CM] = "cm",
	[KIND_CM_REQ] = "cm.req",
	[KIND_CM_MRA] = "cm.mra",
	[KIND_CM_REJ] = "cm.rej",
	[KIND_CM_REP] = "cm.rep",
	[KIND_CM_RTU] = "cm.rtu",
	[KIND_CM_DREQ] = "cm.dreq",
	[KIND_CM_DREP] = "cm.drep",
	[KIND_CM_SIDR_REQ] = "cm.sidr_req",
	[KIND_CM_SIDR_REP] = "cm.sidr_rep",
	[KIND_CM_LAP] = "cm.lap",
	[KIND_CM_APR] = "cm.apr",
};

static const char *const verbs[FAULT_VERBS] = {
	[VERB_ALLOC_PD] = "alloc_pd",
	[VERB_REG_MR] = "reg_mr",
	[VERB_CREATE_COMP_CHANNEL] = "create_comp_channel",
	[VERB_CREATE_CQ] = "create_cq",
	[VERB_CREATE_SRQ] = "create_srq",
	[VERB_CREATE_QP] = "create_qp",
	[VERB_MODIFY_QP] = "modify_qp",
	[VERB_CREATE_AH] = "create_ah",
	[VERB_REREG_MR] = "rereg_mr",
	[VERB_ALLOC_MW] = "alloc_mw",
	[VERB_ALLOC_DM] = "alloc_dm",
	[VERB_RESIZE_CQ] = "resize_cq",
	[VERB_OPEN_XRCD] = "open_xrcd",
	[VERB_OPEN_QP] = "open_qp",
};

/* Those of reliable datagrams and tag matching are left out. */
static const char *const statuses[] = {
	[IBV_WC_LOC_LEN_ERR] = "loc_len_err",
	[IBV_WC_LOC_QP_OP_ERR] = "loc_qp_op_err",
	[IBV_WC_LOC_PROT_ERR] = "loc_prot_err",
	[IBV_WC_WR_FLUSH_ERR] = "wr_flush_err",
	[IBV_WC_MW_BIND_ERR] = "mw_bind_err",
	[IBV_WC_BAD_RESP_ERR] = "bad_resp_err",
	[IBV_WC_LOC_ACCESS_ERR] = "loc_access_err",
	[IBV_WC_REM_INV_REQ_ERR] = "rem_inv_req_err",
	[IBV_WC_REM_ACCESS_ERR] = "rem_access_err",
	[IBV_WC_REM_OP_ERR] = "rem_op_err",
	[IBV_WC_RETRY_EXC_ERR] = "retry_exc_err",
	[IBV_WC_RNR_RETRY_EXC_ERR] = "rnr_retry_exc_err",
	[IBV_WC_REM_ABORT_ERR] = "rem_abort_err",
	[IBV_WC_FATAL_ERR] = "fatal_err",
	[IBV_WC_RESP_TIMEOUT_ERR] = "resp_timeout_err",
	[IBV_WC_GENERAL_ERR] = "general_err",
};

const struct named_attribute fault_attributes[] = {
	{ "Notice", { MAD_CLASS_SUBNET, SMP_NOTICE } },
	{ "NodeDescription", { MAD_CLASS_SUBNET, SMP_NODE_DESCRIPTION } },
	{ "NodeInfo", { MAD_CLASS_SUBNET, SMP_NODE_INFO } },
	{ "SwitchInfo", { MAD_CLASS_SUBNET, SMP_SWITCH_INFO } },
	{ "GUIDInfo", { MAD_CLASS_SUBNET, SMP_GUID_INFO } },
	{ "PortInfo", { MAD_CLASS_SUBNET, SMP_PORT_INFO } },
	{ "P_KeyTable", { MAD_CLASS_SUBNET, SMP_PKEY_TABLE } },
	{ "SLtoVLMappingTable", { MAD_CLASS_SUBNET, SMP_SL_TO_VL_TABLE } },
	{ "VLArbitrationTable", { MAD_CLASS_SUBNET, SMP_VL_ARBITRATION_TABLE } },
	{ "LinearForwardingTable", { MAD_CLASS_SUBNET, SMP_LINEAR_TABLE } },
	{ "MulticastForwardingTable", { MAD_CLASS_SUBNET, SMP_MULTICAST_TABLE } },
	{ "SMInfo", { MAD_CLASS_SUBNET, SMP_SM_INFO } },
	{ "ClassPortInfo", { 0, PERFORMANCE_CLASS_INFO } },
	{ "PortCounters", { MAD_CLASS_PERFORMANCE, PERFORMANCE_COUNTERS } },
	{ "PortCountersExtended", { MAD_CLASS_PERFORMANCE, PERFORMANCE_EXTENDED_COUNTERS } },
	{ "NodeRecord", { MAD_CLASS_SA, 0x11 } },
	{ "PathRecord", { MAD_CLASS_SA, 0x35 } },
	{ "MCMemberRecord", { MAD_CLASS_SA, 0x38 } },
	{ 0 },
};

const struct vocabulary fault_actions = { actions, ARRAY_SIZE(actions), "" };
const struct vocabulary fault_kinds = { kinds, ARRAY_SIZE(kinds), "" };
const struct vocabulary fault_verbs = { verbs, ARRAY_SIZE(verbs), "ibv_" };
const struct vocabulary fault_statuses = { statuses, ARRAY_SIZE(statuses), "ibv_wc_" };

int vocabulary_find(const struct vocabulary *vocabulary, const char *word)
{
	const size_t prefix_length = strlen(vocabulary->prefix);

	if (strncasecmp(word, vocabulary->prefix, prefix_length) == 0)
		word += prefix_length;
	for (size_t i = 0; i < vocabulary->count; i++)
		if (vocabulary->words[i] && strcasecmp(vocabulary->words[i], word) == 0)
			return (int)i;
	return -1;
}

const char *vocabulary_word(const struct vocabulary *vocabulary, uint64_t value)
{
	return (value < vocabulary->count ? vocabulary->words[value] : NULL) ?: "?";
}
