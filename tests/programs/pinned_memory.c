/*
 * A region keeps its pages whatever becomes of their addresses. It runs on any RDMA device.
 *
 *     pinned_memory GID_INDEX STEP...
 */
#include "pinned_memory.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum {
	SIZE = 1 << 20,
	MARGIN = 4 * PAGE, /* at each end of a block, where an allocator may keep its own words */
	READ_WRITE = PROT_READ | PROT_WRITE,
	PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS,
	UCM_EVENT_VM_UNMAPPED = 1 << 17,
};

static _Atomic unsigned ucx_events;

static uint8_t *map(void *at, size_t size, int flags)
{
	uint8_t *bytes = mmap(at, size, READ_WRITE, flags | (at ? MAP_FIXED : 0), -1, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

static struct part enrol(uint8_t *block, size_t size)
{
	CHECK(block && block != MAP_FAILED);
	pattern_fill(block + MARGIN, size - 2 * MARGIN, 1);
	const struct ibv_mr *mr = ibv_reg_mr(self.pd, block, size, ACCESS);

	CHECK(mr);
	return (struct part){ mr, MARGIN, size - 2 * MARGIN };
}

static void withdraw(struct part part)
{
	CHECK_EQ(ibv_dereg_mr((struct ibv_mr *)part.mr), 0);
}

static uint8_t *middle_page(struct part part)
{
	return (uint8_t *)((part_sge(part).addr + part.length / 2) & -(uintptr_t)PAGE);
}

static void check_every_request(struct part part)
{
	const struct part small = { part.mr, part.offset + part.length / 2, 8 };

	CHECK_EQ(peer_does(IBV_WR_RDMA_READ, part, 0), pattern_digest(part.length, 1));
	CHECK_EQ(peer_does(IBV_WR_DRIVER1, part, 0), pattern_digest(part.length, 1));
	peer_does(IBV_WR_SEND, part, 2);
	CHECK_EQ(peer_does(IBV_WR_RDMA_READ, part, 0), pattern_digest(part.length, 2));
	peer_does(IBV_WR_SEND, small, 3);
	CHECK_EQ(peer_does(IBV_WR_ATOMIC_FETCH_AND_ADD, small, 0), pattern_digest(8, 3));
	peer_does(IBV_WR_RDMA_WRITE, part, 4);
	CHECK_EQ(peer_does(IBV_WR_DRIVER1, part, 0), pattern_digest(part.length, 4));
}

/* The program has given the pages up. What it gets at their address must be left alone. */
static void check_kept(struct part part)
{
	uint8_t *page = middle_page(part), resident = 0;
	const bool unmapped = mincore(page, PAGE, &resident) < 0;

	if (!unmapped && resident & 1)
		FAIL("the memory was not given back, so this proves nothing");
	/* Past any hooks, as a sanitizer's would count the page as its allocator's. */
	if (unmapped)
		CHECK(syscall(SYS_mmap, page, PAGE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0) > 0);
	check_every_request(part);
	CHECK(!mincore(page, PAGE, &resident) && !(resident & 1));
	withdraw(part);
	if (unmapped)
		munmap(page, PAGE);
}

static void by_free(void)
{
	uint8_t *block = malloc(4 * SIZE);
	const struct part part = enrol(block, 4 * SIZE);

	free(block);
	check_kept(part);
}

static void by_shrinking(void)
{
	uint8_t *block = malloc(4 * SIZE);
	const struct part part = enrol(block, 4 * SIZE);

	CHECK(block = realloc(block, 100));
	check_kept(part);
	free(block);
}

/* The block goes back only when a later one, which was never registered, is freed. */
static void *trim_heap(void *call_trim)
{
	CHECK(mallopt(M_MMAP_THRESHOLD, 4 * SIZE) && mallopt(M_TRIM_THRESHOLD, SIZE));
	uint8_t *volatile room = malloc(SIZE / 4),
			  *block = malloc(SIZE), *volatile above = malloc(SIZE);

	/* What the device's libraries allocate then lies below, and does not hold the heap's top.
	 */
	free(room);
	const struct part part = enrol(block, SIZE);

	free(block);
	if (call_trim) {
		malloc_trim(0);
		check_kept(part);
	}
	free(above);
	if (!call_trim)
		check_kept(part);
	return NULL;
}

static void in_thread(void *(*run)(void *argument), void *argument)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, run, argument) && !pthread_join(thread, NULL));
}

