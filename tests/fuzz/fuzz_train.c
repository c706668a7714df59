/*
 * Trains of RoCEv2 datagrams, which the kernel hands over whole (UDP GRO), through loopback.
 *
 * A train gives the same packets and the same errors as its datagrams do one by one. The order is
 * theirs too, but that an acknowledgement behind nothing but requests comes first.
 */
#include "fuzz.h"
#include "link/roce/network.h"
#include "link/roce/roce.h"
#include "loop/control.h"
#include "subnet/ip.h"
#include "support/input.h"
#include "unit/support/sim.h"
#include "verbs/verbs.h"
#include "wire/roce.h"

#include <libdeflate.h>
#include <netinet/udp.h>
#include <poll.h>
#include <string.h>

enum {
	TRAINS_MAX = 4, /* in one batch, so that each has a buffer that another has had before */
	LENGTH_MAX = 12,
	STRIDE_MAX = ROCE_DATAGRAM_MAX + 4,
	ACK_SIZE = BTH_SIZE + 4 + ICRC_SIZE,
	UNSEALED = 1,
};

struct train {
	size_t stride, size;
	uint8_t bytes[LENGTH_MAX * STRIDE_MAX];
};

struct yield {
	unsigned count;
	uint64_t errors;
	struct taken {
		uint32_t opcode, checksum;
	} packets[TRAINS_MAX * LENGTH_MAX];
};

static struct sim *sim;
static struct stack *stack;
static struct roce_envelope envelope;
static int near, far;
static struct yield *current;

static void arrive(struct receiver *receiver UNUSED, uint32_t port, const struct packet *packet)
{
	uint8_t bytes[PACKET_MAX];
	const size_t size = packet_encode_transport(packet, bytes);

	assert_int_equal(port, NETWORK_HOST_PORT);
	assert_true(gid_equal(&packet->address.sgid, &envelope.address.sgid));
	assert_true(current->count < ARRAY_SIZE(current->packets));
	current->packets[current->count++] =
		(struct taken){ packet->opcode, libdeflate_crc32(0, bytes, size) };
}

static void transmit(const uint8_t *bytes, size_t size, size_t stride)
{
	assert_int_equal(ip_set(far, SOL_UDP, UDP_SEGMENT, (int)stride), 0);
	assert_int_equal(send(far, bytes, size, 0), size);
}

/* Until each of so many datagrams has become a packet or an error. */
static void take(struct yield *yield, unsigned datagrams)
{
	const _Atomic uint64_t *errors =
		&sim->fabric.ports[NETWORK_HOST_PORT].counters[COUNTER_RCV_ERRORS];
	const uint64_t due = yield->count + yield->errors + datagrams;

	current = yield;
	while (yield->count + yield->errors < due) {
		const uint64_t before = *errors;

		assert_int_equal(control_await(near, POLLIN, 10 * SEC), 0);
		process_lock(&stack->process);
		network_take_from(roce_of(hca_link(stack->hca))->network, near,
		                  &(struct receiver){ arrive });
		process_unlock(&stack->process);
		yield->errors += *errors - before;
	}
	current = NULL;
	assert_int_equal(yield->count + yield->errors, due);
}

/* The input has the start of each datagram, and zeros follow. Returns how many there are. */
static unsigned make_train(struct input *input, struct train *train)
{
	const unsigned length = 1 + input_u8(input) % LENGTH_MAX;

	train->stride = 1 + input_u16(input) % STRIDE_MAX;
	train->size = (length - 1) * train->stride + 1 + input_u16(input) % train->stride;
	for (unsigned i = 0; i < length; i++) {
		uint8_t *datagram = train->bytes + i * train->stride;
		const size_t size = MIN(train->stride, train->size - i * train->stride);
		const uint8_t flags = input_u8(input);
		struct input start = input_piece(input, PACKET_HEADERS_MAX);

		input_fill(&start, datagram, size);
		envelope.id = (uint16_t)i;
		if (!(flags & UNSEALED) && size >= BTH_SIZE + ICRC_SIZE)
			roce_seal(libdeflate_crc32, &envelope, datagram, size);
	}
	return length;
}

