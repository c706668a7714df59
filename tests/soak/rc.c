/*
 * RC through the RDMA CM. In each exchange the client posts a Write, a Read of what it wrote, two
 * atomics and a Send at once, and the server answers with a Send. Some connections begin with
 * a burst, which uses their regions enough for them to become mapped.
 *
 * Neither end has a time limit once it is connected. A peer that lost power is found by empty
 * Writes.
 */
#include "worker.h"

enum {
	DEPTH = 256,
	MESSAGE_BITS = 16,
	PROBE_MS = 500,
	ACK_TIMEOUT = 13, /* 34 ms */
	LIFE_BITS = 9,
	ATOMICS = 2,
	BURST = 2500,     /* exchanges: only the server's Sends use the client's region */
	BURST_ONE_IN = 4, /* connections */
};

struct memory {
	uint64_t counter, fetched[ATOMICS];
	uint8_t written[PIECE_MAX], read[PIECE_MAX];
	uint8_t out[1 << MESSAGE_BITS], in[1 << MESSAGE_BITS];
};

struct greeting {
	uint64_t seed, memory;
	uint32_t rkey;
};

struct link {
	struct rdma_cm_id *id;
	struct memory *memory;
	struct ibv_mr *mr;
	int file; /* behind the memory, which the peer then maps too; or -1 */
	struct greeting peer;
	uint64_t random, count;
};

struct exchange {
	struct piece written, question, answer;
};

static struct exchange draw_exchange(struct link *link)
{
	struct exchange exchange;

	exchange.written = draw_piece(&link->random, PIECE_BITS);
	exchange.question = draw_piece(&link->random, MESSAGE_BITS);
	exchange.answer = draw_piece(&link->random, MESSAGE_BITS);
	return exchange;
}

static void expect_message(const struct link *link)
{
	CHECK(!rdma_post_recv(link->id, NULL, link->memory->in, sizeof(link->memory->in),
	                      link->mr));
}

static void open_link(struct link *link)
{
	const size_t size = sizeof(*link->memory);
	uint8_t timeout = ACK_TIMEOUT;

	link->file = link->random % 3 ? -1 : memfd_create("soak", 0);
	CHECK(link->file < 0 || !ftruncate(link->file, (off_t)size));
	link->memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE,
	             link->file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, link->file, 0);
	CHECK(link->memory != MAP_FAILED);
	CHECK(!rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	link->mr =
		ibv_reg_mr(link->id->pd, link->memory, size, ACCESS_ALL | IBV_ACCESS_REMOTE_ATOMIC);
	CHECK(link->mr);
	expect_message(link);
}

static void close_link(const struct link *link)
{
	rdma_disconnect(link->id);
	unequip(link->id);
	CHECK(!ibv_dereg_mr(link->mr) && !munmap(link->memory, sizeof(*link->memory)));
	CHECK(link->file < 0 || !close(link->file));
}

static bool greet(const struct link *link, struct heard *heard,
                  int (*call)(struct rdma_cm_id *id, struct rdma_conn_param *parameters))
{
	const struct greeting ours = { link->random, (uintptr_t)link->memory, link->mr->rkey };
	struct rdma_conn_param parameters = { .private_data = &ours,
		                              .private_data_len = sizeof(ours),
		                              .responder_resources = 4,
		                              .initiator_depth = 4,
		                              .retry_count = 7,
		                              .rnr_retry_count = 7 };

	return !call(link->id, &parameters) &&
	       await_event(link->id->channel, RDMA_CM_EVENT_ESTABLISHED, CONNECT_MS, heard);
}

static void post(const struct link *link, struct ibv_send_wr request, const void *bytes,
                 uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, size, link->mr->lkey };
	struct ibv_send_wr *bad;

	request.sg_list = &sge;
	request.num_sge = size > 0;
	CHECK_EQ(ibv_post_send(link->id->qp, &request, &bad), 0);
}

static void post_rdma(const struct link *link, enum ibv_wr_opcode opcode, const uint8_t *bytes,
                      uint32_t size, unsigned flags)
{
	const uint64_t target = link->peer.memory + offsetof(struct memory, written);

	post(link,
	     (struct ibv_send_wr){ .opcode = opcode,
	                           .send_flags = flags,
	                           .wr.rdma = { target, link->peer.rkey } },
	     bytes, size);
}

/* Each adds one to the counter, and is wrong if it runs twice. */
static void post_atomics(const struct link *link)
{
	const uint64_t counter = link->peer.memory + offsetof(struct memory, counter);
	struct ibv_send_wr request = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		                       .wr.atomic = { counter, 1, 0, link->peer.rkey } };

	post(link, request, &link->memory->fetched[0], sizeof(uint64_t));
	request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	request.wr.atomic.compare_add = link->count + 1;
	request.wr.atomic.swap = link->count + 2;
	post(link, request, &link->memory->fetched[1], sizeof(uint64_t));
}

