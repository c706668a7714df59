/* softband address add|remove PORT ADDRESS[/PREFIX] */
#include "verbs/address.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "cli/target.h"
#include "subnet/ethernet.h"
#include "subnet/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

FAILURE(TABLE_FULL, "gid_table_full",
        "The GID table of {node} port {port} is full ({size} entries, with those that QPs and "
        "address "
        "handles still hold), so {address} lacks an entry. Remove another address, and add this "
        "one again.");

struct request {
	const struct fabric *fabric;
	const char *port_text;
	uint32_t port;
	struct port_address address;
};

static bool names_one_host(const struct gid *gid)
{
	const struct in6_addr ip = gid_to_ipv6(gid);
	const uint32_t ipv4 = be32toh(ip.s6_addr32[3]);

	if (gid_is_ipv4(gid))
		return ipv4 != INADDR_ANY && ipv4 != INADDR_LOOPBACK && ipv4 != INADDR_BROADCAST &&
		       !IN_MULTICAST(ipv4);
	return !IN6_IS_ADDR_UNSPECIFIED(&ip) && !IN6_IS_ADDR_LOOPBACK(&ip) &&
	       !IN6_IS_ADDR_MULTICAST(&ip);
}

static int find_port(struct request *request)
{
	struct selection target;

	if (!target_ports(request->fabric, request->port_text, &target))
		return EXIT_FAILURE;
	if (selection_is_switch(&target))
		return cli_fail("%s is a switch, and only an adapter's port has addresses",
		                request->port_text);
	return target_cabled_port(request->fabric, request->port_text, &request->port)
	               ? EXIT_SUCCESS
	               : EXIT_FAILURE;
}

/* Undoes the opposite change if there is one, so that the port's default address is that again. */
static int record_change(const struct request *request, bool removed)
{
	const struct fabric *fabric = request->fabric;

	address_for_each_change(change, cursor, fabric)
	{
		if (change.port == request->port &&
		    gid_equal(&change.address.ip, &request->address.ip)) {
			address_change_undo(fabric, cursor);
			return EXIT_SUCCESS;
		}
	}
	if (address_change_add(
		    fabric, &(struct address_change){ request->address, request->port, removed }))
		return cli_fail("the fabric has %d added or removed addresses already",
		                ADDRESS_CHANGES_MAX);
	return EXIT_SUCCESS;
}

/* As on Linux, the interface has the address even if the table has no room for it. */
static int add(const struct request *request)
{
	const struct fabric *fabric = request->fabric;
	const struct port *port = &fabric->ports[request->port];
	const struct gid *ip = &request->address.ip;
	const uint32_t holder = port_by_gid(fabric, ip);
	bool in_use[HCA_MAX_GIDS] = { false };

	if (holder != NO_INDEX)
		return cli_fail("%s has the address %s already", port_name(fabric, holder).text,
		                gid_text(ip).text);
	if (record_change(request, false) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	gid_indexes_in_use(fabric, request->port, in_use);
	const int result = gid_table_add(fabric, port, ip, in_use);

	if (result == -ENOMEM)
		return cli_fail("no room for a GID table in shared memory; " NO_MEMORY_CURE);
	if (result == -ENOSPC) {
		journal_add(fabric, port_node(fabric, request->port)->host, TABLE_FULL,
		            name_port_node(fabric, request->port), port->number,
		            gid_table_size(fabric, port), gid_text(ip).text);
		fprintf(stderr,
		        "softband: warning: %s has the address, but its GID table is full\n",
		        request->port_text);
	}
	return EXIT_SUCCESS;
}

static int remove_address(const struct request *request)
{
	const struct fabric *fabric = request->fabric;
	const struct port *port = &fabric->ports[request->port];
	const struct gid *ip = &request->address.ip;

	if (port_by_gid(fabric, ip) != request->port)
		return cli_fail("%s does not have the address %s; `softband run -- show_gids` "
		                "lists a host's",
		                request->port_text, gid_text(ip).text);
	if (gid_is_link_local(ip) && !address_find_added(fabric, ip, &(struct address_change){ 0 }))
		return cli_fail("%s is the port's default GID, which Linux keeps too",
		                gid_text(ip).text);
	if (record_change(request, true) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	if (gid_table_remove(fabric, port, ip))
		return cli_fail("no room for a GID table in shared memory; " NO_MEMORY_CURE);
	return EXIT_SUCCESS;
}

int cmd_address(int argc, char **argv)
{
	const bool adding = argc > 1 && strcmp(argv[1], "add") == 0;

	if (argc != 4 || (!adding && strcmp(argv[1], "remove") != 0))
		return cli_usage("address", "expected add or remove, a port and an address");
	struct request request = { .port_text = argv[2] };

	if (!port_address_parse(argv[3], &request.address))
		return cli_usage("address",
		                 "'%s' is not an IPv4 or IPv6 address, with perhaps a /PREFIX",
		                 argv[3]);
	if (!names_one_host(&request.address.ip))
		return cli_usage(
			"address",
			"%s cannot be a port's: it is a wildcard, loopback or group address",
			argv[3]);
	const struct fabric *fabric = request.fabric = cli_open_fabric();

	if (!fabric)
		return EXIT_FAILURE;
	if (fabric_is_networked(fabric))
		return cli_fail("a fabric of --roce has its one address; `up --link ethernet` can "
		                "have more");
	if (!fabric_is_ethernet(fabric))
		return cli_fail("an InfiniBand port's GIDs do not follow its addresses. Use `up "
		                "--link ethernet`, "
		                "or `softband run --ipoib -- ip address add`");
	if (find_port(&request) != EXIT_SUCCESS)
		return EXIT_FAILURE;
	/* One writer at a time. The lock ends with the process. */
	if (flock(sys_open(fabric->directory, JOURNAL_FILE, O_RDONLY), LOCK_EX) < 0)
		return cli_fail("cannot lock the fabric's addresses: %m");
	const int status = (adding ? add : remove_address)(&request);

	fabric_port_changed(fabric, request.port);
	return status;
}
