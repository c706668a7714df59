/* Shows what device management would answer at every port that the host has a path to. */
#include "cli/json.h"
#include "cli/srp/srp.h"
#include "cli/table.h"
#include "cli/target.h"
#include "sm/agent/io_unit.h"
#include "sm/path.h"
#include "subnet/directory.h"
#include "ulp/srp/address.h"

#include <getopt.h>
#include <stdlib.h>

struct listing {
	const struct fabric *fabric;
	struct selection asker;
	struct table table;
	struct json_object *array; /* or NULL, for the table */
	unsigned count;
};

/* The key with which the asker reaches the port, or zero if it cannot. */
static uint16_t pkey_to(const struct listing *listing, uint32_t port)
{
	struct path path;

	host_for_each_port(source, listing->fabric, &listing->fabric->hosts[listing->asker.host])
		if (selection_has(listing->fabric, &listing->asker, source) &&
		    path_to_port(listing->fabric, source, port, &path) == 0 &&
		    path_choose_partition(listing->fabric, source, port, 0, &path) == 0)
			return path.pkey;
	return 0;
}

static void show(struct listing *listing, uint32_t port, uint16_t pkey,
                 const struct io_controller *controller)
{
	const struct srp_address_text target =
		srp_address_of(listing->fabric, port, controller->service_id, pkey);
	const char *host = port_host(listing->fabric, port)->name;
	const uint16_t number = (uint16_t)controller->service_id;

	listing->count++;
	if (!listing->array) {
		table_row(&listing->table, "%s:%u\t%u LUN%s\t%s", host, number, controller->units,
		          controller->units == 1 ? "" : "s", target.text);
		return;
	}
	struct json_object *entry = json_append(listing->array);

	json_put_text(entry, "host", host);
	json_put_number(entry, "port", number);
	json_put_number(entry, "luns", controller->units);
	json_put_text(entry, "add_target", target.text);
}

static void show_host(struct listing *listing, uint32_t host)
{
	const struct fabric *fabric = listing->fabric;
	struct io_controller controller;

	if (!io_unit_occupancy(fabric, host))
		return;
	host_for_each_port(port, fabric, &fabric->hosts[host]) {
		const uint16_t pkey = pkey_to(listing, port);

		for (unsigned slot = 1; pkey && slot <= IO_UNIT_SLOTS; slot++)
			if (io_unit_slot(fabric, host, slot, &controller))
				show(listing, port, pkey, &controller);
	}
}

static void list_targets(const struct fabric *fabric, struct selection asker, bool json)
{
	struct listing listing = { .fabric = fabric,
		                   .asker = asker,
		                   .array = json ? json_object_new_array() : NULL };

	table_start(&listing.table);
	fabric_for_each_host(host, fabric)
		show_host(&listing, host);
	table_print(&listing.table);
	if (json)
		cli_print_json(listing.array);
	else if (!listing.count)
		cli_fail("%s reaches no SRP target", selection_name(fabric, &asker).text);
}

int srp_list(int argc, char **argv)
{
	static int json;
	static const struct option OPTIONS[] = { { "host", required_argument, NULL, 'h' },
		                                 { "json", no_argument, &json, true },
		                                 { 0 } };
	const char *name = getenv(ENV_HOST);
	struct selection asker = ports_of_host(0);

	for (int option; (option = cli_option(argc, argv, OPTIONS, false)) != -1; name = optarg)
		if (option == '?')
			return EXIT_USAGE;
	if (optind < argc)
		return cli_usage("srp", "unexpected '%s'", argv[optind]);

	const struct fabric *fabric = cli_open_fabric();

	if (!fabric || (name && !target_host_ports(fabric, name, &asker)))
		return EXIT_FAILURE;
	list_targets(fabric, asker, json);
	return EXIT_SUCCESS;
}
