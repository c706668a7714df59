#include "srp_rig.h"

#include "report/journal.h"

#include <stdlib.h>

static void carry_out(struct memory_disk *disk, struct disk_op *op)
{
	op->result = disk->failures[op->verb];
	if (op->result)
		return;
	if (op->verb == DISK_SYNC) {
		disk->unsynced = 0;
		return;
	}
	assert_true(op->offset <= RIG_DISK_SIZE && op->length <= RIG_DISK_SIZE - op->offset);
	disk->unsynced += op->verb != DISK_READ;
	if (op->verb == DISK_READ)
		memcpy(op->bytes, disk->bytes + op->offset, op->length);
	else if (op->verb == DISK_WRITE)
		memcpy(disk->bytes + op->offset, op->bytes, op->length);
	else
		memset(disk->bytes + op->offset, 0, op->length);
}

static bool start(struct disk *base, struct disk_op *op)
{
	struct memory_disk *disk = container_of(base, struct memory_disk, disk);

	if (disk->holding)
		list_append(&disk->held, &op->link);
	else
		carry_out(disk, op);
	return !disk->holding;
}

struct memory_disk *memory_disk_make(uint64_t identity)
{
	struct memory_disk *disk = calloc(1, sizeof(*disk));

	assert_non_null(disk);
	disk->disk = (struct disk){ start, RIG_DISK_BLOCKS, RIG_BLOCK, false, identity };
	list_init(&disk->held);
	for (size_t block = 0; block < RIG_DISK_BLOCKS; block++) {
		const uint64_t mark = mix64(identity << 32 | block);

		memset(disk->bytes + block * RIG_BLOCK, (uint8_t)mark | 1, RIG_BLOCK);
		memcpy(disk->bytes + block * RIG_BLOCK, &mark, sizeof(mark));
	}
	memcpy(disk->model, disk->bytes, RIG_DISK_SIZE);
	return disk;
}

bool memory_disk_release(struct memory_disk *disk)
{
	struct disk_op *op = list_first(&disk->held, struct disk_op, link);

	if (op) {
		list_remove(&op->link);
		carry_out(disk, op);
		op->done(op);
	}
	return op;
}

void srp_rig_start_target(struct srp_rig *rig, const char *host)
{
	struct error err;

	assert_int_equal(srp_waiter_open(&rig->server, sim_join(rig->sim, host)), 0);
	if (srp_target_open(&rig->server, &rig->plan, &rig->target, &err))
		fail_msg("%s", err.text);
}

void srp_rig_kill_target(struct srp_rig *rig)
{
	/* Closing frees our memory. With the port's cable out, it says nothing either. */
	struct stack *stack = rig->server.stack;
	struct port *port =
		&stack->fabric.ports[stack->fabric.hosts[stack->process.host].main_port];

	port->state = PORT_DOWN;
	fabric_changed(&stack->fabric);
	srp_target_close(rig->target);
	srp_waiter_close(&rig->server);
	port->state = PORT_ACTIVE;
	fabric_changed(&stack->fabric);
	sim_kill(rig->sim, stack);
	rig->target = NULL;
	list_init(&rig->disk->held);
}

int srp_rig_setup(void **state)
{
	struct srp_rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	rig->sim = sim_start(*state);
	rig->disk = memory_disk_make(1);
	rig->other = memory_disk_make(2);
	rig->disks[0] = &rig->disk->disk;
	rig->disks[1] = &rig->other->disk;
	rig->plan = (struct srp_target_plan){ .units = { rig->disks, 2 }, .number = RIG_PORT };
	assert_int_equal(srp_waiter_open(&rig->client, sim_join(rig->sim, "n1")), 0);
	srp_rig_start_target(rig, "n2");
	*state = rig;
	return 0;
}

int srp_rig_teardown(void **state)
{
	struct srp_rig *rig = *state;

	if (rig->target)
		srp_rig_kill_target(rig);
	srp_waiter_close(&rig->client);
	sim_stop(rig->sim);
	free(rig->disk);
	free(rig->other);
	free(rig);
	return 0;
}

void srp_rig_settle(struct srp_rig *rig)
{
	do
		sim_settle(rig->sim);
	while (rig->target && srp_target_poll(rig->target));
	sim_settle(rig->sim);
}

bool srp_rig_explained(const struct srp_rig *rig, const char *words)
{
	static struct journal_entry entries[JOURNAL_ENTRIES];

	for (size_t i = journal_read(rig->sim->fabric.segment.journal, entries); i-- > 0;)
		if (strstr(entries[i].words.text, words))
			return true;
	return false;
}
