/* One of the programs of a job. Its one argument is the MPI_APPNUM that it should have. */

#include "check.h"

int main(int argc, char **argv) {
    int *part, found, sum;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &part, &found);
    CHECK(argc == 2 && found && *part == atoi(argv[1]) && *part == (rank > 0));
    MPI_Allreduce(part, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == size - 1);
    return finish();
}
