/* The commands, and what they share. */
#pragma once

#include "subnet/fabric.h"

enum exit_status {
	EXIT_USAGE = 2,
	EXIT_FOUND_ERROR = 66, /* as ThreadSanitizer's */
	/* `run` follows env(1), so that its own failures differ from those of its command. */
	EXIT_RUN_FAILED = 125,
	EXIT_CANNOT_EXECUTE = 126,
	EXIT_NOT_FOUND = 127,
};

/* argv[0] is the command's name, and --help has been dealt with. Each returns the exit status. */
int cmd_run(int argc, char **argv);
int cmd_check(int argc, char **argv);
int cmd_explore(int argc, char **argv);
int cmd_up(int argc, char **argv);
int cmd_down(int argc, char **argv);
int cmd_status(int argc, char **argv);
int cmd_set(int argc, char **argv);
int cmd_adapters(int argc, char **argv);
int cmd_host(int argc, char **argv);
int cmd_cable(int argc, char **argv);
int cmd_address(int argc, char **argv);
int cmd_partitions(int argc, char **argv);
int cmd_wait(int argc, char **argv);
int cmd_capture(int argc, char **argv);
int cmd_trace(int argc, char **argv);
int cmd_fault(int argc, char **argv);
int cmd_srp(int argc, char **argv);
int cmd_queues(int argc, char **argv);
int cmd_why(int argc, char **argv);
int cmd_rsh(int argc, char **argv);
int cmd_ssh(int argc, char **argv);
int cmd_ibdev2netdev(int argc, char **argv);
int cmd_show_gids(int argc, char **argv);
int cmd_negotiate(int argc, char **argv);
int cmd_demo(int argc, char **argv);
int cmd_complete(int argc, char **argv);
int cmd_supervise(int argc, char **argv);
int cmd_write_trace(int argc, char **argv);
int cmd_keep_ipoib(int argc, char **argv);
int cmd_clean_up_job(int argc, char **argv);

/* Prints "softband: " and the message on stderr, and returns EXIT_FAILURE. */
PRINTF(1, 2) int cli_fail(const char *format, ...);
/* As cli_fail, followed by the synopsis of `command`; returns EXIT_USAGE. */
PRINTF(2, 3) int cli_usage(const char *command, const char *format, ...);

/*
 * getopt_long for long options alone, with our messages. Returns an option's `val`, -1 after the
 * last, or '?' having printed why. One with a `flag` only sets that. With `stop_at_operand`,
 * options end at the first other word.
 */
struct option;
int cli_option(int argc, char **argv, const struct option *options, bool stop_at_operand);

/* Each prints why if it fails. The fabric stays open until the command exits. */
const struct fabric *cli_open_fabric(void);
bool cli_find_host(const struct fabric *fabric, const char *name, uint32_t *host);

/* NULL unsets it. glibc never frees an old value, so the caller may put that back later. */
bool cli_setenv(const char *name, const char *value);
