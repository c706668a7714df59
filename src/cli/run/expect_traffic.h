/* --expect-traffic: whether a job's QPs have carried anything. */
#pragma once

#include "daemon/fabric_files.h"
#include "subnet/fabric.h"

#define JOB_TRAFFIC "traffic" /* a private job's ENV_TRAFFIC, in its directory */

struct traffic {
	uint64_t crossed, looped; /* packets on cables, and from a port to itself */
};

struct traffic_watch {
	struct fabric fabric;
	struct traffic before;
	char marks[PATH_MAX];
	const char *outer_marks;
};

/*
 * Watches the fabric that the environment names, and those that descendants start from now on.
 * `job` is a private job's directory, or NULL.
 */
int traffic_watch_start(struct traffic_watch *watch, const char *job, struct error *err);
/* What that one fabric has carried so far. */
uint64_t traffic_watch_packets(const struct traffic_watch *watch);
/* NULL if there was traffic, or else the complaint. */
const char *traffic_watch_end(struct traffic_watch *watch);
