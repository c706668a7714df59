#include "ulp/ipoib/adapter.h"

#include "base/sys.h"
#include "shm/block.h"
#include "wire/mtu.h"
#include "wire/packet.h"

#include <stdlib.h>

enum {
	CONNECTED_RECEIVES = 32,
	CONNECTED_SIZE = 1 << 16,
	DATAGRAM_RECEIVES = 1024,
	DATAGRAM_SIZE = MTU_MAX + CACHE_LINE,
	PACKET_ROOM = (1 << 16) + CACHE_LINE,
	SEND_SIZE = PACKET_ROOM + HEADER_ROOM,
	MEMORY_SIZE = CONNECTED_RECEIVES * CONNECTED_SIZE + DATAGRAM_RECEIVES * DATAGRAM_SIZE +
	              SEND_BUFFERS * SEND_SIZE,
	/* A QP that fails completes every request, signalled or not. */
	SEND_COMPLETIONS = 4095,
};

_Static_assert(IPOIB_HEADER + IPOIB_MTU_MAX <= CONNECTED_SIZE, "a receive holds any frame");
_Static_assert(GRH_SIZE + MTU_MAX <= DATAGRAM_SIZE, "and any datagram");
_Static_assert((int)IP_PACKET_MAX <= (int)PACKET_ROOM, "a send buffer holds any packet");

static int open_ring(struct ipoib_adapter *adapter, bool datagram, uint8_t **memory)
{
	struct receive_ring *ring = &adapter->rings[datagram];

	ring->buffers = *memory;
	ring->count = datagram ? DATAGRAM_RECEIVES : CONNECTED_RECEIVES;
	ring->size = datagram ? DATAGRAM_SIZE : CONNECTED_SIZE;
	*memory += (size_t)ring->count * ring->size;
	const int result = srq_create(adapter->services.hca, &adapter->pd,
	                              &(struct ibv_srq_attr){ .max_wr = ring->count, .max_sge = 1 },
	                              NULL, &ring->srq);

	for (uint32_t index = 0; !result && index < ring->count; index++)
		ring_post(adapter, ring, index);
	return result;
}

static int open_buffers(struct ipoib_adapter *adapter)
{
	adapter->block = block_allocate(&adapter->fabric->segment, MEMORY_SIZE,
	                                adapter->services.process->handle);
	if (!adapter->block)
		return -ENOMEM;
	uint8_t *memory = segment_at(&adapter->fabric->segment, adapter->block);
	const int result =
		region_register(adapter->services.hca, &adapter->pd, memory, MEMORY_SIZE,
	                        (uintptr_t)memory, IBV_ACCESS_LOCAL_WRITE, &adapter->region);

	if (result)
		return result;
	adapter->key = region_key(adapter->region);
	for (size_t i = 0; i < SEND_BUFFERS; i++, memory += SEND_SIZE) {
		adapter->buffers[i] = (struct send_buffer){ .packet.bytes = memory,
			                                    .headers = memory + PACKET_ROOM,
			                                    .next_free = adapter->free_buffer };
		adapter->free_buffer = &adapter->buffers[i];
	}
	adapter->free_buffers = SEND_BUFFERS;
	return open_ring(adapter, false, &memory) ?: open_ring(adapter, true, &memory);
}

static int open_queues(struct ipoib_adapter *adapter)
{
	struct hca *hca = adapter->services.hca;
	uint32_t sends = SEND_COMPLETIONS, receives = CONNECTED_RECEIVES + DATAGRAM_RECEIVES;
	const int result =
		channel_create(hca, adapter->pd.node, &adapter->channel, &adapter->descriptor);

	if (result)
		return result;
	sys(fcntl, adapter->descriptor, F_SETFL, O_NONBLOCK);
	return cq_create(hca, adapter->pd.node, &sends, adapter->channel, NULL, &adapter->send_cq)
	               ?: cq_create(hca, adapter->pd.node, &receives, adapter->channel, NULL,
	                            &adapter->receive_cq);
}

int ipoib_adapter_open(const struct ipoib_services *services, uint32_t node,
                       struct ipoib_adapter **opened)
{
	struct ipoib_adapter *adapter = malloc(sizeof(*adapter));

	if (!adapter)
		return -ENOMEM;
	*adapter = (struct ipoib_adapter){ .services = *services,
		                           .fabric = services->process->fabric,
		                           .descriptor = -1,
		                           .settle.expired = adapter_settle };
	for (size_t i = 0; i < ENDPOINT_BUCKETS; i++)
		list_init(&adapter->endpoints[i]);
	verbs_grant_privilege();
	list_init(&adapter->settling);
	list_init(&adapter->blocked);
	const int result = pd_alloc(services->hca, node, &adapter->pd)
	                           ?: open_queues(adapter) ?: open_buffers(adapter);

	if (result)
		ipoib_adapter_close(adapter);
	else
		*opened = adapter;
	return result;
}

void ipoib_adapter_close(struct ipoib_adapter *adapter)
{
	process_cancel_timer(adapter->services.process, &adapter->settle);
	endpoints_settle(&adapter->settling);
	for (size_t i = 0; i < ARRAY_SIZE(adapter->rings); i++)
		if (adapter->rings[i].srq)
			srq_destroy(adapter->rings[i].srq);
	if (adapter->region)
		region_deregister(adapter->region);
	block_free(&adapter->fabric->segment, adapter->block);
	if (adapter->receive_cq)
		cq_destroy(adapter->receive_cq);
	if (adapter->send_cq)
		cq_destroy(adapter->send_cq);
	if (adapter->channel)
		channel_destroy(adapter->channel);
	sys_close(adapter->descriptor);
	free(adapter);
}

/* Most sends complete as they are posted, and need wake nobody. */
void ipoib_adapter_arm(struct ipoib_adapter *adapter)
{
	cq_arm(adapter->receive_cq, false);
	if (adapter->free_buffers < SEND_BUFFERS)
		cq_arm(adapter->send_cq, false);
}

int ipoib_adapter_descriptor(const struct ipoib_adapter *adapter)
{
	return adapter->descriptor;
}

void ipoib_adapter_acknowledge(struct ipoib_adapter *adapter)
{
	struct event_sink *unused;

	channel_take(adapter->channel, adapter->descriptor, NULL, &unused);
}
