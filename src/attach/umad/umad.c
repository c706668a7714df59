/* The umad device: opening it, registering agents, and the calls on its descriptor. */
#include "attach/umad/umad.h"

#include "attach/host.h"
#include "attach/polled.h"
#include "attach/umad/file.h"
#include "base/sys.h"
#include "subnet/ethernet.h"
#include "verbs/verbs.h"
#include "wire/rmpp.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum {
	CLASS_LIMIT = 0x50, /* the directed-route class alone is above it */
	CLASS_VERSION_LIMIT = 0x83,
};

static bool is_valid(const struct ib_user_mad_reg_req2 *asked)
{
	const uint8_t class = asked->mgmt_class;

	if (asked->qpn > QPN_GSI || asked->rmpp_version > RMPP_VERSION)
		return false;
	if (!class) /* it only sends */
		return true;
	return (class < CLASS_LIMIT || class == MAD_CLASS_DIRECTED) &&
	       asked->mgmt_class_version < CLASS_VERSION_LIMIT &&
	       mad_class_is_subnet(class) == (asked->qpn == 0) &&
	       (!asked->rmpp_version || rmpp_data_offset(class)) &&
	       (!mad_class_has_oui(class) || (asked->oui && asked->oui <= 0xffffff));
}

/* Returns the new agent's ID. */
static int add_agent(struct umad_file *umad, const struct ib_user_mad_reg_req2 *asked)
{
	uint32_t id = 0;

	if (!is_valid(asked))
		return -EINVAL;
	if (asked->qpn == 0 && fabric_is_ethernet(&umad->stack->fabric))
		return -EPROTONOSUPPORT;
	while (id < UMAD_AGENTS && umad->agents[id])
		id++;
	struct umad_agent *own = id < UMAD_AGENTS ? malloc(sizeof(*own)) : NULL;

	if (!own)
		return -ENOMEM;
	*own = (struct umad_agent){ .umad = umad, .id = id };
	own->agent = (struct mad_agent){
		.port = umad->port,
		.management_class = asked->mgmt_class,
		.class_version = asked->mgmt_class_version,
		.oui = asked->oui,
		.rmpp = asked->rmpp_version && !(asked->flags & IB_USER_MAD_USER_RMPP),
		.eager = true,
		.receive = umad_receive,
	};
	if (asked->mgmt_class)
		memcpy(own->agent.methods, asked->method_mask, sizeof(own->agent.methods));
	const int result = mad_register(umad->stack->mads, &own->agent);

	if (result) {
		free(own);
		return result == -EBUSY ? -EINVAL : result;
	}
	umad->agents[id] = own;
	umad->has_had_agents = true;
	return (int)id;
}

static int register_old(struct umad_file *umad, struct ib_user_mad_reg_req *old)
{
	struct ib_user_mad_reg_req2 asked = {
		.qpn = old->qpn,
		.mgmt_class = old->mgmt_class,
		.mgmt_class_version = old->mgmt_class_version,
		.oui = (uint32_t)(old->oui[0] << 16 | old->oui[1] << 8 | old->oui[2]),
		.rmpp_version = old->rmpp_version,
	};

	memcpy(asked.method_mask, old->method_mask, sizeof(asked.method_mask));
	const int id = add_agent(umad, &asked);

	if (id >= 0)
		old->id = (uint32_t)id;
	return MIN(id, 0);
}

static int register_new(struct umad_file *umad, struct ib_user_mad_reg_req2 *asked)
{
	const bool first = !umad->has_had_agents;

	if (asked->flags & ~(uint32_t)IB_USER_MAD_REG_FLAGS_CAP) {
		asked->flags = IB_USER_MAD_REG_FLAGS_CAP;
		return -EINVAL;
	}
	const int id = add_agent(umad, asked);

	if (id < 0)
		return id;
	if (first)
		umad->header_size = sizeof(struct ib_user_mad_hdr);
	asked->id = (uint32_t)id;
	return 0;
}

