/* `status` gathers a report as JSON, and the tables for people are printed from that. */
#pragma once

#include "cli/json.h"
#include "subnet/fabric.h"

#include <json-c/json.h>
#include <sys/types.h>

struct json_object *status_of_fabric(const struct fabric *fabric);
struct json_object *status_of_host(const struct fabric *fabric, uint32_t host);
struct json_object *status_of_switch(const struct fabric *fabric, uint32_t node);
/* One line, which leaves out those that are zero. */
void status_print_counts(const char *title, const struct json_object *counts);

/* `status --all`. Returns the exit status. */
int status_print_all(bool json);

/* The picture, on stdout. */
void status_print_dot(const struct fabric *fabric);

/* On one host, or with NO_INDEX on all. */
struct json_object *status_of_sdp(const struct fabric *fabric, uint32_t host);
void status_print_sdp(const struct json_object *sockets);

/* An array of the host's interfaces, which is empty unless its driver is running. */
struct json_object *ipoib_status(const struct fabric *fabric, uint32_t host);
void ipoib_status_print(const struct json_object *interfaces);
/* A process in the host's network namespace, or zero. */
pid_t ipoib_driver_pid(const struct fabric *fabric, uint32_t host);
