/*
 * Stream sockets that may go by SDP. Each is a real TCP socket, which keeps the port number and the
 * options, and carries the bytes if SDP does not or if they are relayed (ulp/sdp/relay.h). Calls
 * return a negative errno, or FILE_PASS if the real socket is to answer.
 */
#pragma once

#include "attach/attach.h"
#include "attach/file.h"
#include "base/list.h"
#include "ulp/sdp/relay.h"
#include "ulp/sdp/rules.h"
#include "ulp/sdp/tcp.h"
#include "ulp/sdp/wait.h"

/* Linux's numbers while it had SDP. */
enum {
	FAMILY_SDP = 27,
	FAMILY_SDP6 = 28,
	OPTION_ZERO_COPY_THRESHOLD = 80,
};

enum transport {
	TRANSPORT_UNDECIDED,
	TRANSPORT_TCP,    /* the real socket, whether its peer is the relay or not */
	TRANSPORT_TRYING, /* SDP is connecting, and TCP is next */
	TRANSPORT_SDP,
	TRANSPORT_BOTH, /* a listener */
};

enum {
	SETTINGS_MAX = 12
};

/* A listener's calls of setsockopt, which an accepted socket's real one has yet to be told. */
struct settings {
	unsigned count;
	struct setting {
		int level, name;
		socklen_t size;
		uint8_t value[16];
	} list[SETTINGS_MAX];
};

struct stream {
	struct file file;
	_Atomic(enum transport) transport;
	sa_family_t family; /* AF_INET or AF_INET6 */
	bool sdp_only;      /* it was made with an SDP family */
	bool wants_sigio;
	/* Who else may have the real socket, while it is undecided: a child, or any program. */
	_Atomic bool forked, exposed;

	pthread_mutex_t lock;           /* for changes of transport */
	struct sdp_reference reference; /* zero if there is none */
	const struct fabric *fabric;
	struct stack *stack; /* where `socket` belongs */
	struct sdp_socket *socket;
	struct sdp_options options; /* until there is a reference */
	bool connect_reported, is_bound;
	unsigned accepts;
	int late_error; /* of a fallback that failed at once */
	union cma_address destination;
	union cma_address alias; /* bound to, though the machine does not have it */
	struct settings settings;
	bool settings_pending;
	_Atomic handle_t relayed; /* the SDP socket, if it is */
	struct sdp_ends ends; /* once it is relayed, since the real socket's names are the link's */
	struct {
		_Atomic bool crosses_fabric;     /* it is TCP to another host */
		_Atomic uint32_t link_epoch;     /* when the path was last checked */
		struct process *_Atomic process; /* that `hooks` is on, or NULL */
		struct process_hooks hooks;
	} reach;

	struct list interests; /* under the registry's lock */
	struct list link;
	struct list duplicates; /* streams that have come separately, and share the reference */
};

extern const struct file_ops STREAM_OPS;

/* NULL unless it is a stream's. */
static inline struct stream *stream_of(struct file *file)
{
	return file && file->ops == &STREAM_OPS ? container_of(file, struct stream, file) : NULL;
}

static inline struct stream *stream_get(int fd)
{
	return stream_of(file_get_kind(fd, &STREAM_OPS));
}

static inline void stream_put(struct stream *stream)
{
	file_put(stream ? &stream->file : NULL);
}

/* stream.c */
int stream_socket(int domain, int type, int protocol);
/* Puts a new stream behind `fd`, with one reference for the caller. NULL without memory. */
struct stream *stream_create(int fd, sa_family_t family, bool nonblocking);
/* It has this reference from now on. Without memory it drops that, and returns -ENOMEM. */
int stream_take(struct stream *stream, struct stack *stack, struct sdp_reference reference);
void stream_drop_reference(struct stream *stream);
/* Holds a socket that another process has made. It need not join the fabric for that. */
void stream_take_over(struct stream *stream, const struct fabric *fabric,
                      const struct sdp_summary *summary, int fd, bool in_message);
/* The stream that has this real socket, with a reference, or NULL. */
struct stream *stream_find(uint64_t identity);
bool streams_exist(void);
/* Where this process has made or used an SDP socket, or NULL. */
struct stack *streams_stack(void);
/* The SDP socket behind it, or NULL. This is where a refused connect falls back to TCP. */
struct sdp_socket *stream_sdp(struct stream *stream, int fd);
/* As stream_sdp, but bytes that were written to the real socket go first. */
struct sdp_socket *stream_sdp_for_output(struct stream *stream, int fd);
/* Guards which epolls have which streams. fork never splits it. */
void registry_lock(void);
void registry_unlock(void);

