/*
 * A packet that needs looking at meets the fault rules, waits if they say so, is captured, and
 * then travels its route. So a capture shows what was put on the wire, whether or not it arrived.
 */
#include "link/link.h"

#include "link/explain.h"
#include "link/fault_names.h"
#include "link/multicast.h"
#include "link/route.h"
#include "subnet/counters.h"
#include "subnet/ethernet.h"
#include "subnet/gid_table.h"
#include "subnet/name.h"

#include <errno.h>

FAILURE(CAPTURE_GAP, "no_descriptor",
        "The capture lacks packets that {program} sent, because it has run out of descriptors. "
        "Raise its ulimit -n.");
FAILURE(FAULT_VERB_STRUCK, "fault_verb",
        "{host} called ibv_{verb}, and a fault rule made it fail. " FAULT_RULE_CURE);
FAILURE(FAULT_STRUCK, "{kind}", "{sender} {drop} ({packet}, to {receiver}). {drop:cure}");

/* How long a reordered packet waits for another to overtake it. */
#define REORDER_TIMEOUT MSEC

/* One packet on its way. */
struct transit {
	struct link *link;
	struct route *route;
	const struct packet *packet;
	struct receiver *receiver;
	struct drop *drop;
	bool corrupted, duplicated;
	uint32_t corrupted_at; /* the port that sees it */
};

/* Just after a capture or a rule begins, a sender may still bring a whole message. */
static bool is_real(const struct packet *packet)
{
	return !packet->payload.remote && packet_count(packet) == 1;
}

static struct route copy_route(uint32_t source, uint32_t target, uint16_t mlid)
{
	return (struct route){ .source = source, .target = target, .dlid = mlid, .mtu = MTU_MAX };
}

static struct passage passage_of(const struct route *route)
{
	return (struct passage){ route->source, route->target, route->dlid };
}

static void show_to_tap(struct link *link, const struct packet *packet, bool corrupted)
{
	tap_packet(&link->tap, packet, corrupted);
	if (link->tap.socket < 0)
		link->fabric->root->capture_has_gaps = true;
	if (link->tap.socket == -EMFILE)
		journal_add(link->fabric, NO_INDEX, CAPTURE_GAP, program_invocation_short_name);
}

/* A multicast packet is captured and counted once for all its copies, in `multicast`. */
static void capture(const struct transit *transit)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct drop *broken = &transit->route->broken;
	const bool never_sent =
		broken->port == transit->route->source &&
		(broken->cause == DROP_PORT_DOWN || broken->cause == DROP_POWERED_OFF);

	if (tap_wants(fabric, passage_of(transit->route)) && !never_sent &&
	    is_real(transit->packet) && !packet_is_multicast(transit->packet))
		show_to_tap(transit->link, transit->packet, transit->corrupted);
}

void link_capture(struct link *link, const struct packet *packet, struct passage passage)
{
	if (tap_wants(link->fabric, passage))
		show_to_tap(link, packet, false);
}

static void count_drop(const struct fabric *fabric, uint32_t port, enum drop_cause cause,
                       uint64_t packets)
{
	_Atomic uint64_t *counters = fabric->ports[port].counters;

	switch (cause) {
	case DROP_BAD_CABLE: /* counted when the rule struck */
	case DROP_IGNORED:
		return;
	case DROP_CORRUPTED:
		if (!fabric_is_ethernet(fabric)) {
			cable_count_error(fabric, port);
			return;
		}
		hw_count(fabric, port, HW_RX_ICRC_ENCAPSULATED);
		counters[COUNTER_RCV_ERRORS] += packets;
		return;
	case DROP_TARGET_GID:
		counters[COUNTER_RCV_ERRORS] += packets;
		return;
	case DROP_NO_ROUTE:
		counters[COUNTER_RELAY_ERRORS] += packets;
		return;
	default:
		counters[COUNTER_XMIT_DISCARDS] += packets;
	}
	if (cause == DROP_TOO_BIG)
		counters[COUNTER_MTU_DISCARDS] += packets;
	else if (cause == DROP_PORT_DOWN || cause == DROP_POWERED_OFF)
		counters[COUNTER_INACTIVE_DISCARDS] += packets;
}