static void by_trimming(void)
{
	trim_heap(NULL);
}

static void by_malloc_trim(void)
{
	trim_heap(&self);
}

static void by_trimming_an_arena(void)
{
	in_thread(trim_heap, NULL);
}

static void *enrol_stack(void *part)
{
	uint8_t buffer[SIZE];

	*(struct part *)part = enrol(buffer, SIZE);
	return NULL;
}

static void by_thread_end(void)
{
	struct part part;

	in_thread(enrol_stack, &part);
	check_kept(part);
}

static void by_system_calls(void)
{
	for (int way = 0; way < 5; way++) {
		uint8_t *block = map(NULL, SIZE, way == 4 ? MAP_SHARED | MAP_ANONYMOUS : PRIVATE);
		const struct part part = enrol(block, SIZE);

		CHECK(way == 0   ? !munmap(block, SIZE)
		      : way == 1 ? map(block, SIZE, PRIVATE) == block
		      : way == 2 ? !syscall(SYS_munmap, block, SIZE)
		                 : !madvise(block, SIZE, way == 3 ? MADV_DONTNEED : MADV_REMOVE));
		check_kept(part);
	}
}

static void by_sbrk(void)
{
	const struct part part = enrol(sbrk(SIZE), SIZE);

	CHECK(sbrk(-SIZE) != MAP_FAILED);
	check_kept(part);
}

static void by_shmdt(void)
{
	const int id = shmget(IPC_PRIVATE, SIZE, 0600);
	const struct part part = enrol(shmat(id, NULL, 0), SIZE);

	CHECK(!shmctl(id, IPC_RMID, NULL) && !shmdt(part.mr->addr));
	check_kept(part);
}

/* Here the program still has the pages, and must see what arrives. */
static void still_shared(void)
{
	const int page_out =
		madvise(NULL, 0, MADV_PAGEOUT) ? MADV_NORMAL : MADV_PAGEOUT; /* Linux 5.4 */

	for (int way = 0; way < 8; way++) {
		uint8_t *block = map(NULL, SIZE, way % 2 ? MAP_SHARED | MAP_ANONYMOUS : PRIVATE);
		const struct part part = enrol(block, SIZE);

		if (way < 2)
			CHECK(!mprotect(block, SIZE, PROT_NONE));
		else if (way < 4)
			block = mremap(block, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
			               map(NULL, SIZE, PRIVATE));
		else if (way < 6)
			CHECK(!madvise(block, SIZE, way % 2 ? MADV_DONTNEED : MADV_FREE) &&
			      !madvise(block, SIZE, way % 2 ? MADV_NORMAL : page_out));
		else
			CHECK(mmap(block, SIZE, READ_WRITE, MAP_FIXED | MAP_SHARED, -1, 0) ==
			      MAP_FAILED);
		check_every_request(part);
		CHECK(!mprotect(block, SIZE, PROT_READ));
		pattern_check(block + MARGIN, part.length, 4);
		withdraw(part);
		CHECK(!munmap(block, SIZE));
	}
}

/* A sanitizer maps this one on its own, for its alignment. */
static void by_freeing_aligned(void)
{
	const struct part part = enrol(aligned_alloc(PAGE, 31 * PAGE), 31 * PAGE);

	free(part.mr->addr);
	check_kept(part);
}

/* A block that its allocator keeps is the same memory when it is handed out again. */
static void reused(void)
{
	const size_t size = 32 * PAGE;
	const struct part part = enrol(malloc(size), size);

	free(part.mr->addr);
	uint8_t *again = malloc(size);

	CHECK(again == part.mr->addr);
	peer_does(IBV_WR_RDMA_WRITE, part, 2);
	pattern_check(again + MARGIN, part.length, 2);
	withdraw(part);
	free(again);
}

/* Calls that leave the region's pages alone, though they look as if they would not. */
static void unharmed(void)
{
	const size_t size = 12 * PAGE;
	const int id = shmget(IPC_PRIVATE, 2 * size, 0600);
	uint8_t *segment = shmat(id, NULL, 0), *block = map(segment + size, size, PRIVATE);
	const struct part part = enrol(block, size);

	CHECK(!shmctl(id, IPC_RMID, NULL) && !shmdt(segment));
	CHECK(!mlock(block, size) && madvise(block, size, MADV_DONTNEED) && errno == EINVAL);
	pattern_check(block + MARGIN, part.length, 1);
	check_every_request(part);
	pattern_check(block + MARGIN, part.length, 4);
	withdraw(part);
}

