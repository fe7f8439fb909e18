/* Rank 0's first message reaches rank 1 late in its life: when it has computed for as many seconds
 * as the argument says, or with "finalizing" when it is in MPI_Finalize. */

#include "check.h"

#include <unistd.h>

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && size == 2);
    int is_finalizing = strcmp(argv[1], "finalizing") == 0, word = rank == 0 ? 7 : 0;
    if (rank == 0) {
        if (is_finalizing) usleep(300000);
        MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
    } else if (!is_finalizing) {
        sleep((unsigned)atoi(argv[1]));
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(word == 7);
    }
    return finish();
}
