#include "cli/check/thread_stacks.h"

#include "base/text.h"
#include "cli/allocate.h"
#include "cli/check/stacks.h"
#include "cli/check/waits.h"
#include "daemon/processes.h"
#include "subnet/directory.h"

enum {
	DEPTH_MAX = 48,
	STACKS_MAX = 32,
};

struct walk {
	Dwfl *session;
	struct code_address addresses[DEPTH_MAX];
	uint32_t depth;
};

static int add_frame(Dwfl_Frame *frame, void *argument)
{
	struct walk *walk = argument;
	Dwarf_Addr address, bias = 0;
	bool is_exact;

	if (!dwfl_frame_pc(frame, &address, &is_exact))
		return DWARF_CB_ABORT;
	address -= !is_exact;
	Dwfl_Module *module = dwfl_addrmodule(walk->session, address);
	struct module_file *file = NULL;

	if (dwfl_module_getelf(module, &bias))
		file = symbols_open(
			dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
			symbols_build_of(module));
	walk->addresses[walk->depth++] = (struct code_address){ file, address - bias };
	return walk->depth < DEPTH_MAX ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static Dwfl *attach(pid_t pid)
{
	static const Dwfl_Callbacks CALLBACKS = { .find_elf = dwfl_linux_proc_find_elf,
		                                  .find_debuginfo = symbols_find_debuginfo };
	Dwfl *session = allocated(dwfl_begin(&CALLBACKS));

	dwfl_linux_proc_report(session, pid);
	dwfl_report_end(session, NULL, NULL);
	dwfl_linux_proc_attach(session, pid, false);
	return session;
}

static void label_thread(struct named_stack *stack, const struct descendant *process,
                         const struct thread *thread, const struct wait *wait)
{
	char host[JOURNAL_HOST_SIZE];
	const bool has_host = processes_getenv(process->pid, ENV_HOST, host, sizeof(host));

	text_append(stack->label, sizeof(stack->label), "%s (%.24s%spid %d", process->program, host,
	            has_host ? ", " : "", process->pid);
	if (thread->tid != process->pid)
		text_append(stack->label, sizeof(stack->label), ", thread %d", thread->tid);
	text_append(stack->label, sizeof(stack->label), ") %s%s",
	            wait->call                    ? "waits in "
	            : thread->state == 'R'        ? "runs"
	            : strchr("Tt", thread->state) ? "is stopped"
	                                          : "waits",
	            wait->call ?: "");
}

/* A pool's threads are all alike. */
static void add_unless_repeated(struct result *result, uint32_t first, struct named_stack *stack)
{
	for (uint32_t i = first; i < result->stack_count; i++)
		if (stack_equals(stack, &result->stacks[i])) {
			free(stack->frames);
			return;
		}
	*append_to(result->stacks, result->stack_count) = *stack;
}

/* A shell that waits for its children is of no interest. */
void thread_stacks_add_process(struct result *result, const struct descendant *process)
{
	const uint32_t first = result->stack_count;
	struct walk walk = { 0 };

	threads_for_each(thread, process) {
		const struct wait wait = wait_of(thread);
		struct named_stack stack = { 0 };

		if (thread->is_ours || result->stack_count == STACKS_MAX ||
		    (process->has_children && !process->has_device &&
		     (wait.kind == WAIT_CHILD || wait.kind == WAIT_SIGNAL)))
			continue;
		walk = (struct walk){ .session = walk.session ?: attach(process->pid) };
		/* Attaching would wait for a thread that cannot be interrupted. */
		if (thread->state != 'D')
			dwfl_getthread_frames(walk.session, thread->tid, add_frame, &walk);
		label_thread(&stack, process, thread, &wait);
		stack_name(&stack, walk.addresses, walk.depth, true);
		add_unless_repeated(result, first, &stack);
	}
	dwfl_end(walk.session);
}

void thread_stacks_add(struct result *result)
{
	struct descendants job = { 0 };

	descendants_read(&job);
	for (int with_device = true; with_device >= false; with_device--)
		descendants_for_each(process, &job)
			if (process->has_device == with_device)
				thread_stacks_add_process(result, process);
	descendants_free(&job);
}
