/* A packet from its BTH on: the part that is the same on every link. IBA vol. 1, 9.2 and 9.3. */
#include "wire/field_inline.h"
#include "wire/packet.h"

#include <errno.h>

/* What the BTH holds beyond struct packet. */
struct framing {
	uint8_t pad_count, version;
};

/* clang-format off */
/*                                       byte, bit, width */
static const struct field bth[] = {
	FIELD(struct packet, opcode,           0, 0,  8),
	FIELD(struct packet, solicited,        1, 0,  1),
	FIELD(struct packet, migrated,         1, 1,  1),
	FIELD(struct packet, pkey,             2, 0, 16),
	FIELD(struct packet, dest_qp,          5, 0, 24),
	FIELD(struct packet, ack_request,      8, 0,  1),
	FIELD(struct packet, psn,              9, 0, 24),
};
static const struct field bth_framing[] = {
	FIELD(struct framing, pad_count,       1, 2,  2),
	FIELD(struct framing, version,         1, 4,  4),
};
static const struct field deth[] = {
	FIELD(struct packet, qkey,             0, 0, 32),
	FIELD(struct packet, source_qp,        5, 0, 24),
};
static const struct field xrceth[] = {
	FIELD(struct packet, xrc_srq,          1, 0, 24),
};
static const struct field reth[] = {
	FIELD(struct packet, virtual_address,  0, 0, 64),
	FIELD(struct packet, rkey,             8, 0, 32),
	FIELD(struct packet, dma_length,      12, 0, 32),
};
static const struct field atomic_eth[] = {
	FIELD(struct packet, virtual_address,  0, 0, 64),
	FIELD(struct packet, rkey,             8, 0, 32),
	FIELD(struct packet, swap_or_add,     12, 0, 64),
	FIELD(struct packet, compare,         20, 0, 64),
};
static const struct field aeth[] = {
	FIELD(struct packet, syndrome,         0, 0,  8),
	FIELD(struct packet, msn,              1, 0, 24),
};
static const struct field atomic_ack_eth[] = {
	FIELD(struct packet, original,         0, 0, 64),
};
static const struct field immdt[] = {
	FIELD_BYTES(struct packet, immediate,  0),
};
static const struct field ieth[] = {
	FIELD(struct packet, invalidate_rkey,  0, 0, 32),
};

/* In their order on the wire. */
static const struct extension {
	enum opcode_trait trait;
	size_t size;
	const struct field *fields;
	size_t count;
} extensions[] = {
	{ OP_DETH,            8, deth,           ARRAY_SIZE(deth) },
	{ OP_XRCETH,          4, xrceth,         ARRAY_SIZE(xrceth) },
	{ OP_RETH,           16, reth,           ARRAY_SIZE(reth) },
	{ OP_ATOMIC_ETH,     28, atomic_eth,     ARRAY_SIZE(atomic_eth) },
	{ OP_AETH,            4, aeth,           ARRAY_SIZE(aeth) },
	{ OP_ATOMIC_ACK_ETH,  8, atomic_ack_eth, ARRAY_SIZE(atomic_ack_eth) },
	{ OP_IMMEDIATE,       4, immdt,          ARRAY_SIZE(immdt) },
	{ OP_INVALIDATE,      4, ieth,           ARRAY_SIZE(ieth) },
};
/* clang-format on */

static size_t headers_size(uint8_t opcode)
{
	size_t size = BTH_SIZE;

	UNROLLED(8)
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++)
		if (opcode_traits[opcode] & extensions[i].trait)
			size += extensions[i].size;
	return size;
}

static uint32_t carried_length(const struct packet *packet)
{
	return opcode_traits[packet->opcode] & OP_PAYLOAD ? packet->payload.length : 0;
}

size_t packet_transport_size(const struct packet *packet)
{
	return headers_size(packet->opcode) + align_up(carried_length(packet), 4);
}

size_t payload_copy(const struct payload *payload, uint8_t *bytes, size_t room)
{
	size_t copied = 0;

	room = MIN(room, payload->length);
	for (uint32_t i = 0; i < payload->count && copied < room; i++) {
		const size_t length = MIN(payload->parts[i].iov_len, room - copied);

		if (length)
			memcpy(bytes + copied, payload->parts[i].iov_base, length);
		copied += length;
	}
	return copied;
}

size_t packet_encode_transport(const struct packet *packet, uint8_t *bytes)
{
	const uint32_t length = carried_length(packet);
	const struct framing framing = { .pad_count = -length % 4 };
	uint8_t *at = bytes + BTH_SIZE;

	memset(bytes, 0, headers_size(packet->opcode));
	FIELDS_ENCODE_INLINE(bth, packet, bytes);
	FIELDS_ENCODE_INLINE(bth_framing, &framing, bytes);
	UNROLLED(8)
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++) {
		if (!(opcode_traits[packet->opcode] & extensions[i].trait))
			continue;
		fields_encode_inline(extensions[i].fields, extensions[i].count, packet, at);
		at += extensions[i].size;
	}
	at += payload_copy(&packet->payload, at, length);
	memset(at, 0, framing.pad_count);
	return (size_t)(at - bytes) + framing.pad_count;
}

static void decode_extensions(const uint8_t *at, struct packet *packet)
{
	UNROLLED(8)
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++) {
		if (!(opcode_traits[packet->opcode] & extensions[i].trait))
			continue;
		fields_decode_inline(extensions[i].fields, extensions[i].count, at, packet);
		at += extensions[i].size;
	}
}

int packet_decode_transport(const uint8_t *bytes, size_t size, struct packet *packet,
                            struct iovec *part)
{
	struct framing framing;

	if (size < BTH_SIZE || size % 4)
		return -EBADMSG;
	*packet = (struct packet){ 0 };
	FIELDS_DECODE_INLINE(bth, bytes, packet);
	FIELDS_DECODE_INLINE(bth_framing, bytes, &framing);

	const uint16_t traits = opcode_traits[packet->opcode];
	const size_t headers = headers_size(packet->opcode);

	if (!traits || framing.version || size < headers + framing.pad_count ||
	    size - headers > (traits & OP_PAYLOAD ? MTU_MAX : 0))
		return -EBADMSG;
	decode_extensions(bytes + BTH_SIZE, packet);
	*part = (struct iovec){ (uint8_t *)bytes + headers, size - headers - framing.pad_count };
	packet->payload =
		(struct payload){ .parts = part, .count = 1, .length = (uint32_t)part->iov_len };
	return 0;
}
