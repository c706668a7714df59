#include "stack/stack.h"

#include "base/sys.h"
#include "cm/cm.h"
#include "cm/cma.h"
#include "fabric/control.h"
#include "fabric/ethernet.h"
#include "fabric/inbox.h"
#include "fabric/io_unit.h"
#include "hca/hca.h"
#include "link/lanes.h"
#include "sdp/sdp.h"
#include "sm/administrator.h"
#include "sm/client.h"
#include "sm/manager.h"

#include <string.h>

/* How long an exiting program waits for room in its peers' inboxes. */
#define FAREWELL_TIME (200 * MSEC)

static void close_protocols(struct stack *stack)
{
	if (stack->sdp)
		sdp_close(stack->sdp);
	if (stack->cma)
		cma_close(stack->cma);
	if (stack->cm)
		cm_close(stack->cm);
	if (stack->administrator)
		administrator_close(stack->administrator);
	if (stack->sa)
		sa_client_close(stack->sa);
	if (stack->mads)
		mads_close(stack->mads);
	if (stack->hca)
		hca_close(stack->hca);
	member_close(&stack->member);
}

static int open_protocols(struct stack *stack, handle_t handle, const nsec_t *virtual_now,
                          struct error *err)
{
	int result = member_open(&stack->member, &stack->fabric, handle, virtual_now, err);

	if (result)
		return result;
	result = hca_open(&stack->member, &stack->hca);
	if (!result)
		result = mads_open(&stack->member, stack->hca, &stack->mads);
	if (!result)
		result = sa_client_open(&stack->member, stack->mads, &stack->sa);
	if (!result && stack->member.host == NO_INDEX)
		result = administrator_open(&stack->member, stack->mads, &stack->administrator);
	if (!result)
		result = cm_open(&stack->member, stack->hca, &stack->cm);
	if (!result)
		result = cma_open(&stack->member, stack->hca, stack->cm, stack->sa, &stack->cma);
	if (!result)
		result = sdp_open(&stack->member, stack->hca, stack->cm, stack->cma, &stack->sdp);
	if (!result)
		return 0;
	close_protocols(stack);
	return fail(err, -result, "cannot join the fabric: %s; %s", strerror(-result),
	            result == -EMFILE ? "raise ulimit -n" : "enlarge /dev/shm or set SOFTBAND_DIR");
}

int stack_open(struct stack *stack, int folder, uint32_t host, const nsec_t *virtual_now,
               struct error *err)
{
	*stack = (struct stack){ 0 };
	int result = fabric_open(&stack->fabric, folder, err);

	if (result)
		return result;
	result = open_protocols(stack, member_admit(&stack->fabric, host), virtual_now, err);
	if (result) {
		fabric_close(&stack->fabric);
		return result;
	}
	member_live_here(&stack->member);
	if (host == NO_INDEX)
		stack->fabric.root->supervisor = stack->member.handle;
	return 0;
}

void stack_close(struct stack *stack)
{
	close_protocols(stack);
	fabric_close(&stack->fabric);
}

static int join_network(struct stack *stack, int socket, struct error *err)
{
	struct lane lane;
	const int result = lane_borrow(socket, &lane);

	if (result)
		return fail(err, -result, "cannot get a RoCE socket: %s", strerror(-result));
	return hca_attach_network(stack->hca, &lane, err);
}

static int join(struct stack *stack, int folder, const char *name, bool helper, struct error *err)
{
	const uint32_t host = name ? fabric_find_host(&stack->fabric, name) : 0;
	handle_t handle = 0;

	if (host == NO_INDEX)
		return fail(err, ENODEV, "the fabric has no host '%s'", name);
	const int socket = fd_keep(control_join(folder, &handle, host, err));

	if (socket < 0)
		return socket;
	int result = open_protocols(stack, handle, NULL, err);

	if (!result && !helper) {
		member_live_here(&stack->member);
	} else if (!result) {
		if (fabric_is_networked(&stack->fabric))
			result = join_network(stack, socket, err);
		result = result ?: member_start_helper(&stack->member, socket, err);
		if (result)
			close_protocols(stack);
	}
	if (result)
		fd_release(socket);
	return result ?: socket;
}

static int open_and_join(struct stack *stack, int folder, const char *host, bool helper,
                         struct error *err)
{
	*stack = (struct stack){ 0 };
	int result = fabric_open(&stack->fabric, folder, err);

	if (result)
		return result;
	result = join(stack, folder, host, helper, err);
	if (result < 0)
		fabric_close(&stack->fabric);
	return result;
}

int stack_join(struct stack *stack, int folder, const char *host, struct error *err)
{
	const int socket = open_and_join(stack, folder, host, true, err);

	return MIN(socket, 0);
}

int stack_join_alone(struct stack *stack, int folder, const char *host, struct error *err)
{
	return open_and_join(stack, folder, host, false, err);
}

void stack_farewell(struct stack *stack)
{
	struct member *member = &stack->member;
	const struct timespec pause = clock_timespec(100 * USEC);
	const nsec_t until = clock_now() + FAREWELL_TIME;

	if (member->defunct)
		return;
	member->shared->orderly = true;
	/*
	 * exit may come from a signal handler that interrupted us. A program's ThreadSanitizer
	 * would miss pthread_mutex_clocklock, and then object to the unlock.
	 */
	while (pthread_mutex_trylock(&member->lock)) {
		if (clock_now() >= until)
			return;
		sys(nanosleep, &pause, NULL);
	}
	if (!member->servicing) {
		sdp_farewell(stack->sdp);
		hca_flush(stack->hca);
	}
	member_unlock(member);
	while (!outbox_flush(member->outbox) && clock_now() < until)
		sys(nanosleep, &pause, NULL);
}

void stack_forsake(struct stack *stack)
{
	member_forsake(&stack->member);
	hca_forsake(stack->hca);
}

bool stack_reap(struct stack *supervisor, handle_t dead)
{
	const struct fabric *fabric = &supervisor->fabric;
	struct member_record *member = pool_find(fabric, POOL_MEMBER, dead);

	if (!member)
		return true;
	member_lock(&supervisor->member);
	if (!sdp_reap(supervisor->sdp, dead)) {
		member_unlock(&supervisor->member);
		return false;
	}
	const bool vacated = hca_reap(supervisor->hca, dead);

	cm_reap(supervisor->cm, dead, fabric->hosts[member->host].powered_off);
	sa_client_reap(supervisor->sa, dead);
	managers_reap(fabric, dead);
	io_unit_reap(fabric, dead);
	member->reaped = true;
	if (vacated)
		member_dismiss(fabric, dead);
	member_unlock(&supervisor->member);
	return vacated;
}
