/* Changes to the fabric, on the supervisor's socket. */
#pragma once

#include "loop/control.h"
#include "stack/change/change.h"

struct change_request {
	struct control_message head; /* CONTROL_CHANGE */
	struct change change;
};

/* Until the command sends CONTROL_CHANGE_DONE. If it goes without, the supervisor does its part. */
struct open_change {
	bool is_open;
	uint32_t host; /* whose programs are to end, or NO_INDEX */
};

/* For a command. The first returns a socket once the change is made, and the second closes it. */
int changes_ask(int directory, const struct change *change, struct error *err);
void changes_finish(int socket);

/* For the supervisor. */
struct open_change changes_serve(const struct fabric *fabric, int socket,
                                 const struct change *change);
void changes_close(const struct fabric *fabric, struct open_change *change, bool abandoned);
