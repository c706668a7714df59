/* The receiving side: anything may come in here, from anyone. */
#include "link/roce/network.h"

#include "base/sys.h"
#include "link/roce/udp_send.h"
#include "loop/source.h"
#include "subnet/ip.h"
#include "wire/mad.h"

#include <dlfcn.h>
#include <netinet/udp.h>
#include <stdlib.h>

FAILURE(MALFORMED, "malformed_packet",
        "{host} dropped a packet from {peer}, because its headers are malformed, or of an "
        "operation that softband lacks. Look at it with tcpdump.");
FAILURE(BAD_ICRC, "icrc_error",
        "{host} dropped a packet from {peer}, because its ICRC is wrong. The ICRC covers addresses "
        "and ports, so look for NAT on the way, or for another protocol on UDP port 4791.");

/* Loaded only here, so that programs on other fabrics do not pay for it at start-up. */
#define CRC_LIBRARY "libdeflate.so.0"

enum {
	BATCH = 8,
	DRAIN_BATCHES = 32,
	ARRIVAL_MAX = 65536, /* a train that the kernel has kept, or made, whole */
	ACK_SIZE = BTH_SIZE + 4 + ICRC_SIZE,
};

struct arrival {
	union ip_endpoint peer;
	struct iovec room;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	CACHE_ALIGNED uint8_t bytes[ARRIVAL_MAX];
};

struct network {
	struct process_source source;
	struct process_hooks hooks;
	struct process *process;
	struct link *link;
	struct receiver *receiver;
	struct udp_sender *sender;
	struct users *users;
	crc32_function *crc32;
	int sending_socket;
	_Atomic bool corked; /* a batch is being taken, and its answers will leave together */
	bool busy;           /* the last look found something */
	struct route route;
	struct mmsghdr messages[BATCH];
	struct arrival arrivals[BATCH];
};

static COLD void refuse(const struct network *network, const struct gid *peer, bool intact)
{
	const struct fabric *fabric = network->process->fabric;
	const uint64_t count = ++fabric->ports[NETWORK_HOST_PORT].counters[COUNTER_RCV_ERRORS];

	fabric->ports[NETWORK_HOST_PORT].hw_counters[HW_RX_ICRC_ENCAPSULATED] += !intact;
	/* A flood from forged addresses must not push everything else out of the journal. */
	if (count & (count - 1))
		return;
	journal_add(fabric, 0, *(intact ? &MALFORMED : &BAD_ICRC), gid_text(peer).text);
}

/* RoCE has no subnet management, and strangers have no business with our other agents. */
static bool is_for_cm(const struct packet *packet)
{
	struct mad_header header;

	return mad_decode(packet->payload.parts[0].iov_base, packet->payload.length, &header) ==
	               0 &&
	       header.management_class == MAD_CLASS_CM;
}

static void admit(struct network *network, const struct roce_envelope *envelope,
                  const uint8_t *datagram, size_t size)
{
	const bool intact = roce_is_intact(network->crc32, envelope, datagram, size);
	struct packet packet;
	struct iovec part;

	if (unlikely(!intact ||
	             packet_decode_transport(datagram, size - ICRC_SIZE, &packet, &part) < 0 ||
	             (packet.dest_qp == QPN_GSI && !is_for_cm(&packet)))) {
		refuse(network, &envelope->address.sgid, intact);
		return;
	}
	if (!(packet.dest_qp == QPN_GSI ? users_admit_mad : users_admit_packet)(
		    network->users, &envelope->address.sgid, envelope->source_port))
		return;
	packet.address = envelope->address;
	link_send(network->link, &network->route, &packet, network->receiver, NULL);
}

static size_t stride_of(const struct mmsghdr *message)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(&message->msg_hdr);
	int stride = 0;

	if (header && header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_GRO)
		memcpy(&stride, CMSG_DATA(header), sizeof(stride));
	return stride > 0 ? (size_t)stride : MAX(message->msg_len, 1);
}

