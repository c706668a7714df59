/* The words for the parts of a fault rule. */
#pragma once

#include "link/fault.h"

/* A value that has no word holds NULL. */
struct vocabulary {
	const char *const *words;
	size_t count;
	const char *prefix; /* libibverbs' own, which a user may put before a word */
};

/* fault_statuses is by enum ibv_wc_status. */
extern const struct vocabulary fault_actions, fault_kinds, fault_verbs, fault_statuses;

/* The specification's names for the attributes that are most asked for. It ends with zeros. */
extern const struct named_attribute {
	const char *name;
	struct mad_attribute attribute;
} fault_attributes[];

/* Ignores letter case. -1 if there is no such word. */
int vocabulary_find(const struct vocabulary *vocabulary, const char *word);
/* "?" for a value that has none. */
const char *vocabulary_word(const struct vocabulary *vocabulary, uint64_t value);
