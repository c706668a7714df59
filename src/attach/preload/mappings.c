/* The calls that change what an address leads to, for registered memory's sake. */
#include "attach/pinning.h"
#include "attach/preload/call_sites.h"
#include "attach/preload/forks.h"
#include "base/interpose.h"
#include "base/sys.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/shm.h>

#define CALLED_INSIDE_LIBC(X) X(munmap) X(mmap) X(mremap) X(madvise) X(mprotect) X(brk) X(sbrk)
#define MAPPING_FUNCTIONS(X) CALLED_INSIDE_LIBC(X) X(pkey_mprotect) X(shmat) X(shmdt)

struct functions {
#define POINTER(name) typeof(name) *name;
	MAPPING_FUNCTIONS(POINTER)
#undef POINTER
};

/* They differ where a sanitizer or an allocator stands between us and libc. */
static struct functions in_libc, following;
static _Atomic bool watching; /* from the first registration on */

/* Apart from real.h's, whose look-ups may allocate: an allocator calls these as it starts. */
static const struct functions *next(void)
{
	static _Atomic bool resolved;

	if (unlikely(!resolved)) {
#define RESOLVE(name) following.name = (typeof(name) *)dlsym(RTLD_NEXT, #name);
		MAPPING_FUNCTIONS(RESOLVE)
#undef RESOLVE
		resolved = true;
	}
	return &following;
}

__attribute__((constructor)) static void resolve_early(void)
{
	next();
}

#define WORDS(a, b, c, d, e, f, ...)                                                               \
	(const long[])                                                                             \
	{                                                                                          \
		(long)a, (long)b, (long)c, (long)d, (long)e, (long)f                               \
	}

/* Calls the function of that name in `to`, with arguments that are those of the system call. */
#define WATCH(to, name, ...)                                                                       \
	({                                                                                         \
		struct mapping_call call_;                                                         \
		const bool changes_ =                                                              \
			watching &&                                                                \
			mapping_call_begin(&call_, SYS_##name,                                     \
		                           WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0), to == &in_libc);  \
		const __auto_type result_ = to->name(__VA_ARGS__);                                 \
		if (changes_)                                                                      \
			mapping_call_end(&call_, (long)result_);                                   \
		result_;                                                                           \
	})

/* Defines the exported function, and the one that libc's own calls are led to. */
#define STAND_IN(type, name, parameters, ...)                                                      \
	EXPORT type name parameters                                                                \
	{                                                                                          \
		return WATCH(next(), name, __VA_ARGS__);                                           \
	}                                                                                          \
	static type inner_##name parameters                                                        \
	{                                                                                          \
		return WATCH((&in_libc), name, __VA_ARGS__);                                       \
	}

/* clang-format off */
STAND_IN(int, munmap, (void *start, size_t length), start, length)
STAND_IN(void *, mmap, (void *start, size_t length, int protection, int flags, int fd, off_t offset),
         start, length, protection, flags, fd, offset)
STAND_IN(int, mprotect, (void *start, size_t length, int protection), start, length, protection)
STAND_IN(int, brk, (void *end), end)
STAND_IN(void *, sbrk, (intptr_t change), change)
/* clang-format on */

EXPORT_ALIAS(mmap64, mmap);

static int advise(const struct functions *to, void *start, size_t length, int advice)
{
	advice = watching ? pinning_advice((uintptr_t)start, length, advice) : advice;
	return WATCH(to, madvise, start, length, advice);
}

EXPORT int madvise(void *start, size_t length, int advice)
{
	return advise(next(), start, length, advice);
}

static int inner_madvise(void *start, size_t length, int advice)
{
	return advise(&in_libc, start, length, advice);
}

EXPORT void *mremap(void *start, size_t old_size, size_t size, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);
	void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;

	va_end(arguments);
	return WATCH(next(), mremap, start, old_size, size, flags, target);
}

static void *inner_mremap(void *start, size_t old_size, size_t size, int flags, void *target)
{
	return WATCH((&in_libc), mremap, start, old_size, size, flags, target);
}

EXPORT int pkey_mprotect(void *start, size_t length, int protection, int key)
{
	return WATCH(next(), pkey_mprotect, start, length, protection, key);
}

EXPORT void *shmat(int id, const void *start, int flags)
{
	return WATCH(next(), shmat, id, start, flags);
}

EXPORT int shmdt(const void *start)
{
	return WATCH(next(), shmdt, start);
}

long mappings_syscall(long number, long words[6])
{
	struct mapping_call call;

	if (watching && number == SYS_madvise)
		words[2] = pinning_advice((uintptr_t)words[0], (size_t)words[1], (int)words[2]);

	const bool changes = watching && mapping_call_begin(&call, number, words, false);
	const long result =
		libc_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);

	if (changes)
		mapping_call_end(&call, result);
	return result;
}

#define PLAIN_SYSTEM_CALLS(X) X(munmap) X(mmap) X(mremap) X(madvise) X(shmat) X(shmdt)

#define WHOLE(name)                                                                                \
	static long whole_##name(long a, long b, long c, long d, long e, long f)                   \
	{                                                                                          \
		return mappings_syscall(SYS_##name, (long[]){ a, b, c, d, e, f });                 \
	}
PLAIN_SYSTEM_CALLS(WHOLE)

/* In this mode UCX leads the program's calls to itself, and from there straight to libc. */
static bool ucx_bypasses_us(void)
{
	return strcasecmp(getenv("UCX_MEM_MMAP_HOOK_MODE") ?: "", "reloc") == 0;
}

/*
 * free and realloc give memory back by calls inside libc, which no preload stands in front of.
 * Leading those calls here costs an allocation nothing, and leaves the functions' first bytes to
 * UCX, Open MPI and libfabric, which patch them for their registration caches.
 */
int mappings_watch_libc(void)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

	watching = true;
	if (!libc)
		return -ENOENT;
#define AT_CALLS(name) { in_libc.name = (typeof(name) *)dlsym(libc, #name), inner_##name, false },
#define AT_ENTRY(name) { dlsym(libc, #name), whole_##name, true },
	const struct redirection calls[] = { { dlsym(libc, "_Fork"), inner_fork, false },
		                             CALLED_INSIDE_LIBC(AT_CALLS) };
	const struct redirection entries[] = { PLAIN_SYSTEM_CALLS(AT_ENTRY) };

	dlclose(libc);
	const int result = call_sites_redirect(calls, ARRAY_SIZE(calls));

	return result || !ucx_bypasses_us() ? result
	                                    : call_sites_redirect(entries, ARRAY_SIZE(entries));
}