struct drop port_drop(const struct fabric *fabric, uint32_t port, enum drop_cause cause,
                      const struct packet *packet)
{
	count_drop(fabric, port, cause, packet_count(packet));
	return (struct drop){ cause,
		              port,
		              packet_largest(packet),
		              packet->address.dlid,
		              cable_mtu(fabric, port),
		              packet->address.dgid,
		              packet->address.sgid,
		              packet->address.gid_slot,
		              packet->address.udp };
}

static void lose(const struct transit *transit, enum drop_cause cause, uint32_t port)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct packet *packet = transit->packet;

	if (cause != DROP_LOOP && !packet_is_multicast(packet))
		route_count(fabric, transit->route, port, packet_count(packet),
		            packet->payload.length);

	struct drop drop = port_drop(fabric, port, cause, packet);

	drop.dlid = transit->route->dlid;
	if (transit->drop)
		*transit->drop = drop;
}

/* The transport may well recover, but whoever asks why it stalled should learn of the rule. */
static void lose_by_fault(const struct transit *transit, enum drop_cause cause, uint32_t port)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct route *route = transit->route;
	const enum fault_kind kind = fault_kind_of(transit->packet);

	lose(transit, cause, port);
	journal_add(fabric, port_host_index(fabric, route->source), FAULT_STRUCK,
	            cause == DROP_CORRUPTED   ? "icrc_error"
	            : cause == DROP_BAD_CABLE ? "bad_cable"
	                                      : "fault_drop",
	            name_port_node(fabric, route->source),
	            drop_cause(fabric, &(struct drop){ .cause = cause, .port = port }),
	            kind == KIND_ANY ? "management" : vocabulary_word(&fault_kinds, kind),
	            name_port_node(fabric, route->target));
}

static void leave(const struct transit *transit)
{
	tally_add(&transit->route->packets, 1);
	tally_add(&transit->route->bytes, transit->packet->payload.length);
	if (is_real(transit->packet))
		link_call(transit->link, send, transit->packet, transit->corrupted);
}

static bool source_has_gid(const struct transit *transit)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct port *port = &fabric->ports[transit->route->source];
	const struct packet_address *address = &transit->packet->address;

	if (!address->gid_slot)
		return gid_table_find(fabric, port, &address->sgid) >= 0;
	const struct gid_entry entry = gid_table_entry(fabric, port, address->gid_slot - 1);

	return entry.present && gid_equal(&entry.gid, &address->sgid);
}

static bool target_has_gid(const struct transit *transit)
{
	const struct fabric *fabric = transit->link->fabric;

	return gid_table_find(fabric, &fabric->ports[transit->route->target],
	                      &transit->packet->address.dgid) >= 0;
}

static void travel_once(const struct transit *transit)
{
	struct route *route = transit->route;
	const uint32_t size = packet_largest(transit->packet);
	const uint32_t too_narrow =
		size <= route->mtu
			? NO_INDEX
			: route_bottleneck(transit->link->fabric, route->source, route->dlid, size);

	const uint32_t bad_end =
		route->lossy && too_narrow == NO_INDEX && !route->broken.cause &&
				is_real(transit->packet)
			? route_loses_packet(transit->link->fabric, route->source, route->dlid)
			: NO_INDEX;

	capture(transit);
	if (bad_end != NO_INDEX)
		lose_by_fault(transit, DROP_BAD_CABLE, bad_end);
	else if (too_narrow != NO_INDEX)
		lose(transit, DROP_TOO_BIG, too_narrow);
	else if (route->broken.cause)
		lose(transit, route->broken.cause, route->broken.port);
	else if (route->checks_gids && !source_has_gid(transit))
		lose(transit, DROP_SOURCE_GID, route->source);
	else if (route->checks_gids && !target_has_gid(transit))
		lose(transit, DROP_TARGET_GID, route->target);
	else if (route->external)
		leave(transit);
	else if (transit->corrupted)
		lose_by_fault(transit, DROP_CORRUPTED, transit->corrupted_at);
	else
		route_deliver(route, transit->packet, transit->receiver);
}

