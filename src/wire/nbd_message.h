/* The server's side of the Network Block Device protocol (doc/proto.md of the NBD project). */
#pragma once

#include "base/util.h"

enum {
	NBD_GREETING_SIZE = 18,
	NBD_CLIENT_FLAGS_SIZE = 4,
	NBD_OPTION_SIZE = 16,
	NBD_OPTION_REPLY_SIZE = 20,
	NBD_REQUEST_SIZE = 28,
	NBD_REPLY_MAX = 32, /* without a read's data or an error's message */
	NBD_NAME_MAX = 4096,
};

#define NBD_BASE_ALLOCATION "base:allocation"

/* The server's and the client's have the same bits. */
enum nbd_handshake_flag {
	NBD_FLAG_FIXED_NEWSTYLE = 1 << 0,
	NBD_FLAG_NO_ZEROES = 1 << 1,
};

enum nbd_transmission_flag {
	NBD_FLAG_HAS_FLAGS = 1 << 0,
	NBD_FLAG_READ_ONLY = 1 << 1,
	NBD_FLAG_SEND_FLUSH = 1 << 2,
	NBD_FLAG_SEND_FUA = 1 << 3,
	NBD_FLAG_SEND_TRIM = 1 << 5,
	NBD_FLAG_SEND_WRITE_ZEROES = 1 << 6,
	NBD_FLAG_SEND_DF = 1 << 7,
	NBD_FLAG_CAN_MULTI_CONN = 1 << 8,
};

enum nbd_option_type {
	NBD_OPT_EXPORT_NAME = 1,
	NBD_OPT_ABORT = 2,
	NBD_OPT_LIST = 3,
	NBD_OPT_INFO = 6,
	NBD_OPT_GO = 7,
	NBD_OPT_STRUCTURED_REPLY = 8,
	NBD_OPT_LIST_META_CONTEXT = 9,
	NBD_OPT_SET_META_CONTEXT = 10,
};

enum nbd_option_reply_type {
	NBD_REP_ACK = 1,
	NBD_REP_SERVER = 2,
	NBD_REP_INFO = 3,
	NBD_REP_META_CONTEXT = 4,
};
#define NBD_REP_ERR_UNSUP UINT32_C(0x80000001)
#define NBD_REP_ERR_INVALID UINT32_C(0x80000003)

enum nbd_command {
	NBD_CMD_READ = 0,
	NBD_CMD_WRITE = 1,
	NBD_CMD_DISC = 2,
	NBD_CMD_FLUSH = 3,
	NBD_CMD_TRIM = 4,
	NBD_CMD_WRITE_ZEROES = 6,
	NBD_CMD_BLOCK_STATUS = 7,
};

enum nbd_command_flag {
	NBD_CMD_FLAG_FUA = 1 << 0,
	NBD_CMD_FLAG_NO_HOLE = 1 << 1,
	NBD_CMD_FLAG_DF = 1 << 2,
	NBD_CMD_FLAG_REQ_ONE = 1 << 3,
};

enum nbd_error {
	NBD_OK = 0,
	NBD_EPERM = 1,
	NBD_EIO = 5,
	NBD_ENOMEM = 12,
	NBD_EINVAL = 22,
	NBD_ENOSPC = 28,
	NBD_ENOTSUP = 95,
};

struct nbd_option {
	uint64_t magic;
	uint32_t type, length;
};

/* The data of NBD_OPT_INFO and _GO, or of the two options about contexts. */
struct nbd_query {
	const uint8_t *name; /* of the export, in the option's data */
	uint32_t name_size, count;
	bool wants_name;       /* NBD_INFO_NAME */
	bool wants_allocation; /* base:allocation */
	bool wants_base;       /* the namespace as a whole */
};

struct nbd_export {
	uint64_t size;
	uint16_t flags;
	uint32_t block_min, block_preferred, payload_max;
};

struct nbd_request {
	uint32_t magic;
	uint16_t flags, type;
	uint64_t cookie, offset;
	uint32_t length;
};

/* The caller has checked the length of these three. Each is false for bits that must not be. */
bool nbd_client_flags_decode(const uint8_t *bytes, uint32_t *flags);
bool nbd_option_decode(const uint8_t *bytes, struct nbd_option *option);
bool nbd_request_decode(const uint8_t *bytes, struct nbd_request *request);
/* False if the data does not add up to the option's length. */
bool nbd_query_decode(const struct nbd_option *option, const uint8_t *data,
                      struct nbd_query *query);

/* Each encoder wants zeroed bytes, and returns how many it has used. */
size_t nbd_greeting_encode(uint8_t *bytes);
/* The answer to NBD_OPT_EXPORT_NAME. */
size_t nbd_export_encode(const struct nbd_export *export, bool no_zeroes, uint8_t *bytes);
/* A reply without data: NBD_REP_ACK or an error. */
size_t nbd_option_reply_encode(uint32_t option, uint32_t type, uint8_t *bytes);
/* NBD_REP_SERVER for the default export. */
size_t nbd_server_reply_encode(uint8_t *bytes);
/* NBD_REP_INFO for the size and flags, for the block sizes, and for the name if that is wanted. */
size_t nbd_info_replies_encode(uint32_t option, const struct nbd_export *export,
                               const struct nbd_query *query, uint8_t *bytes);
/* NBD_REP_META_CONTEXT for base:allocation. */
size_t nbd_context_reply_encode(uint32_t option, uint8_t *bytes);

size_t nbd_simple_reply_encode(const struct nbd_request *request, enum nbd_error error,
                               uint8_t *bytes);
/* Each of these is a whole structured reply. The data or the message is sent behind it. */
size_t nbd_data_chunk_encode(const struct nbd_request *request, uint8_t *bytes);
size_t nbd_error_chunk_encode(const struct nbd_request *request, enum nbd_error error,
                              uint16_t message_size, uint8_t *bytes);
/* It calls the request's whole range allocated. */
size_t nbd_status_chunk_encode(const struct nbd_request *request, uint8_t *bytes);
