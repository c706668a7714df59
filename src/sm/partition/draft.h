/* A plan while its file is read: file.c knows the syntax, and draft.c the fabric. */
#pragma once

#include "sm/partition/file.h"
#include "sm/partition/ports.h"

enum {
	PARTITION_NAME_SIZE = 256
};

/* A multicast group's flags. */
struct group_flags {
	struct group terms;
	uint16_t scopes; /* a bit for each; a group is made in each */
};

/* What comes before a colon. */
struct definition {
	char name[PARTITION_NAME_SIZE];
	uint16_t partition; /* zero until it is given or chosen */
	bool ipoib, first_in_table, full_by_default;
	struct group_flags flags;
};

struct partition_draft {
	const struct fabric *fabric;
	const struct partition_source *source;
	struct error *err;
	uint32_t line;
	struct partition_plan *plan;
	uint32_t *managers, manager_count; /* their ports */
	struct port_names port_names;
	bool *defined;     /* by partition */
	void *names;       /* a tsearch tree of struct partition_name */
	void *groups;      /* a tsearch tree of the plan's groups */
	uint32_t mentions; /* of ports */
	uint16_t last_chosen;
};

/* Describes a mistake on the current line, and returns -EINVAL. */
PRINTF(2, 3) int partition_fail(const struct partition_draft *draft, const char *format, ...);

/* Fill in the first three members first. End it even if this fails. */
int partition_draft_start(struct partition_draft *draft);
void partition_draft_end(struct partition_draft *draft);
/* Completes the definition, and makes its broadcast groups. */
int partition_define(struct partition_draft *draft, struct definition *definition);
/* `name` is a keyword, a port's GUID or a host. */
int partition_admit(struct partition_draft *draft, const struct definition *definition,
                    const char *name, bool full);
int partition_add_group(struct partition_draft *draft, const struct definition *definition,
                        struct group_flags group);
