/* Transport packets, under InfiniBand's addressing and RoCE's. */
#include "fuzz.h"
#include "support/input.h"
#include "unit/support/sim.h"
#include "wire/roce.h"

#include <string.h>

/* Reserved bits are lost in decoding, so it is the second encoding that must equal the first. */
static void run(const uint8_t *data, size_t size)
{
	uint8_t once[PACKET_MAX], twice[PACKET_MAX];
	struct packet packet;
	struct iovec part;

	if (packet_decode(data, size, &packet, &part))
		return;
	assert_int_equal(packet_encode(&packet, once), size);
	assert_int_equal(packet_decode(once, size, &packet, &part), 0);
	assert_int_equal(packet_encode(&packet, twice), size);
	assert_memory_equal(once, twice, size);
}

static void start(void)
{
	uint8_t bytes[PACKET_MAX];

	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		const struct packet packet = { .opcode = (uint8_t)opcode,
			                       .address.global = opcode % 2 };

		if (opcode_traits[opcode])
			fuzz_seed(bytes, packet_encode(&packet, bytes));
	}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = PACKET_MAX,
	.short_run = 10000,
};
