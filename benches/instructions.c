/* Makes CALLS each of the small operations on rank 0, none of which has to wait, for callgrind to count.
 * Setting up uses other calls, so that the counts are of these alone. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { CALLS = 2000, WARM_UP = 200 };
#define WORLD MPI_COMM_WORLD

int main(int argc, char **argv) {
    int rank;
    long word = 0, *base;
    MPI_Win win;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 20; i++) MPI_Barrier(WORLD);
    if (rank == 0) {
        for (int i = 0; i < WARM_UP; i++) MPI_Send(&word, 1, MPI_LONG, 1, 0, WORLD);
        CALLGRIND_ZERO_STATS;
        for (int i = 0; i < CALLS; i++) MPI_Send(&word, 1, MPI_LONG, 1, 0, WORLD);
        sleep(1);
        for (int i = 0; i < CALLS; i++) MPI_Recv(&word, 1, MPI_LONG, 1, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < CALLS; i++) {
            MPI_Put(&word, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
            MPI_Win_flush(1, win);
        }
        printf("calls %d each\n", CALLS);
    } else {
        /* It polls, since valgrind's pauses would put a waiter to sleep, and a send would have to wake it. */
        for (int i = 0; i < WARM_UP + CALLS; i++) {
            MPI_Request request;
            MPI_Irecv(&word, 1, MPI_LONG, 0, 0, WORLD, &request);
            for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        for (int i = 0; i < CALLS; i++) MPI_Send(&word, 1, MPI_LONG, 0, 0, WORLD);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Finalize();
}
