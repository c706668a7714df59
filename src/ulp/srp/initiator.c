/* The initiator's commands, and what it does when the target falls silent. */
#include "base/text.h"
#include "ulp/srp/initiator_private.h"

#include <errno.h>

FAILURE(GAVE_UP, "srp_initiator", "gave up on the SRP target at {target}: {cause}.");

/* If the response and the DREQ are both lost, only sending shows that the channel has gone. */
#define PROBE_PAUSE (500 * MSEC)
#define FIRST_RETRY_PAUSE (4 * MSEC)
#define LONGEST_RETRY_PAUSE (250 * MSEC)
/* The CM would repeat a lost REQ for over a minute, and seconds apart. */
#define FIRST_ATTEMPT_TIME SEC

enum {
	SLOT_BITS = 8,
	ATTEMPT_DOUBLINGS = 3,
	FIRST_LOGIN_PATHS = 16, /* how many others it tries, which may be the same ones again */
};

bool srp_initiator_has_commands(const struct srp_initiator *initiator)
{
	return !list_empty(&initiator->waiting) || !list_empty(&initiator->issued);
}

static void free_all_slots(struct srp_initiator *initiator)
{
	for (uint32_t i = 0; i < SRP_REQUEST_LIMIT; i++) {
		initiator->slots[i] = NULL;
		initiator->free_slots[i] = (uint8_t)i;
	}
	initiator->free_count = SRP_REQUEST_LIMIT;
}

static struct srp_ends ends_of(const struct srp_initiator *initiator)
{
	const struct stack *stack = initiator->waiter->stack;

	return (struct srp_ends){ &stack->fabric, stack->process.host, &initiator->address };
}

void srp_initiator_open(struct srp_initiator *initiator)
{
	const struct srp_ends ends = ends_of(initiator);

	initiator->path = srp_named_path(&ends);
	list_init(&initiator->waiting);
	list_init(&initiator->issued);
	free_all_slots(initiator);
}

/* After a move to another adapter, memory is registered there at its next use. */
static bool give_key(struct srp_initiator *initiator, struct srp_command *command)
{
	struct srp_memory *memory = command->memory;

	if (!memory)
		return true;
	const int result = likely(memory->region) ? 0
	                                          : srp_memory_register(initiator->waiter->stack,
	                                                                &initiator->pd, memory);

	if (result)
		srp_channel_end(&initiator->channel, "cannot register a buffer: %s",
		                strerror(-result));
	command->data.lkey = memory->key;
	return !result;
}

static void send_command(struct srp_initiator *initiator, struct srp_command *command)
{
	if (!give_key(initiator, command))
		return;
	const uint8_t slot = initiator->free_slots[--initiator->free_count];
	const struct ibv_sge *data = &command->data;
	const bool immediate = command->writing && data->length <= initiator->immediate_max;
	struct srp_cmd cmd = { .tag = ++initiator->serial << SLOT_BITS | slot,
		               .lun = initiator->lun };
	uint8_t *iu = initiator->headers->bytes + slot * HEADER_STRIDE;

	command->tag = cmd.tag;
	initiator->slots[slot] = command;
	initiator->credits--;
	memcpy(cmd.cdb, command->cdb, sizeof(cmd.cdb));
	if (data->length)
		*(command->writing ? &cmd.out : &cmd.in) =
			(struct srp_buffer){ .format = immediate ? SRP_IMMEDIATE : SRP_DIRECT,
			                     .length = data->length,
			                     .memory = { data->addr, data->lkey, data->length } };
	const size_t size = srp_cmd_encode(&cmd, iu);

	if (cmd.out.format == SRP_IMMEDIATE)
		srp_channel_send_parts(&initiator->channel,
		                       (struct ibv_sge[]){ srp_memory_range(initiator->headers, iu,
		                                                            SRP_IMMEDIATE_OFFSET),
		                                           *data });
	else
		srp_channel_send(&initiator->channel, iu, size);
}

static bool may_send(const struct srp_initiator *initiator)
{
	return initiator->credits > 0 && initiator->free_count;
}

