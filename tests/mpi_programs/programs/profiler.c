/* A profiling library, which says when the program reaches MPI_Finalize through it. */

#include <mpi.h>
#include <stdio.h>

int MPI_Finalize(void) {
    puts("the profiler saw MPI_Finalize");
    return PMPI_Finalize();
}
