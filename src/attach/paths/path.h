/* Which paths are ours, however a program spells them. */
#pragma once

#include "base/util.h"

#include <alloca.h>
#include <limits.h>

/* libc declares paths non-null, yet programs pass NULL to see which calls exist. */
static inline bool path_is_null(const char *path)
{
	__asm__("" : "+r"(path));
	return !path;
}

/* A first look, for `open`. If true, the path is neither ours, nor suspect, nor the boot ID. */
bool path_is_elsewhere(const char *path);

/* Whether an absolute path may be a spelling of something in /sys or /dev. */
bool path_may_be_kernels(const char *path);

/* For an absolute path in its plain form. It only compares text, and takes NULL. */
bool path_is_ours(const char *path);

/* Whether it may be another spelling of one of ours. It only compares text, and takes NULL. */
bool path_is_suspect(const char *path);
/* The absolute, plain form of a suspect path that means something of ours; or else `path`. */
const char *path_normalise(int directory, const char *path, char plain[PATH_MAX]);

/* Valid until the calling function returns. Other people's paths take no stack. */
#define PLAIN(directory, path)                                                                     \
	(unlikely(path_is_suspect(path)) ? path_normalise(directory, path, alloca(PATH_MAX))       \
	                                 : (path))

/* Turns a resolved path inside the host's tree back into the one that the program knows. */
bool path_restore(char *resolved);
/* Call when the working directory has changed. */
void path_note_directory(void);
bool path_works_in_tree(void);

/* What follows `prefix` in `path`, or NULL. */
const char *path_after(const char *path, const char *prefix);

/* Whether `path` is `directory` or lies in it. */
bool is_under(const char *path, const char *directory);
