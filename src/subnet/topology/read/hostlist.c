#include "subnet/topology/read/hostlist.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct expansion {
	const struct reader *reader;
	hostlist_visitor *visit;
	void *context;
	char name[NAME_SIZE + 1];
};

struct range {
	uint64_t first, last;
	int digits; /* of the first as it is written, which the others are padded to */
};

/* Takes "01-04", and the comma or bracket after it. Returns 1 if another follows, 0 or -EINVAL. */
static int read_range(const struct reader *reader, struct scanner *list, struct range *range)
{
	scan_end(list);
	const struct scanner start = *list;
	const bool has_first = scan_decimal(list, &range->first);

	range->digits = (int)(list->at - start.at);
	range->last = range->first;
	if (!has_first || (scan_char(list, '-') && !scan_decimal(list, &range->last)))
		return reader_expected(reader, start, "a number or a range such as 01-16");
	if (range->last < range->first)
		return reject(reader, "the range %" PRIu64 "-%" PRIu64 " runs backwards",
		              range->first, range->last);
	if (scan_char(list, ','))
		return 1;
	return scan_char(list, ']')
	               ? 0
	               : reader_expected(reader, *list, "a comma or a closing bracket");
}

static bool at_bracket(struct scanner *list)
{
	const bool found = list->at < list->end && *list->at == '[';

	list->at += found;
	return found;
}

/* Takes one pattern of the list, and checks it. */
static int read_pattern(const struct reader *reader, struct scanner *list)
{
	for (uint64_t names = 1; scan_until(list, "[], "), at_bracket(list);) {
		struct range range = { 0 };
		uint64_t choices = 0;

		for (int more = 1; more;) {
			more = read_range(reader, list, &range);
			if (more < 0)
				return more;
			choices += MIN(range.last - range.first, TOPOLOGY_ADAPTERS_MAX) + 1;
		}
		names *= choices;
		if (names > TOPOLOGY_ADAPTERS_MAX)
			return reject(reader, "a range has too many names: the limit is %d",
			              TOPOLOGY_ADAPTERS_MAX);
	}
	return list->at < list->end && *list->at == ']'
	               ? reject(reader, "a bracket is closed but was not opened")
	               : 0;
}

/* Appends what remains of the pattern to the first `length` characters of the name. */
/* NOLINTNEXTLINE(misc-no-recursion): each level makes the name longer */
static int expand(struct expansion *expansion, struct scanner pattern, size_t length)
{
	char *name = expansion->name;
	const struct scanner text = scan_until(&pattern, "[");
	struct range range = { 0 };
	int result = 0;

	if (length > NAME_SIZE || !scanner_copy(text, name + length, NAME_SIZE + 1 - length))
		return reject(expansion->reader, "a name may have at most %d characters",
		              NAME_SIZE);
	if (!at_bracket(&pattern))
		return expansion->visit(expansion->context, name);
	length += strlen(name + length);
	struct scanner rest = pattern;

	scan_until(&rest, "]");
	rest.at++;
	for (int more = 1; result == 0 && more > 0;) {
		more = read_range(expansion->reader, &pattern, &range);
		for (uint64_t i = 0; result == 0 && i <= range.last - range.first; i++) {
			const int added = snprintf(name + length, NAME_SIZE + 1 - length,
			                           "%0*" PRIu64, range.digits, range.first + i);

			result = expand(expansion, rest, length + (size_t)added);
		}
	}
	return result;
}

int hostlist_expand(const struct reader *reader, struct scanner list, hostlist_visitor *visit,
                    void *context)
{
	struct expansion expansion = { reader, visit, context, "" };
	int result = 0;

	while (result == 0 && !scan_end(&list)) {
		const char *start = list.at;

		if (!scan_char(&list, ','))
			result = read_pattern(reader, &list)
			                 ?: expand(&expansion, (struct scanner){ start, list.at },
			                           0);
	}
	return result;
}