/* policy.c */
bool sdp_is_enabled(void);
/* False while the process is another user than the fabric's, or has changed its root directory. */
bool sdp_is_usable(void);
void sdp_note_loss(bool for_good);
/* Whether the host has a network namespace, where its address is a real interface's. */
bool has_own_network(void);
const struct sdp_rules *policy_rules(void);
enum sdp_use policy_choose(const struct stream *stream, enum sdp_role role,
                           const union cma_address *address);
void policy_log(enum sdp_log_level level, const char *what, const union cma_address *address);

/* setup.c */
/* SDP has no mapped addresses: they are IPv4's. */
union cma_address stream_unmapped(const union cma_address *address);
int stream_bind(struct stream *stream, int fd, const struct sockaddr *address, socklen_t size);
int stream_connect(struct stream *stream, int fd, const struct sockaddr *address, socklen_t size);
int stream_listen(struct stream *stream, int fd, int backlog);
int stream_accept(struct stream *stream, int fd, struct sockaddr *address, socklen_t *size,
                  int flags);
int stream_name(struct stream *stream, int fd, bool peer, struct sockaddr *address,
                socklen_t *size);
int stream_shutdown(struct stream *stream, int fd, int how);

/* pass.c */
int stream_ask_relay(struct relay_request request, int fd);
/* Leaves it to the supervisor, so that its new holder does not depend on this process. */
void stream_give_up(const struct stream *stream);
/* From now on its real socket must work, for calls that we do not see. */
void stream_relay(struct stream *stream, int fd);
/* Relays `fd` if it is a stream's. */
void streams_relay(int fd);
void streams_relay_all(void);
/* For a stream with a new descriptor or transport: relays it if stdio or inline calls may use it.
 */
void stream_review(struct stream *stream, int fd);
void streams_review(int fd);
/* Relays all, and leaves new sockets to TCP, for a process that is about to lose the fabric. */
void streams_disable_sdp(bool for_good);
/* Each announces descriptors that are about to go to another program, or did not after all. */
void streams_pass(int fd, bool standard);
void streams_pass_in(const struct msghdr *message, enum relay_verb verb);
void streams_pass_over_exec(enum relay_verb verb);
/* Before an exec. If that fails, streams_resume takes the result. */
struct stack *streams_prepare_exec(enum relay_verb verb);
void streams_resume(struct stack *stack);

/* bypass.c */
/* Whether the process may wait for a socket or use it without our seeing that. */
bool bypass_is_possible(void);
/* It has made an io_uring. */
void bypass_note(void);

/* reach.c */
/* After a TCP socket has begun to listen. */
void reach_note_listener(int fd);
/* Zero if TCP may take a connection to this address, or else the error that it would get. */
int reach_by_tcp(const union cma_address *peer);
/* Whether TCP to this address stands for traffic between two hosts. */
bool reach_crosses_fabric(const union cma_address *destination);
/* After a TCP connect to `destination`: from now on it is suspended while there is no path. */
void reach_note_connection(struct stream *stream, int fd);
/* For each use of a stream that crosses the fabric. */
void reach_watch(struct stream *stream, int fd);
void reach_unwatch(struct stream *stream);
/* Whether TCP may take a connection that SDP has failed to make, with this error. */
bool reach_allows_fallback(const union cma_address *peer, int error);

/* visit.c */
/* They call `visit` for each descriptor that is open, or that is in the message. */
void descriptors_visit(void (*visit)(int fd, int argument), int argument);
void descriptors_visit_in(const struct msghdr *message, void (*visit)(int fd, int argument),
                          int argument);

/* inherit.c */
/* Gives a connection that has come from a relayed listener its true names. NULL if it is TCP's. */
struct stream *stream_recognise(int fd);
/* For one that was undecided at a fork: another process may have made it listen. */
void stream_look_for_listener(struct stream *stream, int fd);
void streams_inherit_at_start(void);
/* The message has just been received. */
void streams_inherit_from(const struct msghdr *message);

/* io.c */
ssize_t stream_read(struct file *file, int fd, void *bytes, size_t room);
ssize_t stream_write(struct file *file, int fd, const void *bytes, size_t size);
ssize_t stream_send(struct file *file, int fd, const struct msghdr *message, int flags);
ssize_t stream_receive(struct file *file, int fd, struct msghdr *message, int flags);
ssize_t stream_sendfile(struct stream *stream, int fd, int from, off_t *offset, size_t count);

/* option.c */
/* Gives the real socket its listener's options, if it has yet to get them. */
void stream_apply_settings(struct stream *stream, int fd);
int stream_set_option(struct stream *stream, int fd, int level, int name, const void *value,
                      socklen_t size);
int stream_get_option(struct stream *stream, int fd, int level, int name, void *value,
                      socklen_t *size);
int stream_ioctl(struct file *file, int fd, unsigned long request, void *argument);
int stream_fcntl(struct file *file, int fd, int command, void *argument);
