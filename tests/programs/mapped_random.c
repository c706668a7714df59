/*
 * Random calls on memory that a peer, two threads and a signal handler are writing to. Every byte
 * is compared with a model, and the transcript is the same whether or not regions are mapped.
 *
 *     mapped_random client|server run SEED ROUNDS mapped|unmapped
 */
#include "mapped.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

enum {
	PAGE = 4096,
	PAGES = 40,
	SIZE = PAGES * PAGE,
	/* The others write to the pages before this one, so the calls leave those alone. */
	FIRST_FREE = 4,
	STEPS = 8,
};

struct busy_part {
	_Atomic uint64_t by_peer_and_thread, by_handler;
	uint64_t by_kernel[64];
	uint8_t by_peer[2 * PAGE];
};

static struct {
	uint8_t *block, model[SIZE];
	bool allocated; /* by malloc */
	struct busy_part *_Atomic busy;
	_Atomic uint64_t added, handled;
	_Atomic bool writing;
	pthread_t threads[2];
	struct ibv_mr *mr;
	struct order order;
} lent;

static unsigned seed;
static bool expects_mapping;

static unsigned pick(unsigned count)
{
	return (unsigned)rand_r(&seed) % count;
}

static void *add(void *unused)
{
	while (lent.writing) {
		for (int i = 0; i < 1001; i++) {
			lent.busy->by_peer_and_thread++;
			lent.added++;
		}
		if (lent.added % 8 == 0)
			usleep(1);
	}
	return unused;
}

static void *read_into(void *unused)
{
	uint64_t words[64];
	int ends[2];

	CHECK(pipe(ends) == 0);
	for (uint64_t count = 1; lent.writing; count++) {
		for (size_t i = 0; i < 64; i++)
			words[i] = count + i;
		CHECK_EQ(write(ends[1], words, sizeof(words)), sizeof(words));
		CHECK_EQ(read(ends[0], lent.busy->by_kernel, sizeof(words)), sizeof(words));
		CHECK(memcmp(words, lent.busy->by_kernel, sizeof(words)) == 0);
		if (count % 16 == 0)
			usleep(1);
	}
	close(ends[0]);
	close(ends[1]);
	return unused;
}

static void on_alarm(int signal)
{
	(void)signal;
	if (lent.writing) {
		lent.busy->by_handler++;
		lent.handled++;
	}
}

static void start_writers(void)
{
	lent.writing = true;
	CHECK(pthread_create(&lent.threads[0], NULL, add, NULL) == 0);
	CHECK(pthread_create(&lent.threads[1], NULL, read_into, NULL) == 0);
}

static void stop_writers(void)
{
	lent.writing = false;
	pthread_join(lent.threads[0], NULL);
	pthread_join(lent.threads[1], NULL);
	CHECK_EQ(lent.busy->by_peer_and_thread, lent.added);
	CHECK_EQ(lent.busy->by_handler, lent.handled);
}

static void compare(size_t end)
{
	for (size_t i = FIRST_FREE * PAGE; i < end; i++)
		if (lent.block[i] != lent.model[i])
			FAIL("byte %zu is %u, not %u", i, lent.block[i], lent.model[i]);
}

/* Whole pages of the free part. */
struct pages {
	uint8_t *start, *model;
	size_t size;
};

static struct pages pick_pages(void)
{
	const size_t first = FIRST_FREE + pick(PAGES - FIRST_FREE - 1);
	const size_t offset = first * PAGE + (-(uintptr_t)lent.block & (PAGE - 1));

	return (struct pages){ lent.block + offset, lent.model + offset,
		               (1 + pick(PAGES - 1 - (unsigned)first)) * (size_t)PAGE };
}

static void store(struct pages pages)
{
	pattern_fill(pages.model, pages.size, pick(256));
	memcpy(pages.start, pages.model, pages.size);
}

static void discard(struct pages pages)
{
	CHECK(madvise(pages.start, pages.size, MADV_DONTNEED) == 0);
	memset(pages.model, 0, pages.size);
}

