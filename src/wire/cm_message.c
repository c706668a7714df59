#include "wire/cm_message.h"

#include "wire/field_inline.h"

#include <errno.h>

/* Member, byte, bit, width. Bytes count from the end of the MAD's header. */
#define AT(name, byte, bit, width) FIELD(struct cm_message, name, byte, bit, width)
#define BYTES_AT(name, byte) FIELD_BYTES(struct cm_message, name, byte)

// clang-format off
#define BOTH_IDS \
	AT(local_id,  0, 0, 32), \
	AT(remote_id, 4, 0, 32)

#define REQ_PATH(path, start) \
	AT(path.local_lid,     (start) +  0, 0, 16), \
	AT(path.remote_lid,    (start) +  2, 0, 16), \
	BYTES_AT(path.local_gid,  (start) +  4), \
	BYTES_AT(path.remote_gid, (start) + 20), \
	AT(path.flow_label,    (start) + 36, 0, 20), \
	AT(path.rate,          (start) + 39, 2,  6), \
	AT(path.traffic_class, (start) + 40, 0,  8), \
	AT(path.hop_limit,     (start) + 41, 0,  8), \
	AT(path.sl,            (start) + 42, 0,  4), \
	AT(path.subnet_local,  (start) + 42, 4,  1), \
	AT(path.ack_timeout,   (start) + 43, 0,  5)

static const struct field req[] = {
	AT(local_id,                 0, 0, 32),
	AT(ece.vendor_id,            5, 0, 24),
	AT(req.service_id,           8, 0, 64),
	AT(req.ca_guid,             16, 0, 64),
	AT(req.qkey,                28, 0, 32),
	AT(req.qpn,                 32, 0, 24),
	AT(req.responder_resources, 35, 0,  8),
	AT(req.initiator_depth,     39, 0,  8),
	AT(req.remote_timeout,      43, 0,  5),
	AT(req.transport,           43, 5,  2),
	AT(req.flow_control,        43, 7,  1),
	AT(req.psn,                 44, 0, 24),
	AT(req.local_timeout,       47, 0,  5),
	AT(req.retry_count,         47, 5,  3),
	AT(req.pkey,                48, 0, 16),
	AT(req.mtu,                 50, 0,  4),
	AT(req.rnr_retry_count,     50, 5,  3),
	AT(req.max_cm_retries,      51, 0,  4),
	AT(req.srq,                 51, 4,  1),
	AT(req.extended_transport,  51, 5,  3),
	REQ_PATH(req.primary,       52),
	REQ_PATH(req.alternate,     96),
};

static const struct field mra[] = {
	BOTH_IDS,
	AT(mra.subject,         8, 0, 2),
	AT(mra.service_timeout, 9, 0, 5),
};

static const struct field rej[] = {
	BOTH_IDS,
	AT(rej.subject,    8, 0,  2),
	AT(rej.info.size,  9, 0,  7),
	AT(rej.reason,    10, 0, 16),
	BYTES_AT(rej.info.bytes, 12),
};

static const struct field rep[] = {
	BOTH_IDS,
	AT(rep.qkey,                 8, 0, 32),
	AT(rep.qpn,                 12, 0, 24),
	AT(rep.xrc_qpn,             16, 0, 24),
	AT(rep.psn,                 20, 0, 24),
	AT(rep.responder_resources, 24, 0,  8),
	AT(rep.initiator_depth,     25, 0,  8),
	AT(rep.ack_delay,           26, 0,  5),
	AT(rep.failover,            26, 5,  2),
	AT(rep.flow_control,        26, 7,  1),
	AT(rep.rnr_retry_count,     27, 0,  3),
	AT(rep.srq,                 27, 3,  1),
	AT(rep.ca_guid,             28, 0, 64),
};

static const struct field ids_only[] = {
	BOTH_IDS,
};

static const struct field dreq[] = {
	BOTH_IDS,
	AT(dreq.remote_qpn, 8, 0, 24),
};

static const struct field lap[] = {
	BOTH_IDS,
	AT(lap.remote_qpn,         12, 0, 24),
	AT(lap.remote_timeout,     15, 0,  5),
	AT(lap.path.local_lid,     20, 0, 16),
	AT(lap.path.remote_lid,    22, 0, 16),
	BYTES_AT(lap.path.local_gid,  24),
	BYTES_AT(lap.path.remote_gid, 40),
	AT(lap.path.flow_label,    56, 0, 20),
	AT(lap.path.traffic_class, 59, 0,  8),
	AT(lap.path.hop_limit,     60, 0,  8),
	AT(lap.path.rate,          61, 2,  6),
	AT(lap.path.sl,            62, 0,  4),
	AT(lap.path.subnet_local,  62, 4,  1),
	AT(lap.path.ack_timeout,   63, 0,  5),
};

static const struct field apr[] = {
	BOTH_IDS,
	AT(apr.info.size, 8, 0, 8),
	AT(apr.status,    9, 0, 8),
	BYTES_AT(apr.info.bytes, 12),
};

