/* The input of fuzz_rdma_cm: a byte of modes, then steps, each led by a byte for its kind. */
#pragma once

#include <stdint.h>

enum {
	MODE_NEGOTIATE = 1, /* through `softband negotiate`, on hosts that play Linux */
	MODE_ETHERNET = 2,
	CHANNELS = 2,
	HANDLES = 16, /* of IDs, and of groups, that are remembered in the order of their coming */
	COMMAND_WRITE_EVENT = 24,
};

enum step {
	STEP_COMMAND, /* a struct command_step, a piece of arguments, and one for an option's value
	               */
	STEP_DISTURB,
	STEP_REOPEN, /* a byte for the channel */
	STEP_PREFER, /* a byte for the code of negotiate's --mtu */
	STEPS,
};

/* Each is what a careless program might do. */
enum slip {
	SLIP_NULL = 1,    /* in place of the pointer */
	SLIP_SHORT = 2,   /* `cut` bytes fewer are written than the header says */
	SLIP_HANDLE = 4,  /* one that was never given out */
	SLIP_HURRIED = 8, /* the next step comes before any packet is delivered */
};

/* Zeros pad the arguments to `in`. Pointers, handles and descriptors among them are replaced. */
struct command_step {
	uint8_t command, channel, handle, other_channel, slips, cut;
	uint16_t in, out;
};

void seed_rdma_cm(void);
