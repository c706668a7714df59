/*
 * sdp_endings ROUNDS: bytes that a call has accepted arrive, however their sender ends. Each round
 * is a short life of a process that calls, accepts or inherits. It holds for kernel TCP too.
 */
#include "endings.h"
#include "sdp_cases.h"

#include <sys/mman.h>

enum {
	WINDOW = 30000 /* what TCP is sure to have delivered when a reset discards the rest */
};

enum role {
	CALLS,
	ACCEPTS,
	INHERITS,
	ROLES,
};

struct round {
	enum role role;
	bool closes;
	bool is_killed;    /* by the reader, at any instruction, while it writes without end */
	bool is_spoken_to; /* and never reads, so that its end is a reset */
	enum ending ending;
	size_t size, piece;
	useconds_t pause;
};

static volatile size_t *accepted;

static struct round choose(uint64_t *random)
{
	struct round round = { .role = next_random(random) % ROLES,
		               .closes = next_random(random) % 2,
		               .is_killed = next_random(random) % 3 == 0,
		               .ending = next_random(random) % ENDINGS,
		               .size = random_size(random, 20),
		               .piece = 64 + random_size(random, 19),
		               .pause = (useconds_t)random_size(random, 10) - 1 };

	round.is_spoken_to = !round.is_killed && round.size < WINDOW && next_random(random) % 2;
	/* Nagle's algorithm would hold a second piece back. */
	if (round.is_spoken_to)
		round.piece = round.size;
	return round;
}

static void write_and_end(int fd, const struct round *round)
{
	while (round->is_killed || *accepted < round->size) {
		const size_t at = *accepted % LARGE,
			     left = round->is_killed ? LARGE - at : round->size - at;
		const ssize_t sent = write(fd, pattern + at, MIN(left, round->piece));

		CHECK(sent > 0);
		*accepted += (size_t)sent;
	}
	CHECK(!round->closes || close(fd) == 0);
	if (round->pause > 20)
		usleep(round->pause);
	end_by(round->ending);
}

static void live(int listener, int channel, const struct round *round)
{
	if (round->role == INHERITS && close(ends[0]) == 0)
		write_and_end(ends[1], round);
	if (round->role == CALLS)
		write_and_end(connect_to(AF_INET, address_of(listener)), round);
	const int own = listen_on_loopback(AF_INET);
	const struct sockaddr_in address = address_of(own);

	CHECK(write(channel, &address, sizeof(address)) == sizeof(address));
	write_and_end(accept(own, NULL, NULL), round);
}

static int meet(int listener, int channel, enum role role)
{
	struct sockaddr_in address;

	if (role == CALLS)
		return accept(listener, NULL, NULL);
	if (role == INHERITS)
		return close(ends[1]) ?: ends[0];
	CHECK(read(channel, &address, sizeof(address)) == sizeof(address));
	return connect_to(AF_INET, address);
}

static void read_to_end(int fd, pid_t child, const struct round *round)
{
	size_t got = 0;
	ssize_t size;

	while ((size = read(fd, copy, MIN(LARGE - got % LARGE, 1 << 16))) > 0) {
		CHECK(memcmp(copy, pattern + got % LARGE, (size_t)size) == 0);
		if (round->is_killed && got < round->size && got + (size_t)size >= round->size)
			CHECK(usleep(round->pause / 8) == 0 && kill(child, SIGKILL) == 0);
		got += (size_t)size;
	}
	CHECK(size == 0 || (round->is_spoken_to && errno == ECONNRESET));
	CHECK(waitpid(child, NULL, 0) == child);
	CHECK(round->is_killed ? got >= *accepted : got == round->size);
}

int main(int argc, char **argv)
{
	const int listener = listen_on_loopback(AF_INET);
	uint64_t random = 1;
	int channel[2];

	CHECK(argc == 2 && pipe(channel) == 0);
	accepted = mmap(NULL, sizeof(*accepted), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
	                -1, 0);
	make_pattern();
	for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
		const struct round round = choose(&random);

		*accepted = 0;
		alarm(2 * LONG / 1000);
		if (round.role == INHERITS)
			make_pair(AF_INET, ends);
		IN_CHILD(child)
			live(listener, channel[1], &round);
		const int fd = meet(listener, channel[0], round.role);

		if (round.is_spoken_to)
			send(fd, "x", 1, MSG_NOSIGNAL);
		read_to_end(fd, child, &round);
		CHECK(close(fd) == 0);
	}
	puts("every byte arrived");
	return 0;
}
