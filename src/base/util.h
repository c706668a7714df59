/* Small macros and arithmetic that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

/* At the default odds of nine to one, a path of forty checks is taken for cold, and built small. */
#define likely(x) __builtin_expect_with_probability(!!(x), 1, 0.99)
#define unlikely(x) __builtin_expect_with_probability(!!(x), 0, 0.99)
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))
#define NEVER_INLINE __attribute__((noinline))
/* Inlines all that it calls, but for the two above: mark rare callees so, or it grows hugely. */
#define HOT_PATH __attribute__((hot, flatten))
#define CACHE_LINE 64
#define CACHE_ALIGNED _Alignas(CACHE_LINE)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t align_up(uint64_t value, uint64_t power_of_two)
{
	return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline unsigned log2_ceil(uint64_t value)
{
	return value <= 1 ? 0 : 64 - (unsigned)__builtin_clzll(value - 1);
}

/* Spreads every input bit over the result: a hash for integers, and a seeded generator's step. */
static inline uint64_t mix64(uint64_t value)
{
	value += 0x9e3779b97f4a7c15;
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
