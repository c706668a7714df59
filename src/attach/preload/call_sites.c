#include "attach/preload/call_sites.h"

#include "base/sys.h"

#ifdef __SANITIZE_THREAD__

/* An ending thread releases its stack after the sanitizer has stopped serving it. */
int call_sites_redirect(UNUSED const struct redirection *redirections, UNUSED size_t count)
{
	return 0;
}

#elif defined(__x86_64__) || defined(__aarch64__)

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <valgrind/valgrind.h>

struct text {
	uint8_t *start, *end;
};

/* Widens `argument` from an address to the segment that holds it. */
static int find_text(struct dl_phdr_info *library, size_t size UNUSED, void *argument)
{
	struct text *text = argument;

	for (size_t i = 0; i < library->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &library->dlpi_phdr[i];
		uint8_t *start = (uint8_t *)(library->dlpi_addr + segment->p_vaddr);

		if (segment->p_type == PT_LOAD && start <= text->start &&
		    text->start < start + segment->p_filesz) {
			*text = (struct text){ start, start + segment->p_filesz };
			return 1;
		}
	}
	return 0;
}

#ifdef __x86_64__

enum {
	CALL = 0xe8,
	JUMP = 0xe9,
	BRANCH_SIZE = 5, /* the opcode, then the distance from the next instruction */
};

typedef int32_t __attribute__((aligned(1), may_alias)) distance_t;
typedef uint64_t __attribute__((aligned(1), may_alias)) code_t;

/* In one store, since other threads may be running. */
static bool write_branch(uint8_t *at, uint8_t opcode, const void *target)
{
	const intptr_t distance = (intptr_t)target - (intptr_t)(at + BRANCH_SIZE);
	volatile code_t *code = (volatile code_t *)at;

	if (distance != (int32_t)distance)
		return false;
	*code = (*code & -(UINT64_C(1) << 8 * BRANCH_SIZE)) | (uint64_t)(uint32_t)distance << 8 |
	        opcode;
	return true;
}

/* No decoding is needed: other bytes do not by chance make a branch to the very function. */
static int redirect(struct text text, uint8_t opcode, const struct redirection *redirections,
                    size_t count)
{
	const uint8_t *last = text.end - sizeof(code_t);

	for (uint8_t *at = text.start; (at = memchr(at, opcode, (size_t)(last - at))); at++) {
		const uint8_t *target = at + BRANCH_SIZE + *(const distance_t *)(at + 1);

		for (size_t i = 0; i < count; i++)
			if (target == redirections[i].function && !redirections[i].at_entry &&
			    !write_branch(at, opcode, redirections[i].replacement))
				return -ERANGE;
	}
	return 0;
}

#else

enum {
	CALL = 0x25, /* the top six bits of BL and of B; the rest is a distance in instructions */
	JUMP = 0x05,
	DISTANCE_BITS = 26,
};

/* The architecture lets one branch replace another while other threads run it. */
static bool write_branch(uint8_t *at, uint8_t opcode, const void *target)
{
	const intptr_t distance = ((intptr_t)target - (intptr_t)at) / (intptr_t)sizeof(uint32_t);
	const intptr_t reach = 1 << (DISTANCE_BITS - 1);

	if (distance < -reach || distance >= reach)
		return false;
	*(volatile uint32_t *)at =
		(uint32_t)opcode << DISTANCE_BITS | (uint32_t)(distance & (2 * reach - 1));
	__builtin___clear_cache((char *)at, (char *)at + sizeof(uint32_t));
	return true;
}

static int redirect(struct text text, uint8_t opcode, const struct redirection *redirections,
                    size_t count)
{
	for (uint32_t *at = (uint32_t *)text.start; at + 1 <= (uint32_t *)text.end; at++) {
		if (*at >> DISTANCE_BITS != opcode)
			continue;
		const uint32_t *target =
			at + ((int32_t)(*at << (32 - DISTANCE_BITS)) >> (32 - DISTANCE_BITS));

		for (size_t i = 0; i < count; i++)
			if (target == redirections[i].function && !redirections[i].at_entry &&
			    !write_branch((uint8_t *)at, opcode, redirections[i].replacement))
				return -ERANGE;
	}
	return 0;
}

#endif

int call_sites_redirect(const struct redirection *redirections, size_t count)
{
	struct text text = { (uint8_t *)redirections[0].function, NULL };

	if (!dl_iterate_phdr(find_text, &text))
		return -ENOENT;
	const uintptr_t first_page = (uintptr_t)text.start & -(uintptr_t)getpagesize();
	const size_t size = (uintptr_t)text.end - first_page;
	int result = (int)sys(mprotect, first_page, size, PROT_READ | PROT_WRITE | PROT_EXEC);

	if (result)
		return result;
	result = redirect(text, CALL, redirections, count)
	                 ?: redirect(text, JUMP, redirections, count);
	for (const struct redirection *one = redirections; one < redirections + count; one++)
		if (one->at_entry &&
		    !write_branch((uint8_t *)one->function, JUMP, one->replacement))
			result = -ERANGE;
	sys(mprotect, first_page, size, PROT_READ | PROT_EXEC);
	VALGRIND_DISCARD_TRANSLATIONS(first_page, size);
	return result;
}

#else

int call_sites_redirect(UNUSED const struct redirection *redirections, UNUSED size_t count)
{
	return -ENOTSUP;
}

#endif
