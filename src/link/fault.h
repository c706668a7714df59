/* The rules of `softband fault`, in a table that every process reads. */
#pragma once

#include "base/clock.h"
#include "link/passage.h"
#include "wire/packet.h"

DECLARE_ID(AREA_FAULTS);

enum {
	FAULT_RULES_MAX = 64,
};

#define FAULT_ALWAYS UINT64_MAX /* as a count */
#define FAULT_DELAY_MAX (60 * SEC)
#define FAULT_RULE_CURE "See `softband fault list`; `softband fault clear` removes the rules."

enum fault_action {
	FAULT_DROP,
	FAULT_CORRUPT,
	FAULT_DUPLICATE,
	FAULT_REORDER,
	FAULT_DELAY,
	FAULT_ERROR,
	FAULT_VERB,
	FAULT_BAD_CABLE, /* at the one port of `from` */
	FAULT_ACTIONS,
};

/* What a packet or work request is, and what a rule matches. */
enum fault_kind {
	KIND_ANY, /* as a packet's kind: none of the others */
	KIND_SEND,
	KIND_WRITE,
	KIND_READ,
	KIND_ATOMIC,
	KIND_ACK,
	KIND_RECV,
	KIND_SMP,
	KIND_GMP, /* for rules: all that goes to QP1 */
	KIND_CM,
	KIND_CM_REQ, /* the rest are in the order of their attribute IDs */
	KIND_CM_MRA,
	KIND_CM_REJ,
	KIND_CM_REP,
	KIND_CM_RTU,
	KIND_CM_DREQ,
	KIND_CM_DREP,
	KIND_CM_SIDR_REQ,
	KIND_CM_SIDR_REP,
	KIND_CM_LAP,
	KIND_CM_APR,
	FAULT_KINDS,
};

enum fault_verb {
	VERB_ALLOC_PD,
	VERB_REG_MR,
	VERB_CREATE_COMP_CHANNEL,
	VERB_CREATE_CQ,
	VERB_CREATE_SRQ,
	VERB_CREATE_QP,
	VERB_MODIFY_QP,
	VERB_CREATE_AH,
	VERB_REREG_MR,
	VERB_ALLOC_MW,
	VERB_ALLOC_DM,
	VERB_RESIZE_CQ,
	VERB_OPEN_XRCD,
	VERB_OPEN_QP,
	FAULT_VERBS,
};

/* In a rule, zero matches any. Directed routes count as MAD_CLASS_SUBNET. */
struct mad_attribute {
	uint8_t management_class;
	uint16_t id;
};

/*
 * What a rule matches is numbered from zero. It spares the first `after`, and strikes each later
 * one with probability `rate`, decided by the seed and the number alone, `count` times at most.
 */
struct fault_rule {
	enum fault_action action;
	uint64_t value; /* the delay, the enum ibv_wc_status or the enum fault_verb */
	enum fault_kind kind;
	struct selection from, to; /* which send and receive; errors and verbs happen on `from` */
	struct mad_attribute attribute; /* for KIND_SMP and KIND_GMP */
	uint64_t after, count, seed;
	double rate;
};

struct fault_report {
	struct fault_rule rule;
	uint64_t matched, struck;
	uint32_t id; /* from 1; a fabric never gives one out twice */
};

/* Returns 0, -ENOSPC or -ENOMEM. */
int faults_add(const struct fabric *fabric, const struct fault_rule *rule, struct error *err);
void faults_clear(const struct fabric *fabric);
/* False if no rule has that ID. */
bool faults_remove(const struct fabric *fabric, uint32_t id);
/* In the order in which they were added. */
size_t faults_list(const struct fabric *fabric, struct fault_report reports[FAULT_RULES_MAX]);

/* What the rules may still do to traffic between two ports, in either direction. */
struct fault_reach {
	bool data, management;
	bool cables;   /* there is a bad one, though perhaps not on their way */
	bool delays;   /* data may be delayed or reordered */
	bool requests; /* work requests on the first port may fail */
};

struct fault_reach faults_reach(const struct fabric *fabric, uint32_t near, uint32_t far);

/* Whether a rule may still lose packets on the cable between two ports. */
bool faults_spoil_cable(const struct fabric *fabric, uint32_t port, uint32_t peer);
/* Whether the rules leave a manager no way to discover the port; or only to cross its cable. */
bool faults_silence(const struct fabric *fabric, uint32_t port, bool cable_only);

/* One packet, work request or call, for the rules to judge. */
struct fault_event {
	enum fault_action first, last; /* the actions that apply to it */
	struct passage passage; /* a request has only a source, and a call its adapter's port 0 */
	enum fault_kind kind;
	enum fault_verb verb;
	struct mad_attribute attribute; /* zeros unless it is a management packet */
};

struct fault_verdict {
	bool struck[FAULT_ACTIONS];
	bool ignored; /* dropped by a rule for management packets, which no port counts */
	struct selection corrupted_from, corrupted_to; /* those of the rule that corrupted it */
	nsec_t delay;
	int status;
};

/* Counts the event against every rule that matches it. */
struct fault_verdict faults_judge(const struct fabric *fabric, const struct fault_event *event);

/* The payload must be local. */
enum fault_kind fault_kind_of(const struct packet *packet);
struct mad_attribute fault_attribute_of(const struct packet *packet);
