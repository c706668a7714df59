/* Slurm's lists of names, such as "login,gpu[01-04,9]-ib,r[1-2]n[1-8]". */
#pragma once

#include "subnet/topology/read/reader.h"

/* Returns 0, or an error that ends the list. */
typedef int hostlist_visitor(void *context, const char *name);

/* A range that no fabric could hold is refused before any of it is expanded. */
int hostlist_expand(const struct reader *reader, struct scanner list, hostlist_visitor *visit,
                    void *context);
