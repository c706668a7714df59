/* The programs that `softband run` looks into before it starts them. */
#include "base/program.h"

#include "base/sys.h"
#include "readers.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

/* A script's slashes are taken out, so that it can name only the files beside it. */
static void put_file(const char *name, struct input content)
{
	const int fd = (int)sys(openat, AT_FDCWD, name, O_WRONLY | O_CREAT | O_TRUNC, 0700);
	uint8_t *bytes = input_copy(content);

	for (size_t i = 0; i < content.left && bytes[0] == '#'; i++)
		bytes[i] = bytes[i] == '/' ? '_' : bytes[i];
	assert_int_equal(sys(write, fd, bytes, content.left), content.left);
	sys_close(fd);
	free(bytes);
}

void read_program(struct sim *sim, struct input bytes)
{
	const int home = sys_open(AT_FDCWD, ".", O_PATH);

	assert_int_equal(fchdir(sim->directory), 0);
	put_file("a", input_piece(&bytes, UINT8_MAX));
	put_file("b", bytes);
	program_examine("a");
	program_uses_rdma("b");
	assert_int_equal(fchdir(home), 0);
	sys_close(home);
}

struct small_program {
	Elf64_Ehdr header;
	Elf64_Phdr segments[3];
	Elf64_Dyn dynamic[4];
	char strings[48];
};

#define PLACE(process) offsetof(struct small_program, process)

void seed_programs(uint8_t selector)
{
	static struct seed seed;
	struct small_program program = {
		.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64 },
		            .e_phoff = PLACE(segments) },
		.segments = { { .p_type = PT_LOAD, .p_filesz = sizeof(program) },
		              { .p_type = PT_DYNAMIC,
		                .p_offset = PLACE(dynamic),
		                .p_filesz = sizeof(program.dynamic) },
		              { .p_type = PT_INTERP } },
		.dynamic = { { DT_NEEDED, { 0 } },
		             { DT_NEEDED, { sizeof("class/infiniband") } },
		             { DT_STRTAB, { PLACE(strings) } } },
		.strings = "class/infiniband\0libibverbs.so.1",
	};

	while (program.header.e_phnum++ < ARRAY_SIZE(program.segments)) {
		seed_u8(&seed, selector);
		seed_piece(&seed, "#! b -x\n", strlen("#! b -x\n"));
		seed_bytes(&seed, &program, sizeof(program));
		seed_offer(&seed);
	}
}
