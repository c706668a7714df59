/*
 * Programs that are joined by QPs form a group. A group is deadlocked if each member has long
 * waited for a completion, and nothing that we can see would make any of them send.
 */
#include "base/sys.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/queues/hangs.h"

#include <dirent.h>
#include <stdlib.h>

CAUSE(END_NAME, "{program} in {call}, with QP {qpn:x} (receives posted: {receives})", "");
CAUSE(OTHERS_WAIT_TOO, " So do {count} other programs that are connected to them.", "");
FAILURE(BOTH_WAITING, "both_waiting",
        "Both ends have waited {seconds} s for a completion, and nothing is in flight: {one}; and "
        "{other}.{others} Unless they are meant to be idle, one has left out a Send, or expects a "
        "completion for an unsignalled request or from the other's Write. See `softband queues`.");

struct member {
	const struct json_object *program, *thread; /* the latest to begin waiting */
	const struct json_object *qp, *peer_qp;     /* its first connection */
	struct member *peer, *leader;
	/* The leader's are for the whole group. */
	bool is_active, waits_only_for_us;
	uint64_t state, size;
	double age;
};

static struct member *leader_of(struct member *member)
{
	while (member->leader != member)
		member = member->leader = member->leader->leader;
	return member;
}

static bool waits_for(const struct json_object *thread, const char *source)
{
	return json_includes(json_get(thread, "waits_for"), source);
}

static bool is_listed(const struct json_object *program, const char *tid)
{
	json_for_each(thread, json_get(program, "threads"))
		if (json_is(thread, "tid", tid))
			return true;
	return false;
}

/* One that runs, sleeps for a time, or reads a terminal or a pipe, may yet send. */
static bool is_at_work(int32_t pid, const char *tid)
{
	const int32_t thread = (int32_t)strtol(tid, NULL, 10);
	char path[64 + NAME_MAX], text[64] = "";

	snprintf(path, sizeof(path), "/proc/%d/task/%s/comm", pid, tid);
	if (sys_read_text(AT_FDCWD, path, text, sizeof(text)) > 0 && thread != pid &&
	    strcmp(text, "softband\n") == 0)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/task/%s/wchan", pid, tid);
	sys_read_text(AT_FDCWD, path, text, sizeof(text));
	return strchr("RD", thread_state(pid, thread)) || strstr(text, "nanosleep") ||
	       strstr(text, "pipe_read") || strstr(text, "pipe_wait") || strstr(text, "tty") ||
	       strstr(text, "wait_woken");
}

static bool has_thread_at_work(const struct json_object *program)
{
	const int32_t pid = (int32_t)json_number(program, "pid");
	bool has = false;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	DIR *tasks = json_get(program, "stopped") ? opendir(path) : NULL;

	if (!tasks)
		return false;
	for (const struct dirent *task; !has && (task = readdir(tasks));)
		has = task->d_name[0] != '.' && !is_listed(program, task->d_name) &&
		      is_at_work(pid, task->d_name);
	closedir(tasks);
	return has;
}

static void judge_threads(struct member *member)
{
	json_for_each(thread, json_get(member->program, "threads")) {
		member->is_active |= json_real(thread, "age") < LONG_WAIT || json_get(thread, "of");
		if (!waits_for(thread, "cq_event") && !waits_for(thread, "completion") &&
		    !waits_for(thread, "sdp"))
			continue;
		member->waits_only_for_us |= !waits_for(thread, "other_descriptor");
		if (!member->thread || json_real(thread, "age") < member->age) {
			member->thread = thread;
			member->age = json_real(thread, "age");
		}
	}
	member->is_active |= !member->thread || json_flag(member->program, "stopped");
}

/* Completions that wait on a channel are a missed event, which has an explanation of its own. */
static void judge_queues(struct member *member)
{
	json_for_each(qp, json_get(member->program, "qps")) {
		member->is_active |= json_number(qp, "outstanding") > 0;
		member->state = mix64(member->state ^ json_number(qp, "send_counter") << 32 ^
		                      json_number(qp, "receive_counter"));
	}
	json_for_each(cq, json_get(member->program, "cqs"))
		member->is_active |= json_number(cq, "unpolled") && json_get(cq, "channel");
	json_for_each(id, json_get(member->program, "cm_ids"))
		member->is_active |= json_flag(id, "changing");
}

