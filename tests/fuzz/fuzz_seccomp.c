/*
 * System calls as the seccomp server decodes them. The target is both the caller and the kernel's
 * listener, and may withdraw a call, as a signal does before Linux 5.19.
 *
 * A netlink call has the result, and changes the memory, that Linux gives for the same call. Paths
 * and interface ioctls fare as under the preload. The server adopts the caller's environment.
 */
#include "attach/seccomp/caller.h"
#include "fuzz.h"
#include "seccomp/calls.h"
#include "support/descriptors.h"

#include <string.h>

static const struct part {
	void (*start)(uint8_t selector);
	void (*run)(struct input *input);
} PARTS[] = {
	{ start_netlink, call_netlink },
	{ start_paths, call_on_path },
	{ start_interfaces, call_interface_ioctl },
	{ start_environment, adopt_environment },
};

static struct app app;

void attach_close_view(void)
{
}

bool attach_explain_no_view(const char *program UNUSED, struct error *err UNUSED)
{
	return false;
}

static void run(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	const unsigned descriptors = descriptors_open();

	PARTS[input_u8(&input) % ARRAY_SIZE(PARTS)].run(&input);
	assert_int_equal(descriptors_open(), descriptors);
}

static void start(void)
{
	app_start(&app, false);
	listener_start(app.sim);
	for (size_t i = 0; i < ARRAY_SIZE(PARTS); i++)
		PARTS[i].start((uint8_t)i);
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 400,
	.short_run = 3000,
};
