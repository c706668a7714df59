/*
 * The library's calls. It has no thread for I/O: of the callers that wait, one polls for all, and
 * hands that on when its own wait is over. While the target answers promptly, a caller with a small
 * request first stays awake and looks for itself, since waking it would cost more than the request.
 */
#include "libsrp/library.h"

#include "base/sys.h"
#include "base/text.h"
#include "libsrp/attach.h"
#include "libsrp/neighbour.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT (60 * SEC)
#define PROMPT (200 * USEC)

enum {
	SMALL_MAX = 64 << 10,
	SLOW_CALLS_MAX = 32, /* one hiccup slows the call of every thread */
};

/* One caller's wait. */
struct wait {
	const bool *ended; /* or NULL to wait for any submitted request */
	nsec_t deadline;
	pthread_cond_t turn;
	struct list link;
};

struct softband_srp {
	struct volume volume;
	struct srp_waiter waiter;
	struct srp_work work;
	struct process *process;
	int extension_fd;
	_Atomic uint32_t slow_calls; /* how many in a row have taken longer than PROMPT */
	const struct wait *leader;
	struct list followers;
	struct list submitted, ended;
};

struct call {
	struct volume_request request;
	struct softband_srp *disk;
	struct softband_srp_request *public;
	struct condition has_ended;
	bool ended;
	struct list link;
};

static struct softband_srp *disk_of(struct srp_work *work)
{
	return container_of(work, struct softband_srp, work);
}

static bool is_over(const struct softband_srp *disk, const struct wait *wait)
{
	return wait->ended ? *wait->ended
	                   : !list_empty(&disk->ended) || list_empty(&disk->submitted);
}

static bool poll_volume(struct srp_work *work)
{
	struct softband_srp *disk = disk_of(work);

	if (!volume_poll(&disk->volume))
		return false;
	list_for_each(struct wait, follower, &disk->followers, link)
		if (is_over(disk, follower))
			pthread_cond_signal(&follower->turn);
	return true;
}

static void arm(struct srp_work *work)
{
	srp_initiator_arm(&disk_of(work)->volume.initiator);
}

static nsec_t deadline(struct srp_work *work)
{
	const struct softband_srp *disk = disk_of(work);

	return MIN(srp_initiator_deadline(&disk->volume.initiator), disk->leader->deadline);
}

static void lead(struct softband_srp *disk, const struct wait *wait)
{
	disk->leader = wait;
	process_unlock(disk->process);
	srp_waiter_run(&disk->waiter, &disk->work, -1);
	process_lock(disk->process);
	disk->leader = NULL;
}

static void follow(struct softband_srp *disk, struct wait *wait)
{
	const struct timespec until = clock_timespec(wait->deadline);
	int cancellable;

	pthread_cond_init(&wait->turn, NULL);
	list_append(&disk->followers, &wait->link);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
	pthread_cond_clockwait(&wait->turn, &disk->process->loop.lock, CLOCK_MONOTONIC, &until);
	pthread_setcancelstate(cancellable, NULL);
	list_remove(&wait->link);
	pthread_cond_destroy(&wait->turn);
}

/* Under the lock, held once. */
static void await(struct softband_srp *disk, struct wait *wait)
{
	while (!is_over(disk, wait)) {
		if (!disk->leader && poll_volume(&disk->work))
			continue;
		if (wait->deadline != NEVER && clock_now() >= wait->deadline)
			break;
		if (disk->leader)
			follow(disk, wait);
		else
			lead(disk, wait);
	}
	if (!disk->leader && !list_empty(&disk->followers))
		pthread_cond_signal(&list_first(&disk->followers, struct wait, link)->turn);
}

static void call_done(struct volume_request *request)
{
	struct call *call = container_of(request, struct call, request);

	call->ended = true;
	if (call->public) {
		call->public->result = request->result;
		list_move(&call->disk->ended, &call->link);
	}
}

_Static_assert((int)SOFTBAND_SRP_ZERO == VOLUME_ZERO && (int)SOFTBAND_SRP_READ == VOLUME_READ,
               "the verbs have the same numbers");

