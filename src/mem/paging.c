/* On-demand paging: regions whose pages are looked for at each use, and never charged. */
#include "base/memcheck.h"
#include "base/sys.h"
#include "mem/access.h"

#include <linux/futex.h>
#include <sys/mman.h>

/* It came with Linux 5.14. An emulator may take the advice and do nothing, so look for a refusal.
 */
static bool kernel_populates(void)
{
	static _Atomic long answer = 1;

	if (unlikely(answer > 0))
		answer = sys(madvise, 0L, 1L, MADV_POPULATE_READ);
	return answer == -ENOMEM;
}

/* A futex call reads a word, or atomically adds zero to it, and fails where we would get a signal.
 */
static bool touch(uintptr_t word, bool writable)
{
	uint32_t unused = 0;

	return (writable ? sys(futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word,
	                       FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7a5))
	                 : sys(futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0)) !=
	       -EFAULT;
}

static bool touch_each(uintptr_t page, uintptr_t end, bool writable)
{
	memcheck_ignore_errors(true);
	while (page < end && touch(page, writable))
		page += (uintptr_t)getpagesize();
	memcheck_ignore_errors(false);
	return page >= end;
}

int pages_populate(uintptr_t address, uint64_t length, bool writable)
{
	const uintptr_t first_page = address & ~((uintptr_t)getpagesize() - 1);

	if (!kernel_populates())
		return address + length >= address &&
		                       touch_each(first_page, address + length, writable)
		               ? 0
		               : -EFAULT;
	return sys(madvise, first_page, address + length - first_page,
	           writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
	               ? -EFAULT
	               : 0;
}

bool extents_page_in_slowly(const struct extents *extents, bool writable)
{
	for (uint32_t i = 0; i < extents->count; i++)
		if (!(extents->regions[i]->access & REGION_INDIRECT) &&
		    pages_populate((uintptr_t)extents->parts[i].iov_base, extents->parts[i].iov_len,
		                   writable))
			return false;
	return true;
}
