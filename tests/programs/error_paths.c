/*
 * error_paths server|client [BUG]: a client sends numbered messages to n2, and has a second
 * connection to fail over to. Without a BUG it handles every failure. Each BUG needs one to show:
 *
 *   unchecked       the result of ibv_reg_mr is not checked
 *   double-free     a failure frees a buffer, and the clean-up frees it again
 *   endless-retry   the client never stops trying to connect
 *   endless-poll    the client polls for a successful completion, and ignores a failed one
 *   lost-message    after failing over, the client does not repeat the message that failed
 *   slow-retry      no fault: the client only waits long between its attempts
 */
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	LINKS = 2,
	MESSAGES = 5,
	CONNECT_ATTEMPTS = 3,
	RESOLVE_MSEC = 2000,
};

struct link {
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint32_t *volatile numbers;
	uint32_t key;
};

static const char *bug = "";
static struct rdma_event_channel *events;
static struct link links[LINKS];

static bool has_bug(const char *name)
{
	return strcmp(bug, name) == 0;
}

static __attribute__((noinline)) void close_link(struct link *link)
{
	if (link->id && link->id->qp)
		rdma_destroy_qp(link->id);
	if (link->mr)
		ibv_dereg_mr(link->mr);
	free(link->numbers); /* NOLINT(clang-analyzer-unix.Malloc): that is the bug */
	if (link->cq)
		ibv_destroy_cq(link->cq);
	if (link->channel)
		ibv_destroy_comp_channel(link->channel);
	if (link->pd)
		ibv_dealloc_pd(link->pd);
	if (link->id)
		rdma_destroy_id(link->id);
	*link = (struct link){ 0 };
}

static __attribute__((noinline)) bool register_numbers(struct link *link)
{
	if (!(link->numbers = calloc(MESSAGES, sizeof(uint32_t))))
		return false;
	link->mr = ibv_reg_mr(link->pd, link->numbers, MESSAGES * sizeof(uint32_t),
	                      IBV_ACCESS_LOCAL_WRITE);
	if (!has_bug("unchecked") && !link->mr)
		return false;
	link->key = link->mr->lkey;
	return true;
}

static bool open_link(struct link *link)
{
	struct ibv_context *device = link->id->verbs;
	struct ibv_qp_init_attr attr = { .cap = { MESSAGES, MESSAGES, 1, 1, 0 },
		                         .qp_type = IBV_QPT_RC,
		                         .sq_sig_all = true };

	if (!(link->pd = ibv_alloc_pd(device)) || !register_numbers(link))
		return false;
	if ((link->channel = ibv_create_comp_channel(device)) &&
	    (link->cq = ibv_create_cq(device, 2 * MESSAGES, NULL, link->channel, 0))) {
		attr.send_cq = attr.recv_cq = link->cq;
		if (rdma_create_qp(link->id, link->pd, &attr) == 0)
			return true;
	}
	if (has_bug("double-free"))
		free(link->numbers);
	return false;
}

/* Negative if there is none. `id` may be NULL. */
static int next_event(struct rdma_cm_id **id)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(events, &event))
		return -1;
	const int kind = event->event;

	if (id)
		*id = event->id;
	rdma_ack_cm_event(event);
	return kind;
}

static struct ibv_sge slot(const struct link *link, uint64_t index)
{
	return (struct ibv_sge){ (uintptr_t)&link->numbers[index], sizeof(uint32_t), link->key };
}

static bool try_to_connect(struct link *link, struct sockaddr *server)
{
	struct rdma_conn_param terms = { .retry_count = 7, .rnr_retry_count = 7 };

	return rdma_create_id(events, &link->id, NULL, RDMA_PS_TCP) == 0 &&
	       rdma_resolve_addr(link->id, NULL, server, RESOLVE_MSEC) == 0 &&
	       next_event(NULL) == RDMA_CM_EVENT_ADDR_RESOLVED &&
	       rdma_resolve_route(link->id, RESOLVE_MSEC) == 0 &&
	       next_event(NULL) == RDMA_CM_EVENT_ROUTE_RESOLVED && open_link(link) &&
	       rdma_connect(link->id, &terms) == 0 && next_event(NULL) == RDMA_CM_EVENT_ESTABLISHED;
}

static __attribute__((noinline)) bool connect_link(struct link *link, struct sockaddr *server)
{
	for (int attempt = 0; attempt < CONNECT_ATTEMPTS || has_bug("endless-retry"); attempt++) {
		if (try_to_connect(link, server))
			return true;
		close_link(link);
		usleep(has_bug("slow-retry") ? 700000 : 50000);
	}
	return false;
}

