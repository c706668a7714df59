/*
 * A disk of blocks, as bytes at any alignment. A change to part of a block reads the block and
 * writes it back, so it waits for earlier changes that touch its blocks, and later ones wait for
 * it.
 */
#pragma once

#include "ulp/srp/volume.h"

enum {
	NBD_PAGE_SIZE = 4096,
	NBD_PAGES_MAX = 1024,
};

/* Its user fills in the first part, and zeroes the rest. */
struct nbd_disk {
	uint64_t size;
	uint32_t block_size;
	bool read_only, can_trim;
	/* As volume_submit. */
	int (*submit)(struct nbd_disk *disk, struct volume_request *request);
	/* Directly after a request has failed. */
	void (*complain)(struct nbd_disk *disk);
	/* Memory that the disk reaches without a copy. What does not fit goes on the heap. */
	uint8_t *pages;
	uint32_t page_count;

	uint8_t page_taken[NBD_PAGES_MAX];
	struct list changes; /* in the order they came */
	struct list stepped; /* operations whose latest request has ended */
	uint32_t operations, partial_changes, waiting_changes;
	uint64_t bytes; /* that the operations cover */
};

/* Its user fills in the first part, and zeroes the rest. The range is on the disk, and not empty.
 */
struct nbd_operation {
	enum volume_verb verb;
	uint64_t offset;
	uint32_t length;
	bool durable, may_trim;
	void (*done)(struct nbd_operation *operation);

	int result;
	uint8_t *data; /* `length` bytes, for a read or a write */
	size_t buffer_size;

	struct nbd_disk *disk;
	uint8_t *buffer;
	uint64_t start, end; /* of the blocks that it touches */
	uint64_t position;   /* up to which it is done, once `request` has ended */
	bool partial, waiting, writes_zeros;
	struct volume_request request;
	struct list change_link, step_link;
};

void nbd_disk_open(struct nbd_disk *disk);
/* Goes on with the operations whose requests have ended. Only this calls `done`. */
bool nbd_disk_poll(struct nbd_disk *disk);

/* Gives it its buffer. False if memory has run out. */
bool nbd_operation_prepare(struct nbd_disk *disk, struct nbd_operation *operation);
void nbd_operation_start(struct nbd_operation *operation);
/* Frees its buffer, if it has one. */
void nbd_operation_release(struct nbd_operation *operation);
