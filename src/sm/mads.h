/* What the files behind sm/agent.h share. */
#pragma once

#include "sm/agent.h"
#include "sm/agent/trap.h"
#include "wire/rmpp.h"

DECLARE_ID(POOL_MAD_AGENT);
DECLARE_ID(MESSAGE_SUBNET_PACKET);

/* An agent as senders see it. */
struct agent_record {
	struct record record;
	_Atomic handle_t published; /* the record's handle, once the rest is filled in */
	uint32_t port, oui, unplugs_before;
	uint8_t management_class, class_version;
	uint64_t methods[2];
	struct mad_agent *cookie;
};

struct mads {
	struct process_hooks hooks;
	struct process *process;
	const struct fabric *fabric;
	struct hca *hca;
	struct gsi_agent gsi;
	struct message_handler subnet_packets;
	struct mad_request *starting; /* being sent; NULL once it has been answered on the spot */
	struct trap_sender traps;
};

/* Whether it still holds its methods: its program lives, and its adapter has not left meanwhile. */
bool agent_is_alive(const struct fabric *fabric, const struct agent_record *record);

static inline bool agent_is_published(const struct agent_record *record)
{
	return record && record->published == record_handle(&record->record);
}

/* dispatch.c */
void mad_dispatch_open(struct mads *mads);
/* The agent, in any process, for a datagram that reached this port. NULL if there is none. */
const struct agent_record *agent_record_for(const struct fabric *fabric, uint32_t port,
                                            const uint8_t *mad);
/* Hands a subnet management packet to an agent, in whichever process. */
void dispatch_subnet_packet(struct mads *mads, const struct agent_record *record,
                            const struct mad_message *message);
/* A whole message, to the request that awaits it or else to the agent. */
void agent_deliver(struct mad_agent *agent, const struct mad_message *message);

/* agent.c */
/* Puts one datagram on the wire. `drop` may be NULL. Returns 0 or -EINVAL. */
int mads_transmit(struct mads *mads, const struct mad_message *message, struct drop *drop);
struct mad_request *request_find(struct mad_agent *agent, const struct mad_header *response);
/* Starts the wait for the response afresh. */
void request_await(struct mad_request *request);
void request_finish(struct mad_request *request, const struct mad_message *response);

/* qp0.c */
int qp0_send(struct mads *mads, const struct mad_message *message, struct drop *drop);

/* rmpp_send.c. `header` replaces the message's own; `request` may be NULL. */
int rmpp_send(struct mad_agent *agent, const struct mad_message *message,
              const struct mad_header *header, struct mad_request *request);
/* Takes an acknowledgement, a stop or an abort. */
void rmpp_take_control(struct mad_agent *agent, const struct mad_message *message);
/* Cancels the transfers for one request, or with NULL all of them. */
void rmpp_cancel_sending(struct mad_agent *agent, const struct mad_request *request);

/* rmpp_receive.c */
void rmpp_arrive(struct mad_agent *agent, const struct mad_message *message);
void rmpp_cancel_receiving(struct mad_agent *agent);
/* Answers a segment with one that has no data. */
void rmpp_answer(struct mads *mads, const struct mad_message *to, struct rmpp_header answer);
