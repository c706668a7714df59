/*
 * Sockets that come over exec or in a message. A listener must be recognised: its giver may keep it
 * open without accepting, and SDP's clients would then wait for ever.
 */
#include "base/sys.h"
#include "fabric/journal.h"
#include "preload/real.h"
#include "preload/stream/poll.h"
#include "preload/stream/stream.h"

#include <netinet/tcp.h>
#include <string.h>

/* A connection's real socket was never connected. By now SDP may have forgotten it. */
static void explain_if_unconnected(const struct view *view, int fd)
{
	if (socket_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
	    (socket_option(fd, IPPROTO_TCP, TCP_INFO) & UINT8_MAX) == TCP_CLOSE)
		journal_note(
			&view->fabric, view->host, "sdp_inherited",
			"%s: %.64s was given a socket that is not connected. An SDP connection "
			"cannot pass over exec or in a message; keep its port on TCP with a "
			"'use tcp' rule in libsdp.conf.",
			view->fabric.hosts[view->host].name, program_invocation_short_name);
}

static void adopt_listener(int fd, handle_t listener)
{
	struct stack *stack = process_stack();
	struct sdp_hold hold;

	if (!stack || sdp_share(&stack->fabric, (struct sdp_hold){ .socket = listener },
	                        stack->member.handle, &hold))
		return;
	struct stream *stream =
		stream_create(fd, (sa_family_t)socket_option(fd, SOL_SOCKET, SO_DOMAIN), false);

	if (!stream) {
		stream_let_go(stack, hold);
		return;
	}
	stream->is_bound = true;
	if (stream_take(stream, stack, hold))
		stream->carrier =
			socket_option(fd, SOL_SOCKET, SO_ACCEPTCONN) ? CARRIER_BOTH : CARRIER_SDP;
	file_put(&stream->file);
}

static void inherit(int fd)
{
	const uint32_t family = socket_option(fd, SOL_SOCKET, SO_DOMAIN);
	const struct view *view = family == AF_INET || family == AF_INET6 ? process_view() : NULL;

	if (!view)
		return;
	const handle_t listener = sdp_find_listener(&view->fabric, socket_identity(fd));

	if (listener)
		adopt_listener(fd, listener);
	else
		explain_if_unconnected(view, fd);
}

void streams_inherit_at_start(void)
{
	DIR *folder = real()->opendir("/proc/self/fd");

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = real()->readdir(folder));) {
		const int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && !poll_needs_us(fd))
			inherit(fd);
	}
	real()->closedir(folder);
}

void streams_inherit_from(struct msghdr *message)
{
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len;
		     at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			inherit(fd);
		}
	}
}
