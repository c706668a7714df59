/* A test that finds no device often passes, so a program that is out of reach is reported. */
#pragma once

/*
 * Writes a line to `fd`, and to the journal of the fabric that the environment names. `obstacle`
 * continues a sentence that starts with the name. It allocates nothing, so it is safe after vfork.
 */
void unreached_report(int fd, const char *name, const char *obstacle);
