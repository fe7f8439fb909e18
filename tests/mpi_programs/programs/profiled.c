/* Replaces MPI_Send, as a profiling library does. */

#include "check.h"

static int sends;

int MPI_Send(const void *buf, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buf, count, type, to, tag, comm);
}

int main(void) {
    int value = 7;
    start(MPI_THREAD_SINGLE);
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD);
    else MPI_Recv(memset(&value, 0, sizeof value), 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(&value, 1, MPI_INT, 1, WORLD);
    CHECK(value == 7 && sends == (rank == 0));
    return finish();
}
