/* What a large job costs its slowest and largest rank: start-up, an all-to-all, and memory.
 *
 *     mpicc -O2 benches/scale.c -o scale && time farside mpirun -n 64 ./scale
 *
 * Prints "name value unit" lines. `time` adds the launcher's start and MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 1024 };

/* The value in MiB of a "Name: 123 kB" line of a file. */
static double mebibytes(const char *path, const char *name) {
    char line[256];
    double kibibytes = -1;
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0) kibibytes = atof(line + strlen(name));
    if (kibibytes < 0) {
        fprintf(stderr, "scale: no %s in %s\n", name, path);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    fclose(file);
    return kibibytes / 1024;
}

int main(int argc, char **argv) {
    int rank, size;
    double start = MPI_Wtime();
    MPI_Init(&argc, &argv);
    double started = MPI_Wtime();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    /* The v form has no logarithmic algorithm, so every pair of ranks connects. */
    int *out = calloc(size, BLOCK * sizeof(int)), *in = calloc(size, BLOCK * sizeof(int));
    int *counts = calloc(size, sizeof(int)), *offsets = calloc(size, sizeof(int));
    for (int peer = 0; peer < size; peer++) counts[peer] = BLOCK, offsets[peer] = peer * BLOCK;
    for (int at = 0; at < size * BLOCK; at++) out[at] = rank * size + at / BLOCK;
    MPI_Alltoallv(out, counts, offsets, MPI_INT, in, counts, offsets, MPI_INT, MPI_COMM_WORLD);
    double exchanged = MPI_Wtime();
    for (int at = 0; at < size * BLOCK; at++)
        if (in[at] != at / BLOCK * size + rank) MPI_Abort(MPI_COMM_WORLD, 2);

    /* The resident size counts a shared page in every rank; the proportional size divides it. */
    MPI_Barrier(MPI_COMM_WORLD);
    double mine[] = {started - start, exchanged - started, mebibytes("/proc/self/status", "VmHWM:"),
                     mebibytes("/proc/self/smaps_rollup", "Pss:")};
    double most[4];
    MPI_Reduce(mine, most, 4, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("init %.3f s\nall_to_all %.3f s\npeak_resident %.1f MiB\nproportional %.1f MiB\n",
               most[0], most[1], most[2], most[3]);
    MPI_Finalize();
    return 0;
}
