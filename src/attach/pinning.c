#include "attach/pinning.h"

#include "attach/attach.h"
#include "attach/preload/sanitizer.h"
#include "base/maps.h"
#include "base/sys.h"
#include "check/check.h"
#include "mem/mappable.h"
#include "mem/page_file.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

FAILURE(NOT_PINNED, "not_pinned",
        "{program} cannot change libc's code ({error:errno}), so a region follows its address if "
        "free or realloc gives its pages back, where hardware keeps the pages.");

enum {
	/* Newer than our headers. */
	ADVICE_DONTNEED_LOCKED = 24,
	ADVICE_GUARD_INSTALL = 102,
};

static struct memory *_Atomic pinned_memory;
static struct checker *_Atomic checker;
static bool sees_every_change;

static uintptr_t page_size(void)
{
	return (uintptr_t)getpagesize();
}

static bool is_pinned(uintptr_t start, uintptr_t end)
{
	/* A child of a raw clone has a copy of our tables, but the regions are its parent's. */
	return !in_vfork_child() && pins_overlap(pinned_memory, start, end);
}

/* A request may also have memory of an on-demand region. */
static bool is_in_use(uintptr_t start, uintptr_t end)
{
	return checker && !in_vfork_child() && check_is_in_use(checker, start, end);
}

/* A range that is not aligned or that wraps makes the call fail. NULL if nothing is to be done. */
static struct page_change *add(struct mapping_call *call, enum page_fate fate, uintptr_t start,
                               uintptr_t length)
{
	const uintptr_t end = align_up(start + length, page_size());

	if (start % page_size() || (!is_pinned(start, end) && !is_in_use(start, end)))
		return NULL;
	call->changes[call->count] =
		(struct page_change){ .fate = fate, .start = start, .end = end };
	return &call->changes[call->count++];
}

static bool find_mapping(uintptr_t address, struct mapping *mapping)
{
	return mapping_find(AT_FDCWD, "/proc/thread-self/maps", address, mapping);
}

int pinning_advice(uintptr_t start, size_t length, int advice)
{
	/* Linux never discards a pinned page on this advice. */
	if (advice != MADV_FREE || !is_pinned(start, start + length))
		return advice;
	/* The first came with Linux 5.4. Neither changes a byte. */
	return sys(madvise, 0L, 0L, MADV_COLD) == 0 ? MADV_COLD : MADV_WILLNEED;
}

static bool sets_flag(int advice)
{
	switch (advice) {
	case MADV_NORMAL:
	case MADV_RANDOM:
	case MADV_SEQUENTIAL:
	case MADV_DONTFORK ... MADV_KEEPONFORK:
		return true;
	default:
		return false;
	}
}

static void read_advice(struct mapping_call *call, uintptr_t start, uintptr_t length)
{
	const int advice = (int)call->arguments[2];
	struct mapping mapping;
	const bool empties = advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED;

	if (sets_flag(advice) && pinning_mappable_memory()) {
		struct page_change *change = add(call, PAGES_ADVISED, start, length);

		if (change)
			change->advice = advice;
	}
	if ((!empties && advice != MADV_REMOVE && advice != ADVICE_GUARD_INSTALL) ||
	    !add(call, advice == MADV_REMOVE ? PAGES_DESTROYED : PAGES_UNMAPPED, start, length))
		return;
	/* Locked memory refuses the advice, but would not once its pages had been moved. */
	const bool refused = advice != ADVICE_DONTNEED_LOCKED &&
	                     sys(msync, start, length, MS_INVALIDATE) == -EBUSY;

	/* A shared mapping gets the same pages back. */
	if (refused || (empties && find_mapping(start, &mapping) && mapping.shared &&
	                strcmp(mapping.path, PAGE_FILE_PATH) != 0 && mapping.start <= start &&
	                mapping.end >= start + length))
		call->count = 0;
}

static void read_remap(struct mapping_call *call, uintptr_t start, uintptr_t old_size)
{
	const uintptr_t size = align_up((uintptr_t)call->arguments[2], page_size());
	const int flags = (int)call->arguments[3];

	old_size = align_up(old_size, page_size());
	if (flags & MREMAP_FIXED)
		add(call, PAGES_UNMAPPED, (uintptr_t)call->arguments[4], size);
	if (size && size < old_size)
		add(call, PAGES_UNMAPPED, start + size, old_size - size);
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) || size > old_size)
		add(call, PAGES_MOVED, start, MIN(size, old_size));
}

static void read_protection(struct mapping_call *call, uintptr_t start, uintptr_t length)
{
	struct page_change *change = add(call, PAGES_PROTECTED, start, length);

	if (!change)
		return;
	change->protection = (int)call->arguments[2];
	change->keyed = call->number == SYS_pkey_mprotect && (int)call->arguments[3] > 0;
}

static void read_break(struct mapping_call *call, uintptr_t argument)
{
	const uintptr_t old = (uintptr_t)sys(brk, 0L);
	const uintptr_t wanted = call->number == SYS_sbrk ? old + argument : argument;
	const uintptr_t start = align_up(wanted, page_size());

	if (wanted && start < old)
		add(call, PAGES_UNMAPPED, start, old - start);
}

static uintptr_t segment_size(int id)
{
	struct shmid_ds status = { 0 };

	sys(shmctl, id, IPC_STAT, &status);
	return status.shm_segsz;
}

