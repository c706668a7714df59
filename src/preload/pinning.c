#include "preload/pinning.h"

#include "base/maps.h"
#include "base/sys.h"
#include "fabric/journal.h"
#include "preload/process.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

enum {
	/* Newer than our headers. */
	ADVICE_DONTNEED_LOCKED = 24,
	ADVICE_GUARD_INSTALL = 102,
	/* A sanitizer gives a larger block a mapping of its own: 128 KiB, less ASan's red zone. */
	SANITIZER_POOLED_MAX = (128 - 2) << 10,
};

static struct hca *_Atomic pinning_hca;

static uintptr_t page_size(void)
{
	return (uintptr_t)getpagesize();
}

static bool is_pinned(uintptr_t start, uintptr_t end)
{
	/* A child of a raw clone has a copy of our tables, but the regions are its parent's. */
	return pinning_hca && pins_overlap(pinning_hca, start, end) && !process_is_borrowed();
}

/* A range that is not aligned or that wraps makes the call fail. NULL if nothing is to be done. */
static struct page_change *add(struct mapping_call *call, enum page_fate fate, uintptr_t start,
                               uintptr_t length)
{
	const uintptr_t end = align_up(start + length, page_size());

	if (start % page_size() || !is_pinned(start, end))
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
	return advice == MADV_FREE && is_pinned(start, start + length) ? MADV_COLD : advice;
}

static void read_advice(struct mapping_call *call, uintptr_t start, uintptr_t length)
{
	const int advice = (int)call->arguments[2];
	struct mapping mapping;

	if (advice == MADV_REMOVE) {
		add(call, PAGES_DESTROYED, start, length);
	} else if (advice == ADVICE_GUARD_INSTALL) {
		add(call, PAGES_UNMAPPED, start, length);
	} else if (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED) {
		/* A shared mapping gets the same pages back. */
		if (add(call, PAGES_UNMAPPED, start, length) && find_mapping(start, &mapping) &&
		    mapping.shared && mapping.end >= start + length)
			call->count = 0;
	}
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
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ||
	    (flags & MREMAP_MAYMOVE && size > old_size))
		add(call, PAGES_MOVED, start, MIN(size, old_size));
}

static void read_protection(struct mapping_call *call, uintptr_t start, uintptr_t length)
{
	struct page_change *change = add(call, PAGES_PROTECTED, start, length);
	/* Each thread has its own rights to a key, and any thread may move the bytes. */
	const bool keyed = call->number == SYS_pkey_mprotect && (int)call->arguments[3] > 0;

	if (change)
		change->protection = keyed ? PROT_NONE : (int)call->arguments[2];
}

static void read_break(struct mapping_call *call, uintptr_t argument)
{
	const uintptr_t old = (uintptr_t)sys(brk, 0L);
	const uintptr_t new = call->number == SYS_sbrk ? old + argument : argument;
	const uintptr_t start = align_up(new, page_size());

	if (new &&start < old)
		add(call, PAGES_UNMAPPED, start, old - start);
}

static uintptr_t segment_size(int id)
{
	struct shmid_ds status = { 0 };

	sys(shmctl, id, IPC_STAT, &status);
	return status.shm_segsz;
}

/* Returns the call's name. */
static const char *read_call(struct mapping_call *call)
{
	const long *arguments = call->arguments;
	const uintptr_t start = (uintptr_t)arguments[0], length = (uintptr_t)arguments[1];
	struct mapping mapping;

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
		/* The inode of a System V segment is its ID. */
		if (find_mapping(start, &mapping) && mapping.shared && !mapping.offset)
			add(call, PAGES_UNMAPPED, start, segment_size((int)mapping.inode));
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

void mapping_call_begin(struct mapping_call *call, long number, const long arguments[6])
{
	if (!pinning_hca)
		return;
	call->number = number;
	memcpy(call->arguments, arguments, sizeof(call->arguments));
	const int saved_errno = errno;
	const char *name = read_call(call);

	for (size_t i = 0; i < call->count; i++) {
		call->changes[i].cause =
			call->inside_libc ? "free, realloc or another call of libc's" : name;
		pins_begin_change(pinning_hca, &call->changes[i]);
	}
	errno = saved_errno;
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
		call->changes[i].target = (uintptr_t)result;
		pins_end_change(pinning_hca, &call->changes[i], has_happened(call, result));
	}
}

static int (*sanitizer_owns)(const void *block);
static size_t (*sanitizer_size)(const void *block);

static void on_sanitizer_malloc(const void *block UNUSED, size_t size UNUSED)
{
}

/*
 * A sanitizer unmaps a large block some time after its free, by a system call that nobody sees. The
 * program has no more business with it, and the sanitizer still reads its header, so we keep a
 * copy.
 */
static void on_sanitizer_free(const void *block)
{
	const size_t size = sanitizer_owns(block) ? sanitizer_size(block) : 0;
	struct page_change change = {
		.fate = PAGES_DESTROYED,
		.start = (uintptr_t)block & -page_size(),
		.end = align_up((uintptr_t)block + size, page_size()),
		.cause = "free or realloc",
	};

	if (size > SANITIZER_POOLED_MAX && is_pinned(change.start, change.end))
		pins_begin_change(pinning_hca, &change);
}

static void watch_sanitizer(void)
{
	int (*install)(typeof(on_sanitizer_malloc) *, typeof(on_sanitizer_free) *) =
		dlsym(RTLD_DEFAULT, "__sanitizer_install_malloc_and_free_hooks");

	sanitizer_owns = dlsym(RTLD_DEFAULT, "__sanitizer_get_ownership");
	sanitizer_size = dlsym(RTLD_DEFAULT, "__sanitizer_get_allocated_size");
	if (install && sanitizer_owns && sanitizer_size)
		install(on_sanitizer_malloc, on_sanitizer_free);
	dlerror();
}

static void watch(void)
{
	const int result = mappings_watch_libc();
	const struct stack *stack = process_stack();

	if (result && stack)
		journal_note(
			&stack->fabric, stack->member.host, "not_pinned",
			"%.16s cannot change libc's code (%s), so a region follows its address if "
			"free or realloc gives its pages back, where hardware keeps the pages.",
			program_invocation_short_name, strerror(-result));
	watch_sanitizer();
}

void pinning_start(struct hca *hca)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pinning_hca = hca;
	pthread_once(&once, watch);
}
