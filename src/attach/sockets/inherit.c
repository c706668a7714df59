/* Sockets that come from another process: over exec, in a message, or from a relayed listener. */
#include "attach/sockets/stream.h"
#include "base/sys.h"

/* The supervisor names a link a moment after it has connected it. */
#define NAMING_TIMEOUT SEC

/* Sockets tend to come in the order of their records, so a search starts where the last ended. */
static bool find(const struct view *view, uint64_t identity, struct sdp_summary *summary)
{
	static _Thread_local uint32_t index;

	return view && sdp_find(&view->fabric, identity, &index, summary);
}

static struct stream *create(int fd)
{
	return stream_create(fd, (sa_family_t)tcp_option(fd, SOL_SOCKET, SO_DOMAIN), false);
}

static struct stream *create_relayed(int fd, const struct sdp_summary *summary)
{
	struct stream *stream = create(fd);

	if (stream) {
		stream->ends = summary->ends;
		stream->relayed = summary->handle;
		stream->connect_reported = true;
		stream->transport = TRANSPORT_TCP;
	}
	return stream;
}

struct stream *stream_recognise(int fd)
{
	const struct view *view = attach_view();
	const union cma_address own = tcp_name(fd, false), peer = tcp_name(fd, true);
	struct sdp_summary summary;

	if (!peer.family)
		return NULL;
	const uint16_t port = cma_address_number(&own);

	for (struct backoff wait = { .sleep_for = NAMING_TIMEOUT };;) {
		const bool may_be_unnamed = find(view, relay_identity(port, NULL), &summary);

		if (find(view, relay_identity(port, &peer), &summary))
			return create_relayed(fd, &summary);
		if (!may_be_unnamed || !backoff_pause(&wait))
			return NULL;
	}
}

void stream_look_for_listener(struct stream *stream, int fd)
{
	const struct view *view = attach_view();
	struct sdp_summary summary;

	if (find(view, stream->file.inode, &summary) && summary.is_listener &&
	    !pthread_mutex_trylock(&stream->lock)) {
		if (stream->transport == TRANSPORT_UNDECIDED && !stream->reference.socket)
			stream_take_over(stream, &view->fabric, &summary, fd, false);
		pthread_mutex_unlock(&stream->lock);
	}
}

/* A TCP connection to another host must go on following the fabric's cables. */
static struct stream *recognise_fallback(int fd)
{
	const union cma_address peer = tcp_name(fd, true);

	if (!peer.family || tcp_option(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP ||
	    !reach_crosses_fabric(&peer))
		return NULL;
	struct stream *stream = create(fd);

	if (stream) {
		stream->destination = peer;
		stream->transport = TRANSPORT_TCP;
		reach_note_connection(stream, fd);
	}
	return stream;
}

static void inherit(int fd, int in_message)
{
	const uint32_t family = tcp_option(fd, SOL_SOCKET, SO_DOMAIN);
	const struct view *view = family == AF_INET || family == AF_INET6 ? attach_view() : NULL;
	struct sdp_summary summary;
	struct stream *stream;

	if (!view)
		return;
	if (!find(view, tcp_inode(fd), &summary)) {
		stream = stream_recognise(fd) ?: recognise_fallback(fd);
	} else if (summary.route == SDP_RELAYED && !summary.is_listener) {
		stream = create_relayed(fd, &summary);
	} else if ((stream = create(fd))) {
		stream_take_over(stream, &view->fabric, &summary, fd, in_message);
		stream_review(stream, fd);
	}
	stream_put(stream);
}

static void inherit_unless_known(int fd, int in_message)
{
	if (!file_is_ours(fd))
		inherit(fd, in_message);
}

void streams_inherit_at_start(void)
{
	descriptors_visit(inherit_unless_known, false);
}

void streams_inherit_from(const struct msghdr *message)
{
	const int saved_errno = errno;

	descriptors_visit_in(message, inherit, true);
	errno = saved_errno;
}
