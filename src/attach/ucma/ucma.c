/* The device: opening it, and checking each command before it is run. */
#include "attach/ucma/ucma.h"

#include "attach/attach.h"
#include "attach/ucma/command.h"
#include "attach/ucma/explain.h"
#include "base/sys.h"
#include "check/check.h"
#include "loop/blocked.h"
#include "loop/points/points.h"

#include <stdlib.h>
#include <sys/eventfd.h>

enum {
	NO_ID = UINT16_MAX
};

struct command {
	int (*run)(const struct ucma_call *call);
	uint16_t id_at;     /* in the arguments; they reach at least to its end */
	uint16_t least_out; /* if not zero, there is a response */
	uint16_t response_at;
};

#define ID(type) .id_at = offsetof(struct type, id)
#define RESPONSE(type, least) .least_out = (least), .response_at = offsetof(struct type, response)

static int unsupported(const struct ucma_call *call UNUSED)
{
	return -EOPNOTSUPP;
}

static const struct command commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { ucma_create_id, NO_ID,
	                                 RESPONSE(rdma_ucm_create_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { ucma_destroy_id, ID(rdma_ucm_destroy_id),
	                                  RESPONSE(rdma_ucm_destroy_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { ucma_migrate_id, NO_ID,
	                                  RESPONSE(rdma_ucm_migrate_id, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { ucma_get_event, NO_ID,
	                                 RESPONSE(rdma_ucm_get_event,
	                                          offsetof(struct rdma_ucm_event_resp, reserved)) },
	[RDMA_USER_CM_CMD_QUERY] = { ucma_query, ID(rdma_ucm_query),
	                             RESPONSE(rdma_ucm_query,
	                                      sizeof(struct rdma_ucm_query_path_resp)) },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { ucma_query_route, ID(rdma_ucm_query),
	                                   RESPONSE(rdma_ucm_query,
	                                            offsetof(struct rdma_ucm_query_route_resp,
	                                                     ibdev_index)) },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { ucma_qp_attr, ID(rdma_ucm_init_qp_attr),
	                                    RESPONSE(rdma_ucm_init_qp_attr,
	                                             sizeof(struct ib_uverbs_qp_attr)) },
	[RDMA_USER_CM_CMD_BIND] = { ucma_bind, ID(rdma_ucm_bind) },
	[RDMA_USER_CM_CMD_BIND_IP] = { ucma_bind_ip, ID(rdma_ucm_bind_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = { ucma_resolve_addr, ID(rdma_ucm_resolve_addr) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { ucma_resolve_ip, ID(rdma_ucm_resolve_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { ucma_resolve_route, ID(rdma_ucm_resolve_route) },
	[RDMA_USER_CM_CMD_LISTEN] = { ucma_listen, ID(rdma_ucm_listen) },
	[RDMA_USER_CM_CMD_CONNECT] = { ucma_connect, ID(rdma_ucm_connect) },
	[RDMA_USER_CM_CMD_ACCEPT] = { ucma_accept, ID(rdma_ucm_accept) },
	[RDMA_USER_CM_CMD_REJECT] = { ucma_reject, ID(rdma_ucm_reject) },
	[RDMA_USER_CM_CMD_DISCONNECT] = { ucma_disconnect, ID(rdma_ucm_disconnect) },
	[RDMA_USER_CM_CMD_NOTIFY] = { ucma_notify, ID(rdma_ucm_notify) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { ucma_set_option, ID(rdma_ucm_set_option) },
	[COMMAND_WRITE_EVENT] = { ucma_user_event, ID(ucma_write_event) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { ucma_join_ip, ID(rdma_ucm_join_ip_mcast),
	                                     RESPONSE(rdma_ucm_join_ip_mcast, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_JOIN_MCAST] = { ucma_join, ID(rdma_ucm_join_mcast),
	                                  RESPONSE(rdma_ucm_join_mcast, sizeof(uint32_t)) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { ucma_leave, NO_ID,
	                                   RESPONSE(rdma_ucm_destroy_id, sizeof(uint32_t)) },
	[COMMAND_RESOLVE_IB_SERVICE] = { unsupported, NO_ID },
};

static int read_arguments(const struct command *command, const struct rdma_ucm_cmd_hdr *header,
                          const uint8_t *bytes, struct ucma_call *call)
{
	uint64_t response;

	if (command->id_at != NO_ID && header->in < command->id_at + sizeof(uint32_t))
		return -EINVAL;
	memcpy(&call->in, bytes, MIN(header->in, sizeof(call->in)));
	if (!command->least_out)
		return 0;
	if (header->in < command->response_at + sizeof(response))
		return -EINVAL;
	if (header->out < command->least_out)
		return -ENOSPC;
	memcpy(&response, (const uint8_t *)&call->in + command->response_at, sizeof(response));
	call->response = (void *)(uintptr_t)response;
	call->room = header->out;
	return response ? 0 : -EFAULT;
}

static int run_locked(const struct command *command, struct ucma_call *call)
{
	uint32_t handle;

	if (command->id_at == NO_ID)
		return command->run(call);
	memcpy(&handle, (const uint8_t *)&call->in + command->id_at, sizeof(handle));
	call->id = ucma_id_find(call->channel, handle);
	if (!call->id)
		return -ENOENT;
	if (call->id->channel != call->channel)
		return -EINVAL;
	if (command->run != ucma_destroy_id && cma_is_unplugged(call->id->cma))
		return -ENXIO;
	const int result = command->run(call);

	if (command->run != ucma_destroy_id)
		ucma_id_show(call->id);
	return result;
}

static void pause_before_listen(struct hca *hca)
{
	const nsec_t delay = hca_connection_delay(hca, FREEDOM_LATE_LISTEN);
	const struct timespec time = clock_timespec(delay);

	if (delay)
		sys(nanosleep, &time, NULL);
}

/*
 * Linux refuses all that a child writes to its parent's channel. We let it destroy IDs, to no
 * effect, because exit handlers do.
 */
static int run(const struct command *command, struct ucma_call *call)
{
	struct process *process = &call->channel->stack->process;

	if (process->inherited && command->run == ucma_destroy_id)
		return respond_number(call, 0);
	if (process->inherited) {
		if (call->channel->stack->checker)
			check_used_cm_after_fork(call->channel->stack->checker);
		ucma_explain((uint32_t)(command - commands), call, -EACCES);
		return -EACCES;
	}
	if (command->run == ucma_listen)
		pause_before_listen(call->channel->stack->hca);
	process_lock(process);
	if (command->run == ucma_destroy_id || command->run == ucma_leave)
		hca_finish_requests(call->channel->stack->hca);
	const int result = run_locked(command, call);

	if (result)
		ucma_explain((uint32_t)(command - commands), call, result);
	process_unlock(process);
	return result;
}

static ssize_t write_command(struct file *file, int fd UNUSED, const void *bytes, size_t size)
{
	struct rdma_ucm_cmd_hdr header;
	struct ucma_call call = { 0 };

	if (size < sizeof(header))
		return -EINVAL;
	memcpy(&header, bytes, sizeof(header));
	if (header.cmd >= ARRAY_SIZE(commands) || header.in > size - sizeof(header))
		return -EINVAL;
	const struct command *command = &commands[header.cmd];

	if (!command->run)
		return -ENOSYS;
	call.channel = container_of(file, struct ucma_channel, file);
	const uint8_t *arguments = (const uint8_t *)bytes + sizeof(header);
	const int result =
		read_arguments(command, &header, arguments, &call) ?: run(command, &call);

	return result ?: (ssize_t)size;
}

static ssize_t refuse_read(struct file *file UNUSED, int fd UNUSED, void *bytes UNUSED,
                           size_t room UNUSED)
{
	return -EINVAL;
}

/* In a forked child the IDs and the state of the eventfd are the parent's. */
static void release(struct file *file)
{
	struct ucma_channel *channel = container_of(file, struct ucma_channel, file);
	struct process *process = &channel->stack->process;

	if (process->inherited) {
		fd_release(channel->doorbell);
		return;
	}
	process_lock(process);
	ucma_channel_empty(channel);
	process_unlock(process);
	fd_release(channel->doorbell);
	free(channel);
}

static const struct file_ops ops = {
	.read = refuse_read,
	.write = write_command,
	.release = release,
	.wait_source = SOURCE_CM_EVENT,
};

struct ucma_channel *ucma_channel_get(int fd)
{
	struct file *file = file_get_kind(fd, &ops);

	return file ? container_of(file, struct ucma_channel, file) : NULL;
}

static int install(struct stack *stack, int fd)
{
	struct ucma_channel *channel = malloc(sizeof(*channel));

	if (!channel)
		return -ENOMEM;
	*channel = (struct ucma_channel){ .file = { .ops = &ops, .device = DEVICE_RDMA_CM },
		                          .stack = stack,
		                          .doorbell = fd_keep(
						  (int)sys(fcntl, fd, F_DUPFD_CLOEXEC, 0)) };
	process_lock(&stack->process);
	channel->table = ucma_table_of(stack);
	ucma_channel_init(channel);
	process_unlock(&stack->process);
	int result = channel->table ? channel->doorbell : -ENOMEM;

	if (result >= 0)
		result = file_install(&channel->file, fd);
	if (result < 0)
		release(&channel->file);
	return result;
}

int ucma_open(int flags)
{
	struct stack *stack = attach_stack();

	if (!stack)
		return -ENODEV;
	if (points_fail(&stack->process, POINT_CM_CALL, "create_event_channel", EMFILE))
		return -EMFILE;
	const int fd = (int)sys(eventfd2, 0, flags & (EFD_CLOEXEC | EFD_NONBLOCK));
	const int result = fd < 0 ? fd : install(stack, fd);

	if (result < 0)
		sys_close(fd);
	return result;
}
