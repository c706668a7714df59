/* What a program must not notice of its regions' being mapped, but for its bytes. */
#include "mapped.h"

#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum {
	SIZE = 64 << 10,
	STREAMED = 1 << 20,
	/* More than makes any other region mappable. */
	MANY_ORDERS = 20,
};

static _Atomic bool running = true;

static struct order order_for(const struct ibv_mr *mr, uint32_t length)
{
	return (struct order){ 0, (uintptr_t)mr->addr, mr->rkey, length, mr->rkey };
}

static struct ibv_mr *lend(const struct end *end, void *memory)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, memory, SIZE, ACCESS_LENT);

	CHECK(mr);
	return mr;
}

static void cycle(const struct end *end, uint8_t *memory, uint32_t length)
{
	struct ibv_mr *mr = lend(end, memory);
	const struct order order = order_for(mr, length);

	order_until_mapped(&order);
	pattern_check(memory, length, order.seed);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	await_private();
}

static void expect_never_mapped(const struct ibv_mr *mr)
{
	const struct order order = order_for(mr, SIZE);

	for (int i = 0; i < MANY_ORDERS; i++) {
		peer_send(&order, sizeof(order));
		await_order();
		CHECK(!is_mapped(NULL));
	}
}

/* A wait that began anew at each stop would never end. */
static void *wait_in_epoll(void *unused)
{
	const double start = seconds_now();

	CHECK_EQ(epoll_wait(epoll_create1(0), &(struct epoll_event){ 0 }, 1, 1000), 0);
	CHECK(seconds_now() - start >= 1);
	running = false;
	return unused;
}

static void *sleep_often(void *unused)
{
	while (running)
		CHECK_EQ(usleep(3000), 0);
	return unused;
}

static void *read_endless_files(void *unused)
{
	static uint8_t bytes[STREAMED];
	const int zero = open("/dev/zero", O_RDONLY);
	const struct iovec halves[] = { { bytes, STREAMED / 2 },
		                        { bytes + STREAMED / 2, STREAMED / 2 } };

	while (running) {
		CHECK_EQ(getrandom(bytes, STREAMED / 8, 0), STREAMED / 8);
		CHECK_EQ(read(zero, bytes, STREAMED), STREAMED);
		bytes[STREAMED - 1] = 1;
		CHECK_EQ(readv(zero, halves, 2), STREAMED);
		CHECK_EQ(bytes[STREAMED - 1], 0);
	}
	return unused;
}

static void *stream_out(void *socket)
{
	static uint8_t bytes[STREAMED];
	struct iovec parts[] = { { bytes, 1000 }, { bytes + 1000, STREAMED - 1000 } };
	const int fd = *(const int *)socket;

	pattern_fill(bytes, STREAMED, 1);
	while (running) {
		CHECK_EQ(write(fd, bytes, STREAMED), STREAMED);
		CHECK_EQ(writev(fd, parts, 2), STREAMED);
		CHECK_EQ(send(fd, bytes, STREAMED, 0), STREAMED);
		CHECK_EQ(sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0),
		         STREAMED);
		usleep(500);
	}
	close(fd);
	return NULL;
}

static void check_stream(int fd)
{
	static uint8_t bytes[STREAMED], expected[STREAMED];

	pattern_fill(expected, STREAMED, 1);
	while (recv(fd, bytes, STREAMED, MSG_WAITALL) > 0)
		CHECK(memcmp(bytes, expected, STREAMED) == 0);
}

