/* ibnetdiscover's plain output and ibsim's net files, also as UTF-16. */
#include "base/sys.h"
#include "base/text_file.h"
#include "fuzz.h"
#include "support/topology_file.h"
#include "unit/support/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void read_utf16(const uint8_t *data, size_t size)
{
	const int fd = memfd_create("topology", MFD_CLOEXEC);
	struct text_file text;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	assert_int_equal(write(fd, data, size), size);
	if (text_file_read(path, &text, NULL) == 0) {
		topology_file_run((const uint8_t *)text.bytes, text.length);
		free(text.bytes);
	}
	sys_close(fd);
}

/* Only what needs converting goes through a file, whose large buffer is slow under ASan. */
static void run(const uint8_t *data, size_t size)
{
	const bool is_utf16 = size >= 2 && size < 64 && memcmp(data, "\xff\xfe", 2) == 0;

	(is_utf16 ? read_utf16 : topology_file_run)(data, size);
}

static void start(void)
{
	static const char utf16[] = "\xff\xfe"
				    "C\0a\0 \0"
				    "1\0\"\0a\0\"";

	topology_file_start();
	fuzz_seed(utf16, sizeof(utf16));
}

const struct fuzz_target fuzz_target = {
	.start = start,
	.run = run,
	.longest_input = 2048,
	.short_run = 3000,
};
