/*
 * The senders' side of a capture. Each packet goes as a datagram to the supervisor, which adds the
 * CRCs and writes the file. Sending blocks while that is behind, so a capture misses nothing.
 */
#pragma once

#include "base/clock.h"
#include "link/passage.h"
#include "wire/packet.h"

#include <stdatomic.h>

#define TAP_SOCKET "capture"

/* Commands share the socket with packets, and so take effect after all that was sent before. */
enum tap_verb {
	TAP_PACKET,
	TAP_CORRUPTED_PACKET,
	TAP_START,
	TAP_STOP,
	TAP_END,
};

struct tap_datagram {
	nsec_t time; /* CLOCK_REALTIME */
	enum tap_verb verb;
	union {
		uint8_t bytes[PACKET_MAX + ICRC_SIZE + VCRC_SIZE]; /* sent without the CRCs */
		struct selection ports;                            /* with a command */
	};
};

#define TAP_HEADER_SIZE offsetof(struct tap_datagram, bytes)
#define TAP_COMMAND_SIZE (TAP_HEADER_SIZE + sizeof(struct selection))

/* The two ends of the socket in the fabric's directory. Both are close-on-exec and blocking. */
int tap_bind(int directory);
int tap_connect(int directory);

struct tap {
	int directory;
	_Atomic int socket; /* negative until the first packet */
};

/* Whether a capture runs, and its ports send or receive the packet. */
bool tap_wants(const struct fabric *fabric, struct passage passage);
/* The same, for any packet between two ports. */
bool tap_may_want(const struct fabric *fabric, uint32_t near, uint32_t far);

/* From any thread. */
void tap_packet(struct tap *tap, const struct packet *packet, bool corrupted);
void tap_close(struct tap *tap);
