/* Point-to-point, collective and one-sided MPI calls, each with its result checked. */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	WORDS_MAX = 1 << 17,
	ADDITIONS = 10,
};

/* Between nodes, MPICH 5.0.2 over UCX may never complete such a receive, on TCP too. */
#ifdef MPICH
#define WILD_SOURCE(rank) (rank)
#else
#define WILD_SOURCE(rank) MPI_ANY_SOURCE
#endif

/* Inline, eager in one packet and in several, and by rendezvous. */
static const int COUNTS[] = { 1, 100, 3000, WORDS_MAX };

struct job {
	int rank, size, left, right;
	int64_t *out, *in;
};

static int64_t word_of(int rank, int index)
{
	return (int64_t)(rank + 1) * 1000003 + index;
}

static void expect(const char *call, int64_t found, int64_t wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "%s gave %lld, not %lld\n", call, (long long)found, (long long)wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Also wipes them, so that the next call cannot pass on this one's data. */
static void expect_words(const char *call, int64_t *words, int count, int rank, int first)
{
	for (int i = 0; i < count; i++) {
		expect(call, words[i], word_of(rank, first + i));
		words[i] = 0;
	}
}

static void point_to_point(const struct job *job, int count)
{
	MPI_Request requests[2];

	MPI_Sendrecv(job->out, count, MPI_INT64_T, job->right, 0, job->in, count, MPI_INT64_T,
	             job->left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	expect_words("MPI_Sendrecv", job->in, count, job->left, 0);
	MPI_Issend(job->out, count, MPI_INT64_T, job->left, 1, MPI_COMM_WORLD, &requests[0]);
	MPI_Irecv(job->in, count, MPI_INT64_T, WILD_SOURCE(job->right), 1, MPI_COMM_WORLD,
	          &requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	expect_words("MPI_Issend", job->in, count, job->right, 0);
}

static void collectives(const struct job *job, int count)
{
	const int share = count / job->size;

	MPI_Bcast(job->rank ? job->in : job->out, count, MPI_INT64_T, 0, MPI_COMM_WORLD);
	if (job->rank)
		expect_words("MPI_Bcast", job->in, count, 0, 0);
	MPI_Allreduce(job->out, job->in, count, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
	expect_words("MPI_Allreduce", job->in, count, job->size - 1, 0);
	MPI_Alltoall(job->out, share, MPI_INT64_T, job->in, share, MPI_INT64_T, MPI_COMM_WORLD);
	for (int rank = 0; rank < job->size; rank++)
		expect_words("MPI_Alltoall", job->in + (ptrdiff_t)rank * share, share, rank,
		             job->rank * share);
}

static void put_and_get(const struct job *job, MPI_Win window, int64_t *exposed, int count)
{
	MPI_Win_fence(0, window);
	MPI_Put(job->out, count, MPI_INT64_T, job->right, 0, count, MPI_INT64_T, window);
	MPI_Win_fence(0, window);
	MPI_Get(job->in, count, MPI_INT64_T, job->right, 0, count, MPI_INT64_T, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	expect_words("MPI_Put", exposed, count, job->left, 0);
	expect_words("MPI_Get", job->in, count, job->rank, 0);
}

static void count_together(const struct job *job, MPI_Win window, const int64_t *exposed)
{
	const int64_t one = 1, total = (int64_t)job->size * ADDITIONS;
	int64_t ticket, tickets = 0;

	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < ADDITIONS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		tickets += ticket;
	}
	MPI_Win_unlock(0, window);
	MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	expect("MPI_Fetch_and_op", tickets, total * (total - 1) / 2);
	expect("the counter", exposed[0], job->rank ? 0 : total);
}

int main(int argc, char **argv)
{
	static int64_t out[WORDS_MAX], in[WORDS_MAX], exposed[WORDS_MAX];
	struct job job = { .out = out, .in = in };
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.size);
	job.right = (job.rank + 1) % job.size;
	job.left = (job.rank + job.size - 1) % job.size;
	for (int i = 0; i < WORDS_MAX; i++)
		out[i] = word_of(job.rank, i);
	MPI_Win_create(exposed, sizeof(exposed), sizeof(*exposed), MPI_INFO_NULL, MPI_COMM_WORLD,
	               &window);
	for (size_t i = 0; i < sizeof(COUNTS) / sizeof(*COUNTS); i++) {
		point_to_point(&job, COUNTS[i]);
		collectives(&job, COUNTS[i]);
		put_and_get(&job, window, exposed, COUNTS[i]);
	}
	count_together(&job, window, exposed);
	MPI_Win_free(&window);
	printf("rank %d of %d is right\n", job.rank, job.size);
	return MPI_Finalize();
}
