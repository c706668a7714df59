/*
 * mpi_load allreduce: microseconds for an allreduce of one word.
 * mpi_load exchange: MiB/s of 1 MiB messages to and fro between two ranks.
 *
 * Results are checked, and the first tenth of the rounds is not timed.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	ALLREDUCES = 1000,
	EXCHANGES = 2000,
	WORDS = (1 << 20) / sizeof(int64_t),
};

static int rank, size;

static void expect(int64_t found, int64_t wanted)
{
	if (found != wanted)
		MPI_Abort(MPI_COMM_WORLD, 1);
}

static void allreduce(int round)
{
	const int64_t own = rank + round;
	int64_t sum;

	MPI_Allreduce(&own, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	expect(sum, (int64_t)size * (size - 1) / 2 + (int64_t)round * size);
}

static void exchange(int round)
{
	static int64_t *out, *in;

	if (!out) {
		out = calloc(WORDS, sizeof(*out));
		in = calloc(WORDS, sizeof(*in));
	}
	out[0] = out[WORDS - 1] = round;
	for (int sender = 0; sender < 2; sender++)
		if (rank == sender)
			MPI_Send(out, WORDS, MPI_INT64_T, !rank, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(in, WORDS, MPI_INT64_T, !rank, 0, MPI_COMM_WORLD,
			         MPI_STATUS_IGNORE);
	expect(in[0], round);
	expect(in[WORDS - 1], round);
}

static double seconds_a_round(void (*run)(int round), int rounds)
{
	for (int round = 0; round < rounds / 10; round++)
		run(round);
	const double start = MPI_Wtime();

	for (int round = 0; round < rounds; round++)
		run(round);
	return (MPI_Wtime() - start) / rounds;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	const double figure = argc > 1 && strcmp(argv[1], "exchange") == 0
	                              ? 2 / seconds_a_round(exchange, EXCHANGES)
	                              : 1e6 * seconds_a_round(allreduce, ALLREDUCES);

	if (rank == 0)
		printf("figure %f\n", figure);
	MPI_Finalize();
	return 0;
}
