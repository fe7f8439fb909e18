/* Point-to-point, collective and one-sided MPI, with every byte checked. For any MPI library. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1 << 19 };

static int rank, size;

static void check(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "rank %d: wrong %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void fill(int *values, int count, int owner)
{
    for (int index = 0; index < count; index++)
        values[index] = index * 31 + count + owner;
}

static void expect(const int *values, int count, int owner, const char *what)
{
    for (int index = 0; index < count; index++)
        check(values[index] == index * 31 + count + owner, what);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int *own = calloc(MOST, sizeof *own), *other = calloc(MOST, sizeof *other);

    for (int count = 1; count <= MOST; count *= 2) {
        fill(own, count, rank);
        MPI_Sendrecv(own, count, MPI_INT, next, 0, other, count, MPI_INT, previous, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        expect(other, count, previous, "message");
    }

    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check(sum == size * (size - 1) / 2, "sum");

    MPI_Win window;
    MPI_Win_create(own, MOST * sizeof *own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Get(other, MOST, MPI_INT, next, 0, MOST, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect(other, MOST, next, "get");
    fill(other, 1000, rank);
    MPI_Put(other, 1000, MPI_INT, next, 0, 1000, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect(own, 1000, previous, "put");
    MPI_Win_free(&window);

    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(library, &sum);
    printf("rank %d of %d is right on %.20s\n", rank, size, library);
    return MPI_Finalize();
}
