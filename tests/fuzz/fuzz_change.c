/*
 * The changes that commands ask of the supervisor, one after another, with any indexes and numbers.
 *
 * One that is refused gives a cause and leaves the hosts, nodes and ports as they were. After any,
 * each cable has two ends that know each other, and none leads to a removed host.
 */
#include "devices/app.h"
#include "fuzz.h"
#include "stack/change/change.h"
#include "subnet/managers.h"
#include "wire/rate.h"

#include <libdeflate.h>
#include <string.h>

enum {
	FAR_MAX = 3, /* that the input fills in */
	RESETS = 1,
	UNENDED_NAME = 2,
};

static struct app app;

/* In a byte, with NO_INDEX at the top. */
static uint32_t input_index(struct input *input)
{
	return (uint32_t)(int8_t)input_u8(input);
}

static struct selection input_selection(struct input *input)
{
	struct selection set = { .host = input_index(input) };

	set.node = input_index(input);
	set.number = input_u8(input);
	return set;
}

static struct change input_change(struct input *input)
{
	struct change change = { .kind = input_u8(input) };
	const uint8_t flags = input_u8(input);

	change.subject = input_selection(input);
	change.far_count = input_u8(input);
	for (uint32_t i = 0; i < MIN(change.far_count, FAR_MAX); i++)
		change.far[i] = input_selection(input);
	memset(change.name, flags & UNENDED_NAME ? 'x' : 0, sizeof(change.name));
	input_fill(input, change.name, 2);
	change.rate.width = input_u8(input);
	change.rate.speed = input_u16(input);
	change.guid = input_u8(input);
	change.lid = input_u16(input);
	change.lmc = (int8_t)input_u8(input);
	change.reset = flags & RESETS;
	return change;
}

static uint32_t checksum(const struct fabric *fabric)
{
	const struct fabric_root *root = fabric->root;
	uint32_t sum = libdeflate_crc32(0, fabric->hosts, root->host_count * sizeof(struct host));

	sum = libdeflate_crc32(sum, fabric->nodes, root->node_count * sizeof(struct node));
	return libdeflate_crc32(sum, fabric->ports, root->port_count * sizeof(struct port));
}

static void check_cables(const struct fabric *fabric)
{
	for (uint32_t index = 0; index < fabric->root->port_count; index++) {
		const struct port *port = &fabric->ports[index];

		if (port->peer == NO_INDEX)
			continue;
		assert_true(port->number && port->peer != index);
		assert_true(port->peer < fabric->root->port_count);
		assert_int_equal(fabric->ports[port->peer].peer, index);
		assert_false(node_is_removed(fabric, port->node));
	}
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	app_start(&app, input_u8(&input) % 2);
	const struct fabric *fabric = &app.sim->supervisor->fabric;

	changes_start(fabric);
	while (input.left) {
		const struct change change = input_change(&input);
		struct error err = { "" };

		managers_note_subnets(fabric); /* as even a refused change does */
		const uint32_t before = checksum(fabric);

		if (change_make(fabric, &change, &err) < 0)
			assert_true(err.text[0] && checksum(fabric) == before);
		check_cables(fabric);
		sim_settle(app.sim);
	}
	app_stop(&app);
}

static void seed_selection(struct seed *seed, struct selection set)
{
	seed_bytes(seed, (const uint8_t[]){ (uint8_t)set.host, (uint8_t)set.node, set.number }, 3);
}

static void seed_change(struct seed *seed, unsigned kind, struct selection subject,
                        struct selection far)
{
	seed_u16(seed, (uint16_t)(kind << 8));
	seed_selection(seed, subject);
	seed_u8(seed, 1);
	seed_selection(seed, far);
	seed_bytes(seed, "n2\1", 3);
	seed_u16(seed, SPEED_SDR);
	seed_u8(seed, 0x21);
	seed_u16(seed, 16);
	seed_u8(seed, 1);
}

/* Each kind, once n2 has gone and left a switch's port free. */
static void start(void)
{
	static struct seed seed;

	app_start(&app, false);
	const struct fabric *fabric = &app.sim->fabric;
	const struct selection far =
		port_alone(fabric, fabric->ports[fabric->hosts[1].main_port].peer);
	const uint32_t near = fabric->hosts[0].main_port;

	for (unsigned kind = 0; kind <= CHANGE_LID; kind++) {
		seed_u8(&seed, false);
		seed_change(&seed, CHANGE_HOST_REMOVE, ports_of_host(1), far);
		if (kind == CHANGE_CABLE_ADD || kind == CHANGE_CABLE_RESTORE)
			seed_change(&seed, CHANGE_CABLE_REMOVE, port_alone(fabric, near), far);
		seed_change(&seed, kind, port_alone(fabric, near), far);
		seed_offer(&seed);
	}
	app_stop(&app);
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 200,
	.short_run = 1000,
};
