/* Mapping the file behind another process's shared mapping, by what /proc tells of it. */
#pragma once

#include "base/util.h"

#include <sys/uio.h>

/*
 * Returns our address for the start of `range`, and in `mapping` what to unmap. NULL unless the
 * range lies in one shared mapping of a regular file that we can open.
 */
uint8_t *peer_mapping_share(int32_t pid, const struct iovec *range, bool writable,
                            struct iovec *mapping);
/* Likewise for a range of a page file (mem/page_file.h), which stays open. */
uint8_t *peer_mapping_share_pages(int file, const struct iovec *range, struct iovec *mapping);
/* Opens the page file that has descriptor `fd` in the process. Negative if we cannot. */
int peer_mapping_open_page_file(int32_t pid, int fd, uint64_t inode);
