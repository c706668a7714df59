/* The administrators' lives, and which of them a datagram is for. */
#include "sm/manager.h"
#include "sm/multicast_tree.h"
#include "sm/sa/private.h"

#include <errno.h>
#include <stdlib.h>

struct administrators {
	struct process *process;
	struct mad_agent agent, traps;
	struct process_hooks hooks;
	struct list all;
};

static void end_administrator(struct administrator *administrator)
{
	events_free(administrator);
	services_free(administrator);
	groups_free(administrator);
	list_remove(&administrator->link);
	free(administrator);
}

/* Clients register again with a manager that has come back, so it starts from nothing. */
static bool is_current(const struct administrator *administrator)
{
	const struct fabric *fabric = administrator->fabric;

	return sm_builtin_is_at(fabric, administrator->sm_port) &&
	       administrator->generation == fabric->ports[administrator->sm_port].reregistrations;
}

static struct administrator *start_administrator(struct administrators *administrators,
                                                 uint32_t port)
{
	const struct fabric *fabric = administrators->process->fabric;
	struct administrator *administrator = calloc(1, sizeof(*administrator));

	if (!administrator)
		return NULL;
	administrator->process = administrators->process;
	administrator->fabric = fabric;
	administrator->agent = &administrators->agent;
	administrator->sm_port = port;
	administrator->generation = fabric->ports[port].reregistrations;
	list_init(&administrator->services);
	list_init(&administrator->subscriptions);
	list_init(&administrator->reports);
	list_append(&administrators->all, &administrator->link);
	for (struct node *node = fabric->nodes; node < fabric->nodes + fabric->root->node_count;
	     node++)
		if (node->multicast && port_subnet(fabric, node->first_port) == port)
			switch_forget_groups(fabric, node);
	groups_review(administrator);
	return administrator;
}

/* A datagram can overtake the news that made its sender register again. */
static struct administrator *administrator_at(struct administrators *administrators, uint32_t port)
{
	list_for_each(struct administrator, administrator, &administrators->all, link) {
		if (administrator->sm_port != port)
			continue;
		if (is_current(administrator))
			return administrator;
		end_administrator(administrator);
	}
	return sm_builtin_is_at(administrators->process->fabric, port)
	               ? start_administrator(administrators, port)
	               : NULL;
}

static void take_request(struct mad_agent *agent, const struct mad_message *message)
{
	struct administrator *administrator =
		administrator_at(container_of(agent, struct administrators, agent), message->port);

	if (administrator && message->size >= SA_DATA_OFFSET)
		sa_answer(administrator, message);
}

static void take_trap(struct mad_agent *agent, const struct mad_message *trap)
{
	struct administrator *administrator =
		administrator_at(container_of(agent, struct administrators, traps), trap->port);

	if (administrator)
		events_forward(administrator, trap);
}

static void on_process_news(struct process_hooks *hooks, enum process_news news)
{
	struct administrators *administrators = container_of(hooks, struct administrators, hooks);

	if (news != NEWS_CONFIG_CHANGED)
		return;
	list_for_each(struct administrator, administrator, &administrators->all, link) {
		if (is_current(administrator)) {
			events_review(administrator);
			groups_review(administrator);
		} else {
			end_administrator(administrator);
		}
	}
}

static void close_administrators(struct process_hooks *hooks)
{
	struct administrators *administrators = container_of(hooks, struct administrators, hooks);

	list_for_each(struct administrator, administrator, &administrators->all, link)
		end_administrator(administrator);
	mad_unregister(&administrators->agent);
	mad_unregister(&administrators->traps);
	free(administrators);
}

int administrators_open(struct process *process, struct mads *mads)
{
	/* These are never answered. */
	const uint64_t ignored =
		1U << MAD_METHOD_SEND | 1U << MAD_METHOD_TRAP | 1U << MAD_METHOD_TRAP_REPRESS;
	struct administrators *administrators = malloc(sizeof(*administrators));

	if (!administrators)
		return -ENOMEM;
	*administrators = (struct administrators){
		.process = process,
		.hooks = { .tell = on_process_news, .close = close_administrators },
		.agent = { .port = MANAGER_PORTS,
		           .management_class = MAD_CLASS_SA,
		           .class_version = SA_CLASS_VERSION,
		           .methods = { ~ignored, UINT64_MAX },
		           .rmpp = true,
		           .receive = take_request },
		.traps = { .port = MANAGER_PORTS,
		           .management_class = MAD_CLASS_SUBNET,
		           .class_version = SMP_CLASS_VERSION,
		           .methods = { 1U << MAD_METHOD_TRAP },
		           .receive = take_trap },
	};
	list_init(&administrators->all);
	process_lock(process);
	int result = mad_register(mads, &administrators->agent);

	if (result == 0 && (result = mad_register(mads, &administrators->traps)))
		mad_unregister(&administrators->agent);
	if (result == 0)
		process_add_hooks(process, &administrators->hooks);
	process_unlock(process);
	if (result)
		free(administrators);
	return result;
}