static __attribute__((noinline)) bool send_number(struct link *link, uint32_t number)
{
	struct ibv_sge range = slot(link, number);
	struct ibv_send_wr request = { .sg_list = &range, .num_sge = 1, .opcode = IBV_WR_SEND },
			   *bad;
	const bool ignores_errors = has_bug("endless-poll");
	struct ibv_wc completion;
	int count;

	link->numbers[number] = number;
	if (ibv_post_send(link->id->qp, &request, &bad))
		return false;
	while ((count = ibv_poll_cq(link->cq, 1, &completion)) == 0 ||
	       (ignores_errors && completion.status))
		continue;
	return count == 1 && completion.status == IBV_WC_SUCCESS;
}

/* The server disconnects once it has every message. */
static bool run_client(struct sockaddr *server)
{
	struct link *link = links;

	for (size_t i = 0; i < LINKS; i++)
		if (!connect_link(&links[i], server))
			return false;
	for (uint32_t number = 0; number < MESSAGES;) {
		const bool sent = send_number(link, number);

		if (!sent && ++link == links + LINKS)
			return false;
		number += sent || has_bug("lost-message");
	}
	return next_event(NULL) == RDMA_CM_EVENT_DISCONNECTED;
}

static bool accept_link(struct link *link)
{
	if (!open_link(link))
		return false;
	for (uint64_t i = 0; i < MESSAGES; i++) {
		struct ibv_sge range = slot(link, i);
		struct ibv_recv_wr request = { .wr_id = i, .sg_list = &range, .num_sge = 1 }, *bad;

		if (ibv_post_recv(link->id->qp, &request, &bad))
			return false;
	}
	return ibv_req_notify_cq(link->cq, 0) == 0 &&
	       rdma_accept(link->id, &(struct rdma_conn_param){ .rnr_retry_count = 7 }) == 0;
}

/* Returns a bit for each number that has come. */
static unsigned take_numbers(struct link *link)
{
	struct ibv_wc completion;
	unsigned numbers = 0;
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(link->channel, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(link->cq, 0);
	while (ibv_poll_cq(link->cq, 1, &completion) == 1)
		if (completion.status == IBV_WC_SUCCESS)
			numbers |= 1U << link->numbers[completion.wr_id];
	return numbers;
}

static __attribute__((noinline)) bool receive_all(void)
{
	struct pollfd watched[LINKS + 1] = { [LINKS] = { events->fd, POLLIN, 0 } };

	for (size_t i = 0; i < LINKS; i++)
		watched[i] = (struct pollfd){ links[i].channel->fd, POLLIN, 0 };
	for (unsigned numbers = 0; numbers != (1U << MESSAGES) - 1;) {
		if (poll(watched, LINKS + 1, -1) < 0 || watched[LINKS].revents)
			return false;
		for (size_t i = 0; i < LINKS; i++)
			numbers |= watched[i].revents ? take_numbers(&links[i]) : 0;
	}
	return true;
}

static bool run_server(struct sockaddr *address)
{
	struct rdma_cm_id *listener, *id;

	if (rdma_create_id(events, &listener, NULL, RDMA_PS_TCP))
		return false;
	bool good = rdma_bind_addr(listener, address) == 0 && rdma_listen(listener, LINKS) == 0;

	for (size_t accepted = 0, established = 0; good && established < LINKS;) {
		const int event = next_event(&id);

		if (event == RDMA_CM_EVENT_CONNECT_REQUEST && accepted < LINKS) {
			links[accepted].id = id;
			good = accept_link(&links[accepted++]);
		} else {
			good = event == RDMA_CM_EVENT_ESTABLISHED;
			established++;
		}
	}
	rdma_destroy_id(listener);
	return good && receive_all();
}

int main(int argc, char **argv)
{
	struct addrinfo *address;

	bug = argc > 2 ? argv[2] : "";
	if (argc < 2 || getaddrinfo("n2", "7174", NULL, &address) ||
	    !(events = rdma_create_event_channel()))
		return EXIT_FAILURE;
	const bool good = (strcmp(argv[1], "server") ? run_client : run_server)(address->ai_addr);

	for (size_t i = 0; i < LINKS; i++)
		close_link(&links[i]);
	rdma_destroy_event_channel(events);
	freeaddrinfo(address);
	return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