/* Whether a train is of requests, and then one acknowledgement. */
static bool trails_an_ack(const uint8_t *bytes, size_t size, size_t stride)
{
	size_t at = 0;

	while (at + stride < size && !(opcode_traits[bytes[at]] & OP_RESPONSE))
		at += stride;
	return at > 0 && size - at == ACK_SIZE && stride >= ACK_SIZE &&
	       bytes[at] == IBV_OPCODE_RC_ACKNOWLEDGE;
}

static void split_train(struct network *network, const struct mmsghdr *message,
                        const struct arrival *arrival)
{
	const struct fabric *fabric = network->process->fabric;
	const struct port *port = &fabric->ports[NETWORK_HOST_PORT];
	const size_t stride = stride_of(message);
	struct roce_envelope envelope = {
		.address = { .dlid = port->lid,
		             .slid = fabric->ports[NETWORK_SWITCH_PORT].lid,
		             .global = true,
		             .udp = true,
		             .hop_limit = ROCE_HOP_LIMIT,
		             .sgid = ip_endpoint_gid(&arrival->peer),
		             .dgid = port->ip },
		.source_port = ip_endpoint_port(&arrival->peer),
	};
	size_t size = message->msg_len;

	/* Our own traffic never takes this way, so the sender's address is forged. */
	if (!gid_is_beyond(fabric, &envelope.address.sgid))
		return;
	/* An acknowledgement that rode behind a reply is the older of the two. */
	if (trails_an_ack(arrival->bytes, size, stride)) {
		size -= ACK_SIZE;
		envelope.id = (uint16_t)(size / stride);
		admit(network, &envelope, arrival->bytes + size, ACK_SIZE);
		envelope.id = 0;
	}
	for (size_t at = 0; at < size; at += stride, envelope.id++)
		admit(network, &envelope, arrival->bytes + at, MIN(stride, size - at));
}

static void make_room(struct network *network, unsigned index)
{
	struct arrival *arrival = &network->arrivals[index];

	arrival->room = (struct iovec){ arrival->bytes, sizeof(arrival->bytes) };
	network->messages[index].msg_hdr = (struct msghdr){
		.msg_name = &arrival->peer,
		.msg_namelen = sizeof(arrival->peer),
		.msg_iov = &arrival->room,
		.msg_iovlen = 1,
		.msg_control = arrival->control,
		.msg_controllen = sizeof(arrival->control),
	};
}

/* An empty poll is most of a polling program's life, and recvmsg makes the shorter one. */
static long receive(struct network *network, int socket, unsigned room)
{
	struct mmsghdr *first = network->messages;

	if (room > 1)
		return sys(recvmmsg, socket, first, room, MSG_DONTWAIT, NULL);
	const long size = sys(recvmsg, socket, &first->msg_hdr, MSG_DONTWAIT);

	first->msg_len = (unsigned)MAX(size, 0);
	return size >= 0;
}

static unsigned take_batch(struct network *network, int socket, unsigned room)
{
	const struct fabric *fabric = network->process->fabric;
	const long count = receive(network, socket, room);

	if (count <= 0)
		return 0;
	route_aim(fabric, &network->route, NETWORK_SWITCH_PORT,
	          fabric->ports[NETWORK_HOST_PORT].lid);
	network->corked = true;
	for (unsigned i = 0; i < count; i++) {
		split_train(network, &network->messages[i], &network->arrivals[i]);
		make_room(network, i);
	}
	network->corked = false;
	return (unsigned)count;
}

static bool take(struct process_source *source, enum source_mode mode)
{
	struct network *network = container_of(source, struct network, source);
	/* After a look that found nothing, asking for a second datagram only delays the first. */
	const unsigned room = mode == SOURCE_DRAIN || network->busy ? BATCH : 1;
	unsigned batches = 0, count;

	udp_push(network->sender);
	while ((count = take_batch(network, source->fd, room))) {
		batches++;
		if (mode == SOURCE_POLL)
			udp_push_unless_lone(network->sender);
		else
			udp_push(network->sender);
		if (mode != SOURCE_DRAIN || count < BATCH || batches == DRAIN_BATCHES)
			break;
	}
	/* A program that polls is waiting for this packet, and will be back. */
	if (mode != SOURCE_POLL || network->busy)
		route_settle(network->process->fabric, &network->route);
	network->busy = batches > 0;
	return batches > 0;
}

