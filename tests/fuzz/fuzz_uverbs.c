/*
 * How libibverbs finds and opens a device: its paths, netlink, and the commands to uverbsN, which
 * `softband negotiate` reads too. The first byte picks one, and its top bit an Ethernet fabric.
 */
#include "attach/paths/redirect.h"
#include "cm/cma/cma.h"
#include "devices/app.h"
#include "devices/machine.h"
#include "devices/negotiator.h"
#include "devices/netlink_calls.h"
#include "fuzz.h"
#include "negotiate/by_hand.h"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdlib.h>
#include <string.h>

enum {
	ON_ETHERNET = 0x80,
	COMMAND_MAX = 511,
	ATTRIBUTES_MAX = 7,
};

enum part {
	PART_COMMANDS,
	PART_NETLINK,
	PART_PATH,
	PARTS,
};

/* Each is a byte, and a piece. */
enum step {
	STEP_WRITE,
	STEP_CONTROL, /* then a piece for what its attributes point to */
	STEP_PREFER,  /* the piece's length is the code of negotiate's --mtu */
	STEPS,
};

struct command {
	struct ib_uverbs_cmd_hdr header;
	union {
		uint64_t response;
		struct ib_uverbs_query_port query_port;
		struct ib_uverbs_modify_qp modify_qp;
		uint8_t bytes[COMMAND_MAX];
	};
};

static struct app apps[2];

/* A pointer that is not NULL becomes that of a buffer as large as the command says. */
static void write_command(int fd, struct input piece)
{
	const size_t size = piece.left;
	struct command command;

	input_fill(&piece, &command, sizeof(command));
	command.header.out_words %= 64;
	uint32_t *response = app_buffer(command.header.out_words * sizeof(*response));

	if (command.response)
		command.response = (uintptr_t)response;
	uint8_t *copy = input_copy((struct input){ (const uint8_t *)&command, size });

	if (by_hand_write(fd, copy, size) > 0 &&
	    command.header.command == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL)
		app_close((int)*response);
	free(copy);
	free(response);
}

/* An attribute longer than its `data` is elsewhere, and `data` points to it. */
static void control(int fd, struct input piece, struct input pointed_to)
{
	struct ib_uverbs_ioctl_hdr header;
	void *buffers[ATTRIBUTES_MAX] = { NULL };

	input_fill(&piece, &header, sizeof(header));
	header.num_attrs %= ATTRIBUTES_MAX + 1;
	const size_t size = header.num_attrs * sizeof(struct ib_uverbs_attr);
	struct ib_uverbs_ioctl_hdr *request = app_buffer(sizeof(header) + size);

	memcpy(request, &header, sizeof(header));
	input_fill(&piece, request->attrs, size);
	for (size_t i = 0; i < header.num_attrs; i++) {
		struct ib_uverbs_attr *attribute = &request->attrs[i];

		attribute->len %= COMMAND_MAX + 1;
		if (attribute->len <= sizeof(attribute->data) || !attribute->data)
			continue;
		attribute->data = (uintptr_t)(buffers[i] = app_buffer(attribute->len));
		input_fill(&pointed_to, buffers[i], attribute->len);
	}
	by_hand_ioctl(request);
	assert_int_equal(app_ioctl(fd, RDMA_VERBS_IOCTL, request), -ENOTTY);
	for (size_t i = 0; i < ATTRIBUTES_MAX; i++)
		free(buffers[i]);
	free(request);
}

static void use_device(struct input input)
{
	const int fd = app_open(input_u8(&input) % 2 ? "uverbs1" : "uverbs0");

	assert_true(fd >= 0);
	negotiator_prefer(0);
	while (input.left) {
		const enum step step = input_u8(&input) % STEPS;
		const struct input piece = input_piece(&input, COMMAND_MAX);

		if (step == STEP_WRITE)
			write_command(fd, piece);
		else if (step == STEP_CONTROL)
			control(fd, piece, input_piece(&input, COMMAND_MAX));
		else
			negotiator_prefer(piece.left % (IBV_MTU_4096 + 1));
	}
	app_close(fd);
}

/* It is only respelled, and never opened. A byte gives the number of slashes at its front. */
static void use_path(struct input input)
{
	const size_t slashes = 1 + input_u8(&input) * (PATH_MAX / UINT8_MAX);
	char *path = app_buffer(slashes + input.left + 1), *plain = app_buffer(PATH_MAX);

	memcpy((char *)memset(path, '/', slashes) + slashes, input.data, input.left);
	const char *spelled = path_is_suspect(path) ? path_normalise(AT_FDCWD, path, plain) : path;

	assert_true(spelled == path || path_is_ours(spelled));
	assert_true(!path_device(spelled) || strstr(path, "infiniband"));
	free(path);
	free(plain);
}

static void run(const uint8_t *data, size_t size)
{
	static void (*const USES[PARTS])(struct input input) = { use_device, use_netlink,
		                                                 use_path };
	struct input input = { data, size };
	const uint8_t choice = input_u8(&input);

	app_resume(&apps[choice / ON_ETHERNET]);
	USES[choice % ON_ETHERNET % PARTS](input);
}

static void ignore_event(struct cma_client *client UNUSED, const struct cma_event *event UNUSED)
{
}