static int control_locked(struct umad_file *umad, int fd, unsigned long request, void *argument)
{
	const uint32_t *id = argument;

	switch ((uint32_t)request) {
	case IB_USER_MAD_REGISTER_AGENT:
		return argument ? register_old(umad, argument) : -EFAULT;
	case IB_USER_MAD_REGISTER_AGENT2:
		return argument ? register_new(umad, argument) : -EFAULT;
	case IB_USER_MAD_UNREGISTER_AGENT:
		if (!id)
			return -EFAULT;
		if (*id >= UMAD_AGENTS || !umad->agents[*id])
			return -EINVAL;
		umad_agent_destroy(umad->agents[*id]);
		return 0;
	case IB_USER_MAD_ENABLE_PKEY:
		if (umad->has_had_agents)
			return -EINVAL;
		umad->header_size = sizeof(struct ib_user_mad_hdr);
		return 0;
	default:
		return (int)sys(ioctl, fd, request, argument);
	}
}

/* NULL in a forked child, where the agents are the parent's. */
static struct umad_file *lock(struct file *file)
{
	struct umad_file *umad = container_of(file, struct umad_file, file);

	if (umad->stack->process.inherited)
		return NULL;
	process_lock(&umad->stack->process);
	return umad;
}

static ssize_t unlock(struct umad_file *umad, ssize_t result)
{
	process_unlock(&umad->stack->process);
	return result;
}

static int control(struct file *file, int fd, unsigned long request, void *argument)
{
	struct umad_file *umad = lock(file);

	return umad ? (int)unlock(umad, control_locked(umad, fd, request, argument)) : -EACCES;
}

static ssize_t write_mad(struct file *file, int fd UNUSED, const void *bytes, size_t size)
{
	struct umad_file *umad = lock(file);

	return umad ? unlock(umad, umad_send(umad, bytes, size) ?: (ssize_t)size) : -EACCES;
}

static ssize_t read_mad(struct file *file, int fd, void *bytes, size_t room)
{
	for (struct umad_file *umad; (umad = lock(file));) {
		struct pollfd readable = { .fd = fd, .events = POLLIN };
		const ssize_t result = unlock(umad, umad_take(umad, bytes, room));

		if (result != -EAGAIN)
			return result;
		const long flags = sys(fcntl, fd, F_GETFL); /* another thread may have closed it */

		if (flags < 0 || flags & O_NONBLOCK)
			return flags < 0 ? flags : -EAGAIN;
		if (umad_has_lost_device(umad))
			return -EIO;
		const long waited = WHILE_POLLED(
			polled_begin(&(struct blocked){ "umad_recv", .sources = SOURCE_MAD }),
			sys_cancellable(ppoll, &readable, 1, NULL, NULL, 0L));

		if (waited < 0)
			return waited;
	}
	return -EACCES;
}

static void release(struct file *file)
{
	struct umad_file *umad = lock(file);

	fd_release(container_of(file, struct umad_file, file)->doorbell);
	if (!umad)
		return;
	for (size_t id = 0; id < UMAD_AGENTS; id++)
		if (umad->agents[id])
			umad_agent_destroy(umad->agents[id]);
	umad_queue_close(umad);
	unlock(umad, 0);
	free(umad);
}

static const struct file_ops ops = {
	.read = read_mad,
	.write = write_mad,
	.ioctl = control,
	.release = release,
	.wait_source = SOURCE_MAD,
};

static int install(struct stack *stack, unsigned index, int fd)
{
	struct umad_file *umad = malloc(sizeof(*umad));

	if (!umad)
		return -ENOMEM;
	*umad = (struct umad_file){
		.file = { .ops = &ops, .device = DEVICE_UMAD(index) },
		.stack = stack,
		.port = host_port(attach_view(), index),
		.unplugs_before = stack->fabric.root->unplugs,
		.header_size = sizeof(struct ib_user_mad_hdr_old),
		.doorbell = fd_keep((int)sys(fcntl, fd, F_DUPFD_CLOEXEC, 0)),
	};
	process_lock(&stack->process);
	umad_queue_open(umad);
	process_unlock(&stack->process);
	const int result = umad->doorbell < 0 ? umad->doorbell : file_install(&umad->file, fd);

	if (result < 0)
		release(&umad->file);
	return result;
}

int umad_open(unsigned index, int flags)
{
	struct stack *stack = attach_stack();

	/* On Linux only root may open it, so srp_daemon counts on being root. */
	verbs_grant_privilege();
	if (!stack)
		return -ENODEV;
	const int fd = (int)sys(eventfd2, 0, flags & (EFD_CLOEXEC | EFD_NONBLOCK));
	const int result = fd < 0 ? fd : install(stack, index, fd);

	if (result < 0)
		sys_close(fd);
	return result;
}
