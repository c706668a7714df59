#include "app.h"

#include "attach/file.h"
#include "attach/paths/redirect.h"
#include "attach/pinning.h"
#include "base/sys.h"
#include "link/fault.h"
#include "link/power.h"
#include "sm/builtin.h"
#include "stack/settings.h"
#include "subnet/ethernet.h"
#include "subnet/topology/build.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	TIMERS_AT_ONCE = 32
};

static const char TOPOLOGY[] = "Ca 2 \"a\" # \"n1 hca0\"\n[1](11) \"sw\"[1]\n[2](12) \"sw\"[2]\n"
			       "Ca 2 \"b\" # \"n1 hca1\"\n[1](13) \"sw\"[3] # lid 8 lmc 1\n"
			       "Ca 1 \"n2\"\n[1](21) \"sw\"[4]\nSwitch 4 \"sw\"\n";

static struct app *current;

struct stack *attach_joined(void)
{
	return &current->stack;
}

struct stack *attach_stack(void)
{
	return &current->stack;
}

const struct view *attach_view(void)
{
	return current ? &current->view : NULL;
}

const struct view *attach_view_or_warn(void)
{
	return attach_view();
}

const struct view *attach_names_view(void)
{
	return attach_view();
}

/* It would rewrite the fuzzer's libc, and outlast each input's adapter. */
void pinning_start(struct memory *memory UNUSED)
{
}

bool in_vfork_child(void)
{
	return false;
}

void attach_lock(void)
{
}

void attach_unlock(void)
{
}

void attach_warn_no_device(const struct error *err)
{
	fail_msg("%s", err->text);
}

static void remove_fabric(int status UNUSED, void *argument)
{
	struct app *app = argument;

	if (app->sim->supervisor)
		app_stop(app);
	sim_stop(app->sim);
}

static void stop_supervisor(struct sim *sim)
{
	stack_close(sim->supervisor);
	free(sim->supervisor);
	sim->supervisor = NULL;
}

static void make_fabric(struct app *app)
{
	struct sim *sim = app->sim = sim_start(NULL);
	struct topology topology;

	stop_supervisor(sim);
	fabric_close(&sim->fabric);
	assert_int_equal(topology_parse(TOPOLOGY, strlen(TOPOLOGY), "app", &topology, NULL), 0);
	assert_int_equal(fabric_create(&sim->fabric, sim->directory, NULL), 0);
	sim->fabric.root->salt = 1;
	assert_int_equal(fabric_build(&sim->fabric, &topology, NULL) ?: sm_sweep(&sim->fabric), 0);
	settings_reset(&sim->fabric);
	topology_free(&topology);
	app->pristine_size = (size_t)lseek(sim->fabric.segment.fd, 0, SEEK_END);
	app->pristine = app_buffer(app->pristine_size);
	memcpy(app->pristine, sim->fabric.segment.base, app->pristine_size);
	on_exit(remove_fabric, app);
}

/* Most of the segment has never been touched, and reads as zeros already. */
static void restore_fabric(const struct app *app)
{
	const struct segment *segment = &app->sim->fabric.segment;

	for (off_t at = 0, hole; (at = lseek(segment->fd, at, SEEK_DATA)) >= 0; at = hole) {
		hole = lseek(segment->fd, at, SEEK_HOLE);
		memset(segment->base + at, 0, (size_t)(hole - at));
	}
	memcpy(segment->base, app->pristine, app->pristine_size);
}

void app_start(struct app *app, bool ethernet)
{
	if (!app->sim)
		make_fabric(app);
	struct sim *sim = app->sim;

	restore_fabric(app);
	if (ethernet) {
		ethernet_adopt(&sim->fabric);
		assert_int_equal(sm_sweep(&sim->fabric), 0);
	}
	sim->now = SEC;
	sim->supervisor = app_buffer(sizeof(*sim->supervisor));
	sim->processes[0] = &app->stack;
	assert_int_equal(stack_open(sim->supervisor, sim->directory, NO_INDEX, &sim->now, NULL), 0);
	assert_int_equal(stack_open(&app->stack, sim->directory, 0, &sim->now, NULL), 0);
	app->view = (struct view){ .fabric = sim->fabric, .host = 0, .directory = sim->path };
	app_resume(app);
}