static void post_message(const struct link *link, struct piece message)
{
	memcpy(link->memory->out, message.bytes, message.size);
	post(link, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED },
	     link->memory->out, message.size);
}

/*
 * Waits for the peer's message, and for the end of ours if we have sent one. The server's probes
 * are signalled, since it may wait for any length of time.
 */
static bool await_message(const struct link *link, struct piece expected, bool sent, unsigned probe)
{
	struct ibv_wc completion;

	for (bool received = false; sent || !received;) {
		if (!await_work(link->id, PROBE_MS, &completion)) {
			post_rdma(link, IBV_WR_RDMA_WRITE, NULL, 0, probe);
		} else if (completion.status != IBV_WC_SUCCESS) {
			return false;
		} else if (completion.opcode == IBV_WC_SEND) {
			sent = false;
		} else if (completion.opcode == IBV_WC_RECV) {
			check_number("a Send's length", completion.byte_len, expected.size);
			check_bytes("a Send", link->memory->in, expected);
			received = true;
		}
	}
	expect_message(link);
	return true;
}

static bool ask(struct link *link, void (*note)(uint64_t bytes))
{
	const struct exchange exchange = draw_exchange(link);
	const uint32_t size = exchange.written.size;
	struct memory *memory = link->memory;

	memcpy(memory->written, exchange.written.bytes, size);
	post_rdma(link, IBV_WR_RDMA_WRITE, memory->written, size, 0);
	post_rdma(link, IBV_WR_RDMA_READ, memory->read, size, 0);
	post_atomics(link);
	post_message(link, exchange.question);
	if (!await_message(link, exchange.answer, true, 0))
		return false;
	check_bytes("a Read", memory->read, exchange.written);
	for (size_t i = 0; i < ATOMICS; i++)
		check_number("an atomic's result", memory->fetched[i], link->count++);
	note(2 * size + exchange.question.size + exchange.answer.size);
	return true;
}

/* Its own or a peer's. */
static bool has_mapped_region(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char line[512];

	CHECK(maps);
	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, "softband-regions");
	CHECK(!fclose(maps));
	return found;
}

static bool burst(struct link *link)
{
	bool well = true;

	for (uint32_t left = BURST; well && left; left--)
		well = ask(link, count_exchange);
	tally->mapped += has_mapped_region();
	return well;
}

static bool converse(struct link *link, bool bursts, uint32_t exchanges)
{
	struct heard heard;

	CHECK(equip(link->id, DEPTH));
	open_link(link);
	bool well = greet(link, &heard, rdma_connect);

	if (well)
		memcpy(&link->peer, heard.data, sizeof(link->peer));
	if (well && bursts && link->file < 0)
		well = burst(link);
	while (well && exchanges--)
		well = ask(link, note_exchange);
	close_link(link);
	return well;
}

void rc_drive(struct job *job)
{
	struct rdma_event_channel *channel = new_channel();

	for (unsigned count = 0;; count++) {
		const bool bursts = count % BURST_ONE_IN == 0 && !tally->hurry;
		struct link link = { .id = new_id(channel, RDMA_PS_TCP),
			             .random = ~draw(&job->random) };
		const bool well = find_route(link.id, job) &&
		                  converse(&link, bursts, draw_size(&job->random, LIFE_BITS));

		CHECK(!rdma_destroy_id(link.id));
		if (!well)
			note_failure();
	}
}

static bool answer(struct link *link)
{
	const struct exchange exchange = draw_exchange(link);

	if (!await_message(link, exchange.question, link->count > 0, IBV_SEND_SIGNALED))
		return false;
	check_bytes("a Write", link->memory->written, exchange.written);
	check_number("the atomics' counter", link->memory->counter, link->count += ATOMICS);
	post_message(link, exchange.answer);
	return true;
}

static void *attend(void *argument)
{
	struct link *link = argument;
	struct rdma_event_channel *channel = link->id->channel;
	struct heard heard;

	if (equip(link->id, DEPTH)) {
		open_link(link);
		for (bool well = greet(link, &heard, rdma_accept); well;)
			well = answer(link);
		close_link(link);
	}
	CHECK(!rdma_destroy_id(link->id));
	rdma_destroy_event_channel(channel);
	free(link);
	return NULL;
}

void rc_serve(struct job *job)
{
	struct rdma_event_channel *channel = new_channel();
	struct heard heard;

	listen_at(new_id(channel, RDMA_PS_TCP), address_of("0.0.0.0", job->number), 64);
	for (;;) {
		if (!await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST, -1, &heard))
			continue;
		struct link *link = calloc(1, sizeof(*link));

		CHECK(link);
		link->id = heard.event.id;
		memcpy(&link->peer, heard.data, sizeof(link->peer));
		link->random = link->peer.seed;
		CHECK(!rdma_migrate_id(link->id, new_channel()));
		start_detached(attend, link);
	}
}
