#include "cli/status/status.h"

#include "cli/cli.h"
#include "cli/table.h"
#include "cli/target.h"
#include "verbs/verbs.h"

#include <getopt.h>
#include <stdlib.h>

static void add_port_row(const struct table *table, const struct json_object *host,
                         const struct json_object *device, const struct json_object *port)
{
	const struct json_object *peer = json_get(port, "peer");
	const char *state = json_flag(device, "plugged") ? json_shown(port, "state") : "UNPLUGGED";
	char cable[4 * NAME_SIZE] = "-\t-";

	if (peer)
		snprintf(cable, sizeof(cable), "%sx%s\t%s port %s", json_shown(port, "width"),
		         json_shown(port, "speed"), json_shown(peer, "description"),
		         json_shown(peer, "port"));
	table_row(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", json_shown(host, "name"),
	          json_shown(port, "address"), json_shown(device, "name"),
	          json_shown(port, "number"), json_shown(port, "lid"),
	          json_flag(host, "powered") ? state : "OFF", json_shown(port, "mtu"),
	          json_shown(json_get(host, "settings"), "cm.mtu"), cable);
}

static void start_port_table(struct table *table)
{
	putchar('\n');
	table_start(table);
	table_row(table, "HOST\tADDRESS\tDEVICE\tPORT\tLID\tSTATE\tMTU\tCM.MTU\tLINK\tCABLED TO");
}

static void add_port_rows(const struct table *table, const struct json_object *host,
                          bool unused_too)
{
	json_for_each(device, json_get(host, "devices"))
		json_for_each(port, json_get(device, "ports"))
			if (unused_too || json_get(port, "address"))
				add_port_row(table, host, device, port);
}

void status_print_counts(const char *title, const struct json_object *counts)
{
	const char *separator = "";

	printf("%s: ", title);
	json_object_object_foreach(counts, name, count) {
		if (!json_object_get_uint64(count))
			continue;
		printf("%s%s %s", separator, name, json_object_get_string(count));
		separator = ", ";
	}
	puts(*separator ? "" : "none");
}

static void print_activity(const struct json_object *report)
{
	const struct json_object *programs = json_get(report, "programs");

	if (json_length(programs)) {
		putchar('\n');
		json_print_table(programs, "PID\tHOST\tPROGRAM",
		                 (const char *[]){ "pid", "host", "name", NULL });
	}
	status_print_sdp(json_get(report, "sdp"));
	putchar('\n');
	status_print_counts("Objects", json_get(report, "objects"));
	status_print_counts("Connections", json_get(report, "connections"));
	status_print_counts("CM counters", json_get(report, "cm"));
}

static void print_managers(const struct json_object *report)
{
	const struct json_object *managers = json_get(report, "subnet_managers");

	fputs(json_length(managers) ? "Subnet manager: " : "Subnet manager: none", stdout);
	json_for_each(manager, managers)
		printf("%s%s on %s (LID %s)", manager_at ? ", " : "", json_shown(manager, "name"),
		       json_shown(manager, "on"), json_shown(manager, "lid"));
	putchar('\n');
}

static const char *model_of(const struct json_object *host)
{
	return json_shown(json_get(host, "settings"), "adapter");
}

/* Neighbours with one model are named together, as in "connectx6 on n1 to n3, e810 on n4". */
static void print_adapters(const struct json_object *report)
{
	const struct json_object *hosts = json_get(report, "hosts"), *first = NULL;

	fputs("Adapters:", stdout);
	json_for_each(host, hosts) {
		const struct json_object *next = json_object_array_get_idx(hosts, host_at + 1);

		if (!first)
			printf(" %s on %s", model_of(first = host), json_shown(host, "name"));
		if (next && strcmp(model_of(next), model_of(host)) == 0)
			continue;
		if (host != first)
			printf(" to %s", json_shown(host, "name"));
		fputs(next ? "," : "", stdout);
		first = NULL;
	}
	putchar('\n');
}

static void print_fabric(const struct json_object *report)
{
	const size_t hosts = json_length(json_get(report, "hosts"));
	const size_t switches = json_length(json_get(report, "switches"));
	struct table table;

	printf("Fabric '%s' is up%s: %zu host%s, %zu switch%s, supervisor pid %s%s\n",
	       json_shown(report, "fabric"),
	       json_flag(report, "automatic") ? " until its last program ends" : "", hosts,
	       hosts == 1 ? "" : "s", switches, switches == 1 ? "" : "es",
	       json_shown(report, "supervisor_pid"),
	       json_flag(report, "capturing") ? ", capturing" : "");
	start_port_table(&table);
	json_for_each(host, json_get(report, "hosts"))
		add_port_rows(&table, host, false);
	table_print(&table);
	print_activity(report);
	print_adapters(report);
	print_managers(report);
}

static void print_settings(const struct json_object *host)
{
	struct table table;

	putchar('\n');
	table_start(&table);
	table_row(&table, "SETTING\tVALUE");
	json_object_object_foreach(json_get(host, "settings"), key, value)
		table_row(&table, "%s\t%s", key, json_object_get_string(value));
	table_print(&table);
}

