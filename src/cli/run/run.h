/* Putting a command on a host: the steps of `run`, which other commands share. */
#pragma once

#include "base/error.h"
#include "cli/fabric_options.h"
#include "cli/lifecycle.h"

struct run_request {
	const char *host;
	const char *usual_host; /* the default, if the fabric has it; or else the first */
	int ipoib, expects_traffic;
	char **command;
};

/* Joins the fabric and becomes the command of a struct run_request, or returns an exit status. */
int run_start(void *context);

/*
 * Starts the fabric if need be, and sets our environment for a program on `host`. NULL means our
 * own host, or the first if the fabric has none of that name.
 */
int run_join(const char *host, struct error *err);

/* Executes the command, under the seccomp filter if it needs that. Returns on failure. */
int run_exec(char **command);

/* Places this process on the host `index`. `lease` is NULL unless the fabric is automatic. */
int run_export(const struct directory *directory, const char *library, const struct fabric *fabric,
               uint32_t index, const char *lease, struct error *err);
/* Preloads another of our libraries, in front of all others. It needs no fabric. */
int run_export_first(const char *name, struct error *err);

/* Turns SDP on for the command, once its rules have been found to be good. */
int run_export_sdp(struct error *err);

/* Whether this process is in one of the fabric's network namespaces, which a nested `run` keeps. */
bool ipoib_is_entered(const char *directory);
/* Enters the host's namespaces, once its driver is ready. It unlocks the directory. */
int ipoib_enter(const struct directory *directory, const struct fabric *fabric, uint32_t host,
                struct error *err);
/* Ends drivers that only linger after their last program. True once they have gone. */
bool ipoib_end_if_idle(int directory);

/*
 * Runs the command as a child, on a `private` fabric unless that is NULL, and ends as it did: by an
 * exit status, or by a signal.
 */
int run_as_parent(struct fabric_options *private, struct run_request *request);
