/* A fabric's files live in ${SOFTBAND_DIR:-/dev/shm/softband-UID}/$SOFTBAND_FABRIC. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/un.h>

#define ENV_FABRIC "SOFTBAND_FABRIC"
#define ENV_DIR "SOFTBAND_DIR"
#define ENV_HOST "SOFTBAND_HOST"
#define ENV_LEASE "SOFTBAND_LEASE"
#define ENV_DEVICE "SOFTBAND_DEVICE"           /* names the devices of a new fabric */
#define ENV_LOGIN "SOFTBAND_LOGIN"             /* the machine goes by the host's name */
#define ENV_SSH "SOFTBAND_SSH"                 /* the program that launchers log in with */
#define ENV_COMMAND_PID "SOFTBAND_COMMAND_PID" /* the process that `run` became */
#define ENV_IPOIB "SOFTBAND_IPOIB" /* the directory of the fabric in whose namespaces we are */
#define ENV_JOB "SOFTBAND_JOB"     /* the directory of the private job that a program belongs to */
#define ENV_DAEMON_OF "SOFTBAND_DAEMON_OF" /* as ENV_JOB, for one of our daemons */

/* A private job's fabric is named JOB_STEM and more, and lives in .NAME/JOB_FABRICS/NAME. */
#define JOB_STEM "private-"
#define JOB_FABRICS "fabrics"

/* It has the hosts' trees, whose names end in "-" and the host's index. */
#define SYSFS_STORE "sysfs"
#define LEASE_FIFO "lease" /* see loop/lease.h */

/* A format for where a subnet manager keeps its files: the fabric's directory, and the host. */
#define MANAGER_STEM "opensm-"
#define MANAGER_DIRECTORY "%s/" MANAGER_STEM "%s"

/* "default" unless the environment names another. */
const char *directory_fabric_name(void);

/*
 * Returns a close-on-exec descriptor of the directory, having checked that it is this user's alone,
 * and gives its absolute path if `path` is not NULL. -ENOENT if it is missing and not to be
 * created.
 */
int directory_open(bool create, char path[PATH_MAX], struct error *err);
/* The directory that holds the fabrics' directories. Only the default one has to be private. */
int directory_base_path(char path[PATH_MAX], struct error *err);
int directory_open_base(bool create, char path[PATH_MAX], struct error *err);
/* Opens /dev/shm/softband-UID itself, whatever the environment says. */
int directory_open_default_base(bool create, char path[PATH_MAX], struct error *err);
/* Says that the fabric is not up and how to start it, and returns -ENODEV. */
int directory_not_up(struct error *err);
/* A socket's address holds 108 bytes, and the directory's path may be longer. */
struct sockaddr_un directory_socket_address(int directory, const char *name);

/*
 * Starting and ending a fabric happen under this lock, which belongs to the open descriptor.
 * -EAGAIN if it is taken and `wait` is false; -ESTALE, unlocked, if the directory has been removed.
 */
int directory_lock(int directory, bool wait);
void directory_unlock(int directory);

/* `spared` lists the shell patterns of files to pass over, and ends with NULL. */
bool directory_is_empty(int directory, const char *const *spared);
void directory_empty(int directory, const char *const *spared);
