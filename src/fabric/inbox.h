/* Messages between members: the parts that member.c and its neighbours share. */
#pragma once

#include "fabric/member.h"

/* Gives a record its ring the first time that it is used. */
bool inbox_provide(const struct fabric *fabric, struct member_record *record);
/* Frees the rings of past members. No member but the caller may exist. */
void inboxes_free_unused(const struct fabric *fabric);

static inline bool inbox_has_mail(const struct member *member)
{
	uint32_t position = member->shared->inbox.head;

	return ring_next_unread(member->fabric, &member->shared->inbox, &position);
}

/* Hands a batch of messages to their handlers, under the lock. True if there were any. */
bool inbox_drain(struct member *member);

struct outbox *outbox_open(struct member *member);
void outbox_close(struct outbox *outbox);
/* Moves on what it can of the backlog. True if none is left. */
bool outbox_flush(struct outbox *outbox);

/* When the helper must next wake. A timer that is set for earlier will ring for it. */
nsec_t member_plan_wake(struct member *member, nsec_t now);
void member_rouse_helper(struct member *member, struct member_record *record);
/* Makes sure that some thread of the member looks at its inbox. */
void member_rouse(struct member *member, struct member_record *record);
