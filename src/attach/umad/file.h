/* An open umad device. All of it is under the process's lock. */
#pragma once

#include "attach/file.h"
#include "sm/agent.h"
#include "stack/stack.h"

#include <rdma/ib_user_mad.h>

enum {
	UMAD_AGENTS = 32
};

struct umad_agent {
	struct mad_agent agent;
	struct umad_file *umad;
	uint32_t id;
};

struct umad_file {
	struct file file;
	struct stack *stack;
	uint32_t port;
	uint32_t unplugs_before; /* the root's `unplugs` when it was opened */
	bool told_of_loss;
	struct umad_agent *agents[UMAD_AGENTS];
	bool has_had_agents;
	size_t header_size; /* the old header lacks the P_Key index */

	struct list arrivals;
	uint32_t arrival_count;
	int doorbell; /* our copy of the program's eventfd, readable while `signalled` */
	bool signalled;
	bool loss_pending; /* the fabric has ended, and no read has failed for it yet */
	struct process_hooks hooks;
};

/* receive.c */

void umad_queue_open(struct umad_file *umad);
void umad_queue_close(struct umad_file *umad);
/* A mad_agent's `receive`. */
void umad_receive(struct mad_agent *agent, const struct mad_message *message);
void umad_enqueue(struct umad_file *umad, const struct ib_user_mad_hdr *header,
                  const uint8_t *bytes, size_t size);
/* -EAGAIN if nothing waits. */
ssize_t umad_take(struct umad_file *umad, uint8_t *bytes, size_t room);

/* send.c */

int umad_send(struct umad_file *umad, const uint8_t *bytes, size_t size);
/* Unregisters and frees it, with its requests. */
void umad_agent_destroy(struct umad_agent *agent);

static inline bool umad_has_lost_device(const struct umad_file *umad)
{
	const struct fabric *fabric = &umad->stack->fabric;

	return umad->stack->process.defunct ||
	       adapter_left_since(fabric, fabric->ports[umad->port].node, umad->unplugs_before);
}
