/* What `softband rsh` and `softband ssh` share. */
#pragma once

#include <stdbool.h>

#define SSH_OPTIONS "+:1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"

enum {
	EXIT_SSH_FAILED = 255
};

/* Of [USER@]HOST. NULL for localhost and the machine's name, which to a script are its own host. */
const char *rsh_host(const char *destination);
/* Whether the fabric is up, and has a host of that name or address. */
bool rsh_finds_host(const char *name);
