#include "nbd/client.h"

#include "base/sys.h"

#include <stdlib.h>
#include <sys/socket.h>

enum {
	EXCHANGES_MAX = 128,
	BUFFERED_MAX = 16 << 20, /* the last request may go beyond it */
};

/* A request, from its arrival until its reply has been sent; or an answer in the handshake. */
struct exchange {
	struct nbd_client *client;
	struct nbd_request request;
	struct nbd_refusal refusal;
	struct nbd_operation operation;
	struct iovec header, payload; /* of the reply */
	struct list link;
	uint8_t bytes[];
};

static void complain(struct nbd_client *client, const char *why)
{
	if (!client->complained)
		client->complain(client, why);
	client->complained = true;
}

static void free_exchange(struct exchange *exchange)
{
	exchange->client->exchanges--;
	exchange->client->buffered -= exchange->operation.buffer_size;
	nbd_operation_release(&exchange->operation);
	free(exchange);
}

void nbd_client_end(struct nbd_client *client)
{
	client->session.phase = NBD_ENDED;
	if (client->receiving)
		free_exchange(client->receiving);
	client->receiving = NULL;
}

static void disconnect(struct nbd_client *client, const char *why)
{
	complain(client, why);
	nbd_client_end(client);
}

/* NULL if memory has run out, which ends the connection. */
static struct exchange *new_exchange(struct nbd_client *client, size_t header_room)
{
	struct exchange *exchange = calloc(1, sizeof(*exchange) + header_room);

	if (!exchange) {
		disconnect(client, "out of memory");
		return NULL;
	}
	exchange->client = client;
	client->exchanges++;
	return exchange;
}

static void queue_reply(struct exchange *exchange, size_t header_size)
{
	exchange->header = (struct iovec){ exchange->bytes, header_size };
	list_append(&exchange->client->replies, &exchange->link);
	exchange->client->wake(exchange->client);
}

static void reply(struct exchange *exchange)
{
	const struct nbd_request *request = &exchange->request;
	const struct nbd_refusal *refusal = &exchange->refusal;
	const bool structured = exchange->client->session.structured;
	size_t size;

	if (!refusal->error && request->type == NBD_CMD_READ)
		exchange->payload = (struct iovec){ exchange->operation.data, request->length };
	if (structured && refusal->error) {
		exchange->payload = (struct iovec){ (char *)refusal->why, strlen(refusal->why) };
		size = nbd_error_chunk_encode(request, refusal->error,
		                              (uint16_t)exchange->payload.iov_len, exchange->bytes);
	} else if (structured && request->type == NBD_CMD_READ) {
		size = nbd_data_chunk_encode(request, exchange->bytes);
	} else if (structured && request->type == NBD_CMD_BLOCK_STATUS) {
		size = nbd_status_chunk_encode(request, exchange->bytes);
	} else {
		size = nbd_simple_reply_encode(request, refusal->error, exchange->bytes);
	}
	queue_reply(exchange, size);
}

static enum nbd_error error_of(int result)
{
	switch (-result) {
	case EROFS:
		return NBD_EPERM;
	case ENOMEM:
		return NBD_ENOMEM;
	case ENOSPC:
		return NBD_ENOSPC;
	case EOPNOTSUPP:
		return NBD_ENOTSUP;
	default:
		return NBD_EIO;
	}
}

static void operation_done(struct nbd_operation *operation)
{
	struct exchange *exchange = container_of(operation, struct exchange, operation);

	if (unlikely(operation->result))
		exchange->refusal = (struct nbd_refusal){ error_of(operation->result),
			                                  "the disk gave an error, or is away" };
	/* Others are held meanwhile, and each further batch would take a timeout of its own. */
	if (unlikely(operation->result == -ETIMEDOUT) && exchange->client->hung_up)
		nbd_client_end(exchange->client);
	reply(exchange);
}

