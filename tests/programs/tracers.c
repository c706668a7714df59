/* Registers memory in steps, and marks each by a prctl, for strace to show beside ours. */
#include "common.h"

#include <sys/prctl.h>

static void mark(const char *step)
{
	CHECK(!prctl(PR_SET_NAME, step));
}

int main(void)
{
	static uint8_t bytes[64];
	struct ibv_pd *pd = ibv_alloc_pd(open_first_device());

	mark("source");
	CHECK(ibv_reg_mr(pd, bytes, sizeof(bytes), 0));
	mark("target");
	struct ibv_mr *first = ibv_reg_mr(pd, bytes, sizeof(bytes), ACCESS_ALL);
	struct ibv_mr *second = ibv_reg_mr(pd, bytes, sizeof(bytes), ACCESS_ALL);

	CHECK(first && second && !ibv_dereg_mr(first));
	mark("last");
	CHECK(!ibv_dereg_mr(second));
	mark("own");
	prctl(PR_SET_PTRACER, 1);
	CHECK(!ibv_dereg_mr(ibv_reg_mr(pd, bytes, sizeof(bytes), ACCESS_ALL)));
	prctl(PR_SET_PTRACER, 0);
	mark("exec");
	CHECK(ibv_reg_mr(pd, bytes, sizeof(bytes), ACCESS_ALL));
	execl("/nonexistent", "x", NULL);
	return execlp("true", "true", NULL);
}
