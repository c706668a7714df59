/*
 * Asking the supervisor to serve a socket's real one, for programs that use that and not us.
 *
 * Before a descriptor goes to another program, the supervisor connects the real socket to one of
 * its own. It holds the SDP socket until that link ends, so the kernel counts the descriptors,
 * wherever they are. A receiver with the preload says that it has arrived, and goes on using SDP
 * itself. If it does not, or if bytes come over the link, the supervisor copies between the two
 * from then on. A relayed listener's connections are accepted there, and linked to the real
 * listener.
 */
#pragma once

#include "ulp/sdp/sdp.h"

#define RELAY_SOCKET "relay"

enum relay_verb {
	RELAY_PASS,   /* a descriptor is leaving */
	RELAY_ARRIVE, /* it has reached `process`, or with zero has not left after all */
	RELAY_CHECK,  /* start if the link has been used, since those bytes come first */
	RELAY_START,
	RELAY_KEEPALIVE, /* of a relayed socket, as the real one now has it */
	RELAY_SUSPEND,   /* a TCP connection from `host` to `peer`, until there is a path again */
	RELAY_VERBS,
};

/* It comes with the real socket, and a new one of the same namespace. The answer is an int32_t. */
struct relay_request {
	uint32_t verb;
	handle_t socket, process;
	/* Those in messages are counted apart, so that a child of exec cannot arrive for one. */
	uint32_t in_message;
	uint32_t host;
	union cma_address peer;
};

/* Returns 0 or a negative errno. It makes only system calls, so a child of vfork may call it. */
int relay_ask(int directory, struct relay_request request, int fd);

/*
 * The identity of a connection that is linked to the real listener on `port`, by the name of the
 * supervisor's socket. It has the one for NULL until the kernel has chosen that name.
 */
uint64_t relay_identity(uint16_t port, const union cma_address *name);
/* Whether the fabric has a path from `host` to the port that has this address. */
bool relay_has_path(const struct fabric *fabric, uint32_t host, const union cma_address *peer);
/* The caller's network namespace. */
uint64_t relay_network(void);
