/* Stands in for the real machine, wherever an input could otherwise reach it. */
#pragma once

/* The one address that this machine has: 192.0.2.1. */
#define MACHINE_ADDRESS 0xc0000201

/* Returns once `softband negotiate` has started its helper thread, which then sleeps for ever. */
void machine_await_helper(void);

/* From now on a netlink socket leads to the caller, who answers through machine_netlink_end(). */
void machine_replace_netlink(void);
/* Of the latest socket. The caller closes it. */
int machine_netlink_end(void);
