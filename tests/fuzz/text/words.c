/* Settings, fault rules, names and amounts. Whatever we print of them must read back the same. */
#include "base/text.h"
#include "cli/fault/fault.h"
#include "cli/target.h"
#include "readers.h"
#include "stack/settings.h"
#include "subnet/host_list.h"
#include "subnet/selection.h"
#include "ulp/srp/access.h"
#include "ulp/srp/address.h"

#include <arpa/inet.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	WORDS_MAX = 32,
	PRINTED_SIZE = 4096,
};

static char *string_of(struct input text)
{
	char *string = strndup((const char *)text.data, text.left);

	assert_non_null(string);
	return string;
}

/* Returns their number. */
static int split(char *text, char *words[WORDS_MAX + 1])
{
	int count = 0;

	while (text && count < WORDS_MAX)
		words[count++] = strsep(&text, " ");
	words[count] = NULL;
	return count;
}

static void check_shown(const struct fabric *fabric, const struct setting_definition *setting)
{
	const struct setting_text shown = setting_show(fabric, fabric->hosts, setting);
	char assignment[2 * NAME_SIZE];
	struct error err;

	snprintf(assignment, sizeof(assignment), "%s=%s", setting->key, shown.text);
	if (settings_set(fabric, 0, &(const char *){ assignment }, 1, &err) < 0)
		fail_msg("%s", err.text);
	assert_string_equal(setting_show(fabric, fabric->hosts, setting).text, shown.text);
}

void read_settings(struct sim *sim, struct input text)
{
	const struct fabric *fabric = &sim->fabric;
	char *const line = string_of(text), *words[WORDS_MAX + 1];

	/* That key would open whatever file its value names. */
	for (char *key; (key = strcasestr(line, "adapter="));)
		*key = '_';
	const size_t count = (size_t)split(line, words);
	uint64_t before[SETTING_COUNT];
	struct error err;

	for (enum setting_id setting = 0; setting < SETTING_COUNT; setting++)
		before[setting] = setting_get(fabric->hosts, setting);
	settings_parse_port_mtu(fabric, words[0], &(uint16_t){ 0 }, &err);
	const int result = settings_set(fabric, 0, (const char *const *)words, count, &err);

	for (size_t i = 0; i < SETTING_COUNT; i++) {
		const struct setting_definition *setting = setting_at(i);

		if (setting_get(fabric->hosts, setting->id) == before[setting->id])
			continue;
		assert_int_equal(result, 0);
		check_shown(fabric, setting);
	}
	settings_reset(fabric);
	assert_int_equal(settings_set(fabric, 0, &(const char *){ "port.mtu=default" }, 1, NULL),
	                 0);
	free(line);
}

/* The commands print, so both streams are led into `text` for a while. */
struct printed {
	FILE *out, *errors;
	char text[PRINTED_SIZE];
};

static void start_listening(struct printed *printed)
{
	*printed = (struct printed){ stdout, stderr, "" };
	stdout = stderr = fmemopen(printed->text, sizeof(printed->text), "w");
}

static void stop_listening(const struct printed *printed)
{
	fclose(stdout);
	stdout = printed->out;
	stderr = printed->errors;
}

static bool reprint_rule(const struct fabric *fabric, char *line, struct printed *printed)
{
	char command[] = "fault", *words[WORDS_MAX + 2] = { command };
	const int count = 1 + split(line, words + 1);
	struct fault_request request;

	optind = 0;
	start_listening(printed);
	const bool parsed = fault_parse(count, words, &request) == EXIT_SUCCESS;
	const bool valid = parsed && fault_find_ports(fabric, &request);

	if (valid)
		fputs(fault_text(fabric, &request.rule).text, stdout);
	stop_listening(printed);
	assert_true(parsed || strncmp(printed->text, "softband: ", strlen("softband: ")) == 0);
	return valid;
}

void read_fault_rule(struct sim *sim, struct input text)
{
	static struct printed once, twice;
	char *line = string_of(text);

	if (reprint_rule(&sim->fabric, line, &once)) {
		free(line);
		line = strdup(once.text);
		assert_true(reprint_rule(&sim->fabric, line, &twice));
		assert_string_equal(once.text, twice.text);
	}
	free(line);
}

