/*
 * Whether the program makes system calls that we cannot see: through io_uring, in Go's runtime, or
 * inline, as liburing and Rust's rustix do. Such a call could be noticed only after it had failed
 * or hung, so we look through the loaded code for its instructions. A wrong guess costs only speed.
 */
#include "attach/sockets/stream.h"
#include "base/sys.h"

#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

enum {
	REACH = 48 /* bytes from loading a call's number to making the call */
};

/* The instruction that makes a system call, and which of its bytes other code has least often. */
#if defined(__aarch64__)
static const uint8_t CALL[] = { 0x01, 0x00, 0x00, 0xd4 };
#else
static const uint8_t CALL[] = { 0x0f, 0x05 };
#endif
#define RARE (sizeof(CALL) - 1)

static _Atomic bool bypassed;
/* Under the registry's lock: how many objects had been loaded at the last search. */
static unsigned long long loads_searched;

static bool loads_number(const uint8_t *code, size_t size, uint32_t number)
{
#if defined(__aarch64__)
	const uint32_t load[] = { 0xd2800008 | number << 5 }; /* mov x8, #number */
#else
	const uint8_t load[] = { 0xb8, (uint8_t)number, (uint8_t)(number >> 8), 0, 0 }; /* to eax */
#endif

	return memmem(code, size, load, sizeof(load));
}

/*
 * The instruction's bytes also occur inside jumps' and operands' offsets, where a high byte of 0 or
 * 0xff follows. It matters for the low numbers, which other code often loads too.
 */
static bool may_be_offset(const uint8_t *call, const uint8_t *end)
{
	const uint8_t *next = call + sizeof(CALL);
	const uint8_t compare_eax = 0x3d, call_relative = 0xe8;

	return sizeof(CALL) == 2 &&
	       (end - next < 2 || call[-1] == call_relative || next[0] == 0 || next[0] == 0xff ||
	        ((next[1] == 0 || next[1] == 0xff) && next[0] != compare_eax));
}

/* On x86-64 read's number is 0, so code clears eax for it, and ordinary code does that too. */
static bool loads_read(const uint8_t *code, size_t size)
{
	return loads_number(code, size, SYS_read) ||
	       (SYS_read == 0 && memmem(code, size, "\x31\xc0", 2));
}

static bool is_socket_call(const uint8_t *code, const uint8_t *call, const uint8_t *end)
{
	static const uint32_t ON_SOCKETS[] = { SYS_close,  SYS_writev,   SYS_readv,
		                               SYS_sendto, SYS_sendmsg,  SYS_recvmsg,
		                               SYS_accept, SYS_recvfrom, SYS_shutdown };
	const size_t size = MIN((size_t)(call - code), REACH);
	const size_t near = !size || may_be_offset(call, end) ? 0 : MIN(size, REACH / 2);
	const size_t adjacent = MIN(near, REACH / 6);

	if (near && loads_number(call - size, size, SYS_close))
		files_distrust_table();
	for (size_t i = 0; i < ARRAY_SIZE(ON_SOCKETS); i++)
		if (loads_number(call - near, near, ON_SOCKETS[i]))
			return true;
	/* write's number is 1, which ordinary code loads all the time. */
	if (loads_number(call - adjacent, adjacent, SYS_write) || loads_read(call - near, near))
		return true;
	return loads_number(call - size, size, SYS_io_uring_setup) ||
	       loads_number(call - size, size, SYS_epoll_ctl) ||
	       loads_number(call - size, size, SYS_accept4);
}

/* It goes on after a find, since a later call may be a close. */
static bool search_code(const uint8_t *code, size_t size)
{
	const uint8_t *end = code + size;
	bool found = false;

	for (const uint8_t *at = code + RARE;
	     at < end && (at = memchr(at, CALL[RARE], (size_t)(end - at))); at++)
		if (memcmp(at - RARE, CALL, sizeof(CALL)) == 0)
			found |= is_socket_call(code, at - RARE, end);
	return found;
}

static bool has_go_note(const uint8_t *notes, size_t size)
{
	while (size >= sizeof(ElfW(Nhdr))) {
		const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)notes;
		const size_t length =
			sizeof(*note) + align_up(note->n_namesz, 4) + align_up(note->n_descsz, 4);

		if (length > size)
			return false;
		if (note->n_namesz >= sizeof("Go") && memcmp(note + 1, "Go", sizeof("Go")) == 0)
			return true;
		notes += length;
		size -= length;
	}
	return false;
}

/* We, libc, the loader and sanitizers call only for callers whom we see, or on own files. */
static bool is_trusted(const struct dl_phdr_info *object, const uint8_t *code, size_t size)
{
	return (uintptr_t)bypass_note - (uintptr_t)code < size ||
	       (uintptr_t)gnu_get_libc_version - (uintptr_t)code < size ||
	       strstr(object->dlpi_name, "san.so") ||
	       (object->dlpi_addr && object->dlpi_addr == getauxval(AT_BASE));
}

static int search_object(struct dl_phdr_info *object, size_t size UNUSED, void *loads)
{
	if ((*(unsigned long long *)loads = object->dlpi_adds) == loads_searched)
		return -1;
	for (const ElfW(Phdr) *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++) {
		const uint8_t *start = (const uint8_t *)(object->dlpi_addr + part->p_vaddr);

		if (part->p_type == PT_NOTE && has_go_note(start, part->p_filesz))
			return 1;
		if (part->p_type == PT_LOAD && (part->p_flags & (PF_X | PF_R)) == (PF_X | PF_R) &&
		    !is_trusted(object, start, part->p_filesz) &&
		    search_code(start, part->p_filesz))
			return 1;
	}
	return 0;
}

void bypass_note(void)
{
	if (!atomic_exchange(&bypassed, true))
		streams_relay_all();
}

bool bypass_is_possible(void)
{
	unsigned long long loads = 0;

	if (bypassed)
		return true;
	/* The lock also keeps a fork from splitting the loader's. */
	registry_lock();
	const bool found = dl_iterate_phdr(search_object, &loads) > 0;

	loads_searched = found ? 0 : loads;
	registry_unlock();
	if (found)
		bypass_note();
	return found;
}
