#include "cli/lifecycle.h"

#include "base/sys.h"
#include "cli/capture.h"
#include "cli/partitions.h"
#include "cli/run/job_check.h"
#include "cli/run/job_fabrics.h"
#include "cli/run/run.h"
#include "cli/trace/trace.h"
#include "daemon/supervisor/supervisor.h"
#include "sm/builtin.h"
#include "stack/change/change.h"
#include "stack/settings.h"
#include "subnet/adapter/install.h"
#include "subnet/ethernet.h"
#include "subnet/topology/build.h"

#include <signal.h>
#include <sys/socket.h>

/* How long a supervisor has to finish its capture and exit, before it is killed. */
#define EXIT_TIMEOUT (2 * SEC)

static int ask_use_by_programs(int directory, struct error *err)
{
	const int use = supervisor_ask_use(directory, err);

	return use == FABRIC_UNLEASED && ipoib_end_if_idle(directory)
	               ? supervisor_ask_use(directory, err)
	               : use;
}

int lifecycle_open(struct fabric *fabric, struct error *err)
{
	const int directory = directory_open(false, NULL, err);

	if (directory < 0)
		return directory == -ENOENT ? directory_not_up(err) : directory;
	int result = ask_use_by_programs(directory, err);

	/* A setting or a fault given to it would be lost without a word. */
	if (result == FABRIC_IDLE)
		result = directory_not_up(err);
	if (result >= 0)
		result = fabric_open(fabric, directory, err);
	/* It may have ended since the ping. */
	if (result < 0 && result != -ETIMEDOUT && supervisor_ping(directory, NULL) == -ENODEV)
		result = directory_not_up(err);
	sys_close(directory);
	return result;
}

static int install_adapters(const struct fabric *fabric, const struct fabric_plan *plan,
                            struct error *err)
{
	const int model = adapter_store(fabric, *plan->adapter, err);

	for (uint32_t host = 0; model >= 0 && host < fabric->root->host_count; host++)
		settings_change_adapter(fabric, &fabric->hosts[host], (uint8_t)model,
		                        !plan->devices_are_named);
	return MIN(model, 0);
}

static int make_segment(int directory, const struct fabric_plan *plan, struct error *err)
{
	struct fabric fabric;
	int result = fabric_create(&fabric, directory, err);

	if (result < 0)
		return result;
	fabric.root->automatic = plan->automatic;
	fabric.root->provisional = plan->provisional;
	result = job_check_share(directory, &fabric.root->check, err)
	                 ?: fabric_build(&fabric, plan->topology, err);
	settings_reset(&fabric);
	if (result == 0 && plan->link_layer == LINK_ETHERNET)
		ethernet_adopt(&fabric);
	if (result == 0 && plan->link_layer == LINK_NETWORK)
		result = ethernet_adopt_network(&fabric, &plan->address, &plan->interface, err);
	if (result == 0 && plan->adapter)
		result = install_adapters(&fabric, plan, err);
	if (result == 0)
		changes_start(&fabric);
	if (result == 0 && plan->unmanaged)
		sm_do_without(&fabric);
	if (result == 0 && (result = sm_sweep(&fabric)) < 0)
		error_set(err, "cannot route the fabric: %s",
		          result == -ENOSPC ? "it needs more LIDs than a subnet has"
		                            : strerror(-result));
	if (result == 0 && plan->partitions)
		result = partitions_load(&fabric, plan->partitions, err);
	fabric_close(&fabric);
	return result;
}

int lifecycle_start(const struct directory *directory, const struct fabric_plan *plan,
                    struct error *err)
{
	int result = files_claim(directory, err);

	if (result < 0)
		return result;
	result = make_segment(directory->fd, plan, err);
	if (result == 0)
		result = job_fabrics_add(directory, err);
	if (result == 0)
		result = supervisor_spawn(directory, err);
	if (result < 0)
		files_clear(directory);
	return result;
}

int lifecycle_stop_if_idle(const struct directory *directory, struct error *err)
{
	const int use = ask_use_by_programs(directory->fd, err);

	if (use != FABRIC_IDLE)
		return MIN(use, 0);
	const int socket = control_connect(directory->fd);
	uint32_t ending = 0;
	const int result =
		socket < 0 ? socket
			   : control_ask(socket, CONTROL_END_IF_IDLE, 0, CONTROL_TIMEOUT, &ending);

	sys_close(socket);
	if (result == 0 && !ending)
		return 0;
	return lifecycle_stop(directory, err) ?: -ENODEV;
}

static bool end_supervisor(int socket)
{
	const pid_t pid = supervisor_pid(socket);
	uint32_t answer;

	/* The request reaches where a signal cannot, and its answer is of no interest. */
	control_ask(socket, CONTROL_END, 0, 0, &answer);
	if (pid > 0)
		kill(pid, SIGCONT);
	if (control_await(socket, 0, EXIT_TIMEOUT) == 0)
		return true;
	return pid > 0 && kill(pid, SIGKILL) == 0 && control_await(socket, 0, EXIT_TIMEOUT) == 0;
}

int lifecycle_stop(const struct directory *directory, struct error *err)
{
	capture_finish(directory->fd);
	trace_finish(directory->fd);
	const int socket = control_connect(directory->fd);

	if (socket < 0)
		return supervisor_explain_silence(socket, socket, err);
	const int result = end_supervisor(socket)
	                           ? 0
	                           : fail(err, EBUSY, "the supervisor (pid %d) does not end",
	                                  supervisor_pid(socket));

	sys_close(socket);
	return result;
}
