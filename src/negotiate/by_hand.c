#include "negotiate/by_hand.h"

#include "base/verbs_library.h"
#include "negotiate/id.h"
#include "negotiate/libc.h"
#include "negotiate/options.h"
#include "wire/mtu.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <string.h>

enum {
	COMMAND_MAX = 256 /* MODIFY_QP with its headers and any driver's part */
};

#define EXTENDED_MODIFY_QP (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP)

/* What the CM agreed stays, even above --mtu: the peer's QP has that value. */
static uint8_t capped(uint8_t mtu, uint32_t peer_qpn, uint32_t receive_psn)
{
	if (!preferred_mtu() || !mtu_from_code(mtu) || mtu <= preferred_mtu())
		return mtu;
	channels_lock();
	const bool agreed = id_has_peer(peer_qpn, receive_psn);

	channels_unlock();
	if (agreed)
		return mtu;
	report("lowered the path MTU of a QP connected by hand from %u to %u", mtu_from_code(mtu),
	       mtu_from_code(preferred_mtu()));
	return preferred_mtu();
}

static void cap(struct ib_uverbs_modify_qp *modify)
{
	if (modify->attr_mask & IBV_QP_PATH_MTU)
		modify->path_mtu = capped(modify->path_mtu, modify->dest_qp_num, modify->rq_psn);
}

int by_hand_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	typeof(&ibv_modify_qp) modify = verbs_library_function(qp->context, "ibv_modify_qp");
	struct ibv_qp_attr lowered;

	if (!modify)
		return ENOSYS;
	if (!(mask & IBV_QP_PATH_MTU) || !mtu_from_code(attr->path_mtu))
		return modify(qp, attr, mask);
	lowered = *attr;
	lowered.path_mtu = capped((uint8_t)attr->path_mtu, attr->dest_qp_num, attr->rq_psn);
	return modify(qp, &lowered, mask);
}

static bool is_modify_qp(uint64_t command)
{
	return command == IB_USER_VERBS_CMD_MODIFY_QP || command == EXTENDED_MODIFY_QP;
}

/* Where the MODIFY_QP in a write begins; zero if it holds none. */
static size_t body_offset(int fd, const void *bytes, size_t size)
{
	struct ib_uverbs_cmd_hdr header;
	struct stat status;

	if (size < sizeof(header) + sizeof(struct ib_uverbs_modify_qp) || size > COMMAND_MAX)
		return 0;
	memcpy(&header, bytes, sizeof(header));
	const bool extended = header.command == EXTENDED_MODIFY_QP;
	const size_t at = sizeof(header) + (extended ? sizeof(struct ib_uverbs_ex_cmd_hdr) : 0);

	if (!is_modify_qp(header.command) || size < at + sizeof(struct ib_uverbs_modify_qp) ||
	    (!extended && (size_t)header.in_words * 4 != size))
		return 0;
	return next()->fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) ? at : 0;
}

ssize_t by_hand_write(int fd, const void *bytes, size_t size)
{
	const size_t at = preferred_mtu() ? body_offset(fd, bytes, size) : 0;
	uint64_t copy[COMMAND_MAX / sizeof(uint64_t)];

	if (likely(!at))
		return next()->write(fd, bytes, size);
	memcpy(copy, bytes, size);
	cap((struct ib_uverbs_modify_qp *)&copy[at / sizeof(uint64_t)]);
	return next()->write(fd, copy, size);
}

void by_hand_ioctl(struct ib_uverbs_ioctl_hdr *header)
{
	struct ib_uverbs_modify_qp *modify = NULL;
	bool wanted = false;

	if (!preferred_mtu() || header->object_id != UVERBS_OBJECT_DEVICE ||
	    header->method_id != UVERBS_METHOD_INVOKE_WRITE)
		return;
	for (unsigned i = 0; i < header->num_attrs; i++) {
		const struct ib_uverbs_attr *attr = &header->attrs[i];

		if (attr->attr_id == UVERBS_ATTR_WRITE_CMD)
			wanted = is_modify_qp((uint32_t)attr->data);
		else if (attr->attr_id == UVERBS_ATTR_CORE_IN && attr->len >= sizeof(*modify))
			modify = (struct ib_uverbs_modify_qp *)(uintptr_t)attr->data;
	}
	if (wanted && modify)
		cap(modify);
}
