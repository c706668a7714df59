/*
 * `run --ipoib` asks the fabric's keeper for its host's namespaces. The keeper holds them all, in
 * one user namespace so that programs can reach each other's memory, and runs a driver in each.
 */
#pragma once

#include "base/error.h"

#define KEEPER_SOCKET "ipoib"
#define KEEPER_HOSTS_FILE "ipoib-hosts"
#define KEEPER_GAI_FILE "ipoib-gai.conf"

enum keeper_verb {
	/* From `run` to the keeper, and on to the driver: answer once the interfaces are settled.
	 */
	KEEPER_ENTER,
	/* Back again. To `run` it brings the user namespace and the network namespace. */
	KEEPER_READY,
	KEEPER_FAILED,
	KEEPER_WAKE, /* from a driver: start that host's too */
	/* From any command. The keeper sends it back if it is still needed, and otherwise ends. */
	KEEPER_END_IF_IDLE,
};

struct keeper_message {
	enum keeper_verb verb;
	uint32_t host;
	uint32_t serial; /* of the ENTER that is answered, which answers all earlier ones too */
	struct error error;
};

struct namespaces {
	int user, network;
};

/* `namespaces` may be NULL. Neither blocks for room, and both return false on any failure. */
bool keeper_send(int socket, const struct keeper_message *message,
                 const struct namespaces *namespaces);
bool keeper_receive(int socket, struct keeper_message *message, struct namespaces *namespaces);

#define NAMESPACE_CURE                                                                             \
	"Allow unprivileged user namespaces: `sudo sysctl` kernel.unprivileged_userns_clone=1 on " \
	"Debian, kernel.apparmor_restrict_unprivileged_userns=0 on Ubuntu. Give a container "      \
	"`--security-opt seccomp=unconfined --security-opt apparmor=unconfined`"
