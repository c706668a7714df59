/*
 * `hot_plug ADDRESS`: a server that outlives its adapter. It runs `softband fault` itself, and is
 * its own client, so that each step follows the last.
 */
#include "cm_common.h"

struct service {
	struct rdma_cm_id *listener, *client, *server;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint64_t words[2];
};

static void fault(const char *action, const char *address)
{
	char command[128];

	snprintf(command, sizeof(command), "softband fault %s %s", action, address);
	CHECK_EQ(system(command), 0); /* NOLINT(cert-env33-c) */
}

static int count_devices(void)
{
	int count = -1;
	struct ibv_device **devices = ibv_get_device_list(&count);

	CHECK(devices);
	ibv_free_device_list(devices);
	return count;
}

static void make_qp(struct service *service, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .send_cq = service->cq,
		                         .recv_cq = service->cq,
		                         .cap = { 4, 4, 1, 1, 0 },
		                         .qp_type = IBV_QPT_RC };

	CHECK_EQ(rdma_create_qp(id, NULL, &attr), 0);
}

static int send_word(struct service *service)
{
	struct ibv_sge sge = { (uintptr_t)&service->words[0], 8, service->mr->lkey };
	struct ibv_send_wr request = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	return ibv_post_send(service->client->qp, &request, &bad);
}

static int post_word(struct service *service)
{
	struct ibv_sge sge = { (uintptr_t)&service->words[1], 8, service->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	return ibv_post_recv(service->server->qp, &request, &bad);
}

static void start(struct service *service, struct rdma_event_channel *channel,
                  union address address)
{
	service->listener = listen_at(new_id(channel, RDMA_PS_TCP), address, 4);
	struct ibv_context *context = service->listener->verbs;

	CHECK(service->completions = ibv_create_comp_channel(context));
	CHECK(service->cq = ibv_create_cq(context, 16, NULL, service->completions, 0));
	CHECK(service->mr = ibv_reg_mr(service->listener->pd, service->words,
	                               sizeof(service->words), IBV_ACCESS_LOCAL_WRITE));
	service->client = resolve(new_id(channel, RDMA_PS_TCP), address);
	make_qp(service, service->client);
	CHECK_EQ(rdma_connect(service->client, NULL), 0);
	service->server = expect_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0).event.id;
	make_qp(service, service->server);
	CHECK_EQ(rdma_accept(service->server, NULL), 0);
	expect_event(channel, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_event(channel, RDMA_CM_EVENT_ESTABLISHED, 0);

	service->words[0] = (uintptr_t)service;
	CHECK_EQ(post_word(service) ?: post_word(service) ?: send_word(service), 0);
	expect_completion(service->cq, IBV_WC_SUCCESS);
	CHECK_EQ(service->words[1], service->words[0]);
}

static void check_dead(struct service *service)
{
	struct ibv_context *context = service->listener->verbs;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_port_attr port;
	struct ibv_device_attr device;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	struct ibv_wc completion;
	void *cookie;

	CHECK_EQ(ibv_query_port(context, 1, &port), EIO);
	CHECK_EQ(ibv_query_device(context, &device), EIO);
	CHECK(!ibv_alloc_pd(context) && errno == EIO);
	CHECK(!ibv_create_comp_channel(context) && errno == EIO);
	CHECK_EQ(ibv_modify_qp(service->client->qp, &attr, IBV_QP_STATE), EIO);
	CHECK_EQ(send_word(service), EIO);
	CHECK_EQ(post_word(service), EIO);
	CHECK_FAILS(ibv_get_async_event(context, &event), EIO);
	CHECK_FAILS(ibv_get_cq_event(service->completions, &cq, &cookie), EIO);
	CHECK_FAILS(rdma_listen(service->listener, 4), ENXIO);
	/* The receive that was still posted is not flushed. */
	CHECK_EQ(ibv_poll_cq(service->cq, 1, &completion), 0);
}

static void stop(struct service *service)
{
	CHECK_EQ(ibv_destroy_qp(service->client->qp) ?: ibv_destroy_qp(service->server->qp), 0);
	service->client->qp = service->server->qp = NULL;
	CHECK_EQ(ibv_dereg_mr(service->mr) ?: ibv_destroy_cq(service->cq), 0);
	CHECK_EQ(ibv_destroy_comp_channel(service->completions), 0);
	CHECK_EQ(rdma_destroy_id(service->client) ?: rdma_destroy_id(service->server), 0);
	CHECK_EQ(rdma_destroy_id(service->listener), 0);
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 2);
	union address address = address_of(argv[1], SERVICE);
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *wildcard = new_id(channel, RDMA_PS_TCP);
	const int devices = count_devices();
	struct service services[3] = { 0 };

	listen_at(wildcard, address_of("0.0.0.0", SERVICE + 1), 4);
	start(&services[0], channel, address);
	for (struct service *service = services; service < services + 2; service++) {
		struct rdma_cm_id *early = new_id(channel, RDMA_PS_TCP);
		struct ibv_async_event event;

		fault("unplug", argv[1]);
		for (int ids = 0; ids < 3; ids++)
			CHECK(expect_event(channel, RDMA_CM_EVENT_DEVICE_REMOVAL, 0).event.id !=
			      wildcard);
		CHECK_EQ(ibv_get_async_event(service->listener->verbs, &event), 0);
		CHECK_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
		ibv_ack_async_event(&event);
		CHECK_EQ(count_devices(), devices - 1);
		CHECK_FAILS(rdma_bind_addr(early, &address.any), EADDRNOTAVAIL);
		CHECK_EQ(rdma_destroy_id(early), 0);
		check_dead(service);

		fault("plug", argv[1]);
		CHECK_EQ(count_devices(), devices);
		start(service + 1, channel, address);
		check_dead(service);
		stop(service);
	}
	stop(&services[2]);
	CHECK(!is_readable(channel, 0));
	CHECK_EQ(rdma_destroy_id(wildcard), 0);
	rdma_destroy_event_channel(channel);
	return 0;
}
