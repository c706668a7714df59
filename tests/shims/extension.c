/* Stands for a Python extension module: a library that uses verbs and the RDMA CM when it is asked.
 */
#include "../programs/common.h"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT int count_devices(void);
EXPORT int move_data(void);

int count_devices(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (devices)
		ibv_free_device_list(devices);
	return count;
}

static void resolve_route(void)
{
	struct rdma_cm_id *id;
	struct addrinfo *peer;
	struct ibv_device_attr device;

	CHECK_EQ(getaddrinfo("n2", "7174", NULL, &peer), 0);
	CHECK_EQ(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_resolve_addr(id, NULL, peer->ai_addr, 2000), 0);
	CHECK_EQ(rdma_resolve_route(id, 2000), 0);
	CHECK_EQ(ibv_query_device(id->verbs, &device), 0);
	CHECK_EQ(device.phys_port_cnt, 1);
	CHECK_EQ(rdma_destroy_id(id), 0);
	freeaddrinfo(peer);
}

static void close_end(const struct end *end)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		end->context, &(struct ibv_cq_init_attr_ex){ .cqe = 1, .channel = end->channel });

	CHECK(cq);
	CHECK_EQ(ibv_destroy_qp(end->qp), 0);
	CHECK_EQ(ibv_destroy_cq(end->cq), 0);
	CHECK_EQ(ibv_destroy_comp_channel(end->channel), EBUSY);
	CHECK_EQ(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
	CHECK_EQ(ibv_destroy_comp_channel(end->channel), 0);
	CHECK_EQ(ibv_dereg_mr(end->mr), 0);
	CHECK_EQ(ibv_dealloc_pd(end->pd), 0);
	CHECK_EQ(ibv_close_device(end->context), 0);
}

/* Returns the path MTU that the QPs had. */
int move_data(void)
{
	const uint32_t length = 10000;
	struct end ends[2];

	for (int i = 0; i < 2; i++) {
		end_init(&ends[i]);
		ends[i].options.with_channel = true;
		end_open(&ends[i]);
	}
	end_join(&ends[0], end_address(&ends[1]));
	end_join(&ends[1], end_address(&ends[0]));
	pattern_fill(ends[0].buffer, length, 1);
	post_send(&ends[0], IBV_WR_RDMA_WRITE, 0, length);
	expect_completion(ends[0].cq, IBV_WC_SUCCESS);
	pattern_check(ends[1].buffer, length, 1);
	const int mtu = 128 << qp_attributes(ends[0].qp).path_mtu;

	close_end(&ends[0]);
	close_end(&ends[1]);
	resolve_route();
	return mtu;
}