static void calls(struct end *end)
{
	void *(*const runs[])(void *) = { sleep_often, read_endless_files, stream_out,
		                          wait_in_epoll };
	pthread_t threads[4];
	sigset_t signals;
	int ends[2], status;

	if (!lend_or_obey(end))
		return;
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	const pid_t reader = fork();

	close(ends[!reader]);
	if (reader == 0) {
		check_stream(ends[0]);
		_exit(0);
	}
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	for (size_t i = 0; i < 4; i++)
		CHECK(pthread_create(&threads[i], NULL, runs[i], &ends[1]) == 0);
	for (uint8_t *memory = malloc(SIZE); running;) {
		sigpending(&signals);
		CHECK(sigisemptyset(&signals) || !running);
		cycle(end, memory, SIZE);
	}
	for (size_t i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
	CHECK(wait(&status) == reader && status == 0);
	CHECK(waitpid(-1, NULL, WNOHANG) < 0);
	/* Only __WALL sees the child of a switch, and none is left behind. */
	siginfo_t left;

	while (waitid(P_ALL, 0, &left, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
		usleep(1000);
}

/* Linux drops an ignored signal, unless the thread that it is sent to is traced or blocks it. */
static void ignored_signals(struct end *end)
{
	static uint8_t *memory;
	const pid_t self = getpid();
	pthread_t thread;

	if (!lend_or_obey(end))
		return;
	CHECK(pthread_create(&thread, NULL, wait_in_epoll, NULL) == 0);
	if (fork() == 0) {
		while (getppid() == self && kill(self, SIGWINCH) == 0)
			usleep(300);
		_exit(0);
	}
	for (memory = malloc(SIZE); running;)
		cycle(end, memory, SIZE);
}

static void open_ring(struct io_uring *ring, void *memory)
{
	CHECK_EQ(io_uring_queue_init(4, ring, 0), 0);
	CHECK_EQ(io_uring_register_buffers(ring, &(struct iovec){ memory, SIZE }, 1), 0);
}

/* The kernel stores to the pages that it pinned, whatever is at their address by now. */
static void read_by_ring(struct io_uring *ring, uint8_t *memory, unsigned seed)
{
	uint8_t bytes[4096];
	struct io_uring_cqe *done;
	int ends[2];

	pattern_fill(bytes, sizeof(bytes), seed);
	CHECK(pipe(ends) == 0 && write(ends[1], bytes, sizeof(bytes)) == sizeof(bytes));
	io_uring_prep_read_fixed(io_uring_get_sqe(ring), ends[0], memory, sizeof(bytes), 0, 0);
	CHECK(io_uring_submit(ring) == 1 && io_uring_wait_cqe(ring, &done) == 0);
	CHECK_EQ(done->res, sizeof(bytes));
	io_uring_cqe_seen(ring, done);
	pattern_check(memory, sizeof(bytes), seed);
}

static void ring_first(struct end *end)
{
	static uint8_t *memory;
	struct io_uring ring;

	if (!lend_or_obey(end))
		return;
	open_ring(&ring, memory = malloc(SIZE));
	expect_never_mapped(lend(end, memory));
	read_by_ring(&ring, memory, 1);
}

static void ring_later(struct end *end)
{
	static uint8_t *memory;
	struct io_uring ring;

	if (!lend_or_obey(end))
		return;
	struct ibv_mr *mr = lend(end, memory = malloc(SIZE));
	const struct order order = order_for(mr, SIZE);

	order_until_mapped(&order);
	open_ring(&ring, memory);
	if (fork() == 0)
		_exit(0);
	read_by_ring(&ring, memory, 1);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	read_by_ring(&ring, memory, 2);
	io_uring_queue_exit(&ring);
	await_private();
	pattern_check(memory, 4096, 2);
}

static void *lend_stack(void *end)
{
	uint8_t memory[SIZE];

	expect_never_mapped(lend(end, memory));
	return NULL;
}

static void stacks(struct end *end)
{
	pthread_t thread;

	if (!lend_or_obey(end))
		return;
	lend_stack(end);
	CHECK(pthread_create(&thread, NULL, lend_stack, end) == 0);
	pthread_join(thread, NULL);
}

/* As MPI's ranks on one host do. */
static void *visit(void *end)
{
	const struct end_address *peer = &((const struct end *)end)->peer;
	uint64_t word = 0;
	const struct iovec here = { &word, sizeof(word) };
	const struct iovec there = { (void *)(peer->buffer + SIZE - sizeof(word)), sizeof(word) };

	for (uint64_t count = 0; running; word = ++count) {
		CHECK_EQ(process_vm_writev((pid_t)peer->pid, &here, 1, &there, 1, 0), sizeof(word));
		usleep(100);
		CHECK_EQ(process_vm_readv((pid_t)peer->pid, &here, 1, &there, 1, 0), sizeof(word));
		CHECK_EQ(word, count);
	}
	return NULL;
}

static void switch_while_visited(struct end *end)
{
	end->options.access = ACCESS_LENT;
	end->options.size = 64 * SIZE; /* so that many visits fall in its copy */
	end_connect(end);
	for (int i = 0; i < 4 && end->is_server; i++) {
		const struct order order = order_for(end->mr, SIZE / 2);

		order_until_mapped(&order);
		if (fork() == 0)
			_exit(0);
	}
}

static void visited(struct end *end)
{
	pthread_t thread;

	switch_while_visited(end);
	if (end->is_server)
		return;
	CHECK(pthread_create(&thread, NULL, visit, end) == 0);
	obey_orders(end);
	running = false;
	pthread_join(thread, NULL);
}

/* By a process that has opened no device. */
static void visited_by_child(struct end *end)
{
	int status;

	switch_while_visited(end);
	if (end->is_server)
		return;
	const pid_t child = fork();

	if (child == 0) {
		visit(end);
		_exit(0);
	}
	obey_orders(end);
	kill(child, SIGKILL);
	CHECK(waitpid(child, &status, 0) == child && status != W_EXITCODE(1, 0));
}

/* A child that the kernel kills inside a cross-memory call on us. It is left a zombie. */
static pid_t kill_visitor(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const pid_t child = fork();
	siginfo_t death;

	if (child == 0) {
		prctl(PR_SET_DUMPABLE, 0);
		prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, rules });
		_exit((int)process_vm_readv(getppid(), NULL, 0, NULL, 0, 0));
	}
	CHECK(waitid(P_PID, (id_t)child, &death, WEXITED | WNOWAIT) == 0);
	CHECK_EQ(death.si_status, SIGSYS);
	return child;
}

static void visitors_killed(struct end *end)
{
	static uint8_t *memory;

	if (!lend_or_obey(end))
		return;
	/* More than can visit at once. */
	for (int i = 0; i < 40; i++)
		CHECK(waitpid(kill_visitor(), NULL, 0) > 0);
	kill_visitor();
	cycle(end, memory = malloc(SIZE), SIZE);
}

/* The client maps the region too, and lets go of it afterwards. */
static void shared_with_peer(struct end *end)
{
	if (!lend_or_obey(end))
		return;
	struct ibv_mr *mr = lend(end, malloc(SIZE));
	const struct order order = order_for(mr, SIZE);

	order_until_mapped(&order);
	for (int i = 0; i < 2; i++) {
		peer_send(&order, sizeof(order));
		await_order();
	}
	CHECK_EQ(count_mapped((pid_t)end->peer.pid, NULL), 1);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	await_private();
	for (const double deadline = seconds_now() + PATIENCE_SECONDS;
	     count_mapped((pid_t)end->peer.pid, NULL); usleep(10000))
		CHECK(seconds_now() < deadline);
}

/* A peer writes to an on-demand region by address, whatever other region has its pages. */
static void on_demand(struct end *end)
{
	if (!lend_or_obey(end))
		return;
	uint8_t *memory = malloc(SIZE);
	struct ibv_mr *paged = ibv_reg_mr(end->pd, memory, SIZE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND);
	struct ibv_mr *pinned = lend(end, memory);

	CHECK(paged);
	expect_never_mapped(pinned);
	CHECK_EQ(ibv_dereg_mr(paged), 0);
	CHECK_EQ(ibv_dereg_mr(pinned), 0);
	cycle(end, memory, SIZE);
}

static int wait_for_end(void *unused)
{
	(void)unused;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pause();
}

static int do_nothing(void *unused)
{
	return unused != NULL;
}

/* One child shares our descriptors, and the next our memory, though it is no thread. */
static void clones(struct end *end)
{
	static uint8_t stack[256 << 10];

	if (!lend_or_obey(end))
		return;
	uint8_t *memory = malloc(SIZE);

	cycle(end, memory, SIZE);
	CHECK(clone(do_nothing, stack + sizeof(stack), CLONE_FILES | SIGCHLD, NULL) > 0);
	CHECK(wait(NULL) > 0);
	cycle(end, memory, SIZE);
	const pid_t child = clone(wait_for_end, stack + sizeof(stack), CLONE_VM | SIGCHLD, NULL);

	CHECK(child > 0);
	expect_never_mapped(lend(end, memory));
	kill(child, SIGKILL);
}

static void *read_with_timeout(void *id)
{
	const struct timeval timeout = { .tv_sec = 3600 };
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0);
	*(_Atomic pid_t *)id = gettid();
	FAIL("read gave %zd", read(ends[0], &(char){ 0 }, 1));
}

