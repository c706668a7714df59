#include "attach/verbs/uverbs.h"

#include "attach/host.h"
#include "attach/verbs/lifetime.h"
#include "attach/verbs/verbs.h"
#include "base/sys.h"
#include "loop/points/points.h"
#include "sm/manager.h"
#include "verbs/driver.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdlib.h>

/* The commands that we take all start with the address for their answer. */
struct command {
	struct ib_uverbs_cmd_hdr header;
	union {
		uint64_t response;
		struct ib_uverbs_query_port query_port;
	};
};

union response {
	struct ib_uverbs_query_port_resp query_port;
	struct ib_uverbs_create_comp_channel_resp create_channel;
};

static int query_port(struct context *context, const struct command *command,
                      union response *response)
{
	struct stack *stack = attach_stack();
	struct ibv_port_attr port;

	if (!stack || context_check_adapter(context, stack, "query_port"))
		return -EIO;
	if (points_fail(&stack->process, POINT_VERB, "query_port", ENOMEM))
		return -ENOMEM;
	const int result =
		hca_query_port(&stack->fabric, context->node, command->query_port.port_num, &port);

	if (result < 0)
		return verb_refuse(stack->hca, context->node, -result, "query_port",
		                   "ports are numbered from 1 to phys_port_cnt");
	response->query_port = (struct ib_uverbs_query_port_resp){
		.port_cap_flags = port.port_cap_flags,
		.max_msg_sz = port.max_msg_sz,
		.bad_pkey_cntr = port.bad_pkey_cntr,
		.qkey_viol_cntr = port.qkey_viol_cntr,
		.gid_tbl_len = (uint32_t)port.gid_tbl_len,
		.pkey_tbl_len = port.pkey_tbl_len,
		.lid = port.lid,
		.sm_lid = port.sm_lid,
		.state = (uint8_t)port.state,
		.max_mtu = (uint8_t)port.max_mtu,
		.active_mtu = (uint8_t)port.active_mtu,
		.lmc = port.lmc,
		.max_vl_num = port.max_vl_num,
		.sm_sl = port.sm_sl,
		.subnet_timeout = port.subnet_timeout,
		.init_type_reply = port.init_type_reply,
		.active_width = port.active_width,
		.active_speed = port.active_speed,
		.phys_state = port.phys_state,
		.link_layer = port.link_layer,
		.flags = port.flags,
	};
	return 0;
}

static int create_channel(struct context *context, const struct command *command UNUSED,
                          union response *response)
{
	const int fd = verbs_open_channel(context);

	response->create_channel.fd = (uint32_t)fd;
	return MIN(fd, 0);
}

static const struct command_kind {
	int (*run)(struct context *context, const struct command *command,
	           union response *response);
	size_t request_size, response_size;
} command_kinds[] = {
#define COMMAND(run, name)                                                                         \
	{                                                                                          \
		run, sizeof(struct ib_uverbs_##name), sizeof(struct ib_uverbs_##name##_resp)       \
	}
	[IB_USER_VERBS_CMD_QUERY_PORT] = COMMAND(query_port, query_port),
	[IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL] = COMMAND(create_channel, create_comp_channel),
#undef COMMAND
};

static ssize_t write_command(struct file *file, int fd UNUSED, const void *bytes, size_t size)
{
	struct command command = { 0 };
	union response response = { .query_port = { 0 } };

	if (size < sizeof(command.header))
		return -EINVAL;
	memcpy(&command, bytes, MIN(size, sizeof(command)));
	const uint32_t code = command.header.command;

	if (code >= ARRAY_SIZE(command_kinds) || !command_kinds[code].run)
		return -EOPNOTSUPP;
	const struct command_kind *kind = &command_kinds[code];

	if (size < sizeof(command.header) + kind->request_size ||
	    (size_t)command.header.out_words * 4 < kind->response_size)
		return -ENOSPC;
	if (!command.response)
		return -EFAULT;
	const int result = kind->run(container_of(file, struct context, file), &command, &response);

	if (result < 0)
		return result;
	memcpy((void *)(uintptr_t)command.response, &response, kind->response_size);
	return (ssize_t)size;
}

/* ENOTTY sends libibverbs to write() and sysfs. */
static int control(struct file *file UNUSED, int fd, unsigned long code, void *argument)
{
	return code == RDMA_VERBS_IOCTL ? -ENOTTY : (int)sys(ioctl, fd, code, argument);
}

static void release(struct file *file)
{
	struct context *context = container_of(file, struct context, file);

	lifetime_context_closes(context);
	objects_abandon(&context->objects);
	if (context->async)
		async_put(context->async);
	free(context);
}

static const struct file_ops uverbs_ops = {
	.write = write_command,
	.ioctl = control,
	.release = release,
};

int uverbs_open(unsigned index, int flags)
{
	const struct view *view = attach_view();
	struct stack *stack = view ? attach_stack() : NULL;

	if (!stack)
		return -ENODEV;
	const uint32_t node = host_adapter(view, index), unplugs = view->fabric.root->unplugs;

	if (view->fabric.nodes[node].unplugged)
		return -ENODEV;
	if (points_fail(&stack->process, POINT_VERB, "open_device", EMFILE))
		return -EMFILE;
	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return -ENOMEM;
	context->file = (struct file){ .ops = &uverbs_ops, .device = DEVICE_UVERBS(index) };
	context->node = node;
	context->unplugs_before = unplugs;
	list_init(&context->objects);
	manager_explain_absence(&view->fabric, context->node);
	/* Read-only, so that a command that goes round us fails. */
	const int fd = (int)sys(openat, AT_FDCWD, "/dev/null",
	                        O_RDONLY | (flags & (O_CLOEXEC | O_NONBLOCK)));
	const int result = fd < 0 ? fd : file_install(&context->file, fd);

	if (result < 0) {
		sys_close(fd);
		free(context);
	}
	return result;
}

int context_check_adapter(const struct context *context, struct stack *stack, const char *verb)
{
	return adapter_left_since(&stack->fabric, context->node, context->unplugs_before)
	               ? verb_refuse(stack->hca, context->node, EIO, verb, ADAPTER_HAS_LEFT)
	               : 0;
}

struct context *context_get(int fd)
{
	struct file *file = file_get_kind(fd, &uverbs_ops);

	return file ? container_of(file, struct context, file) : NULL;
}

struct context *context_of(const struct ibv_context *verbs)
{
	struct context *context = context_get(verbs->cmd_fd);

	if (!context || context->verbs == verbs)
		return context;
	context_put(context);
	return NULL;
}
