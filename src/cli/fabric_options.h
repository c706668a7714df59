/* The options that describe a new fabric, for every command that starts one. */
#pragma once

#include "cli/lifecycle.h"
#include "subnet/topology/generate.h"

#include <getopt.h>

enum fabric_option {
	OPTION_TOPOLOGY = 0x100, /* above every command's own letters */
	OPTION_HOSTS,
	OPTION_RAILS,
	OPTION_RADIX,
	OPTION_SM,
	OPTION_PARTITIONS,
	OPTION_LINK,
	OPTION_ROCE,
	OPTION_ADAPTER,
};

/* Rows for a command's table of options. */
/* clang-format off */
#define FABRIC_OPTIONS \
	{ "topology", required_argument, NULL, OPTION_TOPOLOGY }, \
	{ "hosts", required_argument, NULL, OPTION_HOSTS }, \
	{ "rails", required_argument, NULL, OPTION_RAILS }, \
	{ "radix", required_argument, NULL, OPTION_RADIX }, \
	{ "sm", required_argument, NULL, OPTION_SM }, \
	{ "partitions", required_argument, NULL, OPTION_PARTITIONS }, \
	{ "link", required_argument, NULL, OPTION_LINK }, \
	{ "roce", required_argument, NULL, OPTION_ROCE }, \
	{ "adapter", required_argument, NULL, OPTION_ADAPTER }
/* clang-format on */

/* All zeros is the default fabric. */
struct fabric_options {
	bool given, infiniband;
	const char *topology_file, *roce, *adapter;
	struct cluster cluster; /* zero for what is not given */
	struct adapter_model model;
	struct topology topology;
	struct fabric_plan plan;
};

/* Returns false having printed why, and the usage of `command`. */
bool fabric_options_take(struct fabric_options *options, const char *command,
                         enum fabric_option option, const char *value);
/* Checks the options against each other, once all are taken. It fails as fabric_options_take does.
 */
bool fabric_options_agree(const struct fabric_options *options, const char *command);

/* Reads the files and completes the plan. After success, free `topology`. */
int fabric_options_load(struct fabric_options *options, struct error *err);