static void send_waiting(struct srp_initiator *initiator)
{
	if (unlikely(initiator->question) && !initiator->question->tag && may_send(initiator))
		send_command(initiator, initiator->question);
	while (initiator->state == INITIATOR_ONLINE && !list_empty(&initiator->waiting) &&
	       may_send(initiator)) {
		struct srp_command *command =
			list_first(&initiator->waiting, struct srp_command, link);

		list_move(&initiator->issued, &command->link);
		send_command(initiator, command);
	}
}

void srp_initiator_submit(struct srp_initiator *initiator, struct srp_command *command)
{
	if (!srp_initiator_has_commands(initiator)) {
		initiator->heard = initiator->progressed = true;
		srp_waiter_wake(initiator->waiter);
	}
	list_append(&initiator->waiting, &command->link);
	send_waiting(initiator);
}

void srp_initiator_ask(struct srp_initiator *initiator, struct srp_command *command)
{
	command->tag = 0;
	list_init(&command->link);
	initiator->question = command;
	send_waiting(initiator);
}

void srp_initiator_start(struct srp_initiator *initiator)
{
	initiator->state = INITIATOR_ONLINE;
	initiator->logins++;
	send_waiting(initiator);
}

static void take_response(struct srp_initiator *initiator, const struct srp_rsp *rsp)
{
	const uint8_t slot = (uint8_t)rsp->tag;
	struct srp_command *command = slot < SRP_REQUEST_LIMIT ? initiator->slots[slot] : NULL;

	if (unlikely(!command || command->tag != rsp->tag)) {
		srp_channel_end(&initiator->channel, "the target answered a command never sent");
		return;
	}
	const struct srp_residual *residual = command->writing ? &rsp->out : &rsp->in;
	const uint32_t length = command->data.length;

	initiator->credits += (int32_t)rsp->delta;
	initiator->slots[slot] = NULL;
	initiator->free_slots[initiator->free_count++] = slot;
	list_remove(&command->link);
	command->result = 0;
	command->status = rsp->status;
	command->sense = rsp->sense_size ? scsi_sense_decode(rsp->sense, rsp->sense_size) : 0;
	command->moved = residual->under ? length - MIN(residual->count, length) : length;
	if (unlikely(rsp->has_code && rsp->code))
		command->result = fail(&initiator->why, EIO,
		                       "the target failed a command with SRP code %u", rsp->code);
	if (unlikely(command == initiator->question))
		initiator->question = NULL;
	else
		initiator->progressed = true;
	command->done(command);
}

static COLD void take_request(struct srp_initiator *initiator, const uint8_t *iu, uint32_t size)
{
	struct srp_header header = { 0 };

	srp_header_decode(iu, size, &header);
	if (header.type == SRP_CRED_REQ || header.type == SRP_AER_REQ) {
		initiator->credits += (int32_t)header.value;
		srp_channel_send_header(&initiator->channel,
		                        header.type == SRP_CRED_REQ ? SRP_CRED_RSP : SRP_AER_RSP, 0,
		                        header.tag);
	} else if (header.type == SRP_T_LOGOUT) {
		if (header.value == SRP_LOGOUT_REPLACED && initiator->unanswered_logins)
			initiator->unanswered_logins--;
		else
			initiator->evicted = header.value == SRP_LOGOUT_REPLACED;
		initiator->channel.ended_by_peer = true;
		srp_channel_end(&initiator->channel, "the target logged us out with reason %u",
		                header.value);
	} else {
		srp_channel_end(&initiator->channel, "the target sent a malformed IU");
	}
}

static bool take_ius(struct srp_initiator *initiator)
{
	struct srp_channel *channel = &initiator->channel;
	uint32_t index, size, taken = 0;
	struct srp_rsp rsp;

	/* Whatever came before a disconnection counts: a logout says why it happened. */
	for (; taken < INITIATOR_RECEIVES && srp_channel_receive(channel, &index, &size); taken++) {
		const uint8_t *iu = srp_channel_buffer(channel, index);

		initiator->heard = true;
		if (likely(srp_rsp_decode(iu, size, &rsp) == 0))
			take_response(initiator, &rsp);
		else
			take_request(initiator, iu, size);
		srp_channel_post_receive(channel, index);
	}
	srp_channel_reap(channel, &index);
	send_waiting(initiator);
	return taken;
}

