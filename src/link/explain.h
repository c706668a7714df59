/* The causes of the drops that hardware only counts. */
#pragma once

#include "link/link.h"
#include "report/failure.h"

struct failure drop_cause(const struct fabric *fabric, const struct drop *drop);

/* "n1", "sw1", or the address itself if no port has it. A LID is as `port` knows it. */
struct failure name_target(const struct fabric *fabric, uint32_t port,
                           const struct packet_address *address);
struct failure name_sender(const struct fabric *fabric, uint32_t port,
                           const struct packet_address *address);

CAUSE(LID_NAME, "LID {lid}", "");
