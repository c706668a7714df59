/* librdmacm's own list would bring that library, and libibverbs, into every command. */
#pragma once

#include <stdint.h>

/* The name of an RDMA_CM_EVENT_, without that prefix. */
const char *cm_event_name(uint32_t event);
