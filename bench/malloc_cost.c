/*
 * malloc_cost BLOCKS [register]: nanoseconds for a malloc and a free, in the best of many rounds,
 * beside that many blocks that stay, each of them a region if asked.
 *
 * Most sizes are small. One in a thousand is so large that glibc maps and unmaps it.
 */
#include "../tests/programs/common.h"

#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <sys/param.h>

enum {
	ROUNDS = 100,
	PAIRS = 10000,
	LIVE = 256,
	LARGE = 256 << 10,
};

static double time_round(void)
{
	static void *volatile live[LIVE];
	const double start = seconds_now();

	for (uint32_t i = 0, random = 1; i < PAIRS; i++) {
		random = random * 1664525 + 1013904223;
		free(live[i % LIVE]);
		live[i % LIVE] = malloc(i % 1000 ? 16 + (random >> 22) : LARGE);
	}
	return seconds_now() - start;
}

/* The device starts a thread, and glibc locks an arena only once there has been a second one. */
static void *do_nothing(void *argument)
{
	return argument;
}

int main(int argc, char **argv)
{
	struct ibv_pd *pd = argc > 2 ? ibv_alloc_pd(open_first_device()) : NULL;
	double best = INFINITY;

	CHECK(argc > 1 && (argc == 2 || pd) && mallopt(M_MMAP_THRESHOLD, LARGE / 2));
	long blocks = strtol(argv[1], NULL, 10);

	CHECK(!blocks || !pthread_create(&(pthread_t){ 0 }, NULL, do_nothing, NULL));
	for (; blocks > 0; blocks--) {
		void *volatile block = malloc(1000);

		CHECK(block && (!pd || ibv_reg_mr(pd, block, 1000, ACCESS_ALL)));
	}
	for (int round = 0; round < ROUNDS; round++) {
		const double seconds = time_round();

		best = MIN(best, seconds);
	}
	return printf("%.3f\n", best * 1e9 / PAIRS) < 0;
}
