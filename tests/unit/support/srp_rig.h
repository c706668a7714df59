/* An SRP target on n2, with disks in memory that can be made to fail or to hold operations. */
#pragma once

#include "sim.h"
#include "ulp/srp/target.h"

enum {
	RIG_BLOCK = 512,
	RIG_DISK_SIZE = 2 << 20,
	RIG_DISK_BLOCKS = RIG_DISK_SIZE / RIG_BLOCK,
	RIG_PORT = 5555,
};

struct memory_disk {
	struct disk disk;
	int failures[DISK_DEALLOCATE + 1]; /* the result of each verb */
	bool holding;                      /* operations wait for memory_disk_release */
	struct list held;
	unsigned unsynced; /* changes */
	uint8_t bytes[RIG_DISK_SIZE];
	uint8_t model[RIG_DISK_SIZE]; /* what the test expects; at first the same */
};

/* Full of a pattern that no two blocks share. */
struct memory_disk *memory_disk_make(uint64_t identity);
/* Carries out the first held operation. False if there is none. */
bool memory_disk_release(struct memory_disk *disk);
#define assert_disk_as_modelled(disk)                                                              \
	assert_true(memcmp((disk)->bytes, (disk)->model, RIG_DISK_SIZE) == 0)

struct srp_rig {
	struct sim *sim;
	struct memory_disk *disk, *other; /* LUNs 0 and 1 */
	struct disk *disks[2];
	struct srp_target_plan plan;
	struct srp_waiter server, client; /* the second is on n1 */
	struct srp_target *target;        /* NULL while it is stopped */
};

/* `*state` starts as a topology, or NULL for the default. */
int srp_rig_setup(void **state);
int srp_rig_teardown(void **state);
void srp_rig_start_target(struct srp_rig *rig, const char *host);
/* As kill -9: nobody is told until the supervisor has cleaned up. */
void srp_rig_kill_target(struct srp_rig *rig);
/* Runs the fabric and the target until neither has anything to do now. */
void srp_rig_settle(struct srp_rig *rig);
bool srp_rig_explained(const struct srp_rig *rig, const char *words);

#define SRP_TEST(test) cmocka_unit_test_setup_teardown(test, srp_rig_setup, srp_rig_teardown)
