/* The parts of `softband fault`. Each function that returns an int gives the exit status. */
#pragma once

#include "link/fault.h"

/* A rule as typed: its ports are still names, or NULL. */
struct fault_request {
	struct fault_rule rule;
	const char *from, *to, *host;
};

int fault_parse(int argc, char **argv, struct fault_request *request);
/* Puts what the names mean into the rule, or prints why not. */
bool fault_find_ports(const struct fabric *fabric, struct fault_request *request);

struct fault_text {
	char text[8192]; /* with every counter of a port */
};

/* In the form that fault_parse reads. */
struct fault_text fault_text(const struct fabric *fabric, const struct fault_rule *rule);

int fault_list(const struct fabric *fabric, bool json);
/* The ID is a rule's number, or that of a standing fault. */
int fault_remove(const struct fabric *fabric, const char *id);
int fault_clear(const struct fabric *fabric, const char *operand);

/* `target` is HOST, SWITCH or PORT. */
int fault_port_down(const struct fabric *fabric, const char *target);
int fault_port_up(const struct fabric *fabric, const char *target);
int fault_crash(const struct fabric *fabric, const char *target);
int fault_unplug(const struct fabric *fabric, const char *adapter);
int fault_plug(const struct fabric *fabric, const char *adapter);

/* These read their own words, of which argv[1] is their name. */
int fault_counter(int argc, char **argv);
int fault_degrade(int argc, char **argv);
int fault_guid(int argc, char **argv);
int fault_lid(int argc, char **argv);
