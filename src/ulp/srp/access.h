/* Which initiators a target lets in. */
#pragma once

#include "cm/cma/cma.h"
#include "wire/srp_iu.h"

/* Where a login's connection really leads, whatever the login says of itself. */
struct srp_origin {
	struct selection port;   /* with no host for another machine */
	struct in6_addr address; /* IPv4 is mapped */
	char name[NAME_SIZE];
};

struct srp_origin srp_origin_of(const struct fabric *fabric, const struct cma_route *route);
/* Whether other machines can reach the fabric. */
bool srp_is_exposed(const struct fabric *fabric);

enum {
	SRP_ACCESS_MAX = 256
};

struct srp_access_rule {
	enum {
		ALLOW_HOST,
		ALLOW_NETWORK,
		ALLOW_GUID,
		ALLOW_PORT_ID
	} kind;
	struct selection ports;
	struct in6_addr network;
	unsigned prefix;
	struct srp_port_id id;
};

/* Zero it, then add to it. */
struct srp_access {
	size_t count;
	struct srp_access_rule rules[SRP_ACCESS_MAX];
};

/*
 * `list` has hosts or their ports, IP addresses, ADDRESS/BITS, port GUIDs and whole initiator port
 * IDs, with commas or blanks between them.
 */
int srp_access_add(struct srp_access *access, const struct fabric *fabric, const char *list,
                   struct error *err);
bool srp_access_allows(const struct srp_access *access, const struct srp_origin *origin,
                       struct srp_port_id initiator);
