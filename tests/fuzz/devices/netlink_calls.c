#include "netlink_calls.h"

#include "app.h"
#include "attach/file.h"
#include "attach/host.h"
#include "attach/net/netlink.h"
#include "base/sys.h"
#include "machine.h"

#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
	REQUEST_MAX = 2047,
	ROOM_MAX = 8191,
	WITH_OTHERS = 0x80,
};

/* After a byte for the family. Each has 16 bits that say where the buffer is cut in two. */
enum step {
	STEP_SEND,    /* a piece, and the kernel's errno, with WITH_OTHERS for a link of its own */
	STEP_RECEIVE, /* 16 bits of room, and a byte of flags */
	STEPS,
};

/* An empty part has no buffer. */
static struct msghdr in_two_parts(struct iovec parts[2], size_t size, size_t cut)
{
	cut %= size + 1;
	parts[0] = (struct iovec){ cut ? app_buffer(cut) : NULL, cut };
	parts[1] = (struct iovec){ size - cut ? app_buffer(size - cut) : NULL, size - cut };
	return (struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 };
}

static void free_parts(const struct iovec parts[2])
{
	free(parts[0].iov_base);
	free(parts[1].iov_base);
}

static void answer_as_kernel(uint8_t outcome)
{
	struct nlmsghdr request;

	if (recv(machine_netlink_end(), &request, sizeof(request), 0) != sizeof(request))
		return;
	const int error = -(outcome % WITH_OTHERS);
	const struct {
		struct nlmsghdr other, ending;
		struct nlmsgerr outcome;
	} answer = {
		{ NLMSG_HDRLEN, RTM_NEWLINK, NLM_F_MULTI, request.nlmsg_seq, 1 },
		{ NLMSG_LENGTH(sizeof(answer.outcome)), error ? NLMSG_ERROR : NLMSG_DONE, 0,
		  request.nlmsg_seq, 1 },
		{ error, request },
	};
	const size_t skipped = outcome & WITH_OTHERS ? 0 : sizeof(answer.other);

	send(machine_netlink_end(), (const uint8_t *)&answer + skipped, sizeof(answer) - skipped,
	     0);
}

static void send_request(struct file *file, int fd, struct input *input)
{
	const uint16_t cut = input_u16(input);
	struct input request = input_piece(input, REQUEST_MAX);
	const size_t size = request.left;
	struct iovec parts[2];
	const struct msghdr message = in_two_parts(parts, size, cut);

	for (size_t i = 0; i < 2; i++)
		if (parts[i].iov_len)
			input_fill(&request, parts[i].iov_base, parts[i].iov_len);
	assert_int_equal(file->ops->send(file, fd, &message, 0), size);
	free_parts(parts);
	answer_as_kernel(input_u8(input));
}

/* Messages fill a datagram exactly, and in RDMA's family attributes fill a message. */
static void check_datagram(const uint8_t *bytes, size_t size)
{
	while (size) {
		const struct nlmsghdr *message = (const struct nlmsghdr *)bytes;
		const bool is_rdma = RDMA_NL_GET_CLIENT(message->nlmsg_type) == RDMA_NL_NLDEV;

		assert_in_range(message->nlmsg_len, NLMSG_HDRLEN, size);
		for (size_t at = NLMSG_HDRLEN; is_rdma && at != message->nlmsg_len;) {
			const struct nlattr *attribute = (const struct nlattr *)(bytes + at);

			assert_in_range(attribute->nla_len, NLA_HDRLEN, message->nlmsg_len - at);
			at += NLA_ALIGN(attribute->nla_len);
		}
		size -= message->nlmsg_len;
		bytes += message->nlmsg_len;
	}
}