static void prepare(struct nbd_client *client, struct exchange *exchange)
{
	static const enum volume_verb VERBS[] = { [NBD_CMD_READ] = VOLUME_READ,
		                                  [NBD_CMD_WRITE] = VOLUME_WRITE,
		                                  [NBD_CMD_FLUSH] = VOLUME_FLUSH,
		                                  [NBD_CMD_TRIM] = VOLUME_TRIM,
		                                  [NBD_CMD_WRITE_ZEROES] = VOLUME_ZERO };
	const struct nbd_request *request = &exchange->request;
	struct nbd_operation *operation = &exchange->operation;

	exchange->refusal = nbd_session_check(&client->session, request);
	if (exchange->refusal.error || request->type == NBD_CMD_BLOCK_STATUS)
		return;
	*operation = (struct nbd_operation){ .verb = VERBS[request->type],
		                             .offset = request->offset,
		                             .length = request->length,
		                             .durable = request->flags & NBD_CMD_FLAG_FUA,
		                             .may_trim = !(request->flags & NBD_CMD_FLAG_NO_HOLE),
		                             .done = operation_done };
	if (!nbd_operation_prepare(client->disk, operation))
		exchange->refusal = (struct nbd_refusal){ NBD_ENOMEM, "out of memory" };
	client->buffered += operation->buffer_size;
}

static void start(struct exchange *exchange)
{
	if (exchange->refusal.error)
		complain(exchange->client, exchange->refusal.why);
	if (exchange->refusal.error || exchange->request.type == NBD_CMD_BLOCK_STATUS)
		reply(exchange);
	else
		nbd_operation_start(&exchange->operation);
}

/* NULL unless a write awaits data. That of a refused write is skipped. */
static uint8_t *place_for_data(const struct nbd_client *client)
{
	const struct exchange *write = client->receiving;

	return write && !write->refusal.error
	               ? write->operation.data + (write->request.length - client->missing)
	               : NULL;
}

static void count_data(struct nbd_client *client, size_t size)
{
	client->missing -= (uint32_t)size;
	if (client->missing)
		return;
	start(client->receiving);
	client->receiving = NULL;
}

/* A take_ function returns how many bytes it has used: none if it needs more. */
static size_t take_data(struct nbd_client *client, const uint8_t *bytes, size_t size)
{
	const size_t used = MIN(size, client->missing);
	uint8_t *place = place_for_data(client);

	if (place)
		memcpy(place, bytes, used);
	count_data(client, used);
	return used;
}

static size_t take_request(struct nbd_client *client, const uint8_t *bytes, size_t size)
{
	struct nbd_request request;

	if (size < NBD_REQUEST_SIZE)
		return 0;
	if (!nbd_request_decode(bytes, &request))
		disconnect(client, "a request has the wrong magic number");
	else if (request.type == NBD_CMD_DISC)
		nbd_client_end(client);
	struct exchange *exchange =
		client->session.phase == NBD_ENDED ? NULL : new_exchange(client, NBD_REPLY_MAX);

	if (!exchange)
		return 0;
	exchange->request = request;
	prepare(client, exchange);
	client->missing = request.type == NBD_CMD_WRITE ? request.length : 0;
	if (client->missing)
		client->receiving = exchange;
	else
		start(exchange);
	return NBD_REQUEST_SIZE;
}

static size_t take_option(struct nbd_client *client, const uint8_t *bytes, size_t size)
{
	struct nbd_option option;

	if (size < NBD_OPTION_SIZE)
		return 0;
	if (!nbd_option_decode(bytes, &option) ||
	    option.length > NBD_INPUT_SIZE - NBD_OPTION_SIZE) {
		disconnect(client, "an option has the wrong magic number, or is too long");
		return 0;
	}
	struct exchange *exchange = size - NBD_OPTION_SIZE < option.length
	                                    ? NULL
	                                    : new_exchange(client, NBD_ANSWER_MAX);

	if (!exchange)
		return 0;
	queue_reply(exchange, nbd_session_negotiate(&client->session, &option,
	                                            bytes + NBD_OPTION_SIZE, exchange->bytes));
	return NBD_OPTION_SIZE + option.length;
}

static size_t take_flags(struct nbd_client *client, const uint8_t *bytes, size_t size)
{
	if (size < NBD_CLIENT_FLAGS_SIZE)
		return 0;
	client->session.phase = NBD_NEGOTIATING;
	if (!nbd_client_flags_decode(bytes, &client->session.client_flags))
		disconnect(client, "the handshake has unknown flags");
	return NBD_CLIENT_FLAGS_SIZE;
}