static void print_port_details(const struct json_object *device)
{
	json_for_each(port, json_get(device, "ports")) {
		if (!json_get(port, "peer"))
			continue;
		printf("\n%s port %s: interface %s, GID %s\n", json_shown(device, "name"),
		       json_shown(port, "number"), json_shown(port, "interface"),
		       json_shown(port, "gid"));
		status_print_counts("Counters", json_get(port, "counters"));
	}
}

static void print_host(const struct json_object *host)
{
	struct table table;

	printf("Host %s: %s, %s%s\n", json_shown(host, "name"), json_shown(host, "address"),
	       json_shown(host, "address6"), json_flag(host, "powered") ? "" : ", powered off");
	print_settings(host);
	start_port_table(&table);
	add_port_rows(&table, host, true);
	table_print(&table);
	json_for_each(device, json_get(host, "devices"))
		print_port_details(device);
	ipoib_status_print(json_get(host, "ipoib"));
	print_activity(host);
}

static void print_switch(const struct json_object *node)
{
	struct table table;

	printf("Switch %s: GUID %s, LID %s, %s ports%s\n\n", json_shown(node, "description"),
	       json_shown(node, "guid"), json_shown(node, "lid"), json_shown(node, "port_count"),
	       json_get(node, "powered") && !json_flag(node, "powered") ? ", powered off" : "");
	table_start(&table);
	table_row(&table, "PORT\tSTATE\tMTU\tLINK\tCABLED TO");
	json_for_each(port, json_get(node, "ports"))
		table_row(&table, "%s\t%s\t%s\t%sx%s\t%s port %s", json_shown(port, "number"),
		          json_shown(port, "state"), json_shown(port, "mtu"),
		          json_shown(port, "width"), json_shown(port, "speed"),
		          json_shown(json_get(port, "peer"), "description"),
		          json_shown(json_get(port, "peer"), "port"));
	table_print(&table);
	putchar('\n');
	json_for_each(port, json_get(node, "ports")) {
		printf("Port %s ", json_shown(port, "number"));
		status_print_counts("counters", json_get(port, "counters"));
	}
}

/* Takes the ports that are not selected out of a switch's or an adapter's object. */
static bool keep_ports(struct json_object *node, uint8_t number)
{
	struct json_object *ports = json_get(node, "ports");

	for (size_t i = json_length(ports); number && i-- > 0;)
		if (json_object_get_int(json_get(json_object_array_get_idx(ports, i), "number")) !=
		    number)
			json_object_array_del_idx(ports, i, 1);
	return json_length(ports) > 0;
}

static struct json_object *status_of(const struct fabric *fabric, const struct selection *target)
{
	if (selection_is_all(target))
		return status_of_fabric(fabric);
	if (selection_is_switch(target)) {
		struct json_object *node = status_of_switch(fabric, target->node);

		keep_ports(node, target->number);
		return node;
	}
	struct json_object *host = status_of_host(fabric, target->host),
			   *devices = json_get(host, "devices");

	for (size_t i = json_length(devices); i-- > 0;) {
		struct json_object *device = json_object_array_get_idx(devices, i);

		if (!keep_ports(device, target->number) ||
		    (target->node != NO_INDEX &&
		     strcmp(json_shown(device, "name"), fabric->nodes[target->node].device) != 0))
			json_object_array_del_idx(devices, i, 1);
	}
	return host;
}

static int show(const struct fabric *fabric, const char *name, bool json)
{
	struct selection target = EVERY_PORT;

	if (name && !target_ports(fabric, name, &target))
		return EXIT_FAILURE;
	hca_settle_counters(fabric);
	struct json_object *report = status_of(fabric, &target);

	if (json) {
		cli_print_json(report);
		return EXIT_SUCCESS;
	}
	(!name ? print_fabric : selection_is_switch(&target) ? print_switch : print_host)(report);
	json_object_put(report);
	return EXIT_SUCCESS;
}

int cmd_status(int argc, char **argv)
{
	static int json, dot, all;
	static const struct option OPTIONS[] = { { "json", no_argument, &json, true },
		                                 { "dot", no_argument, &dot, true },
		                                 { "all", no_argument, &all, true },
		                                 { 0 } };

	if (cli_option(argc, argv, OPTIONS, false) != -1)
		return EXIT_USAGE;
	if (dot && (json || all || optind < argc))
		return cli_usage("status", "--dot draws the whole fabric, and stands alone");
	if (all)
		return optind < argc ? cli_usage("status", "unexpected '%s'", argv[optind])
		                     : status_print_all(json);
	if (argc - optind > 1)
		return cli_usage("status", "unexpected '%s'", argv[optind + 1]);

	const struct fabric *fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	if (!dot)
		return show(fabric, argv[optind], json);
	status_print_dot(fabric);
	return EXIT_SUCCESS;
}
