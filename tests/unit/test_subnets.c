/* Subnets that cables join and split, and the addresses of their ports. */
#include "sm/builtin.h"
#include "sm/path.h"
#include "subnet/address.h"
#include "subnet/managers.h"
#include "support/sim.h"

#include <arpa/inet.h>

/* Both rails have the LIDs 1, 2 and 3. The second port of n2's second adapter has no cable. */
static const char RAILS[] = "Switch 4 \"sw1\" # \"sw1\" base port 0 lid 3 lmc 0\n"
			    "Switch 4 \"sw2\" # \"sw2\" base port 0 lid 3 lmc 0\n"
			    "Ca 1 \"n1 mlx5_0\"\n[1] \"sw1\"[1] # lid 1 lmc 0\n"
			    "Ca 1 \"n1 mlx5_1\"\n[1] \"sw2\"[1] # lid 1 lmc 0\n"
			    "Ca 1 \"n2 mlx5_0\"\n[1] \"sw1\"[2] # lid 2 lmc 0\n"
			    "Ca 2 \"n2 mlx5_1\"\n[1] \"sw2\"[2] # lid 2 lmc 0\n";

enum {
	SW1,
	SW2,
	N1_A,
	N1_B,
	N2_A,
	N2_B
};

static uint32_t port_of(const struct fabric *fabric, uint32_t node, uint8_t number)
{
	return fabric->nodes[node].first_port + number;
}

static void set_cable(const struct fabric *fabric, uint32_t one, uint32_t other, bool present)
{
	fabric->ports[one].peer = present ? other : NO_INDEX;
	fabric->ports[other].peer = present ? one : NO_INDEX;
	fabric->ports[one].physical = fabric->ports[other].physical =
		present ? PHYSICAL_LINK_UP : PHYSICAL_POLLING;
	assert_int_equal(sm_sweep(fabric), 0);
}

static bool has_path(const struct fabric *fabric, uint32_t from, uint32_t to)
{
	struct path path;

	return path_to_port(fabric, port_of(fabric, from, 1), port_of(fabric, to, 1), &path) == 0;
}

static void assert_two_rails(const struct fabric *fabric)
{
	assert_true(has_path(fabric, N1_A, N2_A) && has_path(fabric, N1_B, N2_B));
	assert_false(has_path(fabric, N1_A, N2_B) || has_path(fabric, N1_B, N2_A));
	assert_true(sm_builtin_is_at(fabric, port_of(fabric, SW1, 0)));
	assert_true(sm_builtin_is_at(fabric, port_of(fabric, SW2, 0)));
	assert_int_equal(fabric->ports[port_of(fabric, N2_B, 1)].sm_lid,
	                 fabric->ports[port_of(fabric, SW2, 0)].lid);
}

static void a_cable_joins_two_subnets_and_parts_them_again(void **state UNUSED)
{
	struct sim *sim = sim_start(RAILS);
	const struct fabric *fabric = &sim->fabric;
	const struct port *kept = &fabric->ports[port_of(fabric, N2_A, 1)];
	const struct port *moved = &fabric->ports[port_of(fabric, N1_B, 1)];

	assert_two_rails(fabric);
	assert_int_equal(moved->lid, 1);
	set_cable(fabric, port_of(fabric, SW1, 4), port_of(fabric, SW2, 4), true);
	assert_true(has_path(fabric, N1_A, N2_B) && has_path(fabric, N1_B, N2_A));
	assert_false(sm_builtin_is_at(fabric, port_of(fabric, SW2, 0)));
	assert_true(moved->lid > 3 && moved->sm_lid == 3 && moved->reregistrations == 1);
	set_cable(fabric, port_of(fabric, SW1, 4), port_of(fabric, SW2, 4), false);
	assert_two_rails(fabric);
	assert_int_equal(moved->reregistrations, 2);
	assert_true(kept->lid == 2 && kept->reregistrations == 0);
	assert_string_equal(inet_ntoa(port_ipv4(moved)), "127.21.0.1");
	sim_stop(sim);
}

static void a_port_that_is_cabled_later_is_in_its_subnets_network(void **state UNUSED)
{
	struct sim *sim = sim_start(RAILS);
	const struct fabric *fabric = &sim->fabric;
	const uint32_t index = port_of(fabric, N2_B, 2);
	const struct port *port = &fabric->ports[index];

	assert_int_equal(port->address, 0);
	set_cable(fabric, index, port_of(fabric, SW2, 3), true);
	assert_true(port_give_address(fabric, index));
	assert_string_equal(inet_ntoa(port_ipv4(port)), "127.21.128.2");
	assert_int_equal(port->interface, 2);
	assert_int_equal(port_by_address_text(fabric, "127.21.128.2"), index);
	assert_int_equal(port_by_address_text(fabric, "fd73:6f66:7463::8002"), index);
	assert_int_equal(port_by_address_text(fabric, "127.11.128.2"), NO_INDEX);
	sim_stop(sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cable_joins_two_subnets_and_parts_them_again),
		cmocka_unit_test(a_port_that_is_cabled_later_is_in_its_subnets_network),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