static struct volume_request request_of(enum volume_verb verb, const void *buffer, uint64_t length,
                                        uint64_t offset, unsigned flags)
{
	return (struct volume_request){ .verb = verb,
		                        .offset = offset,
		                        .length = length,
		                        .bytes = (uint8_t *)buffer,
		                        .durable = flags & SOFTBAND_SRP_FUA,
		                        .may_trim = flags & SOFTBAND_SRP_MAY_TRIM,
		                        .done = call_done };
}

static bool look_for_end(struct condition *condition)
{
	const struct call *call = container_of(condition, struct call, has_ended);
	struct softband_srp *disk = call->disk;

	if (pthread_mutex_trylock(&disk->process->loop.lock))
		return false;
	while (!call->ended && !disk->leader && poll_volume(&disk->work))
		continue;
	const bool ended = call->ended;

	process_unlock(disk->process);
	return ended;
}

static int perform(struct softband_srp *disk, struct volume_request request)
{
	struct call call = { .request = request, .disk = disk, .has_ended = { look_for_end } };
	const nsec_t start = clock_now();

	if (disk->process->inherited)
		return -EIO;
	process_lock(disk->process);
	const int result = volume_submit(&disk->volume, &call.request);

	process_unlock(disk->process);
	if (result)
		return result;
	if (request.length > SMALL_MAX || disk->slow_calls >= SLOW_CALLS_MAX ||
	    !process_linger(disk->process, &call.has_ended, PROMPT)) {
		process_lock(disk->process);
		await(disk, &(struct wait){ .ended = &call.ended, .deadline = NEVER });
		process_unlock(disk->process);
	}
	disk->slow_calls =
		clock_now() - start < PROMPT ? 0 : MIN(disk->slow_calls + 1, SLOW_CALLS_MAX);
	return call.request.result;
}

int softband_srp_read(struct softband_srp *disk, void *buffer, size_t length, uint64_t offset)
{
	return perform(disk, request_of(VOLUME_READ, buffer, length, offset, 0));
}

int softband_srp_write(struct softband_srp *disk, const void *buffer, size_t length,
                       uint64_t offset, unsigned flags)
{
	return perform(disk, request_of(VOLUME_WRITE, buffer, length, offset, flags));
}

int softband_srp_flush(struct softband_srp *disk)
{
	return perform(disk, request_of(VOLUME_FLUSH, NULL, 0, 0, 0));
}

int softband_srp_trim(struct softband_srp *disk, uint64_t length, uint64_t offset, unsigned flags)
{
	return perform(disk, request_of(VOLUME_TRIM, NULL, length, offset, flags));
}

int softband_srp_zero(struct softband_srp *disk, uint64_t length, uint64_t offset, unsigned flags)
{
	return perform(disk, request_of(VOLUME_ZERO, NULL, length, offset, flags));
}

int softband_srp_submit(struct softband_srp *disk, struct softband_srp_request *request)
{
	if (disk->process->inherited)
		return -EIO;
	if ((unsigned)request->verb > SOFTBAND_SRP_ZERO)
		return -EINVAL;
	struct call *call = malloc(sizeof(*call));

	if (!call)
		return -ENOMEM;
	*call = (struct call){ .request =
		                       request_of((enum volume_verb)request->verb, request->buffer,
		                                  request->length, request->offset, request->flags),
		               .disk = disk,
		               .public = request };
	process_lock(disk->process);
	const int result = volume_submit(&disk->volume, &call->request);

	if (result)
		free(call);
	else
		list_append(&disk->submitted, &call->link);
	process_unlock(disk->process);
	return result;
}

int softband_srp_wait(struct softband_srp *disk, struct softband_srp_request **ended, int room,
                      int timeout_ms)
{
	const nsec_t until = timeout_ms < 0 ? NEVER : clock_now() + (nsec_t)timeout_ms * MSEC;
	int count = 0;

	if (disk->process->inherited)
		return -EIO;
	process_lock(disk->process);
	await(disk, &(struct wait){ .deadline = until });
	list_for_each(struct call, call, &disk->ended, link) {
		if (count >= room)
			break;
		ended[count++] = call->public;
		list_remove(&call->link);
		free(call);
	}
	process_unlock(disk->process);
	return count;
}

void *softband_srp_alloc(struct softband_srp *disk, size_t size)
{
	if (disk->process->inherited)
		return NULL;
	process_lock(disk->process);
	uint8_t *bytes = volume_allocate(&disk->volume, size);

	process_unlock(disk->process);
	return bytes;
}

