/*
 * Whether io_uring may use a socket, which it does without calling us. liburing makes its system
 * calls inline, and may be linked statically. A ring that was made in that way could be found only
 * afterwards, when a receive has already failed, so we look for the instructions that make one.
 */
#include "base/sys.h"
#include "preload/stream/stream.h"

#include <link.h>
#include <string.h>

enum {
	REACH = 64, /* bytes from loading a call's number to making it */
	RARE = 1,   /* the byte of LOAD that other code has least often */
};

/* The instructions that load the number of io_uring_setup, and that make a system call. */
#if defined(__x86_64__)
static const uint8_t LOAD[] = { 0xb8, 0xa9, 0x01, 0x00, 0x00 }, CALL[] = { 0x0f, 0x05 };
#elif defined(__aarch64__)
static const uint8_t LOAD[] = { 0x28, 0x35, 0x80, 0xd2 }, CALL[] = { 0x01, 0x00, 0x00, 0xd4 };
#endif

static _Atomic bool possible;
/* Under the registry's lock: how many objects had been loaded at the last search. */
static unsigned long long loads_searched;

static bool makes_ring(const uint8_t *code, size_t size)
{
#if defined(__x86_64__) || defined(__aarch64__)
	const uint8_t *end = code + size;

	for (const uint8_t *at = code + RARE;
	     at < end && (at = memchr(at, LOAD[RARE], (size_t)(end - at))); at++) {
		const size_t left = (size_t)(end - at) + RARE;

		if (left > sizeof(LOAD) && memcmp(at - RARE, LOAD, sizeof(LOAD)) == 0 &&
		    memmem(at - RARE, MIN(left, REACH), CALL, sizeof(CALL)))
			return true;
	}
#endif
	return false;
}

static int search_object(struct dl_phdr_info *object, size_t size UNUSED, void *loads)
{
	if ((*(unsigned long long *)loads = object->dlpi_adds) == loads_searched)
		return -1;
	for (const ElfW(Phdr) *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++) {
		const uint8_t *start = (const uint8_t *)(object->dlpi_addr + part->p_vaddr);
		const bool is_ours = (uintptr_t)search_object - (uintptr_t)start < part->p_filesz;

		if (part->p_type == PT_LOAD && (part->p_flags & (PF_X | PF_R)) == (PF_X | PF_R) &&
		    !is_ours && makes_ring(start, part->p_filesz))
			return 1;
	}
	return 0;
}

void uring_note(void)
{
	if (!atomic_exchange(&possible, true))
		streams_relay_all();
}

bool uring_is_possible(void)
{
	unsigned long long loads = 0;

	if (possible)
		return true;
	/* The lock also keeps a fork from splitting the loader's. */
	registry_lock();
	const bool found = dl_iterate_phdr(search_object, &loads) > 0;

	loads_searched = found ? 0 : loads;
	registry_unlock();
	if (found)
		uring_note();
	return found;
}
