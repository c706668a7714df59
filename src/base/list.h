/* A circular list whose links live inside its items. */
#pragma once

#include "base/util.h"

struct list {
	struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

/* Also tells whether an initialised link is in no list. */
static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *list, struct list *link)
{
	*link = (struct list){ .next = list, .previous = list->previous };
	list->previous->next = link;
	list->previous = link;
}

/* Harmless on an initialised link that is in no list. */
static inline void list_remove(struct list *link)
{
	link->previous->next = link->next;
	link->next->previous = link->previous;
	list_init(link);
}

static inline void list_prepend(struct list *list, struct list *link)
{
	list_append(list->next, link);
}

/* To the end of `list`, from whichever it is in. */
static inline void list_move(struct list *list, struct list *link)
{
	list_remove(link);
	list_append(list, link);
}

/* Empties `from` onto the end of `list`. */
static inline void list_move_all(struct list *list, struct list *from)
{
	while (!list_empty(from))
		list_move(list, from->next);
}

#define list_first(list, type, link)                                                               \
	(list_empty(list) ? NULL : container_of((list)->next, type, link))

/* Declares `item`. The body may remove that item, but no other. */
#define list_for_each(type, item, head, link)                                                      \
	for (struct list *at_ = (head)->next, *next_ = at_->next, *stop_ = NULL;                   \
	     !stop_ && at_ != (head); at_ = next_, next_ = stop_ ? NULL : at_->next)               \
		for (type *item = container_of(stop_ = at_, type, link); stop_; stop_ = NULL)