void read_port_name(struct sim *sim, struct input text)
{
	static struct printed printed;
	char *name = string_of(text);
	struct selection target;

	start_listening(&printed);
	const int status = target_find(&sim->fabric, name, &target);

	stop_listening(&printed);
	assert_int_equal(status == EXIT_SUCCESS, !printed.text[0]);
	assert_true(status != EXIT_SUCCESS || target.host != NO_INDEX || target.node != NO_INDEX);
	free(name);
}

void read_port_address(struct sim *sim UNUSED, struct input text)
{
	char *word = string_of(text), printed[INET6_ADDRSTRLEN + sizeof("/128")];
	struct port_address address, again;

	if (port_address_parse(word, &address)) {
		snprintf(printed, sizeof(printed), "%s/%d", gid_text(&address.ip).text,
		         address.prefix - (gid_is_ipv4(&address.ip) ? IPV4_MAPPED_PREFIX : 0));
		assert_true(port_address_parse(printed, &again));
		assert_true(gid_equal(&again.ip, &address.ip) && again.prefix == address.prefix);
	}
	free(word);
}

void read_srp_address(struct sim *sim, struct input text)
{
	const struct fabric *fabric = &sim->fabric;
	char *name = string_of(text);
	struct srp_address address, again;
	struct error err = { "" };
	const int result = srp_address_read(fabric, name, &address, &err);

	free(name);
	assert_int_equal(result < 0, err.text[0] != '\0');
	if (result < 0)
		return;
	const uint32_t port = cma_address_port(fabric, &address.destination);
	const uint16_t number = cma_address_number(&address.destination);

	if (port == NO_INDEX || !fabric->ports[port].address || !number)
		return;
	const struct srp_address_text printed =
		srp_address_of(fabric, port, cma_service_id(CMA_SPACE_TCP, number), 0xffff);

	assert_int_equal(srp_address_read(fabric, printed.text, &again, NULL), 0);
	assert_int_equal(cma_address_port(fabric, &again.destination), port);
	assert_int_equal(cma_address_number(&again.destination), number);
}

/* Each rule admits whom it names, and a network has the length that was written. */
static void check_access(const struct srp_access *access, char *list)
{
	char *rest, *word = strtok_r(list, ", \t\r\n", &rest);

	for (size_t i = 0; i < access->count; i++, word = strtok_r(NULL, ", \t\r\n", &rest)) {
		const struct srp_access_rule *rule = &access->rules[i];
		const struct srp_origin origin = { .port = rule->ports, .address = rule->network };
		const char *slash = strchr(word, '/');
		uint64_t bits;

		assert_true(srp_access_allows(access, &origin, rule->id));
		if (!slash || rule->kind == ALLOW_HOST)
			continue;
		assert_true(text_to_number(slash + 1, 128, &bits));
		assert_int_equal(rule->prefix, strchr(word, ':') ? bits : 96 + bits);
	}
}

void read_srp_access(struct sim *sim, struct input text)
{
	static struct srp_access access;
	char *list = string_of(text);
	struct error err;

	memset(&access, 0, sizeof(access));
	if (srp_access_add(&access, &sim->fabric, list, &err) == 0)
		check_access(&access, list);
	free(list);
}

void read_amount(struct sim *sim UNUSED, struct input text)
{
	char *word = string_of(text);
	uint64_t number, size;
	nsec_t duration, again;
	const bool is_size = text_to_size(word, &size);

	if (text_to_number(word, UINT64_MAX, &number)) {
		assert_int_equal(number, strtoull(word, NULL, strpbrk(word, "xX") ? 16 : 10));
		assert_true(is_size && size == number);
	}
	if (text_to_duration(word, SEC, &duration)) {
		assert_true(text_to_duration(text_of_duration(duration).text, 0, &again));
		assert_int_equal(again, duration);
	}
	free(word);
}

void read_host_list(struct sim *sim UNUSED, struct input text)
{
	char *list = string_of(text), printed[PRINTED_SIZE] = "";
	struct host_entry entry;

	for (const char *rest = list; host_list_next(&rest, &entry);)
		text_append(printed, sizeof(printed), "%s=%s,", entry.name,
		            inet_ntoa(entry.address));
	assert_int_equal(strncmp(printed, list, strlen(printed)), 0);
	free(list);
}
