/*
 * What cannot block is done at once: reads from the page cache, and reads and writes on tmpfs,
 * which io_uring would hand to a worker thread.
 *
 * The kernel reports a failed write-back to one sync only, and then forgets it. So a disk has one
 * sync at a time, which serves all who were waiting for it, and once one has failed they all do.
 */
#include "ulp/srp/disk_file.h"

#include "base/sys.h"
#include "base/text.h"

#include <liburing.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <sys/utsname.h>

enum {
	RING_ENTRIES = 256,
	FILE_BLOCK_SIZE = 512,
};

struct disk_queue {
	bool has_ring;
	struct io_uring ring;
	struct list blocking, ended;
};

struct disk_file {
	struct disk disk;
	struct disk_queue *queue;
	int fd;
	bool in_memory, can_try_reads;
	int sync_failure;
	struct disk_op sync;
	struct list syncing, awaiting_sync;
};

static struct disk_file *file_of(const struct disk_op *op)
{
	return container_of(op->disk, struct disk_file, disk);
}

static bool moves_bytes(const struct disk_op *op)
{
	return op->verb == DISK_READ || op->verb == DISK_WRITE;
}

static int fallocate_mode(const struct disk_op *op)
{
	return FALLOC_FL_KEEP_SIZE |
	       (op->verb == DISK_ZERO ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_PUNCH_HOLE);
}

static int transfer(const struct disk_op *op, uint64_t done)
{
	while (done < op->length) {
		const int fd = file_of(op)->fd;
		const off_t at = (off_t)(op->offset + done);
		const long size =
			op->verb == DISK_READ
				? sys(pread64, fd, op->bytes + done, op->length - done, at)
				: sys(pwrite64, fd, op->bytes + done, op->length - done, at);

		if (size > 0)
			done += (uint64_t)size;
		else if (size != -EINTR)
			return size ? (int)size : -EIO; /* the file has been cut short */
	}
	return 0;
}

static int call(const struct disk_op *op)
{
	const int fd = file_of(op)->fd;
	long result;

	if (moves_bytes(op))
		return transfer(op, 0);
	do
		result = op->verb == DISK_SYNC
		                 ? sys(fdatasync, fd)
		                 : sys(fallocate, fd, fallocate_mode(op), op->offset, op->length);
	while (result == -EINTR);
	return (int)result;
}

static void enqueue(struct disk_op *op)
{
	const struct disk_file *file = file_of(op);
	struct disk_queue *queue = file->queue;
	struct io_uring_sqe *entry = queue->has_ring ? io_uring_get_sqe(&queue->ring) : NULL;

	if (!entry) {
		list_append(&queue->blocking, &op->link);
		return;
	}
	if (op->verb == DISK_READ)
		io_uring_prep_read(entry, file->fd, op->bytes, (unsigned)op->length, op->offset);
	else if (op->verb == DISK_WRITE)
		io_uring_prep_write(entry, file->fd, op->bytes, (unsigned)op->length, op->offset);
	else if (op->verb == DISK_SYNC)
		io_uring_prep_fsync(entry, file->fd, IORING_FSYNC_DATASYNC);
	else
		io_uring_prep_fallocate(entry, file->fd, fallocate_mode(op), (off_t)op->offset,
		                        (off_t)op->length);
	io_uring_sqe_set_data(entry, op);
}

static void start_sync(struct disk_file *file)
{
	list_move_all(&file->syncing, &file->awaiting_sync);
	if (!list_empty(&file->syncing))
		enqueue(&file->sync);
}

static void end_sync(struct disk_op *sync)
{
	struct disk_file *file = file_of(sync);

	if (sync->result)
		file->sync_failure = sync->result;
	list_for_each(struct disk_op, op, &file->syncing, link) {
		op->result = file->sync_failure;
		list_move(&file->queue->ended, &op->link);
	}
	start_sync(file);
}

static bool read_from_cache(struct disk_file *file, const struct disk_op *op)
{
	const struct iovec part = { op->bytes, op->length };
	const ssize_t size = preadv2(file->fd, &part, 1, (off_t)op->offset, RWF_NOWAIT);

	if (size < 0 && errno == EOPNOTSUPP)
		file->can_try_reads = false;
	return size == (ssize_t)op->length;
}

static bool start(struct disk *disk, struct disk_op *op)
{
	struct disk_file *file = container_of(disk, struct disk_file, disk);

	op->disk = disk;
	op->result = 0;
	if (file->in_memory && (moves_bytes(op) || op->verb == DISK_SYNC)) {
		op->result = call(op);
		return true;
	}
	if (op->verb == DISK_READ && file->can_try_reads && read_from_cache(file, op))
		return true;
	if (op->verb != DISK_SYNC) {
		enqueue(op);
		return false;
	}
	list_append(&file->awaiting_sync, &op->link);
	if (list_empty(&file->syncing))
		start_sync(file);
	return false;
}

/* Plain reads, writes and fallocate came with Linux 5.6, as this feature did. */
static bool open_ring(struct io_uring *ring)
{
	struct io_uring_params parameters = { 0 };

	if (io_uring_queue_init_params(RING_ENTRIES, ring, &parameters))
		return false;
	if (parameters.features & IORING_FEAT_RW_CUR_POS)
		return true;
	io_uring_queue_exit(ring);
	return false;
}