static bool is_asleep(pid_t thread)
{
	char text[128];

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
	FILE *file = fopen(text, "re");
	const bool is = file && fgets(text, sizeof(text), file) && strstr(text, ") S ");

	if (file)
		fclose(file);
	return is;
}

/* Its timeout would start again at each stop. */
static void socket_timeout(struct end *end)
{
	static _Atomic pid_t id;
	pthread_t thread;

	if (!lend_or_obey(end))
		return;
	CHECK(pthread_create(&thread, NULL, read_with_timeout, &id) == 0);
	while (!is_asleep(id))
		usleep(1000);
	expect_never_mapped(lend(end, malloc(SIZE)));
}

struct counter {
	volatile uint64_t *word;
	_Atomic uint64_t stores;
	_Atomic bool ends;
};

static void *count_up(void *argument)
{
	struct counter *counter = argument;

	for (; !counter->ends; counter->stores++)
		++*counter->word;
	return NULL;
}

static void *visit_self(void *id)
{
	static uint8_t bytes[2][STREAMED];
	const struct iovec to = { bytes[0], STREAMED }, from = { bytes[1], STREAMED };

	while (process_vm_readv(getpid(), &to, 1, &from, 1, 0) == STREAMED)
		*(_Atomic pid_t *)id = gettid();
	FAIL("process_vm_readv: %s", strerror(errno));
}