static void travel(const struct transit *transit)
{
	travel_once(transit);
	if (transit->duplicated)
		travel_once(transit);
}

static void release(struct delay_queue *queue, const struct delayed_packet *delayed)
{
	struct link *link = container_of(queue, struct link, delayed);
	struct route route = { 0 };
	struct packet packet;
	struct iovec part;

	if (link->process->defunct ||
	    packet_decode(delayed->bytes, delayed->size, &packet, &part) < 0)
		return;
	if (packet_is_multicast(&packet))
		route = copy_route(delayed->source, delayed->target, delayed->dlid);
	else
		route_trace(link->fabric, &route, delayed->source, delayed->dlid);
	travel(&(struct transit){ link, &route, &packet, &link->late, NULL, delayed->corrupted,
	                          delayed->duplicated, delayed->corrupted_at });
	if (!packet_is_multicast(&packet))
		route_settle(link->fabric, &route);
	link_call(link, push);
}

static void delay_packet(const struct transit *transit, nsec_t delay, bool reordered)
{
	const struct delayed_packet terms = {
		.due = process_now(transit->link->process) + delay +
		       (reordered ? REORDER_TIMEOUT : 0),
		.source = transit->route->source,
		.target = transit->route->target,
		.dlid = transit->route->dlid,
		.yields = reordered && !delay,
		.corrupted = transit->corrupted,
		.corrupted_at = transit->corrupted_at,
		.duplicated = transit->duplicated,
	};

	if (!delay_queue_add(&transit->link->delayed, &terms, transit->packet))
		lose_by_fault(transit, DROP_QUEUE_FULL, transit->route->source);
}

/*
 * An InfiniBand port checks each packet, so the damage shows on the cable that the rule names: its
 * sender's, or without one its receiver's. Ethernet switches do not look at the ICRC.
 */
static uint32_t place_of_damage(const struct transit *transit, const struct fault_verdict *verdict)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct route *route = transit->route;

	if (fabric_is_ethernet(fabric))
		return route->target;
	return route_find_cable(fabric, route->source, route->target, &verdict->corrupted_from,
	                        selection_is_all(&verdict->corrupted_from) ? &verdict->corrupted_to
	                                                                   : &EVERY_PORT);
}

static void travel_under_rules(struct transit *transit)
{
	const struct fabric *fabric = transit->link->fabric;
	const struct fault_event event = {
		.first = FAULT_DROP,
		.last = FAULT_DELAY,
		.passage = passage_of(transit->route),
		.kind = fault_kind_of(transit->packet),
		.attribute = fault_attribute_of(transit->packet),
	};
	const struct fault_verdict verdict = faults_judge(fabric, &event);
	struct delay_queue *delayed = &transit->link->delayed;
	/* If the overtaking packet waited too, nothing would change places. */
	const bool reordered =
		verdict.struck[FAULT_REORDER] && !delay_queue_is_yielding(delayed, transit->route);

	transit->corrupted = verdict.struck[FAULT_CORRUPT];
	if (transit->corrupted)
		transit->corrupted_at = place_of_damage(transit, &verdict);
	transit->duplicated = verdict.struck[FAULT_DUPLICATE];
	if (verdict.struck[FAULT_DROP]) {
		capture(transit);
		if (verdict.ignored)
			lose_by_fault(transit, DROP_IGNORED, transit->route->target);
		else
			lose_by_fault(transit, DROP_BY_FAULT, transit->route->source);
	} else if (verdict.delay || reordered) {
		delay_packet(transit, verdict.delay, reordered);
	} else {
		travel(transit);
		delay_queue_overtake(delayed, transit->route);
	}
}