static void fail_all(struct srp_initiator *initiator, int code)
{
	struct list doomed;

	list_init(&doomed);
	list_move_all(&doomed, &initiator->waiting);
	list_for_each(struct srp_command, command, &doomed, link) {
		command->result = -code;
		command->done(command);
	}
	initiator->attempts = initiator->path_changes = 0;
	initiator->retry_at = 0;
}

static void go_offline(struct srp_initiator *initiator)
{
	srp_channel_destroy(&initiator->channel);
	initiator->state = INITIATOR_OFFLINE;
	initiator->question = NULL;
	free_all_slots(initiator);
	/* What was issued goes first, in its old order. */
	list_move_all(&initiator->issued, &initiator->waiting);
	list_move_all(&initiator->waiting, &initiator->issued);
}

void srp_initiator_fail(struct srp_initiator *initiator, int code, const char *why)
{
	srp_channel_send_header(&initiator->channel, SRP_I_LOGOUT, 0, 0);
	srp_channel_end(&initiator->channel, "%s", why);
	initiator->verdict = code;
}

static void note_failure(const struct srp_initiator *initiator)
{
	const struct process *process = &initiator->waiter->stack->process;

	process_report(process, GAVE_UP, cma_address_text(&initiator->address.destination).text,
	               initiator->why.text);
}

static bool has_other_path(const struct srp_initiator *initiator)
{
	const struct srp_ends ends = ends_of(initiator);
	struct srp_path path = initiator->path;

	return srp_next_path(&ends, &path);
}

static bool path_is_up(const struct srp_initiator *initiator)
{
	const struct srp_ends ends = ends_of(initiator);

	return srp_path_is_up(&ends, initiator->path);
}

static bool change_path(struct srp_initiator *initiator)
{
	const struct srp_ends ends = ends_of(initiator);
	const bool changed = srp_next_path(&ends, &initiator->path);

	initiator->path_changes += changed;
	return changed;
}

/* A target that answers, if only to refuse or to disconnect, shows that the path works. */
static bool path_has_failed(const struct srp_initiator *initiator)
{
	const struct srp_channel *channel = &initiator->channel;

	return initiator->state == INITIATOR_LOGGING_IN ? !channel->reject_reason
	                                                : !channel->ended_by_peer;
}

/* Zero if it is worth another attempt. */
static int judge_loss(struct srp_initiator *initiator, nsec_t now, bool has_new_path)
{
	const int code = login_explain(initiator);
	const struct error cause = initiator->why;

	if (initiator->verdict)
		return initiator->verdict;
	if (!initiator->logins && (!has_new_path || initiator->path_changes > FIRST_LOGIN_PATHS))
		return code;
	if (initiator->waiter->stack->process.defunct)
		return -fail(&initiator->why, EIO, "the fabric has ended");
	if (!initiator->attempts || now - initiator->progress_at < initiator->timeout)
		return 0;
	return -fail(&initiator->why, ETIMEDOUT, "no response for %s; lastly, %.900s",
	             text_of_duration(initiator->timeout).text, cause.text);
}

static void recover(struct srp_initiator *initiator, nsec_t now)
{
	const struct srp_ends ends = ends_of(initiator);
	const struct srp_path named = srp_named_path(&ends);
	const bool has_new_path =
		!initiator->verdict && path_has_failed(initiator) && change_path(initiator);
	const int code = judge_loss(initiator, now, has_new_path);
	const nsec_t pause = FIRST_RETRY_PAUSE << MIN(initiator->attempts, 16);

	/* A target may admit this initiator only by the path that was named. */
	if (initiator->refusal && srp_path_is_up(&ends, named))
		initiator->path = named;
	go_offline(initiator);
	initiator->verdict = 0;
	initiator->retry_at = initiator->attempts ? now + MIN(pause, LONGEST_RETRY_PAUSE) : 0;
	if (code && srp_initiator_has_commands(initiator)) {
		note_failure(initiator);
		fail_all(initiator, code);
	}
}

