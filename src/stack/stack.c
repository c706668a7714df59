#include "stack/stack.h"

#include "base/sys.h"
#include "check/check.h"
#include "cm/cm.h"
#include "cm/cma/cma.h"
#include "link/roce/roce.h"
#include "loop/control.h"
#include "sm/client.h"
#include "sm/sa/administrator.h"
#include "ulp/sdp/sdp.h"
#include "verbs/verbs.h"

#include <string.h>

static const struct link_type *const LINK_TYPES[] = { &roce_link };

static int open_protocols(struct stack *stack, handle_t handle, const nsec_t *virtual_now,
                          struct error *err)
{
	struct process *process = &stack->process;
	int result = process_open(process, &stack->fabric, handle, virtual_now, err);

	if (result)
		return result;
	/* Each layer adds its hooks, by which it is closed, and cleans up after the dead. */
	result = hca_open(process, &stack->hca);
	result = result ?: checker_open(process, stack->hca, &stack->checker);
	result = result ?: mads_open(process, stack->hca, &stack->mads);
	result = result ?: sa_client_open(process, stack->mads, &stack->sa);
	if (process->host == NO_INDEX)
		result = result ?: administrators_open(process, stack->mads);
	result = result ?: cm_open(process, stack->hca, &stack->cm);
	result = result ?: cma_open(process, stack->hca, stack->cm, stack->sa, &stack->cma);
	result = result ?: sdp_open(process, stack->hca, stack->cm, stack->cma, &stack->sdp);
	if (!result)
		return 0;
	process_close(&stack->process);
	return fail(err, -result, "cannot join the fabric: %s; %s", strerror(-result),
	            result == -EMFILE ? "raise ulimit -n" : NO_MEMORY_CURE);
}

int stack_open(struct stack *stack, int directory, uint32_t host, const nsec_t *virtual_now,
               struct error *err)
{
	*stack = (struct stack){ 0 };
	int result = fabric_open(&stack->fabric, directory, err);

	if (result)
		return result;
	result = open_protocols(stack, process_admit(&stack->fabric, host), virtual_now, err);
	if (result) {
		fabric_close(&stack->fabric);
		return result;
	}
	process_bind_life(&stack->process);
	if (host == NO_INDEX)
		stack->fabric.root->supervisor = stack->process.handle;
	return 0;
}

void stack_close(struct stack *stack)
{
	process_close(&stack->process);
	fabric_close(&stack->fabric);
}

int stack_open_link(struct stack *stack, int supervisor, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(LINK_TYPES); i++)
		if (LINK_TYPES[i]->runs(&stack->fabric))
			return link_set_type(hca_link(stack->hca), LINK_TYPES[i], supervisor, err);
	return 0;
}

static int join(struct stack *stack, int directory, const char *name, bool helper,
                struct error *err)
{
	const uint32_t host = name ? fabric_find_host(&stack->fabric, name) : 0;
	handle_t handle = 0;

	if (host == NO_INDEX)
		return fail(err, ENODEV, "the fabric has no host '%s'", name);
	const int socket = fd_keep(control_join(directory, &handle, host, err));

	if (socket < 0)
		return socket;
	int result = open_protocols(stack, handle, NULL, err);

	if (!result && !helper) {
		process_bind_life(&stack->process);
	} else if (!result) {
		result = stack_open_link(stack, socket, err)
		                 ?: process_start_helper(&stack->process, socket, err);
		if (result)
			process_close(&stack->process);
	}
	if (result)
		fd_release(socket);
	return result ?: socket;
}

static int open_and_join(struct stack *stack, int directory, const char *host, bool helper,
                         struct error *err)
{
	*stack = (struct stack){ 0 };
	int result = fabric_open(&stack->fabric, directory, err);

	if (result)
		return result;
	result = join(stack, directory, host, helper, err);
	if (result < 0)
		fabric_close(&stack->fabric);
	return result;
}

int stack_join(struct stack *stack, int directory, const char *host, struct error *err)
{
	const int socket = open_and_join(stack, directory, host, true, err);

	return MIN(socket, 0);
}

int stack_join_alone(struct stack *stack, int directory, const char *host, struct error *err)
{
	return open_and_join(stack, directory, host, false, err);
}

void stack_after_fork(struct stack *stack)
{
	process_after_fork(&stack->process);
	link_call(hca_link(stack->hca), after_fork);
}
