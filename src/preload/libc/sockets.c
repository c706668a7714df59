/* libc's calls that set up a socket or ask about it. Anyone else's pass straight through. */
#include "preload/libc/file_call.h"
#include "preload/net/udp_source.h"
#include "preload/stream/stream.h"

#include <stdarg.h>

/* `call` may use `stream`. */
#define ON_STREAM(fd, call, real_call)                                                             \
	({                                                                                         \
		struct stream *stream = stream_hold(fd);                                           \
		stream ? OURS_OR_REAL(FILE_CALL(&stream->file, call), real_call) : (real_call);    \
	})

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	return (int)ON_STREAM(fd, stream_bind(stream, fd, address.__sockaddr__, size),
	                      real()->bind(fd, address, size));
}

static int connect_elsewhere(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	udp_choose_source(fd, address.__sockaddr__, size);
	return real()->connect(fd, address, size);
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	return (int)ON_STREAM(fd, stream_connect(stream, fd, address.__sockaddr__, size),
	                      connect_elsewhere(fd, address, size));
}

EXPORT int listen(int fd, int backlog)
{
	const int result =
		(int)ON_STREAM(fd, stream_listen(stream, fd, backlog), real()->listen(fd, backlog));

	if (!result)
		reach_note_listener(fd);
	return result;
}

EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
	return (int)ON_STREAM(fd, stream_accept(stream, fd, address.__sockaddr__, size, flags),
	                      real()->accept4(fd, address, size, flags));
}

EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	return (int)ON_STREAM(fd, stream_accept(stream, fd, address.__sockaddr__, size, 0),
	                      real()->accept(fd, address, size));
}

EXPORT int shutdown(int fd, int how)
{
	return (int)ON_STREAM(fd, stream_shutdown(stream, fd, how), real()->shutdown(fd, how));
}

EXPORT int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	return (int)ON_STREAM(fd, stream_name(stream, fd, false, address.__sockaddr__, size),
	                      real()->getsockname(fd, address, size));
}

EXPORT int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *size)
{
	return (int)ON_STREAM(fd, stream_name(stream, fd, true, address.__sockaddr__, size),
	                      real()->getpeername(fd, address, size));
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	return (int)ON_STREAM(fd, stream_set_option(stream, fd, level, name, value, size),
	                      real()->setsockopt(fd, level, name, value, size));
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
	return (int)ON_STREAM(fd, stream_get_option(stream, fd, level, name, value, size),
	                      real()->getsockopt(fd, level, name, value, size));
}

EXPORT ssize_t sendfile(int fd, int from, off_t *offset, size_t count)
{
	streams_relay(from);
	return ON_STREAM(fd, stream_sendfile(stream, fd, from, offset, count),
	                 real()->sendfile(fd, from, offset, count));
}
EXPORT_ALIAS(sendfile64, sendfile);

static bool has_carrier(int fd, enum carrier least, enum carrier other_than)
{
	struct stream *stream = stream_hold(fd);
	const bool has = stream && stream->carrier >= least && stream->carrier != other_than;

	if (stream)
		file_put(&stream->file);
	return has;
}

static bool is_sdp(int fd)
{
	return has_carrier(fd, CARRIER_TRYING, CARRIER_TCP);
}

static bool may_be_sdp(int fd)
{
	return has_carrier(fd, CARRIER_UNDECIDED, CARRIER_TCP);
}

EXPORT int sockatmark(int fd)
{
	int answer;

	return ioctl(fd, SIOCATMARK, &answer) < 0 ? -1 : answer;
}

EXPORT ssize_t splice(int from, off64_t *from_at, int to, off64_t *to_at, size_t size,
                      unsigned flags)
{
	streams_relay(from);
	streams_relay(to);
	return real()->splice(from, from_at, to, to_at, size, flags);
}

/* stdio reads and writes without passing through us, unless it is given functions that do. */
static ssize_t read_for_stdio(void *fd, char *bytes, size_t room)
{
	return read((int)(intptr_t)fd, bytes, room);
}

static ssize_t write_for_stdio(void *fd, const char *bytes, size_t size)
{
	size_t done = 0;

	for (ssize_t part;
	     done < size && (part = write((int)(intptr_t)fd, bytes + done, size - done)) > 0;)
		done += (size_t)part;
	return (ssize_t)done;
}

static int seek_for_stdio(void *fd UNUSED, off64_t *offset UNUSED, int whence UNUSED)
{
	return (int)libc_result(-ESPIPE);
}

static int close_for_stdio(void *fd)
{
	return close((int)(intptr_t)fd);
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
	if (!may_be_sdp(fd))
		return real()->fdopen(fd, mode);
	FILE *stream = fopencookie((void *)(intptr_t)fd, mode,
	                           (cookie_io_functions_t){ read_for_stdio, write_for_stdio,
	                                                    seek_for_stdio, close_for_stdio });

	if (stream)
		stream->_fileno = fd;
	return stream;
}

PRINTF(2, 0) static int print_to(int fd, const char *format, va_list arguments)
{
	char *text;
	const int length = vasprintf(&text, format, arguments);

	if (length < 0)
		return -1;
	const bool whole = write_for_stdio((void *)(intptr_t)fd, text, (size_t)length) == length;

	free(text);
	return whole ? length : -1;
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
	return is_sdp(fd) ? print_to(fd, format, arguments)
	                  : real()->vdprintf(fd, format, arguments);
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
	return is_sdp(fd) ? print_to(fd, format, arguments)
	                  : real()->__vdprintf_chk(fd, level, format, arguments);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	const int result = vdprintf(fd, format, arguments);

	va_end(arguments);
	return result;
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	const int result = __vdprintf_chk(fd, level, format, arguments);

	va_end(arguments);
	return result;
}
