#include "wire/nbd_message.h"

#include "wire/field.h"

#include <string.h>

#define NBD_MAGIC UINT64_C(0x4e42444d41474943)
#define OPTION_MAGIC UINT64_C(0x49484156454f5054)
#define OPTION_REPLY_MAGIC UINT64_C(0x0003e889045565a9)

enum {
	REQUEST_MAGIC = 0x25609513,
	SIMPLE_REPLY_MAGIC = 0x67446698,
	CHUNK_MAGIC = 0x668e33ef,
	SIMPLE_REPLY_SIZE = 16,
	CHUNK_SIZE = 20,
	EXPORT_SIZE = 10,
	EXPORT_ZEROES = 124,
	BLOCK_SIZES_SIZE = 12,
	HANDSHAKE_FLAGS = NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES,
	INFO_EXPORT = 0,
	INFO_NAME = 1,
	INFO_BLOCK_SIZE = 3,
	REPLY_FLAG_DONE = 1,
	REPLY_TYPE_OFFSET_DATA = 1,
	REPLY_TYPE_BLOCK_STATUS = 5,
	REPLY_TYPE_ERROR = 0x8001,
	ALLOCATION_ID = 1,
};

struct greeting {
	uint64_t magic, option_magic;
	uint16_t flags;
};

struct option_reply {
	uint64_t magic;
	uint32_t option, type, length;
};

struct reply {
	uint32_t magic, error, length, context, extent;
	uint16_t flags, type, message_size;
	uint64_t cookie, offset;
};

/* clang-format off */

static const struct field GREETING[] = {
	FIELD(struct greeting, magic,         0, 0, 64),
	FIELD(struct greeting, option_magic,  8, 0, 64),
	FIELD(struct greeting, flags,        16, 0, 16),
};
static const struct field OPTION[] = {
	FIELD(struct nbd_option, magic,   0, 0, 64),
	FIELD(struct nbd_option, type,    8, 0, 32),
	FIELD(struct nbd_option, length, 12, 0, 32),
};
static const struct field OPTION_REPLY[] = {
	FIELD(struct option_reply, magic,   0, 0, 64),
	FIELD(struct option_reply, option,  8, 0, 32),
	FIELD(struct option_reply, type,   12, 0, 32),
	FIELD(struct option_reply, length, 16, 0, 32),
};
static const struct field EXPORT[] = {
	FIELD(struct nbd_export, size,  0, 0, 64),
	FIELD(struct nbd_export, flags, 8, 0, 16),
};
static const struct field BLOCK_SIZES[] = {
	FIELD(struct nbd_export, block_min,       0, 0, 32),
	FIELD(struct nbd_export, block_preferred, 4, 0, 32),
	FIELD(struct nbd_export, payload_max,     8, 0, 32),
};
static const struct field REQUEST[] = {
	FIELD(struct nbd_request, magic,   0, 0, 32),
	FIELD(struct nbd_request, flags,   4, 0, 16),
	FIELD(struct nbd_request, type,    6, 0, 16),
	FIELD(struct nbd_request, cookie,  8, 0, 64),
	FIELD(struct nbd_request, offset, 16, 0, 64),
	FIELD(struct nbd_request, length, 24, 0, 32),
};
static const struct field SIMPLE_REPLY[] = {
	FIELD(struct reply, magic,  0, 0, 32),
	FIELD(struct reply, error,  4, 0, 32),
	FIELD(struct reply, cookie, 8, 0, 64),
};
static const struct field CHUNK[] = {
	FIELD(struct reply, magic,   0, 0, 32),
	FIELD(struct reply, flags,   4, 0, 16),
	FIELD(struct reply, type,    6, 0, 16),
	FIELD(struct reply, cookie,  8, 0, 64),
	FIELD(struct reply, length, 16, 0, 32),
};
static const struct field DATA_CHUNK[] = {
	FIELD(struct reply, offset, 20, 0, 64),
};
static const struct field ERROR_CHUNK[] = {
	FIELD(struct reply, error,        20, 0, 32),
	FIELD(struct reply, message_size, 24, 0, 16),
};
/* The extent's flags follow, and are zero. */
static const struct field STATUS_CHUNK[] = {
	FIELD(struct reply, context, 20, 0, 32),
	FIELD(struct reply, extent,  24, 0, 32),
};
/* clang-format on */