bool network_take_from(struct network *network, int socket, struct receiver *receiver)
{
	struct receiver *own = network->receiver;

	network->receiver = receiver;
	const unsigned count = take_batch(network, socket, BATCH);

	network->receiver = own;
	udp_push(network->sender);
	route_settle(network->process->fabric, &network->route);
	return count;
}

void network_send(struct link *link, const struct packet *packet, bool corrupted)
{
	udp_add(roce_of(link)->network->sender, packet, corrupted);
}

void network_push(struct link *link)
{
	const struct network *network = roce_of(link)->network;

	if (!network->corked)
		udp_push(network->sender);
}

bool network_admits(struct link *link, const struct gid *peer)
{
	return !gid_is_beyond(link->fabric, peer) ||
	       users_admit_request(roce_of(link)->network->users, peer);
}

void network_invite(struct link *link, const struct gid *peer)
{
	if (gid_is_beyond(link->fabric, peer))
		users_invite(roce_of(link)->network->users, peer);
}

/* A forked child must not keep the port bound. */
void network_after_fork(struct link *link)
{
	struct network *network = roce_of(link)->network;

	fd_release(network->source.fd);
	fd_release(network->sending_socket);
	users_after_fork(network->users);
	network->source.fd = network->sending_socket = -1;
}

/* A program that outlives its fabric must leave the port to the next. */
static void on_news(struct process_hooks *hooks, enum process_news news)
{
	struct network *network = container_of(hooks, struct network, hooks);

	if (news != NEWS_FABRIC_LOST)
		return;
	udp_stop(network->sender);
	network_after_fork(network->link);
}

static struct network *make(struct process *process, const struct roce_socket *lent,
                            crc32_function *crc32)
{
	struct network *network = aligned_alloc(CACHE_LINE, sizeof(*network));
	struct udp_sender *sender = udp_sender_open(process->fabric, lent, crc32);
	struct users *users = users_open(process);

	if (!network || !sender || !users) {
		free(network);
		users_close(users);
		udp_sender_close(sender);
		return NULL;
	}
	/* The buffers are left untouched, and cost nothing until they are used. */
	memset(network, 0, offsetof(struct network, arrivals));
	network->source = (struct process_source){ .fd = lent->receiver, .take = take };
	network->hooks.tell = on_news;
	network->process = process;
	network->sender = sender;
	network->users = users;
	network->crc32 = crc32;
	network->sending_socket = lent->sender;
	for (unsigned i = 0; i < BATCH; i++)
		make_room(network, i);
	return network;
}

int network_open(struct link *link, const struct roce_socket *lent, struct network **opened,
                 struct error *err)
{
	struct process *process = link->process;
	void *library = dlopen(CRC_LIBRARY, RTLD_NOW | RTLD_LOCAL);
	crc32_function *crc32 =
		library ? (crc32_function *)dlsym(library, "libdeflate_crc32") : NULL;
	struct network *network = crc32 ? make(process, lent, crc32) : NULL;

	if (!network) {
		fd_release(lent->receiver);
		fd_release(lent->sender);
		return crc32 ? fail(err, ENOMEM, "out of memory or file descriptors")
		             : fail(err, ENOENT, "RoCE needs " CRC_LIBRARY ": %s", dlerror());
	}
	network->link = link;
	network->receiver = &link->external;

	process_lock(process);
	process_add_hooks(process, &network->hooks);
	if (lent->receiver >= 0)
		process->loop.source = &network->source;
	process_unlock(process);
	*opened = network;
	return 0;
}

void network_close(struct network *network)
{
	network->process->loop.source = NULL;
	list_remove(&network->hooks.link);
	network_after_fork(network->link);
	udp_sender_close(network->sender);
	users_close(network->users);
	free(network);
}