/* Each of these keeps mapped pages as they are, except for mremap. */
static void add_obstacle(const struct end *end, const char *name)
{
	static uint8_t memory[SIZE], stack[256 << 10];
	static struct io_uring ring;
	static _Atomic pid_t id;
	pthread_t thread;

	if (strcmp(name, "ring") == 0) {
		open_ring(&ring, memory);
	} else if (strcmp(name, "on-demand") == 0) {
		CHECK(ibv_reg_mr(end->pd, memory, SIZE, ACCESS_ALL | IBV_ACCESS_ON_DEMAND));
	} else if (strcmp(name, "visitor") == 0) {
		CHECK(pthread_create(&thread, NULL, visit_self, &id) == 0);
		while (!id)
			usleep(1000);
	} else if (strcmp(name, "clone") == 0) {
		CHECK(clone(wait_for_end, stack + sizeof(stack), CLONE_VM | SIGCHLD, NULL) > 0);
	} else {
		CHECK(pthread_create(&thread, NULL, read_with_timeout, &id) == 0);
		while (!is_asleep(id))
			usleep(1000);
	}
}

/* A region grows in place, while another thread stores to it. */
static void grown(struct end *end)
{
	const size_t size = 128 * SIZE; /* so that many stores fall in its copy */
	pthread_t thread;

	if (!lend_or_obey(end))
		return;
	uint8_t *memory =
		mmap(NULL, size + SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(end->pd, memory, size, ACCESS_LENT);
	struct counter counter = { .word = (uint64_t *)(memory + SIZE) };

	CHECK(mr);
	const struct order order = order_for(mr, SIZE);

	order_until_mapped(&order);
	add_obstacle(end, end->words[0]);
	CHECK(pthread_create(&thread, NULL, count_up, &counter) == 0);
	while (!counter.stores)
		usleep(1000);
	CHECK(is_mapped(memory));
	CHECK(munmap(memory + size, SIZE) == 0);
	CHECK(mremap(memory, size, size + SIZE, 0) == memory);
	counter.ends = true;
	pthread_join(thread, NULL);
	CHECK_EQ(*counter.word, counter.stores);
}

static void *take_twice(void *semaphore)
{
	CHECK(sem_wait(semaphore) == 0 && sem_wait(semaphore) == 0);
	return NULL;
}

/* The kernel knows a shared futex by its page's file, so a sleeper must be queued anew. */
static void semaphore(struct end *end)
{
	static struct {
		uint8_t bytes[SIZE / 2];
		sem_t semaphore;
		uint8_t rest[SIZE / 2];
	} lent __attribute__((aligned(4096)));
	pthread_t thread;

	if (!lend_or_obey(end))
		return;
	struct ibv_mr *mr = lend(end, &lent);
	const struct order order = order_for(mr, sizeof(lent.bytes));

	CHECK(sem_init(&lent.semaphore, 1, 0) == 0);
	CHECK(pthread_create(&thread, NULL, take_twice, &lent.semaphore) == 0);
	order_until_mapped(&order);
	sem_post(&lent.semaphore);
	for (int value = 1; value; usleep(1000))
		sem_getvalue(&lent.semaphore, &value);
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	await_private();
	sem_post(&lent.semaphore);
	pthread_join(thread, NULL);
}

static void use(const struct ibv_mr *mr)
{
	struct order order = order_for(mr, SIZE);

	for (int i = 0; i < 3; i++) {
		order.seed++;
		order_until_mapped(&order);
		peer_send(&order, sizeof(order));
		await_order();
		pattern_check(mr->addr, SIZE, order.seed);
	}
}

/* Two regions share pages at the top of the heap. One moves on, and the heap then shrinks. */
static void overlapping(struct end *end)
{
	if (!lend_or_obey(end))
		return;
	mallopt(M_MMAP_THRESHOLD, 32 * SIZE);
	void *volatile room_below = malloc(SIZE);
	uint8_t *memory = malloc(16 * SIZE);

	free(room_below); /* for what the calls below allocate, which would keep the heap high */
	struct ibv_mr *first = lend(end, memory), *second = lend(end, memory + SIZE / 2);
	uint8_t *last = memory + 15 * SIZE;

	use(first);
	use(second);
	CHECK_EQ(ibv_rereg_mr(first, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, last, SIZE, 0), 0);
	use(first);
	use(second);
	CHECK_EQ(ibv_dereg_mr(second), 0);
	const uintptr_t gone = (uintptr_t)last;

	free(memory);
	malloc_trim(0);
	CHECK((uintptr_t)sbrk(0) < gone);
	memory = calloc(16, SIZE);
	for (size_t i = 0; i < 16 * SIZE; i++)
		CHECK_EQ(memory[i], 0);
	CHECK_EQ(ibv_dereg_mr(first), 0);
	await_private();
}

static void for_ever(struct end *end)
{
	if (!lend_or_obey(end))
		return;
	for (uint8_t *memory = malloc(SIZE);; say("switched"))
		cycle(end, memory, SIZE);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { { "calls", calls },
		                                     { "ring-first", ring_first },
		                                     { "ring-later", ring_later },
		                                     { "stacks", stacks },
		                                     { "visited", visited },
		                                     { "peer", shared_with_peer },
		                                     { "on-demand", on_demand },
		                                     { "ignored-signals", ignored_signals },
		                                     { "clones", clones },
		                                     { "socket-timeout", socket_timeout },
		                                     { "semaphore", semaphore },
		                                     { "overlapping", overlapping },
		                                     { "for-ever", for_ever },
		                                     { "visited-by-child", visited_by_child },
		                                     { "visitors-killed", visitors_killed },
		                                     { "grown", grown },
		                                     { 0 } };

	return run_scenario(argc, argv, scenarios);
}