enum {
	DATA_CHUNK_SIZE = 28,
	ERROR_CHUNK_SIZE = 26,
	STATUS_CHUNK_SIZE = 32,
};

/* For the parts of an option's data, which have no fixed place. */
struct reader {
	const uint8_t *bytes;
	size_t left;
	bool overrun;
};

static const uint8_t *take_bytes(struct reader *reader, size_t size)
{
	reader->overrun |= size > reader->left;
	if (reader->overrun)
		return NULL;
	reader->bytes += size;
	reader->left -= size;
	return reader->bytes - size;
}

static uint32_t take_number(struct reader *reader, uint8_t size)
{
	const struct field field = { .member_size = sizeof(uint32_t), .width = 8 * size };
	const uint8_t *bytes = take_bytes(reader, size);
	uint32_t value = 0;

	if (bytes)
		fields_decode(&field, 1, bytes, &value);
	return value;
}

static size_t put_number(uint32_t value, uint8_t size, uint8_t *bytes)
{
	const struct field field = { .member_size = sizeof(value), .width = 8 * size };

	fields_encode(&field, 1, &value, bytes);
	return size;
}

bool nbd_client_flags_decode(const uint8_t *bytes, uint32_t *flags)
{
	*flags = take_number(&(struct reader){ .bytes = bytes, .left = NBD_CLIENT_FLAGS_SIZE }, 4);
	return !(*flags & ~(uint32_t)HANDSHAKE_FLAGS);
}

bool nbd_option_decode(const uint8_t *bytes, struct nbd_option *option)
{
	FIELDS_DECODE(OPTION, bytes, option);
	return option->magic == OPTION_MAGIC;
}

bool nbd_request_decode(const uint8_t *bytes, struct nbd_request *request)
{
	FIELDS_DECODE(REQUEST, bytes, request);
	return request->magic == REQUEST_MAGIC;
}

static bool is_text(const uint8_t *bytes, size_t size, const char *text)
{
	return bytes && size == strlen(text) && memcmp(bytes, text, size) == 0;
}

static void take_context(struct reader *reader, struct nbd_query *query)
{
	const uint32_t size = take_number(reader, 4);
	const uint8_t *name = take_bytes(reader, size);

	query->wants_allocation |= is_text(name, size, NBD_BASE_ALLOCATION);
	query->wants_base |= is_text(name, size, "base:");
}

bool nbd_query_decode(const struct nbd_option *option, const uint8_t *data, struct nbd_query *query)
{
	const bool is_info = option->type == NBD_OPT_INFO || option->type == NBD_OPT_GO;
	struct reader reader = { .bytes = data, .left = option->length };

	*query = (struct nbd_query){ .name_size = take_number(&reader, 4) };
	query->name = take_bytes(&reader, query->name_size);
	query->count = take_number(&reader, is_info ? 2 : 4);
	for (uint32_t i = 0; i < query->count && !reader.overrun; i++) {
		if (is_info)
			query->wants_name |= take_number(&reader, 2) == INFO_NAME;
		else
			take_context(&reader, query);
	}
	return !reader.overrun && !reader.left && query->name_size <= NBD_NAME_MAX;
}

size_t nbd_greeting_encode(uint8_t *bytes)
{
	const struct greeting greeting = { NBD_MAGIC, OPTION_MAGIC, HANDSHAKE_FLAGS };

	FIELDS_ENCODE(GREETING, &greeting, bytes);
	return NBD_GREETING_SIZE;
}

size_t nbd_export_encode(const struct nbd_export *export, bool no_zeroes, uint8_t *bytes)
{
	FIELDS_ENCODE(EXPORT, export, bytes);
	return EXPORT_SIZE + (no_zeroes ? 0 : EXPORT_ZEROES);
}

/* Returns the size with the data, which the caller fills in. */
static size_t put_option_reply(uint32_t option, uint32_t type, size_t length, uint8_t *bytes)
{
	const struct option_reply reply = { OPTION_REPLY_MAGIC, option, type, (uint32_t)length };

	FIELDS_ENCODE(OPTION_REPLY, &reply, bytes);
	return NBD_OPTION_REPLY_SIZE + length;
}

size_t nbd_option_reply_encode(uint32_t option, uint32_t type, uint8_t *bytes)
{
	return put_option_reply(option, type, 0, bytes);
}

