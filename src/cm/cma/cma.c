/* IDs and their options. */
#include "cm/cma/private.h"

#include <stdlib.h>

enum {
	ACK_TIMEOUT_MAX = 31
};

static void release_resources(struct cma_id *id)
{
	sa_cancel_lookup(&id->lookup);
	if (id->listener)
		cm_unlisten(id->listener);
	if (id->connection)
		cm_destroy(id->connection);
	if (id->binding)
		cma_port_release(&id->cma->ports, id->binding);
	id->listener = NULL;
	id->connection = NULL;
	id->binding = NULL;
}

/* As on Linux, an ID with a wildcard address has no adapter to lose. */
static bool is_losing_device(struct cma_id *id)
{
	const struct fabric *fabric = cma_fabric(id);
	const uint32_t unplugs = fabric->root->unplugs;

	if (id->state == CMA_STATE_REMOVED)
		return false;
	if (id->cma->process->defunct)
		return true;
	if (id->route.port != NO_INDEX)
		return adapter_left_since(fabric, fabric->ports[id->route.port].node,
		                          id->unplugs_before);
	id->unplugs_before = unplugs;
	return false;
}

/* A consumer may destroy any ID when it is told of one, so no pointer is kept meanwhile. */
static void on_process_news(struct process_hooks *hooks, enum process_news news)
{
	struct cma *cma = container_of(hooks, struct cma, hooks);
	struct list lost;

	if (news != NEWS_FABRIC_LOST && !cma->process->fabric->root->unplugs)
		return;
	list_init(&lost);
	list_for_each(struct cma_id, id, &cma->ids, link)
		if (is_losing_device(id))
			list_move(&lost, &id->link);
	for (struct cma_id *id; (id = list_first(&lost, struct cma_id, link));) {
		id->state = CMA_STATE_REMOVED;
		sa_cancel_lookup(&id->lookup);
		if (news != NEWS_FABRIC_LOST)
			release_resources(id);
		list_move(&cma->ids, &id->link);
		cma_emit(id, CMA_DEVICE_REMOVAL, 0);
	}
}

static void close_cma(struct process_hooks *hooks)
{
	struct cma *cma = container_of(hooks, struct cma, hooks);

	list_for_each(struct cma_id, id, &cma->ids, link)
		free(id);
	free(cma);
}

int cma_open(struct process *process, struct hca *hca, struct cm *cm, struct sa_client *sa,
             struct cma **opened)
{
	struct cma *cma = malloc(sizeof(*cma));

	if (!cma)
		return -ENOMEM;
	*cma = (struct cma){ .process = process,
		             .hca = hca,
		             .cm = cm,
		             .sa = sa,
		             .ports.process = process,
		             .hooks = { .tell = on_process_news, .close = close_cma } };
	list_init(&cma->ids);
	process_add_hooks(process, &cma->hooks);
	*opened = cma;
	return 0;
}

int cma_create_on(struct cma *cma, uint32_t host, enum cma_space space, enum ibv_qp_type qp_type,
                  struct cma_client *client, struct cma_id **created)
{
	if (cma->process->defunct || host == NO_INDEX)
		return -ENODEV;
	if (!qp_type_requests(qp_type) && qp_type != IBV_QPT_XRC_RECV)
		return -EOPNOTSUPP;
	if (points_fail(cma->process, POINT_CM_CALL, "create_id", ENOMEM))
		return -ENOMEM;
	struct cma_id *id = malloc(sizeof(*id));

	if (!id)
		return -ENOMEM;
	*id = (struct cma_id){ .cma = cma,
		               .client = client,
		               .host = host,
		               .unplugs_before = cma->process->fabric->root->unplugs,
		               .cm_client.event = cma_take_cm_event,
		               .route = { .space = space, .qp_type = qp_type, .port = NO_INDEX },
		               .tos = CMA_UNSET,
		               .family_only = CMA_UNSET,
		               .ack_timeout = CMA_UNSET };
	list_append(&cma->ids, &id->link);
	*created = id;
	return 0;
}

int cma_create(struct cma *cma, enum cma_space space, enum ibv_qp_type qp_type,
               struct cma_client *client, struct cma_id **created)
{
	return cma_create_on(cma, cma->process->host, space, qp_type, client, created);
}

void cma_destroy(struct cma_id *id)
{
	release_resources(id);
	list_remove(&id->link);
	free(id);
}

void cma_set_client(struct cma_id *id, struct cma_client *client)
{
	id->client = client;
}

bool cma_is_unplugged(const struct cma_id *id)
{
	return id->state == CMA_STATE_REMOVED && !id->cma->process->defunct;
}

const struct cma_route *cma_route(const struct cma_id *id)
{
	return &id->route;
}

const char *cma_state_text(const struct cma_id *id)
{
	static const char *const TEXTS[] = {
		[CMA_STATE_IDLE] = "has no address",
		[CMA_STATE_BOUND] = "is only bound",
		[CMA_STATE_ADDRESS_RESOLVED] = "has resolved its address",
		[CMA_STATE_ROUTE_QUERY] = "is resolving its route",
		[CMA_STATE_ROUTE_RESOLVED] = "has resolved its route",
		[CMA_STATE_CONNECTING] = "has begun a connection",
		[CMA_STATE_DISCONNECTED] = "is disconnected",
		[CMA_STATE_LISTENING] = "is listening",
		[CMA_STATE_REMOVED] = "has lost its device",
	};

	return TEXTS[id->state];
}

int cma_set_option(struct cma_id *id, enum cma_option option, int value)
{
	switch (option) {
	case CMA_OPTION_TOS:
		id->tos = (uint8_t)value;
		return 0;
	case CMA_OPTION_REUSE:
		if (id->state != CMA_STATE_IDLE && (!value || id->state == CMA_STATE_LISTENING))
			return -EINVAL;
		id->reuse = value;
		if (id->binding)
			id->binding->reuse = value;
		return 0;
	case CMA_OPTION_FAMILY_ONLY:
		if (id->state != CMA_STATE_IDLE && id->state != CMA_STATE_BOUND)
			return -EINVAL;
		id->family_only = value != 0;
		if (id->binding)
			id->binding->family_only = value;
		return 0;
	case CMA_OPTION_USER_SPACE:
		id->user_space = value;
		return 0;
	case CMA_OPTION_ANY_USER:
		id->any_user = value;
		return 0;
	case CMA_OPTION_ACK_TIMEOUT:
		if ((id->route.qp_type != IBV_QPT_RC && id->route.qp_type != IBV_QPT_XRC_SEND) ||
		    value < 0 || value > ACK_TIMEOUT_MAX)
			return -EINVAL;
		id->ack_timeout = (int16_t)value;
		return 0;
	}
	return -ENOSYS;
}
