#include "fabric/bell.h"

#include "base/sys.h"
#include "fabric/journal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	OPEN_BELLS = 61
};

struct bells {
	const struct fabric *fabric;
	pthread_mutex_t lock;
	struct open_bell {
		uint32_t name; /* zero if unused */
		int fd;
	} open[OPEN_BELLS];
};

static uint32_t name_of(enum pool_id pool, handle_t handle)
{
	return (pool + 1) << HANDLE_INDEX_BITS | handle_index(handle);
}

static int open_fifo(const struct fabric *fabric, uint32_t name, int flags, bool create)
{
	char path[32];

	snprintf(path, sizeof(path), "bell-%x", name);
	/* With a reader of our own, a write neither blocks in open nor raises SIGPIPE. */
	const int fd = sys_open(fabric->folder, path, O_RDWR | flags);

	if (fd != -ENOENT || !create)
		return fd;
	sys(mknodat, fabric->folder, path, S_IFIFO | 0600, 0);
	sys(fchmodat, fabric->folder, path, 0600);
	return sys_open(fabric->folder, path, O_RDWR | flags);
}

int bell_open(const struct fabric *fabric, enum pool_id pool, handle_t handle, int flags)
{
	const int fd = open_fifo(fabric, name_of(pool, handle), O_NONBLOCK, true);
	uint64_t stale[64];

	if (fd < 0)
		return fd;
	while (sys(read, fd, stale, sizeof(stale)) == sizeof(stale))
		continue;
	if (flags != O_NONBLOCK)
		sys(fcntl, fd, F_SETFL, flags);
	return fd;
}

struct bells *bells_open(const struct fabric *fabric)
{
	struct bells *bells = calloc(1, sizeof(*bells));

	if (bells) {
		bells->fabric = fabric;
		pthread_mutex_init(&bells->lock, NULL);
	}
	return bells;
}

static void shut(struct open_bell *bell)
{
	if (bell->name)
		fd_release(bell->fd);
	bell->name = 0;
}

static void shut_all(struct bells *bells)
{
	for (size_t i = 0; i < OPEN_BELLS; i++)
		shut(&bells->open[i]);
}

void bells_forsake(struct bells *bells)
{
	pthread_mutex_init(&bells->lock, NULL);
	shut_all(bells);
}

void bells_close(struct bells *bells)
{
	if (bells)
		shut_all(bells);
	free(bells);
}

static int descriptor_of(struct bells *bells, uint32_t name)
{
	struct open_bell *bell = &bells->open[name % OPEN_BELLS];

	if (bell->name == name)
		return bell->fd;
	shut(bell);
	int fd = open_fifo(bells->fabric, name, O_NONBLOCK, false);

	if (fd == -EMFILE) {
		shut_all(bells);
		fd = open_fifo(bells->fabric, name, O_NONBLOCK, false);
	}
	if (fd == -EMFILE)
		journal_note(bells->fabric, NO_INDEX, "no_descriptor",
		             "%.16s could not wake a peer, because it has run out of descriptors. "
		             "Raise its ulimit -n.",
		             program_invocation_short_name);
	if (fd >= 0)
		*bell = (struct open_bell){ name, fd_keep(fd) };
	return fd < 0 ? fd : bell->fd;
}

bool bell_ring(struct bells *bells, enum pool_id pool, handle_t handle, uint64_t token)
{
	pthread_mutex_lock(&bells->lock);
	const long written =
		sys(write, descriptor_of(bells, name_of(pool, handle)), &token, sizeof(token));

	pthread_mutex_unlock(&bells->lock);
	return written > 0;
}

size_t bell_take(struct bells *bells, enum pool_id pool, handle_t handle, uint64_t *tokens,
                 size_t room)
{
	pthread_mutex_lock(&bells->lock);
	const long size = sys(read, descriptor_of(bells, name_of(pool, handle)), tokens,
	                      room * sizeof(*tokens));

	pthread_mutex_unlock(&bells->lock);
	return size > 0 ? (size_t)size / sizeof(*tokens) : 0;
}
