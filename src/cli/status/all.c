/* softband status --all */
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/fabric_list.h"
#include "cli/lifecycle.h"
#include "cli/status/status.h"
#include "cli/table.h"
#include "loop/process.h"

#include <stdlib.h>

struct listing {
	struct fabric_visitor visitor;
	struct json_object *fabrics;
	bool in_job;
};

static void describe(struct json_object *entry, const struct fabric *fabric)
{
	const struct process_record *supervisor =
		pool_find(&fabric->segment, POOL_PROCESS, fabric->root->supervisor);
	uint64_t programs = 0;

	pool_for_each(const struct process_record, process, &fabric->segment, POOL_PROCESS)
		programs += process != supervisor && process_record_alive(process);
	json_put(entry, "automatic", json_object_new_boolean(fabric->root->automatic));
	json_put_number(entry, "supervisor_pid", supervisor ? (uint64_t)supervisor->pid : 0);
	json_put_number(entry, "host_count", fabric_count_hosts(fabric));
	json_put_number(entry, "program_count", programs);
}

static void add_fabric(struct fabric_visitor *visitor)
{
	const struct listing *listing = container_of(visitor, struct listing, visitor);
	struct fabric fabric;
	struct error err;
	const int result = lifecycle_open(&fabric, &err);

	/* A stopped supervisor's fabric is up too, and so is another build's. */
	if (result < 0 && result != -ETIMEDOUT && result != -EPROTO)
		return;
	struct json_object *entry = json_append(listing->fabrics);

	json_put_text(entry, "fabric", directory_fabric_name());
	json_put_text(entry, "dir", getenv(ENV_DIR));
	json_put(entry, "private", json_object_new_boolean(listing->in_job));
	if (result == 0) {
		describe(entry, &fabric);
		fabric_close(&fabric);
	} else {
		json_put_text(entry, "error", err.text);
	}
}

static void add_job(struct fabric_visitor *visitor, const char *path)
{
	struct listing inner = *container_of(visitor, struct listing, visitor);

	inner.in_job = true;
	job_visit(path, JOB_FABRICS, &inner.visitor);
}

static const char *ending_of(const struct json_object *entry)
{
	if (json_flag(entry, "automatic"))
		return "by itself";
	return json_flag(entry, "private") ? "with its job" : "at down";
}

static void print_table(const struct json_object *fabrics)
{
	struct table table;

	table_start(&table);
	table_row(&table, "FABRIC\tHOSTS\tPROGRAMS\tENDS\tDIR");
	json_for_each(entry, fabrics)
		table_row(&table, "%s\t%s\t%s\t%s\t%s", json_shown(entry, "fabric"),
		          json_shown(entry, "host_count"), json_shown(entry, "program_count"),
		          ending_of(entry), json_shown(entry, "dir"));
	table_print(&table);
}

int status_print_all(bool json)
{
	char path[PATH_MAX];
	struct error err;
	const int base = directory_open_base(false, path, &err);

	sys_close(base);
	if (base < 0 && base != -ENOENT)
		return cli_fail("%s", err.text);
	struct json_object *report = json_object_new_object();
	struct listing listing = { .visitor = { add_fabric, add_job },
		                   .fabrics = json_put(report, "fabrics", json_object_new_array()),
		                   .in_job = getenv(ENV_JOB) != NULL };

	fabrics_visit(path, &listing.visitor);
	if (json) {
		cli_print_json(report);
		return EXIT_SUCCESS;
	}
	if (json_length(listing.fabrics))
		print_table(listing.fabrics);
	else
		puts("No fabric is up.");
	json_object_put(report);
	return EXIT_SUCCESS;
}
