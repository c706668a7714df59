/* What waits for the program to read it: requests, responses, and its own that timed out. */
#include "attach/umad/file.h"
#include "base/sys.h"
#include "subnet/pkeys.h"

#include <stdlib.h>

enum {
	ARRIVALS_MAX = 200000 /* as Linux */
};

struct arrival {
	struct list link;
	size_t size;
	struct ib_user_mad_hdr header;
	uint8_t bytes[];
};

static void update_readiness(struct umad_file *umad)
{
	const bool ready = umad->arrival_count || umad->loss_pending;
	uint64_t count = 1;

	if (ready && !umad->signalled)
		umad->signalled = sys(write, umad->doorbell, &count, sizeof(count)) > 0;
	else if (!ready && umad->signalled)
		umad->signalled = sys(read, umad->doorbell, &count, sizeof(count)) == -EINTR;
}

static void on_news(struct process_hooks *hooks, enum process_news news UNUSED)
{
	struct umad_file *umad = container_of(hooks, struct umad_file, hooks);

	/* Only once: a manager that logs each failed read would otherwise fill the disk. */
	if (!umad->told_of_loss && umad_has_lost_device(umad)) {
		umad->told_of_loss = umad->loss_pending = true;
		update_readiness(umad);
	}
}

void umad_queue_open(struct umad_file *umad)
{
	list_init(&umad->arrivals);
	umad->hooks.tell = on_news;
	process_add_hooks(&umad->stack->process, &umad->hooks);
}

void umad_queue_close(struct umad_file *umad)
{
	list_remove(&umad->hooks.link);
	list_for_each(struct arrival, arrival, &umad->arrivals, link)
		free(arrival);
}

void umad_enqueue(struct umad_file *umad, const struct ib_user_mad_hdr *header,
                  const uint8_t *bytes, size_t size)
{
	struct arrival *arrival = malloc(sizeof(*arrival) + size);

	if (!arrival)
		return;
	*arrival = (struct arrival){ .size = size, .header = *header };
	memcpy(arrival->bytes, bytes, size);
	list_append(&umad->arrivals, &arrival->link);
	umad->arrival_count++;
	update_readiness(umad);
}

void umad_receive(struct mad_agent *agent, const struct mad_message *message)
{
	const struct umad_agent *own = container_of(agent, struct umad_agent, agent);
	const struct port *port = &own->umad->stack->fabric.ports[message->port];
	const struct packet_address *address = &message->address;
	const struct mad_header mad = mad_header_of(message->bytes);
	struct ib_user_mad_hdr header = {
		.id = own->id,
		.length = (uint32_t)(own->umad->header_size + message->size),
		.qpn = htobe32(message->remote_qp),
		.lid = htobe16(address->slid),
		.sl = address->sl,
		.pkey_index = port_pkey_index(port, message->pkey),
	};

	if (own->umad->told_of_loss ||
	    (own->umad->arrival_count >= ARRIVALS_MAX && !mad_is_response(&mad)))
		return;
	if (address->dlid != LID_PERMISSIVE)
		header.path_bits = (uint8_t)(address->dlid & ((1U << port->lmc) - 1));
	if (address->global) {
		header.grh_present = true;
		header.hop_limit = UINT8_MAX;
		header.traffic_class = address->traffic_class;
		header.flow_label = htobe32(address->flow_label);
		memcpy(header.gid, address->sgid.raw, sizeof(header.gid));
	}
	umad_enqueue(own->umad, &header, message->bytes, message->size);
}

/* With room for one segment only, the program learns the length and the message stays. */
ssize_t umad_take(struct umad_file *umad, uint8_t *bytes, size_t room)
{
	struct arrival *arrival = list_first(&umad->arrivals, struct arrival, link);

	if (!arrival) {
		const bool lost = umad->loss_pending;

		umad->loss_pending = false;
		update_readiness(umad);
		return lost ? -EIO : -EAGAIN;
	}
	const size_t whole = umad->header_size + arrival->size;

	if (room < umad->header_size + MIN(arrival->size, MAD_SIZE))
		return -EINVAL;
	memcpy(bytes, &arrival->header, umad->header_size);
	memcpy(bytes + umad->header_size, arrival->bytes, room < whole ? MAD_SIZE : arrival->size);
	if (room < whole)
		return -ENOSPC;
	list_remove(&arrival->link);
	free(arrival);
	umad->arrival_count--;
	update_readiness(umad);
	return (ssize_t)whole;
}