void softband_srp_free(struct softband_srp *disk, void *buffer)
{
	if (disk->process->inherited)
		return;
	process_lock(disk->process);
	volume_free(&disk->volume, buffer);
	process_unlock(disk->process);
}

void softband_srp_info(struct softband_srp *disk, struct softband_srp_info *info)
{
	const struct volume_info *unit = &disk->volume.info;

	process_lock(disk->process);
	*info = (struct softband_srp_info){ .size = unit->blocks * unit->block_size,
		                            .block_size = unit->block_size,
		                            .read_only = unit->read_only,
		                            .can_trim = unit->unmap_max,
		                            .can_zero = unit->write_same_max,
		                            .logins = disk->volume.initiator.logins };
	process_unlock(disk->process);
}

struct volume *library_volume(struct softband_srp *disk)
{
	return &disk->volume;
}

void softband_srp_why(struct softband_srp *disk, struct softband_srp_message *why)
{
	process_lock(disk->process);
	text_copy(why->text, sizeof(why->text), disk->volume.why.text);
	process_unlock(disk->process);
}

void softband_srp_close(struct softband_srp *disk)
{
	if (!disk || disk->process->inherited)
		return;
	process_lock(disk->process);
	volume_close(&disk->volume);
	srp_waiter_close(&disk->waiter);
	process_unlock(disk->process);
	list_for_each(struct call, call, &disk->submitted, link)
		free(call);
	list_for_each(struct call, call, &disk->ended, link)
		free(call);
	sys_close(disk->extension_fd);
	free(disk);
}

static int prepare(struct softband_srp *disk, const char *target,
                   const struct softband_srp_options *options, struct error *err)
{
	struct srp_initiator *initiator = &disk->volume.initiator;
	struct srp_address *address = &initiator->address;
	struct stack *stack;

	if (options->lun > SCSI_LUN_MAX)
		return fail(err, ENXIO, "a LUN is at most %d", SCSI_LUN_MAX);
	int result = attach_to_fabric(options->host, &stack, err)
	                     ?: srp_address_read(&stack->fabric, target, address, err);
	if (result)
		return result;
	if (!address->has_extension)
		result = disk->extension_fd = attach_claim_extension(stack, &address->extension);
	if (result >= 0)
		result = srp_waiter_open(&disk->waiter, stack);
	if (result)
		return fail(err, -result, "%s", strerror(-result));
	disk->process = &stack->process;
	initiator->waiter = &disk->waiter;
	initiator->lun = scsi_lun_encode(options->lun);
	initiator->timeout = options->timeout_ms ? options->timeout_ms * MSEC : DEFAULT_TIMEOUT;
	volume_open(&disk->volume);
	return 0;
}

static int log_in(const char *target, const struct softband_srp_options *options,
                  struct softband_srp **opened, struct error *err)
{
	struct softband_srp *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return fail(err, ENOMEM, "out of memory");
	disk->work = (struct srp_work){ poll_volume, arm, deadline };
	disk->extension_fd = -1;
	list_init(&disk->followers);
	list_init(&disk->submitted);
	list_init(&disk->ended);
	int result = prepare(disk, target, options, err);

	if (result) {
		sys_close(disk->extension_fd);
		free(disk);
		return result;
	}
	result = perform(disk, request_of(VOLUME_PING, NULL, 0, 0, 0));
	if (result && disk->volume.initiator.refusal == SRP_REFUSED_ASSOCIATION &&
	    neighbour_guess_target(&disk->volume.initiator.address))
		result = perform(disk, request_of(VOLUME_PING, NULL, 0, 0, 0));
	if (!result) {
		*opened = disk;
		return 0;
	}
	*err = disk->volume.why;
	softband_srp_close(disk);
	return result;
}

int softband_srp_open(const char *target, const struct softband_srp_options *options,
                      struct softband_srp **disk, struct softband_srp_message *why)
{
	static const struct softband_srp_options DEFAULTS;
	struct error err;
	const int result = log_in(target, options ?: &DEFAULTS, disk, &err);

	if (result && why)
		text_copy(why->text, sizeof(why->text), err.text);
	return result;
}
