/* The parts of fuzz_seccomp. A start_ function offers seeds that begin with `selector`. */
#pragma once

#include "attach/seccomp/serve.h"
#include "fuzz/devices/app.h"

/* listener.c */
enum {
	MEMORY_SIZE = 4096
};

/* The caller's. Nothing is mapped for 64 KiB after it. */
extern uint8_t *memory;
extern bool is_serving;

void listener_start(const struct sim *sim);
/* The caller's environment is these bytes, after the variables that name its fabric. */
void listener_set_environment(struct input bytes);
/*
 * Has `serve` answer a call, and returns the result or TRAP_CONTINUE. Unless `patience` is zero,
 * the call is withdrawn at that use of the listener, and made again.
 */
long listener_call(long (*serve)(struct trap *call), struct trap call, unsigned patience);

void start_environment(uint8_t selector);
void adopt_environment(struct input *input);

/* netlink.c */
void start_netlink(uint8_t selector);
void call_netlink(struct input *input);

/* paths.c */
void start_paths(uint8_t selector);
void call_on_path(struct input *input);

/* interfaces.c */
void start_interfaces(uint8_t selector);
void call_interface_ioctl(struct input *input);
