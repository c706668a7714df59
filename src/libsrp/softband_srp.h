/*
 * libsoftband-srp: use a disk over the SCSI RDMA Protocol, on a softband fabric.
 *
 * Calls return zero or a negative errno, unless they say otherwise. Any number of threads may use
 * one disk at once. A forked child must open its own. Offsets and lengths are in bytes, and are
 * multiples of the block size. After a lost connection the library logs in again and reissues
 * what was under way, so a request fails only if the disk says so or the timeout has passed.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct softband_srp;

/* Zero is the default for each. */
struct softband_srp_options {
	const char *host; /* ours; by default that of `softband run`, or else the first */
	uint32_t lun;
	uint32_t timeout_ms; /* how long the target may be away; by default a minute */
};

struct softband_srp_message {
	char text[1024];
};

/*
 * Logs in, on the fabric that SOFTBAND_FABRIC names. `target` is a host's name, ADDRESS:PORT or a
 * Linux add_target string. `options` and `why` may be NULL. Among the failures: -ENODEV, no such
 * fabric; -ECONNREFUSED, no such target; -EACCES, not allowed; -ENXIO, no such LUN.
 */
int softband_srp_open(const char *target, const struct softband_srp_options *options,
                      struct softband_srp **disk, struct softband_srp_message *why);
/* Logs out, without a flush. Requests still under way are abandoned, and all buffers freed. */
void softband_srp_close(struct softband_srp *disk);
/* The words for the disk's latest failure. */
void softband_srp_why(struct softband_srp *disk, struct softband_srp_message *why);

struct softband_srp_info {
	uint64_t size;
	uint32_t block_size;
	bool read_only, can_trim, can_zero;
	uint64_t logins; /* so far */
};

/* Describes the disk. */
void softband_srp_info(struct softband_srp *disk, struct softband_srp_info *info);

enum softband_srp_flag {
	SOFTBAND_SRP_FUA = 1,      /* end only when the change has been synced */
	SOFTBAND_SRP_MAY_TRIM = 2, /* zeroing may free the blocks */
};

/*
 * These wait for the end. They fail with -EINVAL for a range that is unaligned or past the end,
 * -EROFS, -ENOSPC, -EIO, -EOPNOTSUPP, or -ETIMEDOUT if the target has stayed away.
 */
int softband_srp_read(struct softband_srp *disk, void *buffer, size_t length, uint64_t offset);
int softband_srp_write(struct softband_srp *disk, const void *buffer, size_t length,
                       uint64_t offset, unsigned flags);
/* Syncs every change that has ended. */
int softband_srp_flush(struct softband_srp *disk);
/* Frees a range, or fills it with zeros. These wait and fail as a write does. */
int softband_srp_trim(struct softband_srp *disk, uint64_t length, uint64_t offset, unsigned flags);
int softband_srp_zero(struct softband_srp *disk, uint64_t length, uint64_t offset, unsigned flags);

/* Any memory will do for a request, but the target reaches this without a copy. NULL on failure. */
void *softband_srp_alloc(struct softband_srp *disk, size_t size);
void softband_srp_free(struct softband_srp *disk, void *buffer);

enum softband_srp_verb {
	SOFTBAND_SRP_READ,
	SOFTBAND_SRP_WRITE,
	SOFTBAND_SRP_FLUSH,
	SOFTBAND_SRP_TRIM,
	SOFTBAND_SRP_ZERO,
};

struct softband_srp_request {
	enum softband_srp_verb verb;
	unsigned flags;
	void *buffer;
	uint64_t length, offset;
	void *user; /* the caller's */
	int result; /* once it has ended */
};

/*
 * Starts a request. Unless this fails, leave the request and its buffer alone until
 * softband_srp_wait has returned it. Requests that are under way together end in any order.
 */
int softband_srp_submit(struct softband_srp *disk, struct softband_srp_request *request);
/*
 * Gives up to `room` submitted requests that have ended, and returns how many. It waits for the
 * first, if any is under way, for `timeout_ms` at most, or without limit if that is negative.
 */
int softband_srp_wait(struct softband_srp *disk, struct softband_srp_request **ended, int room,
                      int timeout_ms);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
