/* The caller's socket is of NETLINK_USERSOCK in truth, and leads only to another of ours. */
#include "base/sys.h"
#include "calls.h"

#include <linux/rtnetlink.h>

enum {
	PARTS = 18, /* more than the server takes */
	NAME_ROOM = 2 * sizeof(struct sockaddr_nl),
	NAMED = 1,
	PEEKS = 2,
	TRUNCATES = 4,
	ON_ROUTE = 8,
};

/* All that a call reads or changes, but for `memory`. */
struct arguments {
	struct msghdr message;
	struct iovec parts[PARTS];
	socklen_t name_size;
	union {
		struct sockaddr_nl address;
		uint8_t room[NAME_ROOM];
	} name;
};

struct outcome {
	long result, left, passed; /* the last two: sizes of what each socket then has to read */
	struct arguments arguments;
	uint8_t memory[MEMORY_SIZE], datagram[MEMORY_SIZE];
};

int __real_socket(int domain, int type, int protocol);
int __wrap_socket(int domain, int type, int protocol);

static const int CALLS[] = {
	SYS_write, SYS_sendto, SYS_sendmsg, SYS_read, SYS_recvfrom, SYS_recvmsg
};
static struct sockaddr_nl far_name;
static int near[2], far;

int __wrap_socket(int domain, int type, int protocol)
{
	return __real_socket(domain, type, domain == AF_NETLINK ? NETLINK_USERSOCK : protocol);
}

static struct trap make_call(struct input *input, struct arguments *arguments, uint8_t terms)
{
	const int number = CALLS[input_u8(input) % ARRAY_SIZE(CALLS)];
	const uint64_t fd = (uint64_t)near[!!(terms & ON_ROUTE)];
	const uint64_t flags = (terms & PEEKS ? MSG_PEEK : 0) | (terms & TRUNCATES ? MSG_TRUNC : 0);
	struct msghdr *message = &arguments->message;
	const struct iovec *first = arguments->parts;

	memset(arguments, 0, sizeof(*arguments));
	arguments->name.address = far_name;
	message->msg_name = terms & NAMED ? &arguments->name : NULL;
	message->msg_namelen = arguments->name_size = input_u8(input) % (NAME_ROOM + 1);
	message->msg_iov = arguments->parts;
	message->msg_iovlen = input_u8(input) % (PARTS + 1);
	for (size_t i = 0; i < MAX(message->msg_iovlen, 1); i++) {
		arguments->parts[i].iov_base = memory + input_u16(input) % (MEMORY_SIZE + 64);
		arguments->parts[i].iov_len = input_u16(input);
	}
	if (number == SYS_sendmsg || number == SYS_recvmsg)
		return (struct trap){ .number = number, .args = { fd, (uintptr_t)message, flags } };
	return (struct trap){ .number = number,
		              .args = { fd, (uintptr_t)first->iov_base, first->iov_len, flags,
		                        (uintptr_t)message->msg_name,
		                        number == SYS_sendto ? arguments->name_size
		                                             : (uintptr_t)&arguments->name_size } };
}

/* Linux reads messages up to the first that is malformed. */
static void assert_changes_nothing(const uint8_t *datagram, size_t size)
{
	struct nlmsghdr header;

	for (size_t at = 0; at + sizeof(header) <= size; at += NLMSG_ALIGN(header.nlmsg_len)) {
		memcpy(&header, datagram + at, sizeof(header));
		if (header.nlmsg_len < sizeof(header) || header.nlmsg_len > size - at)
			return;
		assert_int_equal((header.nlmsg_type - RTM_GETLINK) & 3, 0);
	}
}