static void by_truncating(void)
{
	const int fd = memfd_create("file", 0);

	CHECK(!ftruncate(fd, SIZE));
	const struct part part = enrol(mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, fd, 0), SIZE);

	CHECK(!munmap(part.mr->addr, SIZE) && !ftruncate(fd, 0) && !close(fd));
	peer_does(IBV_WR_RDMA_WRITE, part, 1);
	check_every_request(part);
	withdraw(part);
}

static void forbid_proc(void)
{
	CHECK(!prctl(PR_SET_DUMPABLE, 0) && open("/proc/self/mem", O_RDONLY) < 0);
}

static _Atomic bool finished;

static void *map_and_unmap(void *unused)
{
	while (!finished)
		CHECK(!munmap(map(NULL, 16 * PAGE, PRIVATE), 16 * PAGE));
	return unused;
}

/* Another thread is given the old address before mremap has returned. */
static void moved_among_threads(void)
{
	const size_t size = 16 * PAGE;
	uint8_t *target = map(NULL, size, PRIVATE);
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, map_and_unmap, NULL));
	for (unsigned round = 0; round < 1500; round++) {
		const struct part part = enrol(map(NULL, size, PRIVATE), size);

		CHECK(mremap(part.mr->addr, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, target) ==
		      target);
		peer_does(IBV_WR_RDMA_WRITE, (struct part){ part.mr, MARGIN, 8 }, round);
		pattern_check(target + MARGIN, 8, round);
		withdraw(part);
	}
	finished = true;
	CHECK(!pthread_join(thread, NULL));
}

static void on_demand(void)
{
	uint8_t *block = map(NULL, SIZE, PRIVATE);
	const struct part part = { ibv_reg_mr(self.pd, block, SIZE, ACCESS | IBV_ACCESS_ON_DEMAND),
		                   0, SIZE };

	CHECK(part.mr);
	peer_does(IBV_WR_RDMA_WRITE, part, 1);
	map(block, SIZE, PRIVATE);
	peer_does(IBV_WR_RDMA_WRITE, part, 2);
	pattern_check(block, SIZE, 2);
	withdraw(part);
}

static long resident_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[128];

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtol(strchr(line, ' '), NULL, 10);
}

/* Writes are in flight while the pages go. Afterwards nothing is left of them. */
static void under_fire(void)
{
	const size_t size = 32 * PAGE;
	uint8_t *block = map(NULL, size, PRIVATE);
	const long before = resident_pages();

	for (unsigned round = 0; round < 300; round++) {
		const struct part part = enrol(block, size);

		give_order(round % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, part, 1, true);
		await_peer();
		for (size_t done = 0; done < size; done += size / 4)
			map(block + done, size / 4, PRIVATE);
		CHECK_EQ(peer_does(IBV_WR_RDMA_READ, part, 0), pattern_digest(part.length, 1));
		for (size_t i = 0; i < size; i++)
			CHECK_EQ(block[i], 0);
		withdraw(part);
	}
	CHECK(resident_pages() - before < 1000);
}

enum {
	ARENA_PAGES = 48,
	REGIONS = 5,
};

static uint64_t random_state;

static size_t roll(size_t limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (size_t)(random_state >> 33) % limit;
}

static void change_pages(uint8_t *arena)
{
	const size_t first = roll(ARENA_PAGES), size = (1 + roll(ARENA_PAGES - first)) * PAGE;
	uint8_t *start = arena + first * PAGE, *other = arena + roll(ARENA_PAGES) * PAGE;
	const size_t way = roll(6), piece = size / PAGE > 8 ? 2 * PAGE : size;

	if (way == 0) {
		CHECK(!munmap(start, piece));
		map(start, piece, PRIVATE);
	} else if (way == 1) {
		map(start, piece, PRIVATE);
	} else if (way == 2) {
		CHECK(!madvise(start, piece, MADV_DONTNEED));
	} else if (way == 3 && other != start) {
		CHECK(mremap(start, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other) == other);
		map(start, PAGE, PRIVATE);
	} else {
		CHECK(!mprotect(start, size, (int[]){ PROT_NONE, PROT_READ, READ_WRITE }[roll(3)]));
	}
}

