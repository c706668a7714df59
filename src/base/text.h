/* Values as people type them, and help for a mistyped name. */
#pragma once

#include "base/clock.h"
#include "base/util.h"

/* Each takes the whole of `text`, and returns false if that is not such a value or is too large. */

/* Decimal, or hexadecimal after 0x. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);
/* Hexadecimal: after 0x, or all 16 digits, or as sysfs has it (0002:c903:0000:1234). */
bool text_to_guid(const char *text, uint64_t *guid);
/* Bytes, or a number and K, M, G or T (powers of 1024), perhaps followed by B or iB. */
bool text_to_size(const char *text, uint64_t *bytes);
/* A decimal number and ns, us, ms, s, m or h. A bare number counts `unit`s; zero forbids one. */
bool text_to_duration(const char *text, nsec_t unit, nsec_t *duration);

struct duration_text {
	char text[32];
};

/* In the largest unit that loses nothing, such as "1500ms". */
struct duration_text text_of_duration(nsec_t duration);

/* Copies as much as fits, and always terminates. */
void text_copy(char *to, size_t room, const char *from);
/* Appends as much as fits to the string in `text`. */
PRINTF(3, 4) void text_append(char *text, size_t room, const char *format, ...);

struct shell_word {
	char text[512];
};

/* In quotes, if a shell would not take it as one word. */
struct shell_word text_for_shell(const char *text);
/* It is equal in every process and build. `seed` may be an earlier result. */
uint64_t text_hash(uint64_t seed, const char *text);

enum {
	NEAREST_MAX = 4
};

/* The names most like a mistyped word. Zero it, set `word`, and offer every valid name. */
struct nearest {
	const char *word;
	unsigned count;
	const char *names[NEAREST_MAX];
	unsigned distances[NEAREST_MAX];
	char text[320];
};

/* `name` must outlive `nearest`. */
void nearest_offer(struct nearest *nearest, const char *name);
/* Whether the word looks like a slip for one of the names, and not like another word. */
bool nearest_is_close(const struct nearest *nearest);
/* Such as "n1, n2 or n3". */
const char *nearest_names(struct nearest *nearest);
