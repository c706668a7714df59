#include "base/syscall_resume.h"
#include "support/sim.h"

#include <sys/syscall.h>

#ifdef __x86_64__

static bool goes_on_with_write(size_t instruction)
{
	static const uint8_t code[] = { 0x0f, 0x05, 0xc3, 0x90 }; /* syscall; ret; nop */
	static long stack[256];
	struct user_regs_struct registers = { .orig_rax = SYS_write,
		                              .rax = SYS_write,
		                              .rdx = 100,
		                              .rip = (uintptr_t)&code[instruction],
		                              .rsp = (uintptr_t)(stack + ARRAY_SIZE(stack)) };

	return syscall_resume(&registers);
}

/* Either way rax is 1: the bytes written, or the number of the call that is to be made again. */
static void a_call_about_to_restart_has_moved_nothing(void **state UNUSED)
{
	assert_true(goes_on_with_write(2));
	assert_false(goes_on_with_write(0));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_call_about_to_restart_has_moved_nothing) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
	return 0; /* threads are never held here */
}

#endif
