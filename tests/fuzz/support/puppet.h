/* The far end of an RC connection. It knows no protocol above the CM, and sends what it is given.
 */
#pragma once

#include "cm/cm.h"
#include "unit/support/sim.h"

enum {
	PUPPET_DEPTH = 16,
	PUPPET_SLOT = 65536 + 4096, /* the longest message */
	PUPPET_MEMORY = 1 << 17,
	PUPPET_BYTE = 0x5a, /* fills its memory at first, and its payloads */
};

struct puppet {
	struct sim *sim;
	struct stack *stack;
	uint32_t port;
	struct pd pd;
	uint8_t *memory, *slots;
	struct region *regions[2];
	uint32_t key, slots_key; /* `memory` is open to all, and its addresses start at zero */

	struct cm_server server;
	struct cm_client client;
	struct cm_id *id;
	struct cq *cq;
	struct qp *qp;
	uint32_t sent;
	bool asked;                       /* a REQ awaits puppet_accept */
	uint8_t greeting[CM_PRIVATE_MAX]; /* the private data of that, or of the REP */
};

/* For good. */
void puppet_open(struct puppet *puppet, struct sim *sim, const char *host);
void puppet_listen(struct puppet *puppet, uint64_t service_id);

/* These two settle the fabric. A puppet has one connection, and ends any that it had. */
void puppet_connect(struct puppet *puppet, uint32_t port, uint64_t service_id, struct cm_data data);
void puppet_hang_up(struct puppet *puppet);
/* Each does nothing unless a REQ is waiting. */
void puppet_accept(struct puppet *puppet, struct cm_data data);
void puppet_reject(struct puppet *puppet, enum cm_reason reason, struct cm_data data);

/* Each does nothing unless the QP can send. `padding` bytes of PUPPET_BYTE follow the rest. */
void puppet_send(struct puppet *puppet, const uint8_t *bytes, size_t size, size_t padding);
void puppet_rdma(struct puppet *puppet, enum ibv_wr_opcode opcode, uint64_t address, uint32_t key,
                 uint32_t length);
/* The next message, which lasts until the fabric runs; or NULL. */
const uint8_t *puppet_receive(struct puppet *puppet, size_t *size);
