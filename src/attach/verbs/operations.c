/*
 * Gives libibverbs our verbs.
 *
 * A provider hands verbs_set_ops a table of functions whose layout is private and changes between
 * releases. But nearly every entry is also copied to a place in the public verbs_context, so a
 * table of numbers, set on a scratch context, shows which entry goes with which place. The others
 * are found by calling libibverbs on that context, and seeing which entry it calls.
 */
#include "attach/verbs/operations.h"

#include "attach/attach.h"
#include "attach/verbs/lifetime.h"
#include "attach/verbs/uverbs.h"
#include "attach/verbs/verbs.h"
#include "loop/points/points.h"

#include <stdlib.h>

CAUSE(UNKNOWN_BIT, "comp_mask has a bit that is not known", "");

enum {
	/* Each is several times what any release has needed. */
	TABLE_ENTRIES = 512,
	PRIVATE_WORDS = 1024,
};

/* The real verbs_context grows at the front, so it is handled as words, which end as ours does. */
union padded_context {
	word_t words[CONTEXT_WORDS];
	struct {
		word_t front[CONTEXT_WORDS - sizeof(struct verbs_context) / sizeof(word_t)];
		struct verbs_context known;
	};
};

struct scratch {
	const struct provider *provider;
	size_t first; /* the word at which the library's context starts */
	union padded_context wanted, probed;
	word_t private_part[PRIVATE_WORDS];
	word_t numbers[TABLE_ENTRIES], table[TABLE_ENTRIES];
	bool called;
};

/* The structure ends with its own size and the ibv_context. Zero if there is no such place. */
static size_t count_words(const word_t *context)
{
	const size_t tail = 1 + sizeof(struct ibv_context) / sizeof(word_t);

	for (size_t words = tail; words <= CONTEXT_WORDS; words++) {
		if (context[words - tail] == words * sizeof(word_t))
			return words;
	}
	return 0;
}

static int query_device(struct ibv_context *verbs, const struct ibv_query_device_ex_input *input,
                        struct ibv_device_attr_ex *attr, size_t size)
{
	struct stack *stack = attach_stack();
	struct ibv_device_attr_ex all = { 0 };

	if ((input && input->comp_mask) || size < sizeof(all.orig_attr))
		return context_refuse(verbs, EINVAL, "query_device_ex", failure(UNKNOWN_BIT));
	if (!stack)
		return verb_result(-EIO);
	if (points_fail(&stack->process, POINT_VERB, "query_device", ENOMEM))
		return verb_result(-ENOMEM);
	struct context *context = context_of(verbs);

	if (!context) {
		lifetime_context_has_gone(verbs, "query_device");
		return verb_result(-EBADF);
	}
	const int refusal = context_check_adapter(context, stack, "query_device");

	hca_query_device_ex(&stack->fabric, context->node, &all);
	context_put(context);
	if (refusal)
		return verb_result(refusal);
	memset(attr, 0, size);
	memcpy(attr, &all, MIN(size, sizeof(all)));
	return 0;
}

/* A provider has this verb too before rdma-core 33. */
static int query_plain_device(struct ibv_context *verbs, struct ibv_device_attr *attr)
{
	struct ibv_device_attr_ex all;
	const int result = query_device(verbs, NULL, &all, sizeof(all));

	if (result == 0)
		*attr = all.orig_attr;
	return result;
}

static int query_clock(struct ibv_context *verbs, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return context_refuse(verbs, EINVAL, "query_rt_values_ex", failure(UNKNOWN_BIT));
	/* Ticks, all in the one field, as hardware gives them. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)clock_now() };
	return 0;
}

/* Whatever we do not offer keeps libibverbs' default, which fails with EOPNOTSUPP. */
static void choose_verbs(struct verbs_context *wanted, const struct provider *provider)
{
	wanted->context.ops._compat_query_device = query_plain_device;
	wanted->query_device_ex = query_device;
	wanted->query_rt_values = query_clock;
	verbs_offer_domains(wanted);
	verbs_offer_memory(wanted, provider->version >= PRIVATE_VERSION_WITH_IOVA);
	verbs_offer_windows(wanted);
	verbs_offer_device_memory(wanted);
	verbs_offer_cq(wanted);
	verbs_offer_srq(wanted);
	verbs_offer_qp(wanted);
	verbs_offer_refusals(wanted);
	verbs_offer_checks(wanted);
}

static void probe(struct scratch *scratch)
{
	scratch->provider->set_ops(scratch->probed.words + scratch->first, scratch->numbers);
}

static void enter_public_verbs(struct scratch *scratch)
{
	for (size_t entry = 0; entry < TABLE_ENTRIES; entry++)
		scratch->numbers[entry] = entry + 1;
	probe(scratch);
	for (size_t word = scratch->first; word < CONTEXT_WORDS; word++) {
		const word_t number = scratch->probed.words[word];

		if (number >= 1 && number <= TABLE_ENTRIES)
			scratch->table[number - 1] = scratch->wanted.words[word];
	}
	/* The table is in the order of the alphabet, so this entry follows that of create_cq. */
	scratch->table[(word_t)scratch->probed.known.context.ops._compat_create_cq] =
		(word_t)verbs_create_cq_ex;
}

static int ignore_call(struct ibv_context *context UNUSED)
{
	return 0;
}

static int note_call(struct ibv_context *context)
{
	container_of(context, struct scratch, probed.known.context)->called = true;
	return 0;
}

static void call_query_port(struct scratch *scratch)
{
	struct ibv_port_attr port;

	scratch->provider->query_port(&scratch->probed.known.context, 1,
	                              (struct _compat_ibv_port_attr *)&port);
}

static void call_close_device(struct scratch *scratch)
{
	scratch->provider->close_device(&scratch->probed.known.context);
}

static bool enter_private_verb(struct scratch *scratch, void (*call)(struct scratch *scratch),
                               word_t verb)
{
	for (size_t entry = 0; entry < TABLE_ENTRIES; entry++)
		scratch->numbers[entry] = (word_t)ignore_call;
	scratch->called = false;
	for (size_t entry = 0; entry < TABLE_ENTRIES; entry++) {
		scratch->numbers[entry] = (word_t)note_call;
		probe(scratch);
		call(scratch);
		if (scratch->called) {
			scratch->table[entry] = verb;
			return true;
		}
	}
	return false;
}

static bool build_table(struct scratch *scratch)
{
	choose_verbs(&scratch->wanted.known, scratch->provider);
	scratch->probed.known.priv = (struct verbs_ex_private *)scratch->private_part;
	enter_public_verbs(scratch);
	return enter_private_verb(scratch, call_query_port, (word_t)provider_query_port) &&
	       (!scratch->provider->closes_by_table ||
	        enter_private_verb(scratch, call_close_device, (word_t)provider_free_context));
}

struct ibv_context *operations_set(const struct provider *provider, word_t *context)
{
	const size_t words = count_words(context);
	struct scratch *scratch = words ? calloc(1, sizeof(*scratch)) : NULL;

	if (!scratch)
		return NULL;
	scratch->provider = provider;
	scratch->first = CONTEXT_WORDS - words;
	const bool built = build_table(scratch);

	if (built)
		provider->set_ops(context, scratch->table);
	free(scratch);
	return built ? (struct ibv_context *)(context + words) - 1 : NULL;
}
