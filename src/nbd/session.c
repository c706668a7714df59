/* There is one export, which answers to any name. */
#include "nbd/session.h"

enum {
	PREFERRED_SIZE = 4096
};

static struct nbd_export export_of(const struct nbd_session *session)
{
	const struct nbd_disk *disk = session->disk;
	const uint16_t writing = NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_WRITE_ZEROES |
	                         (disk->can_trim ? NBD_FLAG_SEND_TRIM : 0);

	return (struct nbd_export){
		.size = disk->size,
		.flags = NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_CAN_MULTI_CONN |
		         (disk->read_only ? NBD_FLAG_READ_ONLY : writing) |
		         (session->structured ? NBD_FLAG_SEND_DF : 0),
		.block_min = 1,
		.block_preferred = MAX(disk->block_size, PREFERRED_SIZE),
		.payload_max = NBD_PAYLOAD_MAX,
	};
}

/* An answer_ function returns the type of the last reply, and adds those before it to `size`. */
static uint32_t answer_info(struct nbd_session *session, const struct nbd_option *option,
                            const uint8_t *data, uint8_t *answer, size_t *size)
{
	const struct nbd_export export = export_of(session);
	struct nbd_query query;

	if (!nbd_query_decode(option, data, &query))
		return NBD_REP_ERR_INVALID;
	*size = nbd_info_replies_encode(option->type, &export, &query, answer);
	if (option->type == NBD_OPT_GO)
		session->phase = NBD_TRANSMITTING;
	return NBD_REP_ACK;
}

static uint32_t answer_contexts(struct nbd_session *session, const struct nbd_option *option,
                                const uint8_t *data, uint8_t *answer, size_t *size)
{
	const bool sets = option->type == NBD_OPT_SET_META_CONTEXT;
	struct nbd_query query;
	const bool valid = nbd_query_decode(option, data, &query) && (session->structured || !sets);
	const bool matches =
		valid && (query.wants_allocation || (!sets && (query.wants_base || !query.count)));

	if (sets)
		session->has_allocation = matches;
	if (matches)
		*size = nbd_context_reply_encode(option->type, answer);
	return valid ? NBD_REP_ACK : NBD_REP_ERR_INVALID;
}

static uint32_t answer_option(struct nbd_session *session, const struct nbd_option *option,
                              const uint8_t *data, uint8_t *answer, size_t *size)
{
	switch (option->type) {
	case NBD_OPT_ABORT:
		session->phase = NBD_ENDED;
		return NBD_REP_ACK;
	case NBD_OPT_LIST:
		if (option->length)
			return NBD_REP_ERR_INVALID;
		*size = nbd_server_reply_encode(answer);
		return NBD_REP_ACK;
	case NBD_OPT_STRUCTURED_REPLY:
		if (option->length)
			return NBD_REP_ERR_INVALID;
		session->structured = true;
		return NBD_REP_ACK;
	case NBD_OPT_INFO:
	case NBD_OPT_GO:
		return answer_info(session, option, data, answer, size);
	case NBD_OPT_LIST_META_CONTEXT:
	case NBD_OPT_SET_META_CONTEXT:
		return answer_contexts(session, option, data, answer, size);
	default:
		return NBD_REP_ERR_UNSUP;
	}
}

size_t nbd_session_negotiate(struct nbd_session *session, const struct nbd_option *option,
                             const uint8_t *data, uint8_t *answer)
{
	size_t size = 0;

	if (option->type == NBD_OPT_EXPORT_NAME) {
		const struct nbd_export export = export_of(session);

		session->phase = NBD_TRANSMITTING;
		return nbd_export_encode(&export, session->client_flags & NBD_FLAG_NO_ZEROES,
		                         answer);
	}
	const uint32_t type = answer_option(session, option, data, answer, &size);

	return size + nbd_option_reply_encode(option->type, type, answer + size);
}

static const struct command {
	bool known, changes, has_payload;
	uint16_t flags; /* besides FUA, which any may have */
} COMMANDS[] = {
	[NBD_CMD_READ] = { .known = true, .has_payload = true, .flags = NBD_CMD_FLAG_DF },
	[NBD_CMD_WRITE] = { .known = true, .changes = true, .has_payload = true },
	[NBD_CMD_FLUSH] = { .known = true },
	[NBD_CMD_TRIM] = { .known = true, .changes = true },
	[NBD_CMD_WRITE_ZEROES] = { .known = true, .changes = true, .flags = NBD_CMD_FLAG_NO_HOLE },
	[NBD_CMD_BLOCK_STATUS] = { .known = true, .flags = NBD_CMD_FLAG_REQ_ONE },
};

struct nbd_refusal nbd_session_check(const struct nbd_session *session,
                                     const struct nbd_request *request)
{
	const struct nbd_disk *disk = session->disk;
	const uint16_t type = request->type;

	if (type >= ARRAY_SIZE(COMMANDS) || !COMMANDS[type].known)
		return (struct nbd_refusal){ NBD_EINVAL, "the command is not supported" };
	if (request->flags & ~(COMMANDS[type].flags | NBD_CMD_FLAG_FUA))
		return (struct nbd_refusal){ NBD_EINVAL, "a flag is not supported" };
	if (COMMANDS[type].changes && disk->read_only)
		return (struct nbd_refusal){ NBD_EPERM, "the disk is read-only" };
	if (type == NBD_CMD_TRIM && !disk->can_trim)
		return (struct nbd_refusal){ NBD_EINVAL, "the disk cannot trim" };
	if (type == NBD_CMD_BLOCK_STATUS && !session->has_allocation)
		return (struct nbd_refusal){ NBD_EINVAL, "no metadata context has been set" };
	if (type == NBD_CMD_FLUSH && (request->offset || request->length))
		return (struct nbd_refusal){ NBD_EINVAL, "a flush takes no range" };
	if (type != NBD_CMD_FLUSH && !request->length)
		return (struct nbd_refusal){ NBD_EINVAL, "the range is empty" };
	if (COMMANDS[type].has_payload && request->length > NBD_PAYLOAD_MAX)
		return (struct nbd_refusal){ NBD_EINVAL, "a read or a write has at most 64 MiB" };
	if (request->offset > disk->size || request->length > disk->size - request->offset)
		return (struct nbd_refusal){ type == NBD_CMD_WRITE || type == NBD_CMD_WRITE_ZEROES
			                             ? NBD_ENOSPC
			                             : NBD_EINVAL,
			                     "the range goes past the disk's end" };
	return (struct nbd_refusal){ NBD_OK, NULL };
}