static void try_call(struct input input, bool is_trapped, struct outcome *outcome)
{
	static struct arguments arguments;
	const uint8_t terms = input_u8(&input), patience = input_u8(&input) % 8;
	const struct trap call = make_call(&input, &arguments, terms);
	const int fd = (int)call.args[0];
	const uint64_t *args = call.args;
	struct sockaddr_nl name;

	memset(outcome, 0, sizeof(*outcome));
	getsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) });
	if (input.left)
		assert_int_equal(sys(sendto, far, input.data, input.left, 0, &name, sizeof(name)),
		                 input.left);
	input_fill(&input, memory, MEMORY_SIZE);
	for (size_t i = MEMORY_SIZE / 2; i < MEMORY_SIZE; i++)
		memory[i] = (uint8_t)i;
	outcome->result =
		is_trapped ? listener_call(serve_netlink_io, call, patience) : TRAP_CONTINUE;
	const bool is_served = outcome->result != TRAP_CONTINUE;

	if (!is_served) {
		const long result =
			syscall(call.number, args[0], args[1], args[2], args[3], args[4], args[5]);

		outcome->result = result < 0 ? -errno : result;
	}
	outcome->left = sys(recvfrom, fd, NULL, 0, MSG_TRUNC, NULL, NULL);
	outcome->passed = sys(recvfrom, far, outcome->datagram, MEMORY_SIZE, MSG_TRUNC, NULL, NULL);
	assert_int_equal(sys(recvfrom, far, NULL, 0, 0, NULL, NULL), -EAGAIN);
	if (is_served && terms & ON_ROUTE && outcome->passed > 0)
		assert_changes_nothing(outcome->datagram,
		                       MIN((size_t)outcome->passed, MEMORY_SIZE));
	if (outcome->result < 0)
		return;
	memcpy(&outcome->arguments, &arguments, sizeof(arguments));
	memcpy(outcome->memory, memory, MEMORY_SIZE);
}

void call_netlink(struct input *input)
{
	static struct outcome ours, kernels;

	try_call(*input, false, &kernels);
	try_call(*input, true, &ours);
	assert_int_equal(ours.result, kernels.result);
	assert_int_equal(ours.left, kernels.left);
	assert_int_equal(ours.passed, kernels.passed);
	assert_memory_equal(&ours, &kernels, sizeof(ours));
}

static void seed_calls(uint8_t selector)
{
	static struct seed seed;
	const struct nlmsghdr requests[] = { { sizeof(*requests), RTM_GETLINK },
		                             { sizeof(*requests), RTM_DELLINK } };

	for (unsigned variant = 0; variant < 4 * ARRAY_SIZE(CALLS); variant++) {
		seed_u8(&seed, selector);
		seed_u8(&seed, variant % 2 ? NAMED | ON_ROUTE : 0);
		seed_u8(&seed, variant % 3);
		seed_u8(&seed, variant / 4);
		seed_u8(&seed, sizeof(far_name));
		seed_u8(&seed, 2);
		for (uint16_t part = 0; part < 2; part++) {
			seed_u16(&seed, part * sizeof(*requests));
			seed_u16(&seed, variant & 2 ? sizeof(*requests) : 7);
		}
		seed_bytes(&seed, requests, sizeof(requests));
		seed_offer(&seed);
	}
}

void start_netlink(uint8_t selector)
{
	const int type = SOCK_RAW | SOCK_NONBLOCK;
	const struct sockaddr_nl any = { .nl_family = AF_NETLINK };

	far = socket(AF_NETLINK, type, 0);
	assert_int_equal(bind(far, (const struct sockaddr *)&any, sizeof(any)), 0);
	getsockname(far, (struct sockaddr *)&far_name, &(socklen_t){ sizeof(far_name) });
	for (size_t i = 0; i < ARRAY_SIZE(near); i++) {
		const struct trap call = { .args = { AF_NETLINK, type,
			                             i ? NETLINK_ROUTE : NETLINK_RDMA } };

		near[i] = (int)listener_call(serve_netlink_socket, call, 0);
		assert_int_equal(connect(near[i], (struct sockaddr *)&far_name, sizeof(far_name)),
		                 0);
	}
	seed_calls(selector);
}
