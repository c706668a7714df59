/* What `softband rsh` and `softband ssh` share. */
#pragma once

#define SSH_OPTIONS "+:1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"

enum {
	EXIT_SSH_FAILED = 255
};

/* Of [USER@]HOST. NULL for localhost and the machine's name, which to a script are its own host. */
const char *rsh_host(const char *destination);
/* The whole name, until the next call, of the host with that name or address. NULL for none. */
const char *rsh_find_host(const char *name);
