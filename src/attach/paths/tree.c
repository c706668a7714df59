#include "attach/paths/tree.h"

#include "base/clock.h"
#include "base/sys.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define FORMAT_INTO(text, format)                                                                  \
	do {                                                                                       \
		va_list arguments_;                                                                \
		va_start(arguments_, format);                                                      \
		vsnprintf(text, sizeof(text), format, arguments_);                                 \
		va_end(arguments_);                                                                \
	} while (0)

#define DRAFT_STEM "draft-"

struct name {
	char text[2 * TREE_PATH_SIZE];
};

static void note(struct tree *tree, long result)
{
	if (result < 0 && result != -EEXIST && !tree->error)
		tree->error = (int)result;
}

static struct name path_here(const struct tree *tree, const char *name)
{
	struct name path;

	snprintf(path.text, sizeof(path.text), "%s/%s", tree->here, name);
	return path;
}

static struct name draft_name(void)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), DRAFT_STEM "%ld-%" PRIx64, sys(gettid), clock_now());
	return name;
}

/* A writer in another PID namespace looks dead, but has seldom been at work for so long. */
static bool is_abandoned_draft(const char *name)
{
	char *rest;
	const long writer = strtol(name + strlen(DRAFT_STEM), &rest, 10);

	return *rest && strtoull(rest + 1, NULL, 16) + SEC < clock_now() &&
	       sys(kill, writer, 0) == -ESRCH;
}

/* A writer that finds its text gone stores it again. */
static bool is_stale(const struct tree *tree, const char *name)
{
	struct stat status;

	if (strncmp(name, DRAFT_STEM, strlen(DRAFT_STEM)) == 0)
		return is_abandoned_draft(name);
	return sys(newfstatat, tree->store, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISREG(status.st_mode) && status.st_nlink == 1;
}

void tree_sweep_store(const struct tree *tree)
{
	struct dirent64 entries[8];

	for (long size; (size = sys(getdents64, tree->store, entries, sizeof(entries))) > 0;) {
		for (long at = 0; at < size;) {
			const struct dirent64 *entry =
				(const struct dirent64 *)((char *)entries + at);

			if (is_stale(tree, entry->d_name))
				sys(unlinkat, tree->store, entry->d_name, 0);
			at += entry->d_reclen;
		}
	}
}

static void write_draft(struct tree *tree, const char *draft, struct iovec content)
{
	const int fd = (int)sys(openat, tree->store, draft, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);

	note(tree, fd < 0 ? fd : sys(write, fd, content.iov_base, content.iov_len));
	sys_close(fd);
}

/* Renaming onto another link to the same file does nothing, so the draft may still be there. */
static void publish(struct tree *tree, const char *draft, int directory, const char *path)
{
	if (!tree->error)
		note(tree, sys(renameat2, tree->store, draft, directory, path, 0));
	sys(unlinkat, tree->store, draft, 0);
}

static void put_stored(struct tree *tree, const char *path, struct iovec content)
{
	char stored[sizeof("0123456789abcdef")];
	uint64_t hash = content.iov_len;

	for (size_t i = 0; i < content.iov_len; i++)
		hash = mix64(hash + ((const uint8_t *)content.iov_base)[i]);
	snprintf(stored, sizeof(stored), "%016" PRIx64, hash);

	long result = sys(linkat, tree->store, stored, tree->root, path, 0);

	if (result == 0)
		return;
	const struct name draft = draft_name();

	result = sys(linkat, tree->store, stored, tree->store, draft.text, 0);
	if (result < 0) {
		write_draft(tree, draft.text, content);
		if (!tree->error)
			sys(linkat, tree->store, draft.text, tree->store, stored, 0);
	}
	publish(tree, draft.text, tree->root, path);
}

void tree_enter(struct tree *tree, const char *format, ...)
{
	FORMAT_INTO(tree->here, format);
	if (tree->error)
		return;
	long result = sys(mkdirat, tree->root, tree->here, 0755);

	if (result == -ENOENT) {
		for (char *slash = tree->here; (slash = strchr(slash, '/')); *slash++ = '/') {
			*slash = '\0';
			sys(mkdirat, tree->root, tree->here, 0755);
		}
		result = sys(mkdirat, tree->root, tree->here, 0755);
	}
	note(tree, result);
}

void tree_bytes(struct tree *tree, const char *name, const void *bytes, size_t size)
{
	if (!tree->error)
		put_stored(tree, path_here(tree, name).text, (struct iovec){ (void *)bytes, size });
}

void tree_text(struct tree *tree, const char *name, const char *format, ...)
{
	char text[TREE_PATH_SIZE];

	FORMAT_INTO(text, format);
	const size_t length = strlen(text);

	text[length] = '\n';
	tree_bytes(tree, name, text, length + 1);
}

void tree_count(struct tree *tree, const char *name, uint64_t count)
{
	char text[sizeof("18446744073709551615\n")];

	if (count == 0 || tree->error) {
		tree_text(tree, name, "0");
		return;
	}
	const struct name draft = draft_name();

	snprintf(text, sizeof(text), "%" PRIu64 "\n", count);
	write_draft(tree, draft.text, (struct iovec){ text, strlen(text) });
	publish(tree, draft.text, tree->root, path_here(tree, name).text);
}

void tree_link(struct tree *tree, const char *name, const char *format, ...)
{
	char target[TREE_PATH_SIZE];

	FORMAT_INTO(target, format);
	if (!tree->error)
		note(tree, sys(symlinkat, target, tree->root, path_here(tree, name).text));
}

/* A namespace's file behaves so, for every user. */
void tree_unreadable(struct tree *tree, const char *name)
{
	static const char TARGET[] = "/proc/self/ns/net";
	const struct name path = path_here(tree, name);
	char first;

	if (tree->error || sys(readlinkat, tree->root, path.text, &first, 1) > 0)
		return;
	const struct name draft = draft_name();

	note(tree, sys(symlinkat, TARGET, tree->store, draft.text));
	publish(tree, draft.text, tree->root, path.text);
}
