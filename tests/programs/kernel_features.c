/* What softband does with a newer system call where there is one, and must also do without. */
#include "common.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

enum {
	PAGES = 4
};

static bool registers(struct ibv_pd *pd, void *start, size_t size, int access)
{
	struct ibv_mr *region = ibv_reg_mr(pd, start, size, access);

	CHECK(region ? !ibv_dereg_mr(region) : errno == EFAULT);
	return region;
}

static void registration_checks_each_page(struct ibv_pd *pd)
{
	const size_t page = (size_t)getpagesize(), size = PAGES * page;
	const int file = memfd_create("pages", 0);
	uint8_t resident[PAGES];

	CHECK(!ftruncate(file, (off_t)size));
	uint8_t *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	uint8_t *last = pages + size - page;

	pages[page] = 7;
	CHECK(registers(pd, pages + 1, size - page, IBV_ACCESS_LOCAL_WRITE));
	CHECK(!mincore(pages, size, resident) && !memcmp(resident, "\1\1\1\1", PAGES));
	CHECK(pages[0] == 0 && pages[page] == 7);

	CHECK(!mprotect(last, page, PROT_READ));
	CHECK(registers(pd, pages, size, 0) && !registers(pd, pages, size, IBV_ACCESS_LOCAL_WRITE));
	CHECK(!ftruncate(file, (off_t)(size - page)) && !registers(pd, pages, size, 0));
	CHECK(!ftruncate(file, (off_t)size) && !mprotect(last, page, PROT_NONE));
	CHECK(!registers(pd, pages, size, 0) && registers(pd, pages, size - page, 0));
	CHECK(!munmap(last, page) && !registers(pd, pages + 1, size - page, 0));
}

static void a_destroyed_qp_takes_its_event_along(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_srq *srq =
		ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
	struct ibv_qp_init_attr shape = { .send_cq = cq,
		                          .recv_cq = cq,
		                          .srq = srq,
		                          .cap.max_send_wr = 1,
		                          .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(pd, &shape);
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct pollfd events = { .fd = pd->context->async_fd, .events = POLLIN };

	CHECK(qp &&
	      !ibv_modify_qp(qp, &state,
	                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	state.qp_state = IBV_QPS_ERR;
	CHECK(!ibv_modify_qp(qp, &state, IBV_QP_STATE) && poll(&events, 1, -1) == 1);
	CHECK(!ibv_destroy_qp(qp) && poll(&events, 1, 0) == 0);
}

static void closefrom_reaches_the_last_descriptor(void)
{
	const int high = fcntl(STDERR_FILENO, F_DUPFD, 1000);

	closefrom(high - 1);
	CHECK(high > 0 && fcntl(high, F_GETFD) < 0);
}

int main(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(open_first_device());

	registration_checks_each_page(pd);
	a_destroyed_qp_takes_its_event_along(pd);
	closefrom_reaches_the_last_descriptor();
	return 0;
}