size_t nbd_server_reply_encode(uint8_t *bytes)
{
	return put_option_reply(NBD_OPT_LIST, NBD_REP_SERVER,
	                        put_number(0, 4, bytes + NBD_OPTION_REPLY_SIZE), bytes);
}

static size_t put_info(uint32_t option, uint16_t type, const uint8_t *data, size_t size,
                       uint8_t *bytes)
{
	const size_t type_size = put_number(type, 2, bytes + NBD_OPTION_REPLY_SIZE);

	memcpy(bytes + NBD_OPTION_REPLY_SIZE + type_size, data, size);
	return put_option_reply(option, NBD_REP_INFO, type_size + size, bytes);
}

size_t nbd_info_replies_encode(uint32_t option, const struct nbd_export *export,
                               const struct nbd_query *query, uint8_t *bytes)
{
	uint8_t basics[EXPORT_SIZE] = { 0 }, sizes[BLOCK_SIZES_SIZE] = { 0 };

	FIELDS_ENCODE(EXPORT, export, basics);
	FIELDS_ENCODE(BLOCK_SIZES, export, sizes);
	size_t size = put_info(option, INFO_EXPORT, basics, sizeof(basics), bytes);

	size += put_info(option, INFO_BLOCK_SIZE, sizes, sizeof(sizes), bytes + size);
	if (query->wants_name)
		size += put_info(option, INFO_NAME, query->name, query->name_size, bytes + size);
	return size;
}

size_t nbd_context_reply_encode(uint32_t option, uint8_t *bytes)
{
	const size_t name_size = sizeof(NBD_BASE_ALLOCATION) - 1;
	uint8_t *data = bytes + NBD_OPTION_REPLY_SIZE;
	/* A list gives no IDs. */
	const size_t id_size =
		put_number(option == NBD_OPT_SET_META_CONTEXT ? ALLOCATION_ID : 0, 4, data);

	memcpy(data + id_size, NBD_BASE_ALLOCATION, name_size);
	return put_option_reply(option, NBD_REP_META_CONTEXT, id_size + name_size, bytes);
}

size_t nbd_simple_reply_encode(const struct nbd_request *request, enum nbd_error error,
                               uint8_t *bytes)
{
	const struct reply reply = { .magic = SIMPLE_REPLY_MAGIC,
		                     .error = error,
		                     .cookie = request->cookie };

	FIELDS_ENCODE(SIMPLE_REPLY, &reply, bytes);
	return SIMPLE_REPLY_SIZE;
}

static void put_chunk(const struct nbd_request *request, uint16_t type, uint32_t whole_size,
                      uint8_t *bytes)
{
	const struct reply reply = { .magic = CHUNK_MAGIC,
		                     .flags = REPLY_FLAG_DONE,
		                     .type = type,
		                     .cookie = request->cookie,
		                     .length = whole_size - CHUNK_SIZE };

	FIELDS_ENCODE(CHUNK, &reply, bytes);
}

size_t nbd_data_chunk_encode(const struct nbd_request *request, uint8_t *bytes)
{
	put_chunk(request, REPLY_TYPE_OFFSET_DATA, DATA_CHUNK_SIZE + request->length, bytes);
	FIELDS_ENCODE(DATA_CHUNK, &(struct reply){ .offset = request->offset }, bytes);
	return DATA_CHUNK_SIZE;
}

size_t nbd_error_chunk_encode(const struct nbd_request *request, enum nbd_error error,
                              uint16_t message_size, uint8_t *bytes)
{
	const struct reply reply = { .error = error, .message_size = message_size };

	put_chunk(request, REPLY_TYPE_ERROR, ERROR_CHUNK_SIZE + message_size, bytes);
	FIELDS_ENCODE(ERROR_CHUNK, &reply, bytes);
	return ERROR_CHUNK_SIZE;
}

size_t nbd_status_chunk_encode(const struct nbd_request *request, uint8_t *bytes)
{
	const struct reply reply = { .context = ALLOCATION_ID, .extent = request->length };

	put_chunk(request, REPLY_TYPE_BLOCK_STATUS, STATUS_CHUNK_SIZE, bytes);
	FIELDS_ENCODE(STATUS_CHUNK, &reply, bytes);
	return STATUS_CHUNK_SIZE;
}
