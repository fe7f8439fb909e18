/* Prints lines in each of C's ways, flushes none, and then loses rank 1 to SIGKILL. */

#include "check.h"

#include <signal.h>
#include <unistd.h>

int main(int argc, char **argv) {
    printf("before MPI_Init\n");
    if (argc > 1) fflush(stdout);
    start(MPI_THREAD_SINGLE);
    puts("by puts");
    if (rank == 0) printf("by printf from rank %d\n", rank);
    MPI_Barrier(WORLD);
    if (rank == 1) raise(SIGKILL);
    pause();
}