static void take_singly(const struct train *train, struct yield *yield)
{
	const unsigned first = yield->count;
	bool follows_requests = true;

	for (size_t at = 0; at < train->size; at += train->stride) {
		const size_t size = MIN(train->stride, train->size - at);
		const unsigned place = yield->count;

		transmit(train->bytes + at, size, 0);
		take(yield, 1);
		if (follows_requests && at + size == train->size && yield->count > place &&
		    size == ACK_SIZE && yield->packets[place].opcode == IBV_OPCODE_RC_ACKNOWLEDGE) {
			const struct taken ack = yield->packets[place];

			memmove(yield->packets + first + 1, yield->packets + first,
			        (place - first) * sizeof(ack));
			yield->packets[first] = ack;
		}
		follows_requests &= !(opcode_traits[train->bytes[at]] & OP_RESPONSE);
	}
}

static void run(const uint8_t *data, size_t size)
{
	static struct train trains[TRAINS_MAX];
	struct input input = { data, size };
	struct yield singly = { 0 }, whole = { 0 };
	unsigned count = 0, datagrams = 0;

	for (; count < TRAINS_MAX && input.left; count++) {
		datagrams += make_train(&input, &trains[count]);
		take_singly(&trains[count], &singly);
	}
	for (unsigned i = 0; i < count; i++)
		transmit(trains[i].bytes, trains[i].size, trains[i].stride);
	take(&whole, datagrams);
	assert_int_equal(whole.errors, singly.errors);
	assert_memory_equal(whole.packets, singly.packets, sizeof(whole.packets));
}

static void seed_train(struct seed *seed, uint8_t opcode, uint16_t stride, uint8_t length)
{
	seed_u8(seed, length - 1);
	seed_u16(seed, stride - 1);
	seed_u16(seed, ACK_SIZE - 1);
	for (uint8_t i = 1; i <= length; i++) {
		const uint8_t bth[BTH_SIZE] = {
			i < length ? opcode : IBV_OPCODE_RC_ACKNOWLEDGE, [7] = 0x42, [11] = i
		};

		seed_u8(seed, 0);
		seed_piece(seed, bth, sizeof(bth));
	}
}

static int bound_socket(const struct gid *gid, union ip_endpoint *endpoint)
{
	const int fd = ip_socket(&sim->fabric);

	*endpoint = ip_endpoint(&sim->fabric, gid, 0);
	assert_int_equal(bind(fd, &endpoint->any, sizeof(*endpoint)), 0);
	assert_int_equal(getsockname(fd, &endpoint->any, &(socklen_t){ sizeof(*endpoint) }), 0);
	return fd;
}

static void start(void)
{
	static struct seed seed;
	const struct gid own = gid_from_ipv4((const uint8_t[]){ 127, 0, 0, 1 });
	const struct gid peer = gid_from_ipv4((const uint8_t[]){ 127, 0, 0, 2 });
	const struct network_interface interface = { .mtu = MTU_MAX, .usable = true };
	union ip_endpoint to, from;

	sim = sim_start(NETWORK_TOPOLOGY);
	assert_int_equal(ethernet_adopt_network(&sim->fabric, &own, &interface, NULL), 0);
	sim_set(sim, "n1", "roce.allow_user=any"); /* the peer has no socket on port 4791 */
	stack = sim_join(sim, "n1");
	assert_int_equal(
		roce_link_adopt(hca_link(stack->hca), &(struct roce_socket){ 0, -1, -1 }, NULL), 0);
	near = bound_socket(&own, &to);
	far = bound_socket(&peer, &from);
	assert_int_equal(ip_set(near, SOL_UDP, UDP_GRO, true), 0);
	assert_int_equal(ip_set(near, SOL_SOCKET, SO_RCVBUF, 1 << 20), 0);
	assert_int_equal(connect(far, &to.any, sizeof(to)), 0);
	envelope =
		(struct roce_envelope){ { .global = true, .udp = true, .sgid = peer, .dgid = own },
		                        .source_port = ip_endpoint_port(&from) };
	for (unsigned opcode = 0; opcode <= IBV_OPCODE_RC_FETCH_ADD; opcode++) {
		seed_train(&seed, opcode, (uint16_t)(256 + ACK_SIZE), 3);
		seed_train(&seed, opcode, ACK_SIZE, 1 + opcode % 4);
		seed_offer(&seed);
	}
	/* An acknowledgement's worth of bytes, but in two datagrams. */
	seed_train(&seed, IBV_OPCODE_RC_SEND_ONLY, ACK_SIZE / 2, 2);
	seed.data[0]++;
	seed_offer(&seed);
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 512,
	.short_run = 2000,
};
