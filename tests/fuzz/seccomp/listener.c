/* Stands in for the kernel's listener, and for the caller's environment in /proc. */
#include "attach/seccomp/caller.h"
#include "base/sys.h"
#include "calls.h"
#include "subnet/directory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
	LISTENER = INT_MAX,
	UNMAPPED_SIZE = 128 << 10,
};

uint8_t *memory;
bool is_serving;

static int environment;
static size_t own_variables;
static unsigned uses_left;
static long answer;

static long use_listener(unsigned long request, const void *argument)
{
	const struct seccomp_notif_resp *response = argument;
	const struct seccomp_notif_addfd *addition = argument;

	if (uses_left <= 1) {
		errno = ENOENT;
		return -1;
	}
	uses_left--;
	if (request == SECCOMP_IOCTL_NOTIF_ID_VALID)
		return 0;
	assert_int_equal(answer, TRAP_ANSWERED);
	if (request == SECCOMP_IOCTL_NOTIF_ADDFD)
		return answer = dup2((int)addition->srcfd, (int)addition->newfd);
	answer = response->flags ? TRAP_CONTINUE : response->error ?: response->val;
	return 0;
}

__attribute__((no_sanitize("address"))) long libc_syscall(long number, ...)
{
	SYSCALL_ARGUMENTS(words, number);
	if (number == SYS_ioctl && (int)words[0] == LISTENER)
		return use_listener((unsigned)words[1], (void *)words[2]);
	if (number == SYS_openat && strcmp(basename((char *)words[1]), "environ") == 0)
		return lseek(environment, 0, SEEK_SET) ?: dup(environment);
	return syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

long listener_call(long (*serve)(struct trap *call), struct trap call, unsigned patience)
{
	call.listener = LISTENER;
	call.thread = getpid();
	answer = TRAP_ANSWERED;
	for (unsigned tries = 0; answer == TRAP_ANSWERED; tries++) {
		assert_true(tries <= !!patience);
		uses_left = patience && !tries ? patience : UINT_MAX;
		call.memory = -1;
		is_serving = true;
		const long result = serve(&call);

		is_serving = false;
		if (result != TRAP_ANSWERED)
			trap_answer(&call, result);
		trap_close(&call);
	}
	return answer;
}

void listener_set_environment(struct input bytes)
{
	assert_int_equal(ftruncate(environment, (off_t)own_variables), 0);
	assert_int_equal(pwrite(environment, bytes.data, bytes.left, (off_t)own_variables),
	                 bytes.left);
}

void listener_start(const struct sim *sim)
{
	const char *name = strrchr(sim->path, '/') + 1;

	/* Far from where Linux puts a new mapping, which would fill the gap. */
	memory = mmap((void *)0x50000000, MEMORY_SIZE + UNMAPPED_SIZE, PROT_READ | PROT_WRITE,
	              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_int_equal(munmap(memory + MEMORY_SIZE, UNMAPPED_SIZE), 0);
	environment = memfd_create("environment", 0);
	dprintf(environment, ENV_DIR "=%.*s%c", (int)(name - sim->path), sim->path, 0);
	dprintf(environment, ENV_FABRIC "=%s%c" ENV_HOST "=n1%c", name, 0, 0);
	dprintf(environment, "CMOCKA_TEST_ABORT=1%c", 0); /* it becomes this process's too */
	own_variables = (size_t)lseek(environment, 0, SEEK_CUR);
	caller_set_default("", "");
}

static long adopt(struct trap *call)
{
	return caller_adopt(call, false) != NULL;
}

/* A program may overwrite its environment, so the last variable need not end. */
void adopt_environment(struct input *input)
{
	char *text = calloc(1, input->left + 1);

	memcpy(text, input->data, input->left);
	listener_set_environment(*input);
	assert_int_equal(listener_call(adopt, (struct trap){ 0 }, 0), true);
	const char *expected = NULL;

	for (const char *at = text; !expected && at < text + input->left; at += strlen(at) + 1)
		expected = strncmp(at, "A=", 2) == 0 ? at + 2 : NULL;
	assert_string_equal(getenv("A") ?: "unset", expected ?: "unset");
	assert_string_equal(getenv(ENV_HOST), "n1");
	listener_set_environment((struct input){ 0 });
	free(text);
}

void start_environment(uint8_t selector)
{
	static const char variables[] = "AB=1\0\0" ENV_HOST "=n2\0A=2\0A=3";
	static struct seed seed;

	seed_u8(&seed, selector);
	seed_bytes(&seed, variables, sizeof(variables));
	seed_offer(&seed);
}