bool nbd_client_wants_input(const struct nbd_client *client)
{
	const enum nbd_phase phase = client->session.phase;

	if (phase == NBD_ENDED || (phase == NBD_TRANSMITTING && client->held))
		return false;
	return client->receiving ||
	       (client->exchanges < EXCHANGES_MAX && client->buffered < BUFFERED_MAX);
}

static void take_input(struct nbd_client *client)
{
	while (client->input_start < client->input_end && nbd_client_wants_input(client)) {
		const uint8_t *bytes = client->input + client->input_start;
		const size_t size = client->input_end - client->input_start;
		const enum nbd_phase phase = client->session.phase;
		const size_t used = client->receiving           ? take_data(client, bytes, size)
		                    : phase == NBD_TRANSMITTING ? take_request(client, bytes, size)
		                    : phase == NBD_NEGOTIATING  ? take_option(client, bytes, size)
		                                                : take_flags(client, bytes, size);

		if (!used)
			break;
		client->input_start += used;
	}
}

/* The input has no whole message. So it has room, and is empty if a write awaits data. */
static void receive(struct nbd_client *client)
{
	const size_t kept = client->input_end - client->input_start;
	uint8_t *place = place_for_data(client);
	struct iovec parts[] = { { place, place ? client->missing : 0 },
		                 { client->input + kept, sizeof(client->input) - kept } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) };

	memmove(client->input, client->input + client->input_start, kept);
	const long result = sys(recvmsg, client->fd, &message, MSG_DONTWAIT);
	const size_t size = (size_t)MAX(result, 0), placed = MIN(size, parts[0].iov_len);

	client->input_start = 0;
	client->input_end = kept + size - placed;
	if (placed)
		count_data(client, placed);
	if (!size && result != -EAGAIN)
		nbd_client_end(client);
}

/* Frees the replies that `size` more bytes complete. */
static void count_sent(struct nbd_client *client, size_t size)
{
	client->sent += size;
	list_for_each(struct exchange, exchange, &client->replies, link) {
		const size_t whole = exchange->header.iov_len + exchange->payload.iov_len;

		if (client->sent < whole)
			break;
		client->sent -= whole;
		list_remove(&exchange->link);
		free_exchange(exchange);
	}
}

static void drop_replies(struct nbd_client *client)
{
	list_for_each(struct exchange, exchange, &client->replies, link)
		free_exchange(exchange);
	list_init(&client->replies);
}

static struct iovec skip_part(struct iovec part, size_t *skip)
{
	const size_t skipped = MIN(*skip, part.iov_len);

	*skip -= skipped;
	return skipped ? (struct iovec){ (char *)part.iov_base + skipped, part.iov_len - skipped }
	               : part;
}

static void send_replies(struct nbd_client *client)
{
	struct iovec parts[2 * EXCHANGES_MAX];
	struct msghdr message = { .msg_iov = parts };
	size_t skip = client->sent;

	list_for_each(const struct exchange, exchange, &client->replies, link) {
		parts[message.msg_iovlen++] = skip_part(exchange->header, &skip);
		parts[message.msg_iovlen++] = skip_part(exchange->payload, &skip);
	}
	const long result = sys(sendmsg, client->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (result >= 0) {
		count_sent(client, (size_t)result);
	} else if (result != -EAGAIN) {
		client->write_shut = true;
		sys(shutdown, client->fd, SHUT_WR);
	}
}

void nbd_client_serve(struct nbd_client *client, bool readable)
{
	if (nbd_client_has_output(client) && !client->write_shut)
		send_replies(client);
	if (client->write_shut)
		drop_replies(client);
	take_input(client);
	if (readable && nbd_client_wants_input(client)) {
		receive(client);
		take_input(client);
	}
}

void nbd_client_open(struct nbd_client *client)
{
	client->session.disk = client->disk;
	list_init(&client->replies);
	struct exchange *greeting = new_exchange(client, NBD_GREETING_SIZE);

	if (greeting)
		queue_reply(greeting, nbd_greeting_encode(greeting->bytes));
}

void nbd_client_close(struct nbd_client *client)
{
	nbd_client_end(client);
	drop_replies(client);
}
