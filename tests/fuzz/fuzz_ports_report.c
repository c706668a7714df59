/* The output of `ibnetdiscover -p`. */
#include "fuzz.h"
#include "support/topology_file.h"

const struct fuzz_target fuzz_target = TOPOLOGY_FILE_TARGET;
