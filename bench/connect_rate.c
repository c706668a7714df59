/*
 * How many times a second one client can connect, have one byte echoed, and disconnect.
 *
 *   connect_rate [-e] serve PORT                     through librdmacm; ends with its client
 *   connect_rate [-e] connect HOST PORT [SECONDS]
 *   connect_rate tcp [SECONDS]                       both ends, over loopback TCP
 *
 * The last two print one line, such as "21450 connections/s", after SECONDS (default 2).
 * Every connection has a new ID and a new QP on both sides; the PD, CQ and region are kept.
 * Both sides block for connection events. They poll for completions, or with -e block for them.
 */
#include "../tests/programs/seconds.h"

#include <err.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition)                                                                            \
	do {                                                                                       \
		if (!(condition))                                                                  \
			err(1, "%s", #condition);                                                  \
	} while (0)

enum {
	MORE = 'm',
	LAST = 'l', /* the byte that ends the server */
	RESOLVE_MS = 2000,
};

struct endpoint {
	bool blocking;
	struct addrinfo *address;
	struct rdma_event_channel *events;
	struct ibv_comp_channel *completions;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char byte;
};

/* The first round also opens the device, so it is not counted. */
static void measure(void (*round)(struct endpoint *, char), struct endpoint *end, double seconds)
{
	round(end, MORE);
	const double start = seconds_now();
	double elapsed;
	long count = 0;

	do {
		round(end, MORE);
		count++;
	} while ((elapsed = seconds_now() - start) < seconds);
	round(end, LAST);
	printf("%.0f connections/s\n", (double)count / elapsed);
}

static struct addrinfo *look_up(const char *host, const char *port)
{
	const struct addrinfo hints = { .ai_family = AF_INET,
		                        .ai_socktype = SOCK_STREAM,
		                        .ai_flags = AI_PASSIVE };
	struct addrinfo *found;
	const int problem = getaddrinfo(host, port, &hints, &found);

	if (problem)
		errx(1, "%s:%s: %s", host ? host : "*", port, gai_strerror(problem));
	return found;
}

static void open_device(struct endpoint *end, struct ibv_context *device)
{
	MUST(end->pd = ibv_alloc_pd(device));
	MUST(!end->blocking || (end->completions = ibv_create_comp_channel(device)));
	MUST(end->cq = ibv_create_cq(device, 16, NULL, end->completions, 0));
	MUST(!end->blocking || !ibv_req_notify_cq(end->cq, 0));
	MUST(end->mr = ibv_reg_mr(end->pd, &end->byte, 1, IBV_ACCESS_LOCAL_WRITE));
}

static void create_qp(struct endpoint *end, struct rdma_cm_id *id)
{
	if (!end->pd)
		open_device(end, id->verbs);
	struct ibv_qp_init_attr attr = { .send_cq = end->cq,
		                         .recv_cq = end->cq,
		                         .cap = { 1, 1, 1, 1, 1 },
		                         .qp_type = IBV_QPT_RC };
	struct ibv_sge room = { (uintptr_t)&end->byte, 1, end->mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &room, .num_sge = 1 }, *bad;

	MUST(!rdma_create_qp(id, end->pd, &attr));
	MUST(!ibv_post_recv(id->qp, &receive, &bad));
}

static void send_byte(struct rdma_cm_id *id, char byte)
{
	struct ibv_sge data = { (uintptr_t)&byte, 1, 0 };
	struct ibv_send_wr *bad, send = {
		.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE
	};

	MUST(!ibv_post_send(id->qp, &send, &bad));
}

static void await_completion_event(struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	MUST(!ibv_get_cq_event(end->completions, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	MUST(!ibv_req_notify_cq(cq, 0));
}

static char receive_byte(struct endpoint *end)
{
	struct ibv_wc completion;
	int count;

	MUST(end->cq);
	while ((count = ibv_poll_cq(end->cq, 1, &completion)) == 0)
		if (end->blocking)
			await_completion_event(end);
	MUST(count == 1);
	if (completion.status != IBV_WC_SUCCESS)
		errx(1, "completion: %s", ibv_wc_status_str(completion.status));
	return end->byte;
}

static struct rdma_cm_event next_event(struct endpoint *end)
{
	struct rdma_cm_event *event;

	MUST(!rdma_get_cm_event(end->events, &event));
	const struct rdma_cm_event copy = *event;

	rdma_ack_cm_event(event);
	return copy;
}

static void unexpected(struct rdma_cm_event event)
{
	errx(1, "unexpected %s, status %d", rdma_event_str(event.event), event.status);
}

static void expect(struct endpoint *end, enum rdma_cm_event_type type)
{
	const struct rdma_cm_event event = next_event(end);

	if (event.event != type)
		unexpected(event);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	MUST(!rdma_destroy_id(id));
}

static void rdma_round(struct endpoint *end, char byte)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(end->events, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, end->address->ai_addr, RESOLVE_MS));
	expect(end, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, RESOLVE_MS));
	expect(end, RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_qp(end, id);
	MUST(!rdma_connect(id, &param));
	expect(end, RDMA_CM_EVENT_ESTABLISHED);
	end->byte = 0;
	send_byte(id, byte);
	MUST(receive_byte(end) == byte);
	MUST(!rdma_disconnect(id));
	expect(end, RDMA_CM_EVENT_DISCONNECTED);
	destroy(id);
}

/* False after the last connection. */
static bool serve_event(struct endpoint *end, struct rdma_cm_event event)
{
	switch (event.event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		create_qp(end, event.id);
		MUST(!rdma_accept(event.id, NULL));
		return true;
	case RDMA_CM_EVENT_ESTABLISHED:
		send_byte(event.id, receive_byte(end));
		return true;
	case RDMA_CM_EVENT_DISCONNECTED:
		MUST(!rdma_disconnect(event.id));
		destroy(event.id);
		return end->byte != LAST;
	default:
		unexpected(event);
		return false;
	}
}

static void rdma_serve(struct endpoint *end)
{
	struct rdma_cm_id *listener;

	MUST(!rdma_create_id(end->events, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, end->address->ai_addr));
	MUST(!rdma_listen(listener, 0));
	while (serve_event(end, next_event(end)))
		continue;
}

static void tcp_round(struct endpoint *end, char byte)
{
	const int fd = socket(AF_INET, SOCK_STREAM, 0);

	MUST(!connect(fd, end->address->ai_addr, end->address->ai_addrlen));
	MUST(write(fd, &byte, 1) == 1);
	MUST(read(fd, &end->byte, 1) == 1 && end->byte == byte);
	close(fd);
}

static void tcp_serve(int listener)
{
	for (char byte = MORE, more; byte != LAST;) {
		const int fd = accept(listener, NULL, NULL);

		MUST(read(fd, &byte, 1) == 1);
		MUST(write(fd, &byte, 1) == 1);
		MUST(read(fd, &more, 1) == 0);
		close(fd);
	}
}

static void tcp_measure(double seconds)
{
	struct endpoint end = { .address = look_up("127.0.0.1", "0") };
	const int listener = socket(AF_INET, SOCK_STREAM, 0);

	MUST(!bind(listener, end.address->ai_addr, end.address->ai_addrlen));
	MUST(!getsockname(listener, end.address->ai_addr, &end.address->ai_addrlen));
	MUST(!listen(listener, 16));
	const pid_t server = fork();

	MUST(server >= 0);
	if (server == 0) {
		tcp_serve(listener);
		exit(0);
	}
	measure(tcp_round, &end, seconds);
	waitpid(server, NULL, 0);
}

static _Noreturn void usage(void)
{
	errx(2, "usage: [-e] serve PORT | [-e] connect HOST PORT [SECONDS] | tcp [SECONDS]");
}

static double duration(const char *text)
{
	const double seconds = text ? strtod(text, NULL) : 2;

	if (!(seconds > 0))
		usage();
	return seconds;
}

int main(int argc, char **argv)
{
	struct endpoint end = { .blocking = argc > 1 && strcmp(argv[1], "-e") == 0 };
	char **words = argv + 1 + end.blocking;
	const int count = argc - 1 - end.blocking;

	if (count == 2 && strcmp(words[0], "serve") == 0) {
		end.address = look_up(NULL, words[1]);
		MUST(end.events = rdma_create_event_channel());
		rdma_serve(&end);
	} else if ((count == 3 || count == 4) && strcmp(words[0], "connect") == 0) {
		end.address = look_up(words[1], words[2]);
		MUST(end.events = rdma_create_event_channel());
		measure(rdma_round, &end, duration(words[3]));
	} else if ((count == 1 || count == 2) && strcmp(words[0], "tcp") == 0) {
		tcp_measure(duration(words[1]));
	} else {
		usage();
	}
	return 0;
}
