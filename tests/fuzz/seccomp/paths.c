/* What the server would call in the preload only takes a note here, and fails. */
#include "attach/paths/redirect.h"
#include "base/sys.h"
#include "calls.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/statfs.h>

enum {
	NOTED = -EXDEV,
	UNENDED = 0x80, /* the path runs into unmapped memory */
};

static const char *const STARTS[] = { "/", "/sys/class", "/dev", "/usr/lib" };
static int starts[ARRAY_SIZE(STARTS)];
static char noted_path[2 * PATH_MAX];
static const char *noted_function;
static int noted_flags;

static int note(const char *function, const char *path, int flags)
{
	snprintf(noted_path, sizeof(noted_path), "%s", path);
	noted_function = function;
	noted_flags = flags;
	errno = -NOTED;
	return -1;
}

#define NOTE(type, name, flags, parameters, arguments)                                             \
	type __real_##name parameters;                                                             \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		return is_serving ? note(#name, path, flags) : __real_##name arguments;            \
	}
/* clang-format off */
NOTE(int, open, b & ~O_NOCTTY, (const char *path, int b, mode_t c), (path, b, c))
NOTE(int, fstatat, d, (int a, const char *path, struct stat *c, int d), (a, path, c, d))
NOTE(int, statx, c, (int a, const char *path, int c, unsigned d, struct statx *e), (a, path, c, d, e))
NOTE(int, faccessat, c, (int a, const char *path, int c, int d), (a, path, c, d))
NOTE(ssize_t, readlink, (int)c, (const char *path, char *b, size_t c), (path, b, c))
/* clang-format on */

/* Each has a number that the preload must get, in the argument of this index. */
static const struct form {
	int number, flags_at;
	const char *function;
} FORMS[] = {
	{ SYS_openat, 2, "open" },         { SYS_openat2, 2, "open" },
	{ SYS_newfstatat, 3, "fstatat" },  { SYS_statx, 2, "statx" },
	{ SYS_faccessat, 2, "faccessat" }, { SYS_faccessat2, 2, "faccessat" },
	{ SYS_readlinkat, 3, "readlink" },
};

void call_on_path(struct input *input)
{
	const struct form *form = &FORMS[input_u8(input) % ARRAY_SIZE(FORMS)];
	const uint8_t terms = input_u8(input);
	const int directory = starts[terms % ARRAY_SIZE(starts)];
	const int flags = input_u16(input) % PATH_MAX & ~O_NOCTTY;
	const struct open_how how = { .flags = (uint64_t)flags };
	const size_t size = strnlen((const char *)input->data, input->left) + !(terms & UNENDED);
	char *path = (char *)memory + MEMORY_SIZE - size;
	struct trap call = { .number = form->number,
		             .args = { (uint64_t)directory, (uintptr_t)path } };

	input_fill(input, path, size);
	call.args[form->flags_at] = form->number == SYS_openat2 ? (uintptr_t)&how : how.flags;
	if (!(terms & UNENDED) && strcmp(path, "/etc/hosts") == 0)
		return;
	const long result = listener_call(serve_path, call, 0);

	if (terms & UNENDED) {
		assert_int_equal(result, TRAP_CONTINUE);
		return;
	}
	const char *plain = PLAIN(directory, path);

	if (result != NOTED) {
		assert_int_equal(result, strcmp(form->function, "open") == 0 && path_device(plain)
		                                 ? -ENODEV
		                                 : TRAP_CONTINUE);
		assert_true(result == -ENODEV || !path_is_ours(plain));
		return;
	}
	assert_true(path_is_ours(noted_path));
	if (path_is_ours(plain))
		assert_string_equal(noted_path, plain);
	assert_string_equal(noted_function, form->function);
	assert_int_equal(noted_flags, flags);
}

void start_paths(uint8_t selector)
{
	static const char *const paths[] = { "/sys/class/infiniband/hca0/ports/1/lid",
		                             "./net/../net//ib0/mtu", "infiniband/uverbs0",
		                             "../../sys/devices/softband" };
	static struct seed seed;

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		starts[i] = sys_open(AT_FDCWD, STARTS[i], O_PATH);
	for (unsigned variant = 0; variant < ARRAY_SIZE(FORMS) * ARRAY_SIZE(paths); variant++) {
		const uint8_t place = variant % ARRAY_SIZE(paths);

		seed_bytes(&seed, (const uint8_t[]){ selector, variant, place, 1, 0 }, 5);
		seed_bytes(&seed, paths[place], strlen(paths[place]));
		seed_offer(&seed);
	}
	/* The first look at a device builds the host's tree. */
	path_device("/dev/infiniband/uverbs0");
}