static void make_ids(struct stack *stack, uint32_t qpn)
{
	static struct cma_client client = { .event = ignore_event };
	const union cma_address address = {
		.in = { AF_INET, 1, { htobe32(0x7f0b0002) } } /* n2 */
	};
	struct cma_id *listener, *caller;

	process_lock(&stack->process);
	assert_int_equal(cma_create(stack->cma, CMA_SPACE_UDP, IBV_QPT_UD, &client, &listener)
	                         ?: cma_listen(listener),
	                 0);
	assert_int_equal(cma_create(stack->cma, CMA_SPACE_TCP, IBV_QPT_RC, &client, &caller) ?:
	                 cma_resolve_address(caller, NULL, &address) ?: cma_resolve_route(caller) ?:
	                 cma_connect(caller, &(struct cm_offer){ .qpn = qpn }, 1), 0);
	process_unlock(&stack->process);
}

/* One of each kind that `rdma resource` shows. They last as long as the process. */
struct resources {
	struct pd pd;
	struct region *region;
	struct qp_setup setup;
	struct qp *qp;
};

static void make_resources(struct stack *stack, struct resources *made)
{
	struct ibv_srq_attr shared = { .max_wr = 1, .max_sge = 1 };
	struct qp_setup *setup = &made->setup;
	struct pd *pd = &made->pd;

	*setup = (struct qp_setup){ .type = IBV_QPT_RC, .pd = pd, .cap = { 1, 1, 1, 1, 0 } };
	assert_int_equal(pd_alloc(stack->hca, 0, pd), 0);
	assert_int_equal(
		region_register(stack->hca, pd, pd, sizeof(*pd), (uintptr_t)pd, 0, &made->region),
		0);
	assert_int_equal(
		cq_create(stack->hca, pd->node, &(uint32_t){ 4 }, NULL, NULL, &setup->send_cq), 0);
	assert_int_equal(srq_create(stack->hca, pd, &shared, NULL, &setup->srq), 0);
	setup->recv_cq = setup->send_cq;
	assert_int_equal(qp_create(stack->hca, setup, &made->qp), 0);
	make_ids(stack, qp_number(made->qp));
}

static struct seed seed;

static void put_write(uint32_t code, size_t size, struct command command)
{
	size += sizeof(command.header);
	command.header = (struct ib_uverbs_cmd_hdr){ code, (uint16_t)(size / 4), 16 };
	seed_u8(&seed, STEP_WRITE);
	seed_piece(&seed, &command, size);
}

static void put_control(uint16_t object, uint16_t method, uint16_t count,
                        const struct ib_uverbs_modify_qp *modify)
{
	const struct ib_uverbs_ioctl_hdr header = { .object_id = object,
		                                    .method_id = method,
		                                    .num_attrs = count };
	const struct ib_uverbs_attr attributes[] = {
		{ .attr_id = UVERBS_ATTR_WRITE_CMD, .data = IB_USER_VERBS_CMD_MODIFY_QP },
		{ .attr_id = UVERBS_ATTR_CORE_IN, .len = sizeof(*modify), .data = 1 },
	};

	seed_u8(&seed, STEP_CONTROL);
	seed_u16(&seed, sizeof(header) + sizeof(attributes));
	seed_bytes(&seed, &header, sizeof(header));
	seed_bytes(&seed, attributes, sizeof(attributes));
	seed_piece(&seed, modify, sizeof(*modify));
}

static void seed_commands(uint8_t lead)
{
	const struct command asking = { .query_port = { .response = 1, .port_num = 1 } };
	const struct command modify = { .modify_qp = { .attr_mask = IBV_QP_PATH_MTU,
		                                       .path_mtu = IBV_MTU_4096 } };

	seed_bytes(&seed, (uint8_t[]){ lead, 0 }, 2);
	put_write(IB_USER_VERBS_CMD_QUERY_PORT, sizeof(asking.query_port), asking);
	put_write(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, sizeof(asking.response), asking);
	seed_offer(&seed);
	seed_bytes(&seed, (uint8_t[]){ lead, 0, STEP_PREFER, 0, 1, 0 }, 6);
	put_write(IB_USER_VERBS_CMD_MODIFY_QP, sizeof(modify.modify_qp), modify);
	put_control(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, 2, &modify.modify_qp);
	seed_offer(&seed);
}

static void start(void)
{
	static const char *const PATHS[] = { "dev/./infiniband/uverbs1", "sys/class/net/ib0/../..",
		                             "sys/x/../class//infiniband/hca0/ports/1/counters",
		                             "dev/infiniband/./issm2",
		                             "var/cache/opensm/guid2lid" };
	static struct resources resources[ARRAY_SIZE(apps)];

	machine_replace_netlink();
	for (size_t i = 0; i < ARRAY_SIZE(apps); i++) {
		app_start(&apps[i], i);
		make_resources(&apps[i].stack, &resources[i]);
		seed_commands((uint8_t)(PART_COMMANDS + i * ON_ETHERNET));
	}
	seed_netlink(PART_NETLINK);
	for (size_t i = 0; i < ARRAY_SIZE(PATHS); i++) {
		seed_bytes(&seed, (uint8_t[]){ PART_PATH, 0 }, 2);
		seed_bytes(&seed, PATHS[i], strlen(PATHS[i]));
		seed_offer(&seed);
	}
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 2048,
	.short_run = 10000,
};