static void map_over(struct pages pages)
{
	CHECK(mmap(pages.start, pages.size, PROT_READ | PROT_WRITE,
	           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.start);
	memset(pages.model, 0, pages.size);
}

static bool is_writable(uint8_t *byte)
{
	const int zero = open("/dev/zero", O_RDONLY);
	const uint8_t before = *byte;
	const bool is = read(zero, byte, 1) == 1;

	if (is)
		*byte = before;
	close(zero);
	return is;
}

static int run_child(void *ends)
{
	CHECK_EQ(read(*(const int *)ends, &(char){ 0 }, 1), 1);
	compare(SIZE);
	memset(lent.block, 0xee, SIZE);
	return 0;
}

static void await_child(pid_t child)
{
	int status;

	CHECK(child > 0);
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

/* The child looks only after the parent has changed its own pages. */
static void fork_and_diverge(struct pages pages)
{
	static uint8_t stack[256 << 10];
	const unsigned way = pick(4);
	int ends[2];

	CHECK(pipe(ends) == 0);
	const pid_t child = way == 0   ? fork()
	                    : way == 1 ? _Fork()
	                    : way == 2 ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)
	                               : clone(run_child, stack + sizeof(stack), SIGCHLD, ends);

	if (child == 0)
		_exit(run_child(ends));
	store(pages);
	CHECK_EQ(write(ends[1], "", 1), 1);
	await_child(child);
	close(ends[0]);
	close(ends[1]);
}

static void protect_and_fork(struct pages pages)
{
	CHECK(mprotect(pages.start, pages.size, PROT_READ) == 0);
	const pid_t child = fork();

	if (child == 0) {
		compare(SIZE);
		_exit(is_writable(pages.start) || !is_writable(pages.start - 1));
	}
	await_child(child);
	CHECK(!is_writable(pages.start + pages.size - 1));
	CHECK(mprotect(pages.start, pages.size, PROT_READ | PROT_WRITE) == 0);
}

static void withhold_and_fork(struct pages pages)
{
	CHECK(madvise(pages.start, pages.size, MADV_DONTFORK) == 0);
	const pid_t child = fork();

	if (child == 0) {
		compare((size_t)(pages.start - lent.block));
		_exit(msync(pages.start, PAGE, 0) == 0);
	}
	await_child(child);
	CHECK(madvise(pages.start, pages.size, MADV_DOFORK) == 0);
}

static void lend(const struct end *end)
{
	const size_t offset = -(uintptr_t)lent.block & 7;

	lent.busy = (struct busy_part *)(lent.block + offset);
	CHECK(lent.mr = ibv_reg_mr(end->pd, lent.busy, SIZE - offset - pick(PAGE), ACCESS_LENT));
	lent.order = (struct order){ (uintptr_t)&lent.busy->by_peer_and_thread,
		                     (uintptr_t)lent.busy->by_peer, lent.mr->rkey,
		                     sizeof(lent.busy->by_peer), pick(256) };
}

static void obtain(void)
{
	/* From the heap, as a mapping of malloc's, or as our own. */
	const unsigned way = pick(3);

	lent.allocated = way < 2;
	lent.block = way == 2 ? mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
	                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
	                      : malloc(way ? 2 << 20 : SIZE);
	pattern_fill(lent.model, SIZE, pick(256));
	memset(lent.model, 0, FIRST_FREE * PAGE);
	memcpy(lent.block, lent.model, SIZE);
	lent.added = lent.handled = 0;
}

/* mremap fails on a range that the kernel holds as two mappings. */
static void resize_and_free(bool is_one_mapping)
{
	const size_t size = pick(2) ? 5 << 20 : SIZE / 2;

	if (!lent.allocated && !is_one_mapping) {
		CHECK(munmap(lent.block, SIZE) == 0);
		return;
	}
	lent.block = lent.allocated ? realloc(lent.block, size)
	                            : mremap(lent.block, SIZE, size, MREMAP_MAYMOVE);
	CHECK(lent.block && lent.block != MAP_FAILED);
	compare(size < SIZE ? size : SIZE);
	if (lent.allocated) {
		free(lent.block);
		return;
	}
	for (size_t i = SIZE; i < size; i += PAGE)
		CHECK_EQ(lent.block[i]++, 0);
	CHECK(munmap(lent.block, size) == 0);
}

static void run_round(const struct end *end)
{
	static const struct {
		const char *name;
		void (*run)(struct pages pages);
	} calls[] = { { "store", store },
		      { "fork", fork_and_diverge },
		      { "protect", protect_and_fork },
		      { "withhold", withhold_and_fork },
		      { "discard", discard },
		      { "map", map_over } };
	static uint8_t locked[PAGE];
	/* With locked memory in the process, pages cannot be made private while threads run. */
	const bool locks = pick(2);
	const unsigned deregisters_at = pick(2 * STEPS), kinds = pick(2) ? 4 : 6;

	obtain();
	lend(end);
	start_writers();
	lent.added += ADDITIONS * (expects_mapping ? order_until_mapped(&lent.order) : 0);
	CHECK(!locks || mlock(locked, sizeof(locked)) == 0);
	for (unsigned step = 0; step < STEPS; step++) {
		const unsigned kind = pick(kinds);

		if (step == deregisters_at)
			CHECK_EQ(ibv_dereg_mr(lent.mr), 0);
		if (step < deregisters_at)
			peer_send(&lent.order, sizeof(lent.order));
		printf("%s ", calls[kind].name);
		fflush(stdout);
		calls[kind].run(pick_pages());
		compare(SIZE);
		if (step < deregisters_at) {
			await_order();
			lent.added += ADDITIONS;
			pattern_check(lent.busy->by_peer, lent.order.length, lent.order.seed);
		}
	}
	stop_writers();
	CHECK(expects_mapping || !is_mapped(NULL));
	uint32_t digest = 0;

	for (size_t i = FIRST_FREE * PAGE; i < SIZE; i++)
		digest = digest * 31 + lent.block[i];
	printf("%08x\n", lent.allocated ? 0 : digest); /* where pages begin in a block varies */
	resize_and_free(kinds == 4);
	CHECK(deregisters_at < STEPS || ibv_dereg_mr(lent.mr) == 0);
	munlock(locked, sizeof(locked));
	await_private();
}

static void run(struct end *end)
{
	const struct itimerval often = { { 0, 500 }, { 0, 500 } };

	if (!lend_or_obey(end))
		return;
	seed = (unsigned)strtoul(end->words[0], NULL, 10);
	expects_mapping = strcmp(end->words[2], "mapped") == 0;
	mallopt(M_MMAP_THRESHOLD, 1 << 20);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm, .sa_flags = SA_RESTART },
	          NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	for (unsigned long rounds = strtoul(end->words[1], NULL, 10); rounds; rounds--)
		run_round(end);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = { { "run", run }, { 0 } };

	return run_scenario(argc, argv, scenarios);
}
