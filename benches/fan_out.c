/* Rank 0 sends 8 bytes to every other rank and waits for every answer. Prints "name value unit"
 * lines: the time of one such round, and rank 0's CPU time in it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MESSAGES = 20000, WARM_UP = 20 };

static double seconds(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int peers = ranks - 1;
    MPI_Request *requests = calloc(2 * ranks, sizeof *requests);
    long *answers = calloc(ranks, sizeof *answers);
    if (peers < 1 || !requests || !answers) MPI_Abort(MPI_COMM_WORLD, 2);

    long rounds = MESSAGES / peers;
    double wall = 0, cpu = 0;
    for (long round = -WARM_UP; round < rounds; round++) {
        if (round == 0) { wall = seconds(CLOCK_MONOTONIC); cpu = seconds(CLOCK_PROCESS_CPUTIME_ID); }
        if (rank != 0) {
            MPI_Recv(answers, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(answers, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
            continue;
        }
        for (int i = 0; i < peers; i++) {
            MPI_Irecv(&answers[i], 1, MPI_LONG, i + 1, 0, MPI_COMM_WORLD, &requests[2 * i]);
            MPI_Isend(&round, 1, MPI_LONG, i + 1, 0, MPI_COMM_WORLD, &requests[2 * i + 1]);
        }
        MPI_Waitall(2 * peers, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < peers; i++)
            if (answers[i] != round) MPI_Abort(MPI_COMM_WORLD, 3);
    }
    if (rank == 0) {
        printf("round_with_%d %.3f us\n", peers, (seconds(CLOCK_MONOTONIC) - wall) / rounds * 1e6);
        printf("cpu_with_%d %.3f us\n", peers, (seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / rounds * 1e6);
    }
    MPI_Finalize();
}
