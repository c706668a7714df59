/* For softband's own commands. It is not exported. */
#pragma once

#include "libsrp/softband_srp.h"
#include "ulp/srp/volume.h"

/* Whoever polls this makes no request through the library. */
struct volume *library_volume(struct softband_srp *disk);