struct copier {
	struct spread spread;
	const struct transit *original;
};

/* Each copy meets the fault rules by itself. */
static void send_copy(struct spread *spread, uint32_t port)
{
	struct transit transit = *container_of(spread, struct copier, spread)->original;
	struct route route = copy_route(transit.route->source, port, transit.route->dlid);

	transit.route = &route;
	transit.drop = &spread->drop;
	if (segment_find_area(&transit.link->fabric->segment, AREA_FAULTS))
		travel_under_rules(&transit);
	else
		travel(&transit);
}

static void multicast(const struct transit *transit)
{
	const struct fabric *fabric = transit->link->fabric;
	struct copier copier = { .spread.reach = send_copy, .original = transit };

	if (fabric->ports[transit->route->source].state == PORT_ACTIVE)
		link_capture(transit->link, transit->packet,
		             (struct passage){ transit->route->source, NO_INDEX,
		                               transit->packet->address.dlid });
	multicast_spread(fabric, transit->route->source, transit->packet, &copier.spread);
	if (transit->drop && copier.spread.drop.cause)
		*transit->drop = copier.spread.drop;
}

void link_send_checked(struct link *link, struct route *route, const struct packet *packet,
                       struct receiver *receiver, struct drop *drop)
{
	struct transit transit = { link, route, packet, receiver, drop, false, false, NO_INDEX };
	const bool ruled = packet->dest_qp == QPN_GSI ? route->watches_cm : route->watched;

	if (packet_is_multicast(packet))
		multicast(&transit);
	else if (ruled && segment_find_area(&link->fabric->segment, AREA_FAULTS) &&
	         !route->broken.cause && is_real(packet))
		travel_under_rules(&transit);
	else
		travel(&transit);
}

void link_open(struct link *link, struct process *process)
{
	*link = (struct link){
		.process = process,
		.fabric = process->fabric,
		.qpn_limit = QPN_MULTICAST - 15,
		.tap = { .directory = process->fabric->directory, .socket = -1 },
	};
	delay_queue_open(&link->delayed, process, release);
}

int link_set_type(struct link *link, const struct link_type *type, int supervisor,
                  struct error *err)
{
	const int result = type->open ? type->open(link, supervisor, err) : 0;

	if (!result)
		link->type = type;
	return result;
}

void link_flush(struct link *link)
{
	process_lock(link->process);
	delay_queue_flush(&link->delayed);
	link_call(link, push);
	process_unlock(link->process);
}

void link_close(struct link *link)
{
	delay_queue_close(&link->delayed);
	tap_close(&link->tap);
	link_call(link, close);
}

int link_fault_status(struct link *link, uint32_t port, bool receive)
{
	const struct fault_event event = {
		.first = FAULT_ERROR,
		.last = FAULT_ERROR,
		.passage = { port, NO_INDEX },
		.kind = receive ? KIND_RECV : KIND_SEND,
	};

	return faults_judge(link->fabric, &event).status;
}

int link_fault_verb(struct link *link, uint32_t node, const char *verb)
{
	if (likely(!segment_find_area(&link->fabric->segment, AREA_FAULTS)))
		return 0;
	const struct node *adapter = &link->fabric->nodes[node];
	const struct fault_event event = {
		.first = FAULT_VERB,
		.last = FAULT_VERB,
		.passage = { adapter->first_port, NO_INDEX },
		.verb = (enum fault_verb)vocabulary_find(&fault_verbs, verb),
	};

	if (!faults_judge(link->fabric, &event).struck[FAULT_VERB])
		return 0;
	journal_add(link->fabric, adapter->host, FAULT_VERB_STRUCK, verb);
	return event.verb == VERB_MODIFY_QP ? EINVAL : ENOMEM;
}
