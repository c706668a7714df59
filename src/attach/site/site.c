#include "attach/site/site.h"

#include "attach/real.h"
#include "attach/site/open_mpi.h"
#include "base/module.h"
#include "base/sys.h"
#include "base/text.h"
#include "subnet/directory.h"
#include "subnet/environment.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

enum {
	BOOT_ID_SIZE = 37, /* a UUID and a newline */
	LAST_GROUP_DIGITS = 12,
};

static int open_text(const char *text, size_t size)
{
	const int fd = (int)sys(memfd_create, "softband", MFD_CLOEXEC);

	if (fd >= 0 && sys(pwrite64, fd, text, size, 0) == (long)size)
		return fd;
	sys_close(fd);
	return -1;
}

/* With the machine's, UCX and others would send between hosts by shared memory. */
static int open_boot_id(void)
{
	const char *host = environment_get(ENV_LOGIN) ? environment_get(ENV_HOST) : NULL;
	const int fd = host ? (int)sys(openat, AT_FDCWD, BOOT_ID_PATH, O_RDONLY | O_CLOEXEC) : -1;
	char id[BOOT_ID_SIZE + 1] = "";
	const bool known = fd >= 0 && sys(read, fd, id, sizeof(id)) == BOOT_ID_SIZE;

	sys_close(fd);
	if (!known)
		return -1;
	const uint64_t fabric =
		text_hash(text_hash(0, environment_get(ENV_DIR) ?: ""), directory_fabric_name());
	const uint64_t hash = mix64(text_hash(text_hash(fabric, id), host));

	snprintf(id + BOOT_ID_SIZE - 1 - LAST_GROUP_DIGITS, LAST_GROUP_DIGITS + 2,
	         "%012" PRIx64 "\n", hash >> (64 - 4 * LAST_GROUP_DIGITS));
	return open_text(id, BOOT_ID_SIZE);
}

/*
 * UCX's strong fence reads with a key that only its mlx5 code makes, so that on any other adapter
 * the Read fails. It reads the system's file first, and whatever follows wins.
 */
static void write_ucx_settings(FILE *out, const char *path)
{
	static _Atomic bool written;
	FILE *original = real()->fopen(path, "re");

	if (!atomic_exchange(&written, true))
		fputs("UCX_FENCE_MODE=weak\n", out);
	if (!original)
		return;
	for (int byte; (byte = getc(original)) != EOF;)
		putc(byte, out);
	fclose(original);
}

/*
 * In the environment these settings would override the user's own files. Only each library knows
 * where it is installed, so its file is amended when it reads it.
 */
static const struct settings_file {
	const char *name, *library;
	void (*write)(FILE *out, const char *path);
} FILES[] = {
	{ OPEN_MPI_LIBRARY_FILE, "libopen-pal", open_mpi_write_parameters },
	{ OPEN_MPI_LAUNCHER_FILE, "libprrte", open_mpi_write_parameters },
	{ "ucx.conf", "libucs", write_ucx_settings },
};

static int open_settings(const struct settings_file *file, const char *path)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return -1;
	file->write(out, path);
	const int fd = fclose(out) == 0 ? open_text(text, size) : -1;

	free(text);
	return fd;
}

int site_open(const char *path)
{
	const int saved_errno = errno;
	int fd = path_is_boot_id(path) ? open_boot_id() : -1;

	/* Any other program, such as an editor, gets the file as it is. */
	for (const struct settings_file *file = FILES; file < FILES + ARRAY_SIZE(FILES); file++)
		if (strcmp(basename(path), file->name) == 0 && environment_get(ENV_SSH) &&
		    module_is_loaded(file->library))
			fd = open_settings(file, path);
	errno = saved_errno;
	return fd;
}
