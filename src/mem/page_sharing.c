#include "mem/page_sharing.h"

#include "base/parcel.h"
#include "base/pid_namespace.h"
#include "base/sys.h"
#include "loop/control.h"
#include "mem/pin_table.h"
#include "mem/view.h"

#include <sys/socket.h>

static void pass(const struct memory *memory, enum control_verb verb, handle_t to, int fd)
{
	struct control_message message = { verb, to };

	parcel_send(memory->process->loop.supervisor_socket,
	            (struct iovec){ &message, sizeof(message) }, (struct parcel){ { fd, -1 } },
	            MSG_DONTWAIT);
}

void page_sharing_ask(struct memory *memory, handle_t owner)
{
	const int proc = proc_is_ours() ? sys_open(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY) : -1;

	pass(memory, CONTROL_ASK_PAGE_FILE, owner, proc);
	sys_close(proc);
}

/* Takes `proc`. */
static void answer(struct memory *memory, handle_t asker, int proc)
{
	const struct process_record *peer = process_find(memory->fabric, asker);

	if (!peer)
		sys_close(proc);
	else if (process_watch_threads(memory->process, peer, proc))
		pass(memory, CONTROL_PAGE_FILE, asker, memory->pins->file.fd);
}

static void receive(struct message_handler *handler, const struct message *notice UNUSED)
{
	struct memory *memory = container_of(handler, struct memory, passed_on);
	struct control_message message;
	struct parcel parcel;

	while (parcel_receive(memory->process->loop.supervisor_socket,
	                      (struct iovec){ &message, sizeof(message) }, &parcel,
	                      MSG_DONTWAIT) > 0) {
		if (message.verb == CONTROL_ASK_PAGE_FILE) {
			answer(memory, message.value, parcel.fds[0]);
			parcel.fds[0] = -1;
		} else if (message.verb == CONTROL_PAGE_FILE) {
			views_map_page_file(memory->views, message.value, parcel.fds[0]);
		}
		parcel_close(parcel);
	}
}

void page_sharing_open(struct memory *memory)
{
	memory->passed_on.receive = receive;
	process_set_handler(memory->process, MESSAGE_PASSED_ON, &memory->passed_on);
}
