#include "ulp/srp/paths.h"

#include "link/route.h"
#include "sm/path.h"
#include "subnet/address.h"
#include "subnet/ethernet.h"

struct srp_path srp_named_path(const struct srp_ends *ends)
{
	return (struct srp_path){
		.source = cma_address_port(ends->fabric, &ends->address->source),
		.target = fabric_is_networked(ends->fabric)
		                  ? NO_INDEX
		                  : cma_address_port(ends->fabric, &ends->address->destination),
	};
}

static bool joins(const struct srp_ends *ends, uint32_t source, uint32_t target)
{
	const struct fabric *fabric = ends->fabric;
	const union cma_address *named = &ends->address->destination;
	const uint16_t pkey = named->family == AF_IB ? be16toh(named->ib.sib_pkey)
	                                             : cma_address_partition(fabric, named);
	struct path path;

	return path_to_port(fabric, source, target, &path) == 0 &&
	       path_choose_partition(fabric, source, target, pkey, &path) == 0 &&
	       !port_is_unpowered(fabric, target);
}

bool srp_path_is_up(const struct srp_ends *ends, struct srp_path path)
{
	if (path.target == NO_INDEX)
		return true;
	host_for_each_port(source, ends->fabric, &ends->fabric->hosts[ends->host])
		if ((path.source == NO_INDEX || path.source == source) &&
		    joins(ends, source, path.target))
			return true;
	return false;
}

static unsigned count_ports(const struct fabric *fabric, const struct host *host, uint32_t wanted,
                            unsigned *place)
{
	unsigned count = 0;

	host_for_each_port(port, fabric, host) {
		if (port == wanted)
			*place = count;
		count++;
	}
	return count;
}

static uint32_t port_at(const struct fabric *fabric, const struct host *host, unsigned place)
{
	uint32_t port = host_next_port(fabric, host, NO_INDEX);

	while (place--)
		port = host_next_port(fabric, host, port);
	return port;
}

/*
 * Either end may be the one that has failed, so both move on together. Pair number k has source
 * k % sources, and the target that is k / sources places further on.
 */
bool srp_next_path(const struct srp_ends *ends, struct srp_path *path)
{
	const struct fabric *fabric = ends->fabric;
	const uint32_t only_source = srp_named_path(ends).source;
	unsigned source = 0, target = 0;

	if (path->target == NO_INDEX)
		return false;
	const struct host *near = &fabric->hosts[ends->host],
			  *far = port_host(fabric, path->target);
	const unsigned sources = count_ports(fabric, near, path->source, &source);
	const unsigned targets = count_ports(fabric, far, path->target, &target);
	const unsigned pairs = sources * targets;

	if (!pairs)
		return false;
	const unsigned present = (target + targets - source % targets) % targets * sources + source;

	for (unsigned step = 1; step < pairs; step++) {
		const unsigned pair = (present + step) % pairs;
		const struct srp_path next = {
			port_at(fabric, near, pair % sources),
			port_at(fabric, far, (pair % sources + pair / sources) % targets),
		};

		if ((only_source == NO_INDEX || only_source == next.source) &&
		    joins(ends, next.source, next.target)) {
			*path = next;
			return true;
		}
	}
	return false;
}

void srp_path_addresses(const struct srp_ends *ends, struct srp_path path,
                        union cma_address *source, union cma_address *destination)
{
	const struct srp_path named = srp_named_path(ends);

	*source = ends->address->source;
	*destination = ends->address->destination;
	if (path.target != named.target)
		cma_address_set_source(destination, ends->fabric, path.target,
		                       &ends->address->destination);
	if (path.source == named.source || path.target == NO_INDEX)
		return;
	*source = *destination;
	cma_address_set_source(source, ends->fabric, path.source, destination);
	if (source->family == AF_IB)
		source->ib.sib_sid_mask = 0;
	else
		cma_address_set_number(source, 0);
}
