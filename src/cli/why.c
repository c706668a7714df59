/* softband why [--json] [--clear] */
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/json.h"
#include "cli/queues/queues.h"
#include "link/link.h"
#include "link/route.h"
#include "report/journal.h"
#include "subnet/directory.h"
#include "subnet/managers.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	ALIKE_SHOWN_MAX = 4 /* more than these, of one failure on different QPs, make one line */
};

static const char *past_qp_number(const char *text)
{
	static const char PREFIX[] = "QP 0x";

	if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
		return text;
	text += strlen(PREFIX);
	return text + strspn(text, "0123456789abcdef");
}

static bool differ_only_in_qps(const char *a, const char *b)
{
	for (;; a++, b++) {
		a = past_qp_number(a);
		b = past_qp_number(b);
		if (*a != *b || !*a)
			return *a == *b;
	}
}

static size_t count_alike(const struct journal_entry *entry, const struct journal_entry *others,
                          size_t count)
{
	size_t alike = 0;

	for (size_t i = 0; i < count; i++)
		alike += differ_only_in_qps(entry->words.text, others[i].words.text);
	return alike;
}

static void print_entry(const struct journal_entry *entry, size_t other_qps)
{
	const time_t seconds = (time_t)(entry->last / SEC);
	char clock[16];

	strftime(clock, sizeof(clock), "%T", localtime(&seconds));
	printf("%s  %s", clock, entry->words.text);
	if (entry->got_past)
		printf(" (The program got past this, and later failed or was killed.)");
	if (entry->count > 1)
		printf(" (%" PRIu64 " times)", entry->count);
	if (other_qps)
		printf(" (Likewise %zu other QPs, which --json lists.)", other_qps);
	putchar('\n');
}

static void print_text(const struct journal_entry *entries, size_t count)
{
	if (count == 0)
		printf("Nothing has failed on fabric '%s'.\n", directory_fabric_name());
	for (size_t i = 0; i < count; i++) {
		const size_t alike = count_alike(&entries[i], entries, count);

		if (alike <= ALIKE_SHOWN_MAX)
			print_entry(&entries[i], 0);
		else if (!count_alike(&entries[i], entries, i))
			print_entry(&entries[i], alike - 1);
	}
}

static void put_time(struct json_object *object, const char *key, nsec_t time)
{
	const time_t seconds = (time_t)(time / SEC);
	char text[48];

	strftime(text, sizeof(text), "%FT%T", gmtime(&seconds));
	json_put_format(object, key, "%s.%06" PRIu64 "Z", text, time % SEC / USEC);
}

static void put_entry(struct json_object *object, const struct journal_entry *entry)
{
	const struct journal_words *words = &entry->words;

	json_put_text(object, "kind", words->kind);
	json_put(object, "host", words->host[0] ? cli_json_text(words->host) : NULL);
	json_put_text(object, "text", words->text);
	json_put_number(object, "count", entry->count);
	json_put(object, "got_past", json_object_new_boolean(entry->got_past));
	put_time(object, "first", entry->first);
	put_time(object, "last", entry->last);
}

static void print_json(const struct journal_entry *entries, size_t count)
{
	struct json_object *root = json_object_new_object(), *failures = json_object_new_array();

	for (size_t i = 0; i < count; i++)
		put_entry(json_append(failures), &entries[i]);
	json_put_text(root, "fabric", directory_fabric_name());
	json_put(root, "failures", failures);
	cli_print_json(root);
}

/* Returns the number of entries, which is zero for a fabric that never ran, or a negative errno. */
static int read_entries(struct journal_entry entries[JOURNAL_ENTRIES], bool clears,
                        struct error *err)
{
	const int directory = directory_open(false, NULL, err);

	if (directory < 0)
		return directory == -ENOENT ? 0 : directory;
	const bool exists = faccessat(directory, JOURNAL_FILE, F_OK, 0) == 0;
	struct journal *journal = journal_open(directory, err);

	sys_close(directory);
	if (!journal)
		return exists ? -EIO : 0;
	const size_t count = journal_read(journal, entries);

	for (size_t i = 0; clears && i < count; i++)
		journal_forget(journal, entries[i].key);
	journal_close(journal);
	return (int)count;
}

/* Many tools give up on such a subnet before they send anything that the journal could note. */
static bool find_unmanaged(const struct fabric *fabric, struct journal_entry *entry)
{
	const nsec_t now = (nsec_t)time(NULL) * SEC;
	uint32_t unmanaged = NO_INDEX;
	bool managed = false;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		if (port_heads_subnet(fabric, port) && !sm_is_absent(fabric, port))
			managed = true;
		else if (port_heads_subnet(fabric, port))
			unmanaged = MIN(unmanaged, port);
	if (unmanaged == NO_INDEX)
		return false;
	*entry = (struct journal_entry){
		.count = 1, .first = now, .last = now, .words.kind = "no_subnet_manager"
	};
	snprintf(entry->words.text, sizeof(entry->words.text),
	         "There is no subnet manager running%s%s, so new links wait in INIT, paths cannot "
	         "be looked up and failed links are not routed round. " NO_MANAGER_CURE "%s",
	         managed ? " in the subnet of " : "", managed ? port_owner(fabric, unmanaged) : "",
	         managed ? " Each subnet needs its own: name a port with `-g GUID`." : "");
	return true;
}

/* What is wrong now, which no program has noted. */
static size_t find_standing(struct journal_entry entries[HANGS_MAX + 1])
{
	const int directory = directory_open(false, NULL, NULL);
	struct fabric fabric;
	const bool opened = directory >= 0 && fabric_open(&fabric, directory, NULL) == 0;
	size_t count = 0;

	sys_close(directory);
	if (!opened)
		return 0;
	if (process_alive(&fabric.segment, fabric.root->supervisor)) {
		count = hangs_find(&fabric, entries);
		count += find_unmanaged(&fabric, &entries[count]);
	}
	fabric_close(&fabric);
	return count;
}

static bool is_among(const struct journal_entry *entry, const struct journal_entry *others,
                     size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(entry->words.text, others[i].words.text) == 0)
			return true;
	return false;
}

int cmd_why(int argc, char **argv)
{
	static int json, clears;
	static const struct option options[] = { { "json", no_argument, &json, true },
		                                 { "clear", no_argument, &clears, true },
		                                 { 0 } };
	struct journal_entry entries[JOURNAL_ENTRIES + HANGS_MAX + 1], standing[HANGS_MAX + 1];
	struct error err;

	if (cli_option(argc, argv, options, false) != -1)
		return EXIT_USAGE;
	if (optind < argc)
		return cli_usage("why", "unexpected '%s'", argv[optind]);
	const size_t standing_count = find_standing(standing);
	int count = read_entries(entries, clears, &err);

	if (count < 0)
		return cli_fail("%s", err.text);
	for (size_t i = 0; i < standing_count; i++)
		if (!is_among(&standing[i], entries, (size_t)count))
			entries[count++] = standing[i];
	(json ? print_json : print_text)(entries, (size_t)count);
	return EXIT_SUCCESS;
}
