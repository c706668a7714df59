#include "mem/grace.h"

#include "shm/block.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(offsetof(struct section, state) == sizeof(struct record), "pool.c finds it there");

/* For a thread that neither runs nor shows as stopped: frozen, or hidden from our /proc. */
#define TIMEOUT SEC
#define FREE_RETRY_PERIOD (100 * MSEC)

static void unregister_thread(void *argument)
{
	struct section_thread *self = argument;

	if (!self->memory->process->inherited)
		pool_release(&self->memory->fabric->segment, POOL_SECTION, &self->section->record);
	free(self);
}

struct section *section_register_thread(struct memory *memory)
{
	struct section_thread *self = malloc(sizeof(*self));
	struct section *section = self ? pool_claim(&memory->fabric->segment, POOL_SECTION,
	                                            sizeof(*section), memory->process->handle)
	                               : NULL;

	if (!section) {
		free(self);
		return NULL;
	}
	if (section_sequence(section) & 1) /* its last owner was killed inside it */
		section_end(section);
	section->thread = gettid();
	*self = (struct section_thread){ memory, section };
	if (pthread_setspecific(memory->section_key, self) == 0)
		return section;
	unregister_thread(self);
	return NULL;
}

struct section *section_begin_outermost(struct memory *memory, handle_t accessed)
{
	const struct section_thread *self = pthread_getspecific(memory->section_key);

	return self && section_sequence(self->section) & 1 ? NULL : section_begin(memory, accessed);
}

static bool is_stuck(const struct memory *memory, const struct process_record *process,
                     const struct section *section, nsec_t since)
{
	const char state = process_thread_state(memory->process, process, section->thread);

	if (state == 'T' || state == 't')
		return true;
	return state != 'R' && state != 'D' &&
	       (section_is_cancelled(section) || clock_now() - since > TIMEOUT);
}

static void cancel(struct section *section, uint32_t sequence)
{
	section->cancelled = sequence;
	/* Backwards: should the copy start meanwhile, it is cut short, and nothing is misplaced. */
	for (size_t i = ARRAY_SIZE(section->remote); i-- > 0;)
		__atomic_store_n(&section->remote[i].iov_len, 0, __ATOMIC_SEQ_CST);
}

static COLD bool await_slowly(struct memory *memory, struct section *section, uint32_t sequence)
{
	const handle_t owner = record_owner(&section->record);
	const struct process_record *process = process_find(memory->fabric, owner);
	struct backoff wait = { .sleep_for = NEVER };
	const nsec_t since = clock_now();

	while (section->state >> 32 == sequence && process) {
		/* The helper thread can die a moment before the one that is copying. */
		if (!process_record_alive(process) &&
		    !strchr("RD", process_thread_state(memory->process, process, section->thread)))
			break;
		if (owner != memory->process->handle && is_stuck(memory, process, section, since)) {
			cancel(section, sequence);
			if (is_stuck(memory, process, section, since))
				return section->state >> 32 != sequence;
		}
		backoff_pause(&wait);
		/* After exec the thread runs on, in another program. */
		if (!process_record_alive(process) && clock_now() - since > TIMEOUT)
			break;
	}
	return true;
}

bool section_wait(struct memory *memory, struct section *section)
{
	const uint32_t sequence = (uint32_t)(section->state >> 32);

	for (struct backoff wait = { .spins = 2000 };
	     sequence & 1 && section->state >> 32 == sequence;)
		if (!backoff_pause(&wait))
			return await_slowly(memory, section, sequence);
	return true;
}

bool grace_period_wait(struct memory *memory, handle_t process)
{
	const struct section_thread *self = pthread_getspecific(memory->section_key);
	bool all_left = true;

	pool_for_each(struct section, section, &memory->fabric->segment, POOL_SECTION)
		if ((!self || section != self->section) &&
		    (record_owner(&section->record) == process ||
		     (handle_t)section->state == process ||
		     (handle_t)section->state == SECTION_ANYONE))
			all_left &= section_wait(memory, section);
	return all_left;
}

static void free_now(const struct fabric *fabric, const struct deferred_free *garbage)
{
	for (size_t i = 0; i < ARRAY_SIZE(garbage->blocks); i++)
		block_free(&fabric->segment, garbage->blocks[i]);
	if (garbage->record)
		pool_release(&fabric->segment, garbage->pool, garbage->record);
}

static void free_kept(struct timer *timer)
{
	struct memory *memory = container_of(timer, struct memory, free_timer);

	if (!grace_period_wait_own(memory)) {
		process_set_timer_in(memory->process, &memory->free_timer, FREE_RETRY_PERIOD);
		return;
	}
	list_for_each(struct deferred_free, garbage, &memory->deferred_frees, link) {
		free_now(memory->fabric, garbage);
		free(garbage);
	}
	list_init(&memory->deferred_frees);
}

void free_after_grace_period(struct memory *memory, const struct deferred_free *garbage)
{
	if (grace_period_wait_own(memory)) {
		free_now(memory->fabric, garbage);
		return;
	}
	/* Without memory for the note, they stay until the process ends. */
	struct deferred_free *kept = malloc(sizeof(*kept));

	if (kept) {
		*kept = *garbage;
		list_append(&memory->deferred_frees, &kept->link);
		process_set_timer_in(memory->process, &memory->free_timer, FREE_RETRY_PERIOD);
	}
}

int sections_open(struct memory *memory)
{
	list_init(&memory->deferred_frees);
	memory->free_timer.expired = free_kept;
	return -pthread_key_create(&memory->section_key, unregister_thread);
}

void sections_close(struct memory *memory)
{
	free(pthread_getspecific(memory->section_key));
	pthread_key_delete(memory->section_key);
	list_for_each(struct deferred_free, garbage, &memory->deferred_frees, link)
		free(garbage);
}
