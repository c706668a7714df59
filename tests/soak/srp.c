/*
 * Writes and reads on one part of a disk. Every write has a new version, which each of its sectors
 * carries. The tally remembers them across our death: a sector must hold the version that was last
 * acknowledged, or a later one that was attempted.
 */
#include "libsrp/softband_srp.h"
#include "worker.h"

#include <err.h>
#include <inttypes.h>

enum {
	SECTOR_SIZE = 512,
	RUN_BITS = 10,
	TIMEOUT_MS = 2000,
	LIFE_BITS = 10,
};

struct sector {
	uint64_t version; /* zero, like the rest, until it is first written */
	uint8_t body[SECTOR_SIZE - sizeof(uint64_t)];
};

struct run {
	uint32_t first, count;
	uint64_t offset; /* on the disk */
};

static struct run draw_run(struct job *job)
{
	const uint32_t count = draw_size(&job->random, RUN_BITS);
	const uint32_t first = (uint32_t)(draw(&job->random) % (SECTORS - count + 1));

	return (struct run){ first, count,
		             ((uint64_t)job->number * SECTORS + first) * SECTOR_SIZE };
}

static struct piece body_of(uint32_t index, uint64_t version)
{
	static const struct sector blank;

	return (struct piece){ version ? pattern_at(mix64(version * SECTORS + index)) : blank.body,
		               sizeof(blank.body) };
}

static bool write_run(struct softband_srp *disk, struct sector *sectors, struct run run)
{
	struct sector_versions *versions = &tally->sectors[run.first];

	for (uint32_t i = 0; i < run.count; i++) {
		sectors[i].version = ++versions[i].attempted;
		memcpy(sectors[i].body, body_of(run.first + i, sectors[i].version).bytes,
		       sizeof(sectors[i].body));
	}
	const int result =
		softband_srp_write(disk, sectors, run.count * SECTOR_SIZE, run.offset, 0);

	CHECK(result == 0 || result == -ETIMEDOUT);
	for (uint32_t i = 0; result == 0 && i < run.count; i++)
		versions[i].acknowledged = versions[i].attempted;
	return result == 0;
}

static void check_sector(const struct sector *sector, uint32_t index)
{
	const uint64_t oldest = tally->sectors[index].acknowledged;
	const uint64_t newest = tally->sectors[index].attempted;

	if (sector->version < oldest || sector->version > newest)
		errx(EXIT_WRONG_BYTE,
		     "sector %u has version %" PRIu64 ", not %" PRIu64 " to %" PRIu64, index,
		     sector->version, oldest, newest);
	check_bytes("a sector", sector->body, body_of(index, sector->version));
}

static bool read_run(struct softband_srp *disk, struct sector *sectors, struct run run)
{
	memset(sectors, 0xff, run.count * SECTOR_SIZE);
	const int result = softband_srp_read(disk, sectors, run.count * SECTOR_SIZE, run.offset);

	CHECK(result == 0 || result == -ETIMEDOUT);
	for (uint32_t i = 0; result == 0 && i < run.count; i++)
		check_sector(&sectors[i], run.first + i);
	return result == 0;
}

static void use(struct softband_srp *disk, struct job *job)
{
	static struct sector plain[1 << RUN_BITS];
	struct sector *direct = softband_srp_alloc(disk, sizeof(plain));

	CHECK(direct);
	for (uint32_t left = draw_size(&job->random, LIFE_BITS); left; left--) {
		struct sector *sectors = draw(&job->random) % 2 ? direct : plain;
		const struct run written = draw_run(job), read = draw_run(job);

		if (write_run(disk, sectors, written) && read_run(disk, sectors, read))
			note_exchange((uint64_t)(written.count + read.count) * SECTOR_SIZE);
		else
			note_failure();
	}
}

void srp_drive(struct job *job)
{
	const struct softband_srp_options options = { .timeout_ms = TIMEOUT_MS };

	for (struct softband_srp *disk;;) {
		if (softband_srp_open(job->address, &options, &disk, NULL)) {
			note_failure();
			continue;
		}
		use(disk, job);
		softband_srp_close(disk);
	}
}
