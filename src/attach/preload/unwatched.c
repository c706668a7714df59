/*
 * A program's sanitizer stands in front of memcpy and its like. It would see our copies, which are
 * an adapter's, but not the atomics that order them, and so report races. These take the place of
 * the linker's stubs, at the same cost, and lead to libc's code by names that it leaves alone.
 */
#include <stddef.h>
#include <stdint.h>

#ifndef __SANITIZE_THREAD__ /* where our own code is watched, all of it must be */

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room);
void *__memmove_chk(void *to, const void *from, size_t size, size_t room);
void *__memset_chk(void *to, int byte, size_t size, size_t room);

/* Unknown to the compiler, which would otherwise drop the check and call these again. */
static size_t any_room(void)
{
	size_t room = SIZE_MAX;

	__asm__("" : "+r"(room));
	return room;
}

/* Hidden, so only this library gets them. */
void *unwatched_memcpy(void *to, const void *from, size_t size) __asm__("memcpy");
void *unwatched_memmove(void *to, const void *from, size_t size) __asm__("memmove");
void *unwatched_memset(void *to, int byte, size_t size) __asm__("memset");

void *unwatched_memcpy(void *to, const void *from, size_t size)
{
	return __memcpy_chk(to, from, size, any_room());
}

void *unwatched_memmove(void *to, const void *from, size_t size)
{
	return __memmove_chk(to, from, size, any_room());
}

void *unwatched_memset(void *to, int byte, size_t size)
{
	return __memset_chk(to, byte, size, any_room());
}

#endif
