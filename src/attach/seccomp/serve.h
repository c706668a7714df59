/* Each answers a kind of call, and returns what trap_answer takes, or TRAP_ANSWERED. */
#pragma once

#include "attach/seccomp/trap.h"

long serve_path(struct trap *call);
long serve_getcwd(struct trap *call);
/* Makes the caller's chdir lead to `place`. */
long serve_chdir(struct trap *call, const char *place);
long serve_listing(struct trap *call);

long serve_child_handler(struct trap *call);
long serve_await_exit(struct trap *call);
long serve_exit(struct trap *call);

long serve_uname(struct trap *call);
/* Returns a descriptor of /etc/hosts with the fabric's hosts in front, or a negative errno. */
int serve_open_hosts(const struct trap *call);

long serve_netlink_socket(struct trap *call);
long serve_netlink_io(struct trap *call);
long serve_interface_ioctl(struct trap *call);
