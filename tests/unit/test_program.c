/* What we learn from a program's file, also when it is not what it should be. */
#include "base/program.h"
#include "base/sys.h"
#include "support/sim.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>

struct file {
	int fd;
	char path[32];
};

static struct file make_file(const void *bytes, size_t size)
{
	struct file file = { memfd_create("program", MFD_CLOEXEC), "" };

	snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
	assert_int_equal(write(file.fd, bytes, size), size);
	return file;
}

static enum program_kind kind_of_script(const char *before, const char *interpreter)
{
	char text[256];
	const struct file script = make_file(
		text, (size_t)snprintf(text, sizeof(text), "%s%s\n", before, interpreter));
	const enum program_kind kind = program_examine(script.path).kind;

	sys_close(script.fd);
	return kind;
}

static void the_interpreter_is_on_the_first_line(void **state UNUSED)
{
	const Elf64_Ehdr bare = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64 } };
	const struct file program = make_file(&bare, sizeof(bare));

	assert_int_equal(program_examine(program.path).kind, PROGRAM_STATIC);
	assert_int_equal(kind_of_script("#! \t", program.path), PROGRAM_STATIC);
	assert_int_equal(kind_of_script("#!\n", program.path), PROGRAM_GLIBC);
	sys_close(program.fd);
}

static void an_interpreter_that_is_no_file_is_not_opened(void **state UNUSED)
{
	struct sim *sim = sim_start(NULL);
	const int watch = inotify_init1(IN_NONBLOCK);
	char pipe[sizeof(sim->path) + 8];

	snprintf(pipe, sizeof(pipe), "%s/pipe", sim->path);
	assert_int_equal(mkfifo(pipe, 0700), 0);
	assert_true(inotify_add_watch(watch, pipe, IN_OPEN) >= 0);
	assert_int_equal(kind_of_script("#!", pipe), PROGRAM_GLIBC);
	assert_int_equal(
		sys(read, watch, &(struct inotify_event){ 0 }, sizeof(struct inotify_event)),
		-EAGAIN);
	sys_close(watch);
	sim_stop(sim);
}

enum {
	SEGMENTS = 1000,
	ENTRIES = 5000,
};

static bool is_found_as_entry(size_t place)
{
	static struct crowded {
		Elf64_Ehdr header;
		Elf64_Phdr segments[SEGMENTS];
		Elf64_Dyn dynamic[ENTRIES];
		char strings[32];
	} program = {
		.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64 },
		            .e_phoff = offsetof(struct crowded, segments),
		            .e_phnum = SEGMENTS },
		.segments = { { .p_type = PT_INTERP },
		              { .p_type = PT_LOAD, .p_filesz = sizeof(program) },
		              [SEGMENTS - 1] = { .p_type = PT_DYNAMIC,
		                                 .p_offset = offsetof(struct crowded, dynamic),
		                                 .p_filesz = UINT64_MAX } },
		.dynamic = { { DT_STRTAB, { offsetof(struct crowded, strings) } } },
		.strings = "\0librdmacm.so.1",
	};

	for (size_t i = 1; i < ENTRIES; i++)
		program.dynamic[i] = (Elf64_Dyn){ DT_NEEDED, { i == place } };
	const struct file file = make_file(&program, sizeof(program));
	const bool found = program_uses_rdma(file.path);

	sys_close(file.fd);
	return found;
}

static void the_search_for_libraries_has_an_end(void **state UNUSED)
{
	assert_true(is_found_as_entry(4095));
	assert_false(is_found_as_entry(4096));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_interpreter_is_on_the_first_line),
		cmocka_unit_test(an_interpreter_that_is_no_file_is_not_opened),
		cmocka_unit_test(the_search_for_libraries_has_an_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