static const struct field sidr_req[] = {
	AT(local_id,            0, 0, 32),
	AT(sidr_req.pkey,       4, 0, 16),
	AT(sidr_req.service_id, 8, 0, 64),
};

static const struct field sidr_rep[] = {
	AT(remote_id,            0, 0, 32),
	AT(sidr_rep.status,      4, 0,  8),
	AT(sidr_rep.info.size,   5, 0,  8),
	AT(sidr_rep.qpn,         8, 0, 24),
	AT(sidr_rep.service_id, 12, 0, 64),
	AT(sidr_rep.qkey,       20, 0, 32),
	BYTES_AT(sidr_rep.info.bytes, 24),
};
// clang-format on

struct format {
	const char *name;
	const struct field *fields;
	uint8_t count;
	uint8_t private_size;    /* the private data ends the datagram */
	uint8_t vendor_bytes[3]; /* where an ECE vendor ID is scattered, high byte first */
};

#define FORMAT(kind, table, ...)                                                                   \
	[CM_##kind - CM_REQ] = {                                                                   \
		#kind, table, ARRAY_SIZE(table), CM_##kind##_PRIVATE, { __VA_ARGS__ }              \
	}

static const struct format formats[] = {
	FORMAT(REQ, req, 0),
	FORMAT(MRA, mra, 0),
	FORMAT(REJ, rej, 0),
	FORMAT(REP, rep, 15, 19, 23),
	FORMAT(RTU, ids_only, 0),
	FORMAT(DREQ, dreq, 0),
	FORMAT(DREP, ids_only, 0),
	FORMAT(SIDR_REQ, sidr_req, 0),
	FORMAT(SIDR_REP, sidr_rep, 6, 7, 11),
	FORMAT(LAP, lap, 0),
	FORMAT(APR, apr, 0),
};

size_t cm_private_size(enum cm_kind kind)
{
	return formats[kind - CM_REQ].private_size;
}

const char *cm_kind_name(enum cm_kind kind)
{
	return formats[kind - CM_REQ].name;
}

void cm_encode(const struct cm_message *message, uint8_t mad[MAD_SIZE])
{
	const struct format *format = &formats[message->kind - CM_REQ];
	const struct mad_header header = {
		.management_class = MAD_CLASS_CM,
		.class_version = CM_CLASS_VERSION,
		.method = MAD_METHOD_SEND,
		.transaction = message->transaction,
		.attribute = (uint16_t)message->kind,
		.modifier = message->ece.options,
	};
	uint8_t *body = mad + MAD_HEADER_SIZE;

	mad_encode(&header, mad);
	/* The two long ones are on the way of every connection. */
	if (message->kind == CM_REQ)
		FIELDS_ENCODE_INLINE(req, message, body);
	else if (message->kind == CM_REP)
		FIELDS_ENCODE_INLINE(rep, message, body);
	else
		fields_encode(format->fields, format->count, message, body);
	for (unsigned i = 0; i < 3 && format->vendor_bytes[i]; i++)
		body[format->vendor_bytes[i]] = (uint8_t)(message->ece.vendor_id >> (16 - 8 * i));
	memcpy(mad + MAD_SIZE - format->private_size, message->private_data, format->private_size);
}

static bool is_well_formed(const struct cm_message *message)
{
	switch (message->kind) {
	case CM_MRA:
		return message->mra.subject <= CM_ABOUT_OTHER;
	case CM_REJ:
		return message->rej.subject <= CM_ABOUT_OTHER &&
		       message->rej.info.size <= CM_INFO_MAX;
	case CM_APR:
		return message->apr.info.size <= CM_INFO_MAX;
	case CM_SIDR_REP:
		return message->sidr_rep.info.size <= CM_INFO_MAX;
	default:
		return true;
	}
}

int cm_decode(const uint8_t *mad, size_t size, struct cm_message *message)
{
	struct mad_header header;

	if (mad_decode(mad, size, &header) || header.management_class != MAD_CLASS_CM ||
	    header.method != MAD_METHOD_SEND || header.attribute < CM_REQ ||
	    header.attribute > CM_APR)
		return -EBADMSG;
	const struct format *format = &formats[header.attribute - CM_REQ];
	const uint8_t *body = mad + MAD_HEADER_SIZE;

	*message = (struct cm_message){
		.kind = header.attribute,
		.transaction = header.transaction,
		.ece.options = header.modifier,
	};
	if (message->kind == CM_REQ)
		FIELDS_DECODE_INLINE(req, body, message);
	else if (message->kind == CM_REP)
		FIELDS_DECODE_INLINE(rep, body, message);
	else
		fields_decode(format->fields, format->count, body, message);
	for (unsigned i = 0; i < 3 && format->vendor_bytes[i]; i++)
		message->ece.vendor_id =
			message->ece.vendor_id << 8 | body[format->vendor_bytes[i]];
	memcpy(message->private_data, mad + MAD_SIZE - format->private_size, format->private_size);
	if (!is_well_formed(message))
		return -EBADMSG;
	return header.class_version == CM_CLASS_VERSION ? 0 : -EPROTONOSUPPORT;
}