struct disk_queue *disk_queue_open(bool ring)
{
	struct disk_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	list_init(&queue->blocking);
	list_init(&queue->ended);
	queue->has_ring = ring && open_ring(&queue->ring);
	return queue;
}

int disk_queue_fd(const struct disk_queue *queue)
{
	return queue->has_ring ? queue->ring.ring_fd : -1;
}

void disk_queue_work(struct disk_queue *queue)
{
	struct disk_op *op = list_first(&queue->blocking, struct disk_op, link);

	if (op) {
		op->result = call(op);
		list_move(&queue->ended, &op->link);
	}
}

static void reap_ring(struct disk_queue *queue)
{
	if (io_uring_sq_ready(&queue->ring))
		io_uring_submit(&queue->ring);
	for (struct io_uring_cqe *entry; io_uring_peek_cqe(&queue->ring, &entry) == 0;) {
		struct disk_op *op = io_uring_cqe_get_data(entry);
		/* Plain calls find out why it stopped short, or finish it. */
		const bool unfinished =
			entry->res == -EINTR || entry->res == -EAGAIN ||
			(moves_bytes(op) && entry->res >= 0 && (uint64_t)entry->res < op->length);

		op->result = MIN(entry->res, 0);
		list_append(unfinished ? &queue->blocking : &queue->ended, &op->link);
		io_uring_cqe_seen(&queue->ring, entry);
	}
}

bool disk_queue_poll(struct disk_queue *queue)
{
	if (queue->has_ring)
		reap_ring(queue);
	const bool any = !list_empty(&queue->ended);

	for (struct disk_op *op; (op = list_first(&queue->ended, struct disk_op, link));) {
		list_remove(&op->link);
		op->done(op);
	}
	return any || !list_empty(&queue->blocking) ||
	       (queue->has_ring && io_uring_sq_ready(&queue->ring));
}

static uint64_t identify(const char *path)
{
	struct utsname machine = { 0 };
	char resolved[PATH_MAX];

	sys(uname, &machine); /* the preload would give a host's name */
	return text_hash(text_hash(0, machine.nodename),
	                 realpath(path, resolved) ? resolved : path);
}

static int measure(struct disk_file *file, const char *path, uint32_t *spare_bytes,
                   struct error *err)
{
	struct stat status;
	struct statfs system;
	int block_size = FILE_BLOCK_SIZE;

	if (fstat(file->fd, &status) || fstatfs(file->fd, &system))
		return fail(err, errno, "cannot examine %s: %m", path);
	uint64_t size = (uint64_t)status.st_size;

	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return fail(err, EINVAL, "%s is neither a file nor a block device", path);
	if (S_ISBLK(status.st_mode) &&
	    (ioctl(file->fd, BLKGETSIZE64, &size) || ioctl(file->fd, BLKSSZGET, &block_size)))
		return fail(err, errno, "cannot measure %s: %m", path);
	if (size < (uint64_t)block_size)
		return fail(err, EINVAL,
		            "%s is smaller than one block of %d bytes; give it a size, as with "
		            "`truncate -s 1G`",
		            path, block_size);
	file->disk.block_size = (uint32_t)block_size;
	file->disk.blocks = size / file->disk.block_size;
	*spare_bytes = (uint32_t)(size % file->disk.block_size);
	file->in_memory = S_ISREG(status.st_mode) &&
	                  (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
	return 0;
}

int disk_file_open(struct disk_queue *queue, const char *path, bool read_only, struct disk **disk,
                   uint32_t *spare_bytes, struct error *err)
{
	/* Opening a FIFO must not hang, but io_uring would take the flag as "never wait". */
	const int fd =
		sys_open(AT_FDCWD, path, (read_only ? O_RDONLY : O_RDWR | O_EXCL) | O_NONBLOCK);

	/* O_EXCL claims a block device, as mounting does, and means nothing for a file. */
	if (fd == -EBUSY)
		return fail(
			err, EBUSY,
			"%s is mounted or otherwise in use, and writing to it would corrupt it; "
			"release it, or give --read-only",
			path);
	if (fd < 0)
		return fail(err, -fd, "cannot open %s: %s%s", path, strerror(-fd),
		            !read_only && (fd == -EACCES || fd == -EROFS) && !access(path, R_OK)
		                    ? "; --read-only would serve it"
		                    : "");
	sys(fcntl, fd, F_SETFL, 0L);
	struct disk_file *file = malloc(sizeof(*file));

	if (!file) {
		sys_close(fd);
		return fail(err, ENOMEM, "out of memory");
	}
	*file = (struct disk_file){
		.disk = { .start = start, .read_only = read_only, .identity = identify(path) },
		.queue = queue,
		.fd = fd,
		.can_try_reads = true,
		.sync = { .verb = DISK_SYNC, .done = end_sync, .disk = &file->disk },
	};
	list_init(&file->syncing);
	list_init(&file->awaiting_sync);
	const int result = measure(file, path, spare_bytes, err);

	if (result) {
		sys_close(fd);
		free(file);
		return result;
	}
	*disk = &file->disk;
	return 0;
}
