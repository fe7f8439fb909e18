/* Cancels so many operations with one envelope, newest first, that a search for each would never end. */
#include "check.h"

enum { COUNT = 400000 };
static MPI_Request requests[COUNT];

static void cancel_all(void) {
    for (int i = COUNT; i--;) MPI_Cancel(&requests[i]);
    for (int i = 0; i < COUNT; i++) {
        MPI_Status status;
        int is_cancelled;
        MPI_Wait(&requests[i], &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
}

int main(void) {
    int word = 0;
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT; i++) MPI_Irecv(&word, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, &requests[i]);
    cancel_all();
    /* Rank 0 sends to itself, and rank 1 to rank 0. */
    for (int i = 0; i < COUNT; i++) MPI_Issend(&word, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, &requests[i]);
    cancel_all();
    MPI_Barrier(MPI_COMM_WORLD);
    return finish();
}
