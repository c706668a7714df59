/* register_cost BYTES: microseconds to register and deregister, in the best of many rounds. */
#include "../tests/programs/common.h"

#include <math.h>
#include <sys/param.h>

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	const size_t size = strtoul(argv[1], NULL, 10), count = MAX((4 << 20) / size, 1);
	struct ibv_pd *pd = ibv_alloc_pd(open_first_device());
	uint8_t *memory = aligned_alloc(4096, size);
	double best = INFINITY;

	CHECK(pd && memory);
	memset(memory, 1, size);
	for (int round = 0; round < 100; round++) {
		const double start = seconds_now();

		for (size_t i = 0; i < count; i++) {
			struct ibv_mr *mr = ibv_reg_mr(pd, memory, size, ACCESS_ALL);

			CHECK(mr && ibv_dereg_mr(mr) == 0);
		}
		best = MIN(best, (seconds_now() - start) / (double)count);
	}
	printf("%f us\n", best * 1e6);
	free(memory);
	return 0;
}