void app_resume(struct app *app)
{
	current = app;
}

void app_stop(struct app *app)
{
	app->sim->processes[0] = NULL;
	stack_close(&app->stack);
	stop_supervisor(app->sim);
}

int app_open(const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/dev/infiniband/%s", name);
	const dev_t device = path_device(path);

	return device ? device_open(device, O_RDWR | O_NONBLOCK) : -ENOENT;
}

void app_close(int fd)
{
	if (fd >= 0)
		assert_int_equal(file_close(fd), 0);
}

void *app_buffer(size_t size)
{
	void *buffer = calloc(1, size);

	assert_non_null(buffer);
	return buffer;
}

ssize_t app_write(int fd, const void *bytes, size_t size)
{
	struct file *file = file_get(fd);

	if (!file)
		return -EBADF;
	uint8_t *copy = input_copy((struct input){ bytes, size });
	const ssize_t result = file->ops->write(file, fd, copy, size);

	assert_true(result == (ssize_t)size || (result < 0 && result > FILE_PASS));
	free(copy);
	file_put(file);
	return result;
}

ssize_t app_read(int fd, void *bytes, size_t room)
{
	struct file *file = file_get(fd);

	if (!file)
		return -EBADF;
	const ssize_t result = file->ops->read(file, fd, bytes, room);

	assert_true(result <= (ssize_t)room && result > FILE_PASS);
	file_put(file);
	return result;
}

int app_ioctl(int fd, unsigned long request, void *argument)
{
	struct file *file = file_get(fd);

	if (!file)
		return -EBADF;
	const int result = file->ops->ioctl(file, fd, request, argument);

	file_put(file);
	return result;
}

bool app_can_read(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static void change_setting(const struct fabric *fabric, uint8_t choice)
{
	static const char *const SETTINGS[] = {
		"cm.sl=3",       "port.mtu=512",          "port.mtu=4096",  "cm.veto=always",
		"cm.veto=never", "cm.retry=off",          "cm.redirect=n2", "cm.redirect=n1",
		"cm.mtu=1024",   "cm.redirect_kind=port", "cm.rate=10",     "cm.gid=fe80::12",
	};

	assert_int_equal(settings_set(fabric, 0,
	                              &(const char *){ SETTINGS[choice % ARRAY_SIZE(SETTINGS)] }, 1,
	                              NULL),
	                 0);
}

static void pull_cable(const struct fabric *fabric, uint8_t choice)
{
	const uint32_t port = choice % fabric->root->port_count;

	if (fabric->ports[port].peer != NO_INDEX &&
	    (port_disable(fabric, port) || port_enable(fabric, port)))
		sm_sweep(fabric);
}

static void add_fault(const struct fabric *fabric, uint8_t choice)
{
	const struct fault_rule rule = { .action = choice % FAULT_ERROR,
		                         .value = MSEC,
		                         .from = EVERY_PORT,
		                         .to = EVERY_PORT,
		                         .after = choice / FAULT_ERROR % 4,
		                         .count = choice & 0x80 ? FAULT_ALWAYS : 1,
		                         .rate = 1 };

	faults_add(fabric, &rule, NULL);
}

void app_disturb(struct input *input)
{
	const enum disturbance disturbance = input_u8(input) % DISTURBANCES;
	const uint8_t value = input_u8(input);
	struct sim *sim = current->sim;

	if (disturbance == CHANGE_SETTING)
		change_setting(&sim->fabric, value);
	else if (disturbance == PULL_CABLE)
		pull_cable(&sim->fabric, value);
	else if (disturbance == ADD_FAULT)
		add_fault(&sim->fabric, value);
	else
		for (unsigned i = 0; i < value % TIMERS_AT_ONCE; i++)
			sim_step(sim, NEVER);
}