static void attempt(struct srp_initiator *initiator, nsec_t now)
{
	const nsec_t limit = FIRST_ATTEMPT_TIME << MIN(initiator->attempts, ATTEMPT_DOUBLINGS);

	/* Two that share a port ID would throw each other out for ever. */
	if (initiator->evicted) {
		error_set(&initiator->why,
		          "another initiator has logged in with this one's port ID; give each "
		          "an initiator_ext of its own");
		note_failure(initiator);
		fail_all(initiator, EIO);
		return;
	}
	const struct srp_ends ends = ends_of(initiator);
	union cma_address source, destination;

	if (!path_is_up(initiator))
		change_path(initiator);
	srp_path_addresses(&ends, initiator->path, &source, &destination);
	initiator->attempts++;
	initiator->attempt_ends_at = now + (initiator->logins || has_other_path(initiator)
	                                            ? MIN(limit, initiator->timeout)
	                                            : initiator->timeout);
	initiator->state = INITIATOR_LOGGING_IN;
	srp_channel_resolve(&initiator->channel, initiator->waiter, &source, &destination);
}

static bool advance_login(struct srp_initiator *initiator, nsec_t now)
{
	if (initiator->channel.state == CHANNEL_ROUTED) {
		login_send(initiator);
	} else if (initiator->channel.state == CHANNEL_OPEN) {
		if (login_take_answer(initiator)) {
			initiator->state = INITIATOR_SCANNING;
			initiator->heard = true;
			initiator->scan(initiator);
		}
	} else if (now >= initiator->attempt_ends_at) {
		srp_channel_end(&initiator->channel, "the target does not answer the login");
	} else {
		return false;
	}
	return true;
}

/* Half the timeout goes to the present channel, and the rest to new ones. */
static nsec_t silence_ends_at(const struct srp_initiator *initiator)
{
	return initiator->heard_at + initiator->timeout / 2;
}

static bool watch_silence(struct srp_initiator *initiator, nsec_t now)
{
	if (now >= silence_ends_at(initiator)) {
		srp_channel_end(&initiator->channel, "the target does not respond");
		return true;
	}
	if (now >= initiator->probe_at) {
		/* With nowhere else to go, the transport's retries may outlast the failure. */
		if (!path_is_up(initiator) && has_other_path(initiator)) {
			srp_channel_end(&initiator->channel, "its path has gone down");
			return true;
		}
		srp_channel_probe(&initiator->channel);
		initiator->probe_at = now + PROBE_PAUSE;
	}
	return false;
}

static bool run_timers(struct srp_initiator *initiator)
{
	const nsec_t now = process_now(&initiator->waiter->stack->process);

	if (initiator->heard) {
		initiator->heard_at = now;
		initiator->probe_at = now + PROBE_PAUSE;
	}
	if (initiator->progressed) {
		initiator->progress_at = now;
		initiator->attempts = initiator->path_changes = 0;
	}
	initiator->heard = initiator->progressed = false;
	if (initiator->state == INITIATOR_OFFLINE) {
		if (!srp_initiator_has_commands(initiator) || now < initiator->retry_at)
			return false;
		attempt(initiator, now);
		return true;
	}
	if (initiator->channel.state == CHANNEL_ENDED) {
		recover(initiator, now);
		return true;
	}
	if (initiator->state == INITIATOR_LOGGING_IN)
		return advance_login(initiator, now);
	return srp_initiator_has_commands(initiator) && watch_silence(initiator, now);
}

bool srp_initiator_poll(struct srp_initiator *initiator)
{
	return (initiator->state >= INITIATOR_SCANNING && take_ius(initiator)) ||
	       run_timers(initiator);
}

void srp_initiator_arm(struct srp_initiator *initiator)
{
	if (initiator->state >= INITIATOR_SCANNING)
		srp_channel_arm(&initiator->channel);
}

nsec_t srp_initiator_deadline(const struct srp_initiator *initiator)
{
	if (!srp_initiator_has_commands(initiator))
		return NEVER;
	if (initiator->state == INITIATOR_OFFLINE)
		return initiator->retry_at;
	if (initiator->state == INITIATOR_LOGGING_IN)
		return initiator->attempt_ends_at;
	return MIN(initiator->probe_at, silence_ends_at(initiator));
}

void srp_initiator_close(struct srp_initiator *initiator)
{
	if (initiator->state >= INITIATOR_SCANNING)
		srp_channel_send_header(&initiator->channel, SRP_I_LOGOUT, 0, 0);
	if (initiator->state != INITIATOR_OFFLINE)
		go_offline(initiator);
	srp_memory_destroy(initiator->waiter->stack, initiator->headers);
	srp_memory_destroy(initiator->waiter->stack, initiator->receives);
}
