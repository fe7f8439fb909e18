/* Moves more than 2^31 items between two ranks: in one message, or with the argument `all`, by a
 * broadcast, a reduction, a put and a get too. */

#include "check.h"

#define COUNT (((MPI_Count)1 << 31) + 4104)
#define EACH_MARK for (MPI_Count at = COUNT - 1; at > 0; at -= 1 << 23)

/* Rank 0's untouched pages take no memory. */
static char *data;

static char mark(MPI_Count at) { return 1 + (at >> 23) % 101; }

/* Checks that rank 1 has rank 0's marks, and wipes them. */
static void check_arrival(void) {
    if (rank == 1) EACH_MARK {
        CHECK(data[at] == mark(at) && data[at - 1] == 0);
        data[at] = 0;
    }
}

static void message(void) {
    MPI_Status status;
    MPI_Count bytes;
    int small;
    if (rank == 0) {
        MPI_Send_c(data, COUNT, MPI_BYTE, 1, 0, WORLD);
        return;
    }
    MPI_Recv_c(data, COUNT, MPI_BYTE, 0, 0, WORLD, &status);
    check_arrival();
    MPI_Get_count_c(&status, MPI_BYTE, &bytes);
    MPI_Get_count(&status, MPI_BYTE, &small);
    CHECK(bytes == COUNT && small == MPI_UNDEFINED);
}

static void add(void *input, void *inout, MPI_Count *length, MPI_Datatype *type) {
    for (MPI_Count at = 0; at < *length; at++) ((char *)inout)[at] += ((char *)input)[at];
}

static void collectives(void) {
    MPI_Op sum;
    MPI_Bcast_c(data, COUNT, MPI_BYTE, 0, WORLD);
    check_arrival();
    MPI_Op_create_c(add, 1, &sum);
    MPI_Reduce_c(rank == 1 ? MPI_IN_PLACE : data, data, COUNT, MPI_BYTE, sum, 1, WORLD);
    check_arrival();
}

static void one_sided(void) {
    MPI_Win win;
    MPI_Win_create_c(data, COUNT, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put_c(data, COUNT, MPI_BYTE, 1, 0, COUNT, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_arrival();
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Get_c(data, COUNT, MPI_BYTE, 0, 0, COUNT, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_arrival();
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    data = calloc(COUNT, 1);
    CHECK(data);
    if (rank == 0) EACH_MARK data[at] = mark(at);
    message();
    if (argc > 1 && strcmp(argv[1], "all") == 0) {
        collectives();
        one_sided();
    }
    return finish();
}
