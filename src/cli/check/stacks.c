#include "cli/check/stacks.h"

#include "cli/allocate.h"

#include <fnmatch.h>

static const char *const OURS[] = { "*libsoftband-*", NULL };
static const char *const RUNTIME[] = { "*/libc.so*", "*/ld-linux*", "*/lib[at]san.so*", NULL };
static const char *const RDMA_CORE[] = { "*/libibverbs.so*", "*/librdmacm.so*", "*-rdmav*.so",
	                                 NULL };
static const char *const HEADERS[] = { "*/infiniband/verbs.h", "*/rdma/rdma_verbs.h",
	                               "*/rdma/rdma_cma.h", "/usr/include/*bits/*.h", NULL };
static const char *const WRAPPERS[] = { "ibv_*", "__ibv_*", NULL };

static bool matches(const char *text, const char *const *patterns)
{
	while (text && *patterns && fnmatch(*patterns, text, 0) != 0)
		patterns++;
	return text && *patterns;
}

static const char *path_of(const struct code_address *code)
{
	return code->file ? symbols_path(code->file) : NULL;
}

/* Much of libibverbs is inline, and so compiled into the program. */
static bool is_library_frame(const struct frame *frame)
{
	return matches(frame->module, RUNTIME) || matches(frame->module, RDMA_CORE) ||
	       (frame->file ? matches(frame->file, HEADERS) : matches(frame->function, WRAPPERS));
}

/* Returns false after `main`. */
static bool add_frames(struct named_stack *stack, const struct code_address *code)
{
	const struct frame nameless = { .address = code->address }, *frames = &nameless;
	const uint32_t count = code->file
	                               ? symbols_look_up(code->file, code->address,
	                                                 !matches(path_of(code), RUNTIME), &frames)
	                               : 1;

	for (uint32_t i = 0; i < count; i++) {
		if (frames[i].function && strcmp(frames[i].function, "__libc_start_main") == 0)
			return false;
		*append_to(stack->frames, stack->count) = frames[i];
		if (frames[i].function && strcmp(frames[i].function, "main") == 0)
			return false;
	}
	return true;
}

static void drop_outer_runtime(struct named_stack *stack)
{
	while (stack->count && matches(stack->frames[stack->count - 1].module, RUNTIME))
		stack->count--;
}

static void collect(struct named_stack *stack, const struct code_address *addresses, uint32_t count,
                    bool with_ours)
{
	stack->count = stack->hidden = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (with_ours || !matches(path_of(&addresses[i]), OURS)) {
			if (!add_frames(stack, &addresses[i]))
				break;
		} else {
			drop_outer_runtime(stack); /* what we have called */
		}
	}
	drop_outer_runtime(stack);
	while (stack->hidden < stack->count && is_library_frame(&stack->frames[stack->hidden]))
		stack->hidden++;
}

void stack_name(struct named_stack *stack, const struct code_address *addresses, uint32_t count,
                bool shows_call)
{
	collect(stack, addresses, count, false);
	if (stack->hidden == stack->count) {
		collect(stack, addresses, count, true);
		stack->hidden = 0;
	}
	if (shows_call && stack->hidden)
		stack->hidden--;
}

const struct frame *stack_own_frame(const struct named_stack *stack)
{
	for (uint32_t i = stack->hidden; i < stack->count; i++)
		if (!is_library_frame(&stack->frames[i]))
			return &stack->frames[i];
	return NULL;
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* The compiler may have made several copies of one line. */
static bool same_frame(const struct frame *a, const struct frame *b)
{
	return a->file ? same_text(a->file, b->file) && a->line == b->line
	               : same_text(a->module, b->module) &&
	                         (!a->module || a->address == b->address);
}

bool stack_equals(const struct named_stack *a, const struct named_stack *b)
{
	bool equal = a->count - a->hidden == b->count - b->hidden;

	for (uint32_t i = 0; equal && a->hidden + i < a->count; i++)
		equal = same_frame(&a->frames[a->hidden + i], &b->frames[b->hidden + i]);
	return equal;
}
