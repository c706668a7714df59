/* What the sender of a packet cannot do itself, it tells the object's owner. */
#pragma once

#include "subnet/settings.h"
#include "transport/hca.h"

DECLARE_ID(SETTING_PEER_DEATH);

enum notice_kind {
	NOTICE_EVENT,
	NOTICE_QP_FAILED,
	NOTICE_PEER_KILLED,
	NOTICE_OVERRUN,
	NOTICE_PAYLOAD_WAITS,
	NOTICE_CHANNEL_FULL,
	NOTICE_SENDER_DIED, /* for a process, with the dead one's handle */
	NOTICE_SRQ_LOW,     /* with the setting of its limit, in place of an event */
};

enum {
	NO_EVENT = -1
};

struct notice {
	enum notice_kind kind;
	enum pool_id pool;
	handle_t handle;
	int event;
};

NEVER_INLINE void notice_send(struct hca *hca, enum pool_id pool, const struct record *object,
                              enum notice_kind kind, int event);
void notice_post(struct hca *hca, handle_t process, struct notice notice);
void notice_receive(struct message_handler *handler, const struct message *message);

/* Under the process's lock. */
void hca_recover(struct hca *hca, handle_t dead);
/* False if it was in no state to fail. */
bool qp_force_error(struct qp *qp);
/* The owner's part of a failure that a sender began. */
void qp_handle_failure(struct qp *qp);
void cq_handle_overrun(struct cq *cq);

static inline void event_raise(struct event_sink *sink, enum ibv_event_type event)
{
	if (sink)
		sink->raise(sink, event, 0);
}

extern const struct setting_definition transport_settings[];
