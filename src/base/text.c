#include "base/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
	COMPARED_MAX = 64
};

static const struct {
	const char *name;
	nsec_t length;
} TIME_UNITS[] = {
	{ "h", 3600 * SEC }, { "m", 60 * SEC }, { "s", SEC },
	{ "ms", MSEC },      { "us", USEC },    { "ns", 1 },
};

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *take_digits(const char *text, unsigned base, uint64_t *number)
{
	const char *at = text;

	for (*number = 0; base == 16 ? isxdigit((uint8_t)*at) : isdigit((uint8_t)*at); at++) {
		const unsigned digit = (unsigned)(*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10);

		if (__builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, digit, number))
			return NULL;
	}
	return at == text ? NULL : at;
}

bool text_to_number(const char *text, uint64_t max, uint64_t *number)
{
	const bool hexadecimal = strncasecmp(text, "0x", 2) == 0;
	const char *rest =
		hexadecimal ? take_digits(text + 2, 16, number) : take_digits(text, 10, number);

	return rest && !*rest && *number <= max;
}

struct decimal {
	uint64_t whole, billionths;
	const char *unit;
};

/* Not strtod, which follows the locale and takes signs, exponents and "nan". */
static bool take_decimal(const char *text, struct decimal *decimal)
{
	*decimal = (struct decimal){ 0 };
	if (text[0] != '.' || !isdigit((uint8_t)text[1]))
		text = take_digits(text, 10, &decimal->whole);
	if (!text)
		return false;
	if (*text == '.') {
		text++;
		for (uint64_t weight = SEC / 10; isdigit((uint8_t)*text); text++, weight /= 10)
			decimal->billionths += (uint64_t)(*text - '0') * weight;
	}
	decimal->unit = text + strspn(text, " ");
	return true;
}

static bool scale(const struct decimal *decimal, uint64_t unit, uint64_t *result)
{
	const uint64_t part = (uint64_t)((unsigned __int128)decimal->billionths * unit / SEC);

	return !__builtin_mul_overflow(decimal->whole, unit, result) &&
	       !__builtin_add_overflow(*result, part, result);
}

bool text_to_guid(const char *text, uint64_t *guid)
{
	char number[sizeof("0x0002c90300001234")];

	if (fnmatch("????:????:????:????", text, 0) == 0)
		snprintf(number, sizeof(number), "0x%.4s%.4s%.4s%.4s", text, text + 5, text + 10,
		         text + 15);
	else if (strncasecmp(text, "0x", 2) == 0)
		return text_to_number(text, UINT64_MAX, guid);
	else if (snprintf(number, sizeof(number), "0x%s", text) != sizeof(number) - 1)
		return false;
	return text_to_number(number, UINT64_MAX, guid);
}

bool text_to_size(const char *text, uint64_t *bytes)
{
	static const char PREFIXES[] = "kmgt";
	struct decimal decimal;

	if (text_to_number(text, UINT64_MAX, bytes))
		return true;
	if (!take_decimal(text, &decimal))
		return false;
	if (strcasecmp(decimal.unit, "b") == 0)
		return !decimal.billionths && scale(&decimal, 1, bytes);
	const char *prefix =
		*decimal.unit ? strchr(PREFIXES, tolower((uint8_t)*decimal.unit)) : NULL;

	if (!prefix)
		return false;
	const char *rest = decimal.unit + 1;

	if (*rest && strcasecmp(rest, "b") != 0 && strcasecmp(rest, "ib") != 0)
		return false;
	return scale(&decimal, UINT64_C(1024) << 10 * (prefix - PREFIXES), bytes);
}

bool text_to_duration(const char *text, nsec_t unit, nsec_t *duration)
{
	struct decimal decimal;

	if (!take_decimal(text, &decimal))
		return false;
	if (!*decimal.unit)
		return unit && scale(&decimal, unit, duration);
	for (size_t i = 0; i < ARRAY_SIZE(TIME_UNITS); i++)
		if (strcasecmp(decimal.unit, TIME_UNITS[i].name) == 0)
			return scale(&decimal, TIME_UNITS[i].length, duration);
	return false;
}

struct duration_text text_of_duration(nsec_t duration)
{
	struct duration_text result = { "0s" };
	size_t unit = 0;

	while (duration % TIME_UNITS[unit].length)
		unit++;
	if (duration)
		snprintf(result.text, sizeof(result.text), "%" PRIu64 "%s",
		         duration / TIME_UNITS[unit].length, TIME_UNITS[unit].name);
	return result;
}

void text_copy(char *to, size_t room, const char *from)
{
	const size_t length = MIN(strlen(from), room - 1);

	memcpy(to, from, length);
	to[length] = '\0';
}

void text_append(char *text, size_t room, const char *format, ...)
{
	const size_t used = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, room - used, format, arguments);
	va_end(arguments);
}

struct shell_word text_for_shell(const char *text)
{
	const char *quote = strpbrk(text, " \t;&|<>()$`\\\"'*?[#~{!") ? "'" : "";
	struct shell_word word;

	text_copy(word.text, sizeof(word.text), quote);
	for (; *text; text++)
		text_append(word.text, sizeof(word.text), *text == '\'' ? "'\\%c'" : "%c", *text);
	text_append(word.text, sizeof(word.text), "%s", quote);
	return word;
}

uint64_t text_hash(uint64_t seed, const char *text)
{
	while (*text)
		seed = mix64(seed + (uint8_t)*text++);
	return seed;
}

static bool same_letter(char a, char b)
{
	return tolower((uint8_t)a) == tolower((uint8_t)b);
}

/* Insertions, deletions, changes and swaps of neighbours each count one. */
static unsigned edit_distance(const char *a, const char *b)
{
	const size_t rows = strnlen(a, COMPARED_MAX), columns = strnlen(b, COMPARED_MAX);
	unsigned cost[COMPARED_MAX + 1][COMPARED_MAX + 1];

	for (size_t i = 0; i <= rows; i++)
		for (size_t j = 0; j <= columns; j++) {
			if (!i || !j) {
				cost[i][j] = (unsigned)(i + j);
				continue;
			}
			cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
			                 cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	return cost[rows][columns];
}

void nearest_offer(struct nearest *nearest, const char *name)
{
	const bool is_part = strlen(nearest->word) > 2 && strcasestr(name, nearest->word);
	const unsigned distance = is_part ? 1 : edit_distance(nearest->word, name);
	unsigned place = nearest->count;

	while (place && nearest->distances[place - 1] > distance)
		place--;
	if (place == NEAREST_MAX)
		return;
	nearest->count = MIN(nearest->count + 1, NEAREST_MAX);
	for (unsigned i = nearest->count - 1; i > place; i--) {
		nearest->names[i] = nearest->names[i - 1];
		nearest->distances[i] = nearest->distances[i - 1];
	}
	nearest->names[place] = name;
	nearest->distances[place] = distance;
}

bool nearest_is_close(const struct nearest *nearest)
{
	return nearest->count && nearest->distances[0] <= MAX(strlen(nearest->word) / 3, 1U);
}

const char *nearest_names(struct nearest *nearest)
{
	unsigned count = nearest->count;

	/* Beside a close match, far ones are only noise. */
	while (count > 1 && nearest->distances[count - 1] > 2 * nearest->distances[0])
		count--;
	nearest->text[0] = '\0';
	for (unsigned i = 0; i < count; i++) {
		const char *separator = i + 1 == count ? " or " : ", ";

		text_append(nearest->text, sizeof(nearest->text), "%s%s", i ? separator : "",
		            nearest->names[i]);
	}
	return nearest->text;
}