static void receive_reply(struct file *file, int fd, struct input *input)
{
	const uint16_t cut = input_u16(input);
	const size_t room = input_u16(input) % (ROOM_MAX + 1);
	const uint8_t flags = input_u8(input);
	struct iovec parts[2];
	struct msghdr message = in_two_parts(parts, room, cut);

	message.msg_namelen = flags % 16;
	message.msg_name = flags & 0x80 ? app_buffer(message.msg_namelen) : NULL;
	const ssize_t size = file->ops->receive(file, fd, &message, flags & (MSG_PEEK | MSG_TRUNC));

	assert_true(size >= 0 || size == -EAGAIN);
	assert_true(size <= (ssize_t)room || flags & MSG_TRUNC);
	if (size > 0 && !parts[0].iov_len && !(message.msg_flags & MSG_TRUNC))
		check_datagram(parts[1].iov_base, (size_t)size);
	free(message.msg_name);
	free_parts(parts);
}

void use_netlink(struct input input)
{
	const int fd =
		netlink_socket(SOCK_RAW, input_u8(&input) % 2 ? NETLINK_RDMA : NETLINK_ROUTE);
	struct file *file = file_get(fd);

	assert_non_null(file);
	/* More than this could fill the socket. */
	for (unsigned steps = 0; input.left && steps < 100; steps++)
		(input_u8(&input) % STEPS == STEP_SEND ? send_request : receive_reply)(file, fd,
		                                                                       &input);
	file_put(file);
	app_close(fd);
	sys_close(machine_netlink_end());
}

static void seed_request(uint8_t lead, uint16_t type, uint16_t flags, const void *body, size_t size)
{
	static struct seed seed;
	const struct nlmsghdr header = { (uint32_t)NLMSG_LENGTH(size), type, NLM_F_REQUEST | flags,
		                         1, 0 };

	seed_bytes(&seed, (uint8_t[]){ lead, RDMA_NL_GET_CLIENT(type) != 0, STEP_SEND, 0, 0 }, 5);
	seed_u16(&seed, (uint16_t)header.nlmsg_len);
	seed_bytes(&seed, &header, sizeof(header));
	seed_bytes(&seed, body, size);
	seed_u8(&seed, flags == NLM_F_DUMP ? WITH_OTHERS : ENODEV);
	for (unsigned i = 0; i < 3; i++)
		seed_bytes(&seed, (uint8_t[]){ STEP_RECEIVE, 0, 0, 16, 0, i ? 0 : MSG_PEEK }, 6);
	seed_offer(&seed);
}

void seed_netlink(uint8_t lead)
{
	const struct {
		struct nlattr attribute;
		uint32_t value;
	} subject[] = { { { 8, RDMA_NLDEV_ATTR_DEV_INDEX }, 0 },
		        { { 8, RDMA_NLDEV_ATTR_PORT_INDEX }, 1 },
		        { { 8, RDMA_NLDEV_ATTR_RES_CQN }, 0 } };
	const struct {
		struct ifinfomsg link;
		struct nlattr attribute;
		char name[4];
	} named = { .attribute = { 8, IFLA_IFNAME }, .name = "ib1" };
	const struct {
		struct rtmsg header;
		struct nlattr attribute;
		uint8_t destination[4];
	} route = { { .rtm_family = AF_INET }, { 8, RTA_DST }, { 127, 11, 0, 2 } };

	for (unsigned command = 1; command <= RDMA_NLDEV_CMD_RES_SRQ_GET; command++)
		seed_request(lead, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_DUMP, NULL, 0);
	seed_request(lead, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET), NLM_F_ACK,
	             subject, sizeof(subject));
	seed_request(lead, RTM_GETLINK, NLM_F_ACK, &named, sizeof(named));
	seed_request(lead, RTM_GETLINK, NLM_F_DUMP, &named, sizeof(named.link));
	seed_request(lead, RTM_GETROUTE, 0, &route, sizeof(route));
	seed_request(lead, RTM_GETROUTE, NLM_F_DUMP, &route, sizeof(route.header));
	seed_request(lead, RTM_GETADDR, NLM_F_DUMP,
	             &(struct ifaddrmsg){ .ifa_index = FIRST_INTERFACE_INDEX },
	             sizeof(struct ifaddrmsg));
}