/* Parts of the segment may have been unmapped. Its ID is the inode of those that are left. */
static void read_detach(struct mapping_call *call, uintptr_t start)
{
	struct mapping first, part;

	if (!find_mapping(start, &first) || first.start - first.offset != start ||
	    strncmp(first.path, "/SYSV", strlen("/SYSV")) != 0)
		return;
	const uintptr_t end = start + segment_size((int)first.inode);

	for (uintptr_t at = start; at < end && find_mapping(at, &part); at = part.end) {
		struct page_change *last = call->count ? &call->changes[call->count - 1] : NULL;

		if (part.inode != first.inode || part.device != first.device ||
		    part.start - part.offset != start)
			continue;
		if (last && last->end == part.start)
			last->end = part.end;
		else if (call->count < ARRAY_SIZE(call->changes))
			add(call, PAGES_UNMAPPED, part.start, part.end - part.start);
	}
}

/* Returns the call's name. */
static const char *read_call(struct mapping_call *call)
{
	const long *arguments = call->arguments;
	const uintptr_t start = (uintptr_t)arguments[0], length = (uintptr_t)arguments[1];

	switch (call->number) {
	case SYS_munmap:
		add(call, PAGES_UNMAPPED, start, length);
		return "munmap";
	case SYS_mmap:
		if ((arguments[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
			add(call, PAGES_UNMAPPED, start, length);
		return "a fixed mmap";
	case SYS_mremap:
		read_remap(call, start, length);
		return "mremap";
	case SYS_madvise:
		read_advice(call, start, length);
		return "madvise";
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		read_protection(call, start, length);
		return "mprotect";
	case SYS_sbrk:
	case SYS_brk:
		if (call->number == SYS_brk || arguments[0] < 0)
			read_break(call, start);
		return "brk";
	case SYS_shmdt:
		read_detach(call, start);
		return "shmdt";
	case SYS_shmat:
		if (arguments[2] & SHM_REMAP)
			add(call, PAGES_UNMAPPED, (uintptr_t)arguments[1] & -page_size(),
			    segment_size((int)arguments[0]));
		return "shmat";
	default:
		return NULL;
	}
}

static void begin_change(struct page_change *change, const char *cause)
{
	change->cause = cause;
	if (checker && change->fate != PAGES_PROTECTED)
		change->stack = call_stack_here();
	if (checker && (change->fate == PAGES_UNMAPPED || change->fate == PAGES_DESTROYED))
		check_unmapped(checker, change->start, change->end, cause);
	pins_begin_change(pinned_memory, change);
}

bool mapping_call_begin(struct mapping_call *call, long number, const long arguments[6],
                        bool inside_libc)
{
	const int saved_errno = errno;

	call->number = number;
	call->arguments = arguments;
	call->count = 0;

	const char *name = read_call(call);

	for (size_t i = 0; i < call->count; i++)
		begin_change(&call->changes[i],
		             inside_libc ? "free, realloc or another call of libc's" : name);
	errno = saved_errno;
	return call->count;
}

static bool has_happened(const struct mapping_call *call, long result)
{
	if (call->number == SYS_brk) /* the raw call returns the old break when it fails */
		return sys(brk, 0L) == call->arguments[0];
	/* Advice is taken for all that is mapped, though a gap is reported. */
	return result != -1 || (call->number == SYS_madvise && errno == ENOMEM);
}

void mapping_call_end(struct mapping_call *call, long result)
{
	for (size_t i = 0; i < call->count; i++) {
		struct page_change *change = &call->changes[i];
		const bool happened = has_happened(call, result);

		change->target = (uintptr_t)result;
		if (checker && happened && change->fate == PAGES_MOVED &&
		    change->target != change->start)
			check_unmapped(checker, change->start, change->end, change->cause);
		pins_end_change(pinned_memory, change, happened);
	}
}

void pinning_keep_copy(uintptr_t address, size_t size, const char *cause)
{
	struct mapping_call call = { 0 };
	struct page_change *change =
		add(&call, PAGES_DESTROYED, address & -page_size(), address % page_size() + size);

	if (change)
		begin_change(change, cause);
}

/* Sanitizers and Go's runtime change mappings by system calls that nobody sees. */
static bool has_own_runtime(void)
{
	const bool has = dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") ||
	                 dlsym(RTLD_DEFAULT, "_cgo_topofstack");

	dlerror();
	return has;
}

static void watch(void)
{
	const int result = mappings_watch_libc();
	const struct stack *stack = attach_stack();

	if (result && stack)
		journal_add(&stack->fabric, stack->process.host, NOT_PINNED,
		            program_invocation_short_name, -result);
#ifndef __SANITIZE_THREAD__ /* its reports free memory, and must not enter code that it watches */
	sanitizer_watch();
#endif
	sees_every_change = !result && !checker && !has_own_runtime();
}

void pinning_start(struct memory *memory)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct stack *stack = attach_stack();

	pinned_memory = memory;
	checker = stack ? stack->checker : NULL;
	pthread_once(&once, watch);
	if (sees_every_change)
		mappable_enable(memory);
}

struct memory *pinning_mappable_memory(void)
{
	struct memory *memory = pinned_memory;

	return memory && !memory->process->inherited && memory->mappable.requests.receive &&
	                       !in_vfork_child()
	               ? memory
	               : NULL;
}
