/*
 * The SRP initiator, with one channel. It logs in when it has a command to send. If the channel is
 * lost it logs in again, and reissues whatever has had no response, in the order it was submitted.
 * If the path has failed it takes the next, with the same port ID. So the target ends the old
 * channel before it accepts the new one, and a command that is still on the old path cannot run.
 *
 * Make every call under the process's lock. Callbacks come only from inside srp_initiator_poll.
 */
#pragma once

#include "ulp/srp/channel.h"
#include "ulp/srp/paths.h"
#include "ulp/srp/scsi.h"

struct srp_command {
	uint8_t cdb[SRP_CDB_SIZE];
	bool writing;
	struct srp_memory *memory; /* that holds the data */
	struct ibv_sge data;       /* its key is set when it is sent */
	void (*done)(struct srp_command *command);

	/* The outcome. If `result` is not zero the target gave none, and the initiator says why. */
	int result;
	uint8_t status;
	uint32_t sense;
	uint32_t moved;

	struct list link;
	uint64_t tag;
};

enum srp_initiator_state {
	INITIATOR_OFFLINE,
	INITIATOR_LOGGING_IN,
	INITIATOR_SCANNING, /* only srp_initiator_ask sends */
	INITIATOR_ONLINE,
};

/* Its user fills in the first part, and zeroes the rest. */
struct srp_initiator {
	struct srp_waiter *waiter;
	struct srp_address address;
	uint64_t lun;
	nsec_t timeout; /* with no response for this long, all commands fail */
	/* After each login. It calls srp_initiator_start or _fail, unless the channel is lost. */
	void (*scan)(struct srp_initiator *initiator);
	/* Before `pd` moves to another adapter. It deregisters all the memory in that. */
	void (*leave_adapter)(struct srp_initiator *initiator);

	enum srp_initiator_state state;
	struct error why; /* of the latest failure */
	uint32_t refusal; /* its enum srp_refusal, or zero */
	uint64_t logins;
	struct pd pd; /* from the first login on */
	bool has_pd;
	struct srp_port_id id;
	struct srp_path path;  /* of the present channel, or the next */
	unsigned path_changes; /* since the last progress */

	struct srp_channel channel;
	struct srp_memory *receives;
	struct srp_memory *headers; /* of the commands that carry their data */
	int64_t credits;
	uint32_t immediate_max;
	uint32_t unanswered_logins; /* which may yet arrive, and end a later channel */
	bool evicted;
	int verdict; /* the errno of srp_initiator_fail */

	struct list waiting, issued;
	struct srp_command *question;
	struct srp_command *slots[SRP_REQUEST_LIMIT];
	uint8_t free_slots[SRP_REQUEST_LIMIT];
	uint32_t free_count;
	uint64_t serial;

	bool heard, progressed; /* since the clock was last read */
	nsec_t heard_at, progress_at, probe_at, attempt_ends_at, retry_at;
	unsigned attempts; /* since the last progress */
};

void srp_initiator_open(struct srp_initiator *initiator);
/* Logs out. No `done` is called. */
void srp_initiator_close(struct srp_initiator *initiator);
void srp_initiator_submit(struct srp_initiator *initiator, struct srp_command *command);
bool srp_initiator_has_commands(const struct srp_initiator *initiator);

/* While scanning, one at a time. If the channel is lost, the command is forgotten. */
void srp_initiator_ask(struct srp_initiator *initiator, struct srp_command *command);
void srp_initiator_start(struct srp_initiator *initiator);
/* Logs out, and fails every command with -code. */
void srp_initiator_fail(struct srp_initiator *initiator, int code, const char *why);

bool srp_initiator_poll(struct srp_initiator *initiator);
void srp_initiator_arm(struct srp_initiator *initiator);
nsec_t srp_initiator_deadline(const struct srp_initiator *initiator);
