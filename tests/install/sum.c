/* Adds up the ranks' numbers, and names the library that did it. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, sum, length;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Get_library_version(library, &length);
    if (rank == 0)
        printf("sum %d by %s\n", sum, library);
    return MPI_Finalize();
}
