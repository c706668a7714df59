#pragma once

#include <stdbool.h>
#include <stdio.h>

#define OPEN_MPI_LIBRARY_FILE "openmpi-mca-params.conf"
#define OPEN_MPI_LAUNCHER_FILE "prte-mca-params.conf" /* from Open MPI 5 */

/* Writes one of those files, with defaults for the fabric added. */
void open_mpi_write_parameters(FILE *out, const char *path);
