#pragma once

#include "attach/verbs/provider.h"

enum {
	CONTEXT_WORDS = 512 /* several times the size of any release's verbs_context */
};

/*
 * Puts our verbs into a verbs_context that the provider's libibverbs has initialised. Returns its
 * public part, or NULL.
 */
struct ibv_context *operations_set(const struct provider *provider, word_t *context);
