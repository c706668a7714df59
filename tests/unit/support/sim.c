#include "sim.h"

#include "base/sys.h"
#include "sm/builtin.h"
#include "stack/settings.h"
#include "subnet/topology/build.h"
#include "subnet/topology/topology.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int result, const struct error *err)
{
	if (result)
		fail_msg("%s", err->text);
}

static struct stack *open_stack(struct sim *sim, uint32_t host)
{
	struct stack *stack = malloc(sizeof(*stack));
	struct error err;

	assert_non_null(stack);
	check(stack_open(stack, sim->directory, host, &sim->now, &err), &err);
	return stack;
}

struct sim *sim_start(const char *text)
{
	const char *parent = getenv("SIM_FOLDER");
	struct sim *sim = malloc(sizeof(*sim));
	struct topology topology;
	struct error err;

	assert_non_null(sim);
	*sim = (struct sim){ .now = SEC };
	snprintf(sim->path, sizeof(sim->path), "%s/softband-sim-XXXXXX", parent ?: "/dev/shm");
	assert_non_null(mkdtemp(sim->path));
	sim->directory = sys_open(AT_FDCWD, sim->path, O_RDONLY | O_DIRECTORY);
	if (text)
		check(topology_parse(text, strlen(text), "sim", &topology, &err), &err);
	else
		assert_int_equal(topology_default(&topology), 0);
	check(fabric_create(&sim->fabric, sim->directory, &err), &err);
	sim->fabric.root->salt = 0x5eed;
	check(fabric_build(&sim->fabric, &topology, &err), &err);
	settings_reset(&sim->fabric);
	topology_free(&topology);
	sm_sweep(&sim->fabric);
	sim->supervisor = open_stack(sim, NO_INDEX);
	return sim;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *walk)
{
	return remove(path);
}

static void close_stack(struct stack *stack)
{
	if (stack)
		stack_close(stack);
	free(stack);
}

void sim_stop(struct sim *sim)
{
	for (size_t i = 0; i < SIM_PROCESSES_MAX; i++)
		close_stack(sim->processes[i]);
	close_stack(sim->supervisor);
	fabric_close(&sim->fabric);
	sys_close(sim->directory);
	assert_int_equal(nftw(sim->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
	free(sim);
}

static struct stack **place_of(struct sim *sim, const struct stack *process)
{
	size_t i = 0;

	while (i < SIM_PROCESSES_MAX - 1 && sim->processes[i] != process)
		i++;
	assert_ptr_equal(sim->processes[i], process);
	return &sim->processes[i];
}

static uint32_t host_named(const struct sim *sim, const char *name)
{
	const uint32_t host = fabric_find_host(&sim->fabric, name);

	assert_int_not_equal(host, NO_INDEX);
	return host;
}

struct stack *sim_join(struct sim *sim, const char *host)
{
	return *place_of(sim, NULL) = open_stack(sim, host_named(sim, host));
}

void sim_kill(struct sim *sim, struct stack *process)
{
	const handle_t handle = process->process.handle;

	*place_of(sim, process) = NULL;
	close_stack(process);
	assert_true(process_reap(&sim->supervisor->process, handle));
}

void sim_set(struct sim *sim, const char *host, const char *assignment)
{
	struct error err;

	check(settings_set(&sim->fabric, host_named(sim, host), &(const char *){ assignment }, 1,
	                   &err),
	      &err);
}

void sim_settle(struct sim *sim)
{
	for (bool busy = true; busy;) {
		busy = process_service(&sim->supervisor->process);
		for (size_t i = 0; i < SIM_PROCESSES_MAX; i++)
			if (sim->processes[i])
				busy |= process_service(&sim->processes[i]->process);
	}
}

bool sim_step(struct sim *sim, nsec_t limit)
{
	sim_settle(sim);
	nsec_t next = process_deadline(&sim->supervisor->process);

	for (size_t i = 0; i < SIM_PROCESSES_MAX; i++)
		if (sim->processes[i])
			next = MIN(next, process_deadline(&sim->processes[i]->process));
	if (next == NEVER || next > limit)
		return false;
	sim->now = MAX(sim->now, next);
	sim_settle(sim);
	return true;
}

void sim_advance(struct sim *sim, nsec_t duration)
{
	const nsec_t end = sim->now + duration;

	while (sim_step(sim, end))
		continue;
	sim->now = end;
}