struct qp_name {
	char text[2 * NAME_SIZE + 16];
};

/* Of a QP, or of its peer. */
static struct qp_name name_of(const struct json_object *end)
{
	struct qp_name name;

	snprintf(name.text, sizeof(name.text), "%s %s", json_shown(end, "adapter"),
	         json_shown(end, "qpn"));
	return name;
}

/* `places` gives, by each QP's name, its member's index and then its own. */
static void join_peers(struct member *members, struct member *member,
                       const struct json_object *places)
{
	json_for_each(qp, json_get(member->program, "qps")) {
		if (!json_get(qp, "peer") || json_is(qp, "state", "ERR"))
			continue;
		struct json_object *place = json_get(places, name_of(json_get(qp, "peer")).text);
		const uint64_t at = json_object_get_uint64(place);
		struct member *peer = &members[at >> 32];

		/* A peer that we cannot see may be on another machine. */
		member->is_active |= !place;
		if (!place)
			continue;
		leader_of(peer)->leader = leader_of(member);
		if (!member->peer || (member->peer == member && peer != member)) {
			member->peer = peer;
			member->qp = qp;
			member->peer_qp = json_object_array_get_idx(json_get(peer->program, "qps"),
			                                            (uint32_t)at);
		}
	}
}

static void form_groups(struct member *members, const struct json_object *programs)
{
	struct json_object *places = json_object_new_object();

	json_for_each(program, programs) {
		struct member *member = &members[program_at];

		*member = (struct member){ program, .leader = member, .size = 1,
			                   .state = json_number(program, "id") };
		judge_threads(member);
		judge_queues(member);
		json_for_each(qp, json_get(program, "qps"))
			json_object_object_add(places, name_of(qp).text,
			                       json_object_new_uint64(program_at << 32 | qp_at));
	}
	for (size_t i = 0; i < json_length(programs); i++)
		join_peers(members, &members[i], places);
	json_object_put(places);
}

static struct failure name_end(const struct member *member, const struct json_object *qp)
{
	uint64_t receives = json_number(qp, "receives_posted");

	json_for_each(srq, json_get(member->program, "srqs"))
		if (json_is(qp, "srq", json_shown(srq, "srq")))
			receives = json_number(srq, "receives_posted");
	return failure(END_NAME, hang_name_program(member->program),
	               json_shown(member->thread, "call"), json_number(qp, "qpn"), receives);
}

static void report_group(struct hangs *hangs, const struct member *leader)
{
	hangs_add(hangs, json_shown(leader->program, "host"), leader->age, leader->state,
	          failure(BOTH_WAITING, (uint64_t)leader->age, name_end(leader, leader->qp),
	                  name_end(leader->peer, leader->peer_qp),
	                  leader->size > 2 ? failure(OTHERS_WAIT_TOO, leader->size - 2)
	                                   : failure(PLAIN_TEXT, "")));
}

void find_deadlocks(struct hangs *hangs, const struct json_object *programs)
{
	const size_t count = json_length(programs);
	struct member *members = allocate(count + 1, sizeof(*members));

	form_groups(members, programs);
	for (struct member *member = members; member < members + count; member++) {
		struct member *leader = leader_of(member);

		leader->is_active = leader->is_active || member->is_active ||
		                    has_thread_at_work(member->program);
		if (leader == member)
			continue;
		leader->waits_only_for_us |= member->waits_only_for_us;
		leader->state += mix64(member->state);
		leader->age = MIN(leader->age, member->age);
		leader->size++;
	}
	for (const struct member *member = members; member < members + count; member++)
		if (member->leader == member && member->peer && !member->is_active &&
		    member->waits_only_for_us)
			report_group(hangs, member);
	free(members);
}
