/* Asking the supervisor for a change. Each function that returns an int gives the exit status. */
#pragma once

#include "cli/json.h"
#include "stack/change/change.h"

/* Returns once it is made, and the programs of a host that has lost power have ended. */
int change_ask(const struct fabric *fabric, const struct change *change);

/*
 * Around changes that a command makes to ports itself. The second sweeps. If the command dies
 * between the two, the supervisor does.
 */
int change_begin(const struct fabric *fabric);
int change_end(const struct fabric *fabric, bool changed);

/* As in 4xHDR. Prints the usage of `command` if it is not one. */
bool change_parse_rate(const char *command, const char *text, struct cable_rate *rate);

/* Appends how the hosts and cables differ from those of `up`. */
void changes_list(const struct fabric *fabric, struct json_object *changes);
