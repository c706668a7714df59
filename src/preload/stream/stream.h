/*
 * Stream sockets that may go by SDP. Each is a real TCP socket, which keeps the port number and the
 * options, and carries the bytes if SDP does not. Calls return a negative errno, or FILE_PASS if
 * the real socket is to answer.
 */
#pragma once

#include "base/list.h"
#include "preload/file.h"
#include "preload/process.h"
#include "sdp/rules.h"
#include "sdp/wait.h"

/* Linux's numbers while it had SDP. */
enum {
	FAMILY_SDP = 27,
	FAMILY_SDP6 = 28,
	OPTION_ZERO_COPY_THRESHOLD = 80,
};

enum carrier {
	CARRIER_UNDECIDED,
	CARRIER_TCP,
	CARRIER_TRYING, /* SDP is connecting, and TCP is next */
	CARRIER_SDP,
	CARRIER_BOTH, /* a listener */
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
	_Atomic(enum carrier) carrier;
	sa_family_t family; /* AF_INET or AF_INET6 */
	bool insists;       /* it was made with an SDP family */
	bool wants_sigio;

	pthread_mutex_t lock; /* for changes of carrier */
	struct sdp_hold hold; /* zero if there is none */
	struct stack *stack;  /* where `socket` belongs: after a fork, the parent's */
	struct sdp_socket *socket;
	struct sdp_options options; /* until there is a hold */
	bool connect_reported, is_bound;
	unsigned accepts;
	int late_error; /* of a fallback that failed at once */
	union cma_address destination;
	union cma_address alias; /* bound to, though the machine does not have it */
	struct settings settings;
	bool settings_owed;

	/* Under the registry's lock */
	struct list link, interests;
	struct sdp_hold child_hold;
};

extern const struct file_ops STREAM_OPS;

static inline struct stream *stream_hold(int fd)
{
	struct file *file = file_hold_kind(fd, &STREAM_OPS);

	return file ? container_of(file, struct stream, file) : NULL;
}

/* stream.c */
int stream_socket(int domain, int type, int protocol);
/* Puts a new stream behind `fd`, with one reference for the caller. NULL without memory. */
struct stream *stream_create(int fd, sa_family_t family, bool nonblocking);
/* It has this hold from now on. False, and the hold is dropped, without memory. */
bool stream_take(struct stream *stream, struct stack *stack, struct sdp_hold hold);
void stream_drop_hold(struct stream *stream);
void stream_let_go(const struct stack *stack, struct sdp_hold hold);
/* Leaves listeners and new sockets to TCP. `for_good` also cuts this process off its connections.
 */
void streams_renounce_sdp(bool for_good);
/* The SDP socket behind it, or NULL. This is where a refused connect falls back to TCP. */
struct sdp_socket *stream_sdp(struct stream *stream, int fd);
/* Guards the list of streams, and which epolls have them. fork never splits it. */
void registry_lock(void);
void registry_unlock(void);

/* policy.c */
bool sdp_is_enabled(void);
void sdp_disable(void);
/* Whether the host has a network namespace, where its address is a real interface's. */
bool has_own_network(void);
const struct sdp_rules *policy_rules(void);
enum sdp_use policy_choose(const struct stream *stream, enum sdp_role role,
                           const union cma_address *address);
void policy_log(enum sdp_log_level level, const char *what, const union cma_address *address);

/* setup.c */
int stream_bind(struct stream *stream, int fd, const struct sockaddr *address, socklen_t size);
int stream_connect(struct stream *stream, int fd, const struct sockaddr *address, socklen_t size);
int stream_listen(struct stream *stream, int fd, int backlog);
int stream_accept(struct stream *stream, int fd, struct sockaddr *address, socklen_t *size,
                  int flags);
int stream_name(struct stream *stream, int fd, bool peer, struct sockaddr *address,
                socklen_t *size);
int stream_shutdown(struct stream *stream, int fd, int how);

/* inherit.c */
void streams_inherit_at_start(void);
/* The message has just been received. */
void streams_inherit_from(struct msghdr *message);

/* io.c */
ssize_t stream_read(struct file *file, int fd, void *bytes, size_t room);
ssize_t stream_write(struct file *file, int fd, const void *bytes, size_t size);
ssize_t stream_send(struct file *file, int fd, const struct msghdr *message, int flags);
ssize_t stream_receive(struct file *file, int fd, struct msghdr *message, int flags);
ssize_t stream_sendfile(struct stream *stream, int fd, int from, off_t *offset, size_t count);

/* option.c */
/* A real socket's option as the kernel has taken it, perhaps doubled or capped; zero on failure. */
uint32_t socket_option(int fd, int level, int name);
/* The same in every process that has the real socket. */
uint64_t socket_identity(int fd);
int stream_set_option(struct stream *stream, int fd, int level, int name, const void *value,
                      socklen_t size);
int stream_get_option(struct stream *stream, int fd, int level, int name, void *value,
                      socklen_t *size);
int stream_ioctl(struct file *file, int fd, unsigned long request, void *argument);
int stream_fcntl(struct file *file, int fd, int command, void *argument);