static uint64_t use_region(const struct ibv_mr *mr)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
		                                      IBV_WR_SEND, IBV_WR_DRIVER1,
		                                      IBV_WR_ATOMIC_FETCH_AND_ADD };
	const size_t offset = roll(mr->length / 8) * 8, room = mr->length - offset, way = roll(6);
	const size_t length = 1 + roll(roll(3) || room < 64 ? room : 64);
	const struct part part = { mr, offset, way == 4 ? 8 : length };

	if (way < 5)
		return peer_does(opcodes[way], part, (unsigned)roll(256));
	carry_out(IBV_WR_RDMA_READ, part_sge(part), self.peer.buffer, self.peer.rkey);
	return 0;
}

/* Overlapping regions, and random changes to their pages. The output is the same on any device. */
static void at_random(void)
{
	const size_t size = ARENA_PAGES * PAGE;
	uint8_t *arena = map(NULL, size, PRIVATE);
	struct ibv_mr *regions[REGIONS] = { 0 };

	for (unsigned step = 0; step < 3000; step++) {
		struct ibv_mr **mr = &regions[roll(REGIONS)];
		const size_t way = roll(20), offset = roll(size / 8 - 1) * 8;

		if (!*mr || way == 0) {
			CHECK(!mprotect(arena, size, READ_WRITE) && (!*mr || !ibv_dereg_mr(*mr)));
			printf("%u sees %lx\n", step, digest(arena, size));
			pattern_fill(arena + offset, (size - offset) / 2, step);
			CHECK(*mr = ibv_reg_mr(self.pd, arena + offset,
			                       8 + roll((size - offset) / 8) * 8, ACCESS));
		} else if (way < 5) {
			change_pages(arena);
		} else {
			printf("%u moves %lx\n", step, use_region(*mr));
		}
	}
}

static void count_event(int type, void *event, void *argument)
{
	(void)type, (void)event, (void)argument;
	ucx_events++;
}

static void hook_by_ucx(void)
{
	void *ucs = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
	int (*set_handler)(int, int, typeof(count_event) *, void *) =
		ucs ? dlsym(ucs, "ucm_set_event_handler") : NULL;

	CHECK(set_handler && !set_handler(UCM_EVENT_VM_UNMAPPED, 0, count_event, NULL));
	ucx_events = 0;
}

static void ucx_has_heard(void)
{
	CHECK(ucx_events);
	ucx_events = 0;
}

static void wait_for_test(void)
{
	say("waiting");
	pause();
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} steps[] = {
		{ "free", by_free },
		{ "shrink", by_shrinking },
		{ "trim", by_trimming },
		{ "malloc-trim", by_malloc_trim },
		{ "arena", by_trimming_an_arena },
		{ "stack", by_thread_end },
		{ "calls", by_system_calls },
		{ "sbrk", by_sbrk },
		{ "shmdt", by_shmdt },
		{ "still-shared", still_shared },
		{ "aligned", by_freeing_aligned },
		{ "reused", reused },
		{ "unharmed", unharmed },
		{ "truncate", by_truncating },
		{ "forbid-proc", forbid_proc },
		{ "moved-among-threads", moved_among_threads },
		{ "on-demand", on_demand },
		{ "under-fire", under_fire },
		{ "random", at_random },
		{ "ucx", hook_by_ucx },
		{ "ucx-has-heard", ucx_has_heard },
		{ "wait", wait_for_test },
	};
	int status;

	CHECK(argc > 2);
	/* Or glibc would put the next large block in the heap, once one has been freed. */
	mallopt(M_MMAP_THRESHOLD, SIZE / 4);
	/* The other steps come after the first registration. */
	const bool hooks_early = strcmp(argv[2], "hooked-early") == 0;

	if (hooks_early)
		hook_by_ucx();
	start_peer((uint8_t)strtol(argv[1], NULL, 10));
	for (char **word = argv + 2 + hooks_early; *word; word++) {
		size_t i = 0;

		while (strcmp(steps[i].name, *word) != 0)
			CHECK(++i < sizeof(steps) / sizeof(*steps));
		fprintf(stderr, "%s\n", *word);
		steps[i].run();
	}
	shutdown(STDIN_FILENO, SHUT_WR);
	CHECK(wait(&status) > 0 && status == 0);
	return 0;
}
