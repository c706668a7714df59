/* partitions.conf, libsdp.conf, suppressions and a saved `ibv_devinfo -v`. */
#include "cli/check/suppressions.h"
#include "fuzz/support/lines.h"
#include "readers.h"
#include "sm/partition/file.h"
#include "subnet/adapter/devinfo.h"
#include "subnet/adapter/figures.h"
#include "subnet/pkeys.h"
#include "ulp/sdp/rules.h"
#include "wire/mtu.h"
#include "wire/pkey.h"

#include <stdlib.h>
#include <string.h>

static int apply(const struct fabric *fabric, struct text_file text, struct error *err)
{
	return partitions_apply(fabric, &(struct partition_source){ "f", text, NULL }, err);
}

static uint64_t digest_plan(const struct fabric *fabric)
{
	uint64_t digest = 0;
	struct group group;

	for (uint32_t port = 0; port < fabric->root->port_count; port++)
		for (size_t i = 0; i < PKEY_TABLE_SIZE; i++)
			digest = mix64(digest + port_pkey_at(&fabric->ports[port], i));
	for (uint32_t i = 0; plan_group(fabric, i, &group); i++)
		digest =
			mix64(digest + gid_guid(&group.mgid) + group.qkey + group.mtu + group.pkey);
	return digest;
}

/* Each table has the default partition, no other twice, and no gap. */
static void check_tables(const struct fabric *fabric)
{
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];
		bool has_default = false;

		for (size_t i = 0; i < PKEY_TABLE_SIZE; i++) {
			const uint16_t partition = pkey_partition(port_pkey_at(port, i));

			has_default |= partition == PKEY_DEFAULT_PARTITION;
			for (size_t before = 0; port_pkey_at(port, i) && before < i; before++)
				assert_true(partition && port_pkey_at(port, before) &&
				            pkey_partition(port_pkey_at(port, before)) !=
				                    partition);
		}
		assert_true(has_default);
	}
}

void read_partitions(struct sim *sim, struct input text)
{
	const struct fabric *fabric = &sim->fabric;
	const struct text_file windows = lines_as_on_windows(text);
	const uint64_t before = digest_plan(fabric);
	struct error err, twin_err;
	const int result = apply(fabric, (struct text_file){ (char *)text.data, text.left }, &err);
	const uint64_t after = digest_plan(fabric);

	assert_int_equal(apply(fabric, windows, &twin_err), result);
	assert_int_equal(digest_plan(fabric), after);
	if (result < 0) {
		assert_names_a_line(&err, "f:", text);
		assert_string_equal(err.text, twin_err.text);
		assert_int_equal(after, before);
	} else {
		check_tables(fabric);
		assert_int_equal(apply(fabric, (struct text_file){ windows.bytes, 0 }, NULL), 0);
	}
	free(windows.bytes);
}

/* A rule takes its own address and first port, unless an earlier one does. */
static void check_rule(const struct sdp_rules *rules, const struct sdp_rule *rule)
{
	const union cma_address own = { .in6 = { .sin6_family = AF_INET6,
		                                 .sin6_port = htobe16(rule->first_port),
		                                 .sin6_addr = rule->address } };
	const struct sdp_rule *found = sdp_rules_match(rules, rule->role, rule->program, &own);

	if (!strpbrk(rule->program, "[\\"))
		assert_true(found && found <= rule);
}

void read_sdp_rules(struct sim *sim UNUSED, struct input text)
{
	const struct text_file windows = lines_as_on_windows(text);
	struct sdp_rules rules, twin;
	struct error err, twin_err;
	const int result = sdp_rules_parse(&rules, (const char *)text.data, text.left, "f", &err);

	assert_int_equal(sdp_rules_parse(&twin, windows.bytes, windows.length, "f", &twin_err),
	                 result);
	free(windows.bytes);
	if (result < 0) {
		assert_names_a_line(&err, "f, line ", text);
		assert_string_equal(err.text, twin_err.text);
	}
	assert_int_equal(rules.count, twin.count);
	assert_string_equal(rules.log_file, twin.log_file);
	for (size_t i = 0; i < rules.count; i++) {
		assert_int_equal(rules.rules[i].line, twin.rules[i].line);
		assert_int_equal(rules.rules[i].last_port, twin.rules[i].last_port);
		check_rule(&rules, &rules.rules[i]);
	}
	sdp_rules_free(&rules);
	sdp_rules_free(&twin);
}

/* Zero if none matches. */
static uint32_t line_that_suppresses(const struct suppressions *suppressions, const char *kind)
{
	struct frame frames[] = { { .module = "/lib/libc.so" },
		                  { "fun(int)", "/src/a.c", "_Z3funi", "/lib/x.so", 1, 7 },
		                  { .function = "main", .symbol = "main", .module = "/lib/x.so" } };
	const struct named_stack stack = { "At", frames, ARRAY_SIZE(frames), 1 };
	const struct suppression *found = suppressions_find(suppressions, kind, &stack, 1);

	assert_true(found || !suppressions_find(suppressions, kind, NULL, 0));
	return found ? found->line : 0;
}

void read_suppressions(struct sim *sim UNUSED, struct input text)
{
	static const char *const KINDS[] = { "leak", "hang", "buffer_freed" };
	const struct text_file windows = lines_as_on_windows(text);
	const struct scanner given = { (const char *)text.data,
		                       (const char *)text.data + text.left };
	const struct scanner saved = { windows.bytes, windows.bytes + windows.length };
	struct suppressions ours = { 0 }, twin = { 0 };
	struct error err, twin_err;
	const int result = suppressions_parse(&ours, given, "f", &err);

	assert_int_equal(suppressions_parse(&twin, saved, "f", &twin_err), result);
	free(windows.bytes);
	if (result < 0) {
		assert_names_a_line(&err, "f:", text);
		assert_string_equal(err.text, twin_err.text);
	}
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(KINDS); i++)
		assert_int_equal(line_that_suppresses(&ours, KINDS[i]),
		                 line_that_suppresses(&twin, KINDS[i]));
	suppressions_free(&ours);
	suppressions_free(&twin);
}

void read_devinfo(struct sim *sim UNUSED, struct input text)
{
	const struct text_file windows = lines_as_on_windows(text);
	struct adapter_model model, twin;
	struct error err, twin_err;
	const int result = devinfo_parse((struct text_file){ (char *)text.data, text.left }, "f",
	                                 NULL, &model, &err);

	assert_int_equal(devinfo_parse(windows, "f", NULL, &twin, &twin_err), result);
	free(windows.bytes);
	if (result < 0) {
		assert_names_a_line(&err, "f:", text);
		assert_string_equal(err.text, twin_err.text);
		return;
	}
	for_each_figure(figure)
		assert_int_equal(figure_get(&model, figure), figure_get(&twin, figure));
	adapter_fit(&model);
	for_each_figure(figure)
		assert_true(figure_get(&model, figure) <= figure->capacity);
	assert_true(model.max_qp && model.max_sge && model.max_recv_wr &&
	            mtu_is_valid(model.max_mtu));
	assert_true(adapter_has(&model, FEATURE_INFINIBAND)
	                    ? model.pkey_tbl_len && model.gid_tbl_len
	                    : model.roce_pkey_tbl_len && model.roce_gid_tbl_len);
	assert_null(strchr(model.device, '/'));
}
