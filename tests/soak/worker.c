/*
 * soak_worker JOB[,JOB...] ADDRESS NUMBER SEED PATTERN_FILE TALLY_FILE
 *
 * Each job has a thread. Only those of RC and of streams can share a process.
 */
#include "worker.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>

enum {
	PERIOD = 1048573, /* a prime, so that no slip by a buffer's length goes unseen */
	JOBS_MAX = 16,
	PAUSE_MAX_US = 40000,
	PAUSE_AFTER_FAILURE_US = 30000,
};

struct tally *tally;
static const uint8_t *pattern;

uint32_t draw_size(uint64_t *random, unsigned bits)
{
	const uint32_t limit = 1U << draw(random) % (bits + 1);

	return 1 + (uint32_t)(draw(random) % limit);
}

const uint8_t *pattern_at(uint64_t place)
{
	return pattern + place % PERIOD;
}

struct piece draw_piece(uint64_t *random, unsigned bits)
{
	const uint32_t size = draw_size(random, bits);

	return (struct piece){ pattern_at(draw(random)), size };
}

void check_bytes(const char *what, const uint8_t *bytes, struct piece expected)
{
	uint32_t at = 0;

	if (memcmp(bytes, expected.bytes, expected.size) == 0)
		return;
	while (at < expected.size - 1 && bytes[at] == expected.bytes[at])
		at++;
	errx(EXIT_WRONG_BYTE, "%s: byte %u of %u is %u, not %u", what, at, expected.size, bytes[at],
	     expected.bytes[at]);
}

void check_number(const char *what, uint64_t number, uint64_t expected)
{
	if (number != expected)
		errx(EXIT_WRONG_BYTE, "%s is %" PRIu64 ", not %" PRIu64, what, number, expected);
}

void count_exchange(uint64_t bytes)
{
	tally->bytes += bytes;
	tally->exchanges++;
}

void note_exchange(uint64_t bytes)
{
	count_exchange(bytes);
	if (!tally->hurry)
		usleep((useconds_t)(mix64(tally->exchanges) % PAUSE_MAX_US));
}

void note_failure(void)
{
	tally->failures++;
	usleep(PAUSE_AFTER_FAILURE_US);
}

void start_detached(void *(*run)(void *argument), void *argument)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, run, argument) && !pthread_detach(thread));
}

static void *map_file(const char *path, size_t size, int protection)
{
	const int fd = open(path, O_RDWR);

	CHECK(fd >= 0 && lseek(fd, 0, SEEK_END) >= (off_t)size);
	void *start = mmap(NULL, size, protection, MAP_SHARED, fd, 0);

	CHECK(start != MAP_FAILED && !close(fd));
	return start;
}

static void *run_job(void *argument)
{
	static const struct {
		const char *name;
		void (*run)(struct job *job);
	} KINDS[] = {
		{ "rc-server", rc_serve },     { "rc-client", rc_drive },
		{ "ud-server", ud_serve },     { "ud-client", ud_drive },
		{ "sdp-server", sdp_serve },   { "sdp-client", sdp_drive },
		{ "ipoib-server", tcp_serve }, { "ipoib-client", tcp_drive },
		{ "srp-client", srp_drive },
	};
	struct job *job = argument;

	for (size_t i = 0; i < ARRAY_SIZE(KINDS); i++)
		if (strcmp(job->name, KINDS[i].name) == 0)
			KINDS[i].run(job);
	FAIL("no job %s", job->name);
}

int main(int argc, char **argv)
{
	static struct job jobs[JOBS_MAX];

	CHECK_EQ(argc, 7);
	pattern = map_file(argv[5], PERIOD + PIECE_MAX, PROT_READ);
	tally = map_file(argv[6], sizeof(*tally), PROT_READ | PROT_WRITE);
	for (size_t i = 0; argv[1]; i++) {
		CHECK(i < JOBS_MAX);
		jobs[i] = (struct job){ .name = strsep(&argv[1], ","),
			                .address = argv[2],
			                .number = (unsigned)strtoul(argv[3], NULL, 10),
			                .random = strtoull(argv[4], NULL, 10) + i };
		start_detached(run_job, &jobs[i]);
	}
	pause();
	return EXIT_FAILURE;
}
