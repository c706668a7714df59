/* SRP and SCSI. The first byte says which end is under test, and the input plays the other. */
#include "fuzz.h"
#include "support/srp_ends.h"

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	(input_u8(&input) % 2 == SRP_TEST_TARGET ? try_target : try_initiator)(input);
}

static void start(void)
{
	static struct srp_rig *rig;
	static struct puppet peer;

	assert_int_equal(srp_rig_setup((void **)&rig), 0);
	puppet_open(&peer, rig->sim, "n3");
	puppet_listen(&peer, cma_service_id(CMA_SPACE_TCP, RIG_PORT));
	prepare_target(rig, &peer);
	prepare_initiator(rig, &peer);
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 768,
	.short_run = 2000,
};
