/* The share of a core that a connected rank uses while it sleeps, as a "name value unit" line. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS = 2 };

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    sleep(1);
    clock_t start = clock();
    sleep(SECONDS);
    double used = (double)(clock() - start) / CLOCKS_PER_SEC;
    if (rank == 0) printf("idle_cpu %.4f %%\n", 100 * used / SECONDS);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
