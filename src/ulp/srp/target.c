/* The target as a whole: its listeners, and the lives of its sessions. */
#include "sm/agent/io_unit.h"
#include "ulp/srp/target_private.h"

#include <errno.h>
#include <stdlib.h>

FAILURE(CHANNEL_LOST, "srp_channel", "lost a channel from {initiator}, because {cause}.");
FAILURE(TARGET_FAILED, "{failure:kind}", "The SRP target on {host} {failure}");

/* An initiator that loses power says nothing, and its channel would stay for ever. */
#define KEEPALIVE_INTERVAL (15 * SEC)

enum {
	SPARE_MEMORIES = 2
};

void target_report(const struct srp_target *target, struct failure failure)
{
	const struct process *process = &target->waiter->stack->process;

	journal_add(process->fabric, process->host, TARGET_FAILED, failure);
	if (target->plan.complain)
		target->plan.complain(&failure);
}

static void on_device_removal(struct cma_client *client, UNUSED const struct cma_event *event)
{
	srp_waiter_wake(container_of(client, struct srp_target, listener)->waiter);
}

static int start_listening(struct srp_target *target)
{
	/* An IPv6 wildcard takes IPv4 too. */
	static const sa_family_t FAMILIES[LISTENERS] = { AF_INET6, AF_IB };
	struct stack *stack = target->waiter->stack;
	const struct io_controller controller = {
		.service_id = cma_service_id(CMA_SPACE_IB, target->plan.number),
		.send_depth = SRP_REQUEST_LIMIT,
		.send_size = TASK_IU_SIZE,
		.units = (uint16_t)target->plan.units.count,
		.io_class = 0x0100,
		.io_subclass = 0x609e,
		.protocol = 0x0108,
		.operations = 0x2b, /* Sends both ways, and Reads and Writes by the controller */
		.name = "softband SRP target",
		.service_prefix = "SRP.T10:",
	};
	int result = io_unit_reserve(&stack->process, &controller, &target->controller);

	for (size_t i = 0; !result && i < LISTENERS; i++)
		result = srp_listen(stack, FAMILIES[i], target->plan.number, target->plan.any_user,
		                    &target->listener, &target->listeners[i]);
	return result ?: io_unit_publish(&stack->fabric, target->controller);
}

int srp_target_open(struct srp_waiter *waiter, const struct srp_target_plan *plan,
                    struct srp_target **opened, struct error *err)
{
	const struct process *process = &waiter->stack->process;
	const char *host = process->fabric->hosts[process->host].name;
	struct srp_target *target = malloc(sizeof(*target));

	if (!target)
		return fail(err, ENOMEM, "out of memory");
	*target = (struct srp_target){ .waiter = waiter,
		                       .plan = *plan,
		                       .listener = { on_device_removal, target_take_login } };
	list_init(&target->sessions);
	list_init(&target->spare_memories);
	const int result = start_listening(target);

	if (!result) {
		*opened = target;
		return 0;
	}
	srp_target_close(target);
	if (result == -EADDRINUSE || result == -EADDRNOTAVAIL)
		return fail(err, EADDRINUSE, "port %u is in use on %s; choose another with --port",
		            plan->number, host);
	if (result == -ENOSPC)
		return fail(err, ENOSPC, "%s has %d targets already, which is the limit", host,
		            IO_UNIT_SLOTS);
	return fail(err, -result, "cannot listen on %s: %s", host, strerror(-result));
}

static void free_memory(struct srp_target *target, struct domain_memory *memory)
{
	srp_memory_destroy(target->waiter->stack, memory->receives);
	free(memory);
}

struct domain_memory *target_take_memory(struct srp_target *target, uint32_t node)
{
	struct stack *stack = target->waiter->stack;

	list_for_each(struct domain_memory, spare, &target->spare_memories, link) {
		if (spare->pd.node == node) {
			list_remove(&spare->link);
			target->spare_count--;
			return spare;
		}
	}
	struct domain_memory *memory = calloc(1, sizeof(*memory));

	if (memory && pd_alloc(stack->hca, node, &memory->pd) == 0)
		memory->receives = srp_memory_create(
			stack, &memory->pd, SESSION_TASKS * TASK_IU_SIZE, SRP_FOR_RECEIVES);
	if (memory && memory->receives)
		return memory;
	free(memory);
	return NULL;
}

void session_free(struct session *session)
{
	struct srp_target *target = session->target;

	srp_channel_destroy(&session->channel);
	if (session->memory) {
		srp_pool_empty(&session->buffers);
		if (target->spare_count < SPARE_MEMORIES) {
			list_append(&target->spare_memories, &session->memory->link);
			target->spare_count++;
		} else {
			free_memory(target, session->memory);
		}
	}
	free(session);
}

static void remove_session(struct session *session)
{
	if (session->channel.broken)
		target_report(session->target, failure(CHANNEL_LOST, session->origin.name,
		                                       session->channel.why.text));
	list_remove(&session->link);
	session_free(session);
}

static void probe_idle_sessions(struct srp_target *target, nsec_t now)
{
	list_for_each(struct session, session, &target->sessions, link) {
		if (!session->heard)
			srp_channel_probe(&session->channel);
		session->heard = false;
	}
	target->next_keepalive = now + KEEPALIVE_INTERVAL;
}

bool srp_target_poll(struct srp_target *target)
{
	bool worked = false;

	list_for_each(struct session, session, &target->sessions, link) {
		worked |= session_poll(session);
		if (session->channel.state == CHANNEL_ENDED && !session->outstanding) {
			remove_session(session);
			worked = true;
		}
	}
	if (!worked) {
		const nsec_t now = process_now(&target->waiter->stack->process);

		if (now >= target->next_keepalive)
			probe_idle_sessions(target, now);
	}
	return worked;
}

void srp_target_arm(struct srp_target *target)
{
	list_for_each(struct session, session, &target->sessions, link)
		srp_channel_arm(&session->channel);
}

nsec_t srp_target_deadline(const struct srp_target *target)
{
	return srp_target_is_idle(target) ? NEVER : target->next_keepalive;
}

void srp_target_stop(struct srp_target *target)
{
	io_unit_remove(&target->waiter->stack->fabric, target->controller);
	target->controller = 0;
	for (size_t i = 0; i < LISTENERS; i++) {
		if (target->listeners[i])
			cma_destroy(target->listeners[i]);
		target->listeners[i] = NULL;
	}
	list_for_each(struct session, session, &target->sessions, link)
		session_log_out(session, SRP_LOGOUT_NO_REASON, "the target is stopping");
}

bool srp_target_is_idle(const struct srp_target *target)
{
	return list_empty(&target->sessions);
}

void srp_target_close(struct srp_target *target)
{
	srp_target_stop(target);
	list_for_each(struct session, session, &target->sessions, link) {
		for (size_t i = 0; i < SESSION_TASKS; i++)
			if (session->tasks[i].borrowed)
				srp_pool_give(&session->buffers, session->tasks[i].borrowed);
		remove_session(session);
	}
	list_for_each(struct domain_memory, memory, &target->spare_memories, link)
		free_memory(target, memory);
	free(target);
}
