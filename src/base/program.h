/*
 * What softband can expect of a program's file. It allocates nothing, so it is safe after vfork.
 */
#pragma once

#include "base/util.h"

#include <alloca.h>
#include <limits.h>

#define LIBRARY_STEM "libsoftband-"
#define PRELOAD_NAME LIBRARY_STEM "preload.so"
#define SECCOMP_PROGRAM "softband-seccomp" /* beside the preload; see attach/seccomp/enter.h */

/* Looks along PATH as execvp does. False if there is no such program. */
bool program_find(const char *name, char path[PATH_MAX]);

/* How it makes its system calls. All but the first need the seccomp filter. */
enum program_kind {
	PROGRAM_GLIBC,
	PROGRAM_GO, /* with the shared glibc, which only its C code uses */
	PROGRAM_STATIC,
	PROGRAM_MUSL,
};

struct program {
	enum program_kind kind;
	const char *obstacle; /* why nothing can reach it, such as "is set-user-ID"; or NULL */
};

/* For a script, it tells of the interpreter. */
struct program program_examine(const char *path);

/* Those of the obstacles for which the loader also takes LD_PRELOAD out of the environment. */
const char *program_privilege(const char *path);

/* Whether it is linked with a library that opens RDMA devices, or names them itself. */
bool program_uses_rdma(const char *path);

/* The arguments with which SECCOMP_PROGRAM executes `path`. They last until the caller returns. */
#define LAUNCH_WORDS(path, words)                                                                  \
	program_launch_words(path, words, alloca(program_launch_size(words)))
size_t program_launch_size(char *const *words);
char **program_launch_words(const char *path, char *const *words, char **room);
