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
/* Likewise for a range of its page file (mem/page_file.h), which has descriptor `fd` there. */
uint8_t *peer_mapping_share_pages(int32_t pid, int fd, uint64_t inode, const struct iovec *range,
                                  struct iovec *mapping);
