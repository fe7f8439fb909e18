/* What the test programs share. A failed check names its line and ends the job. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static int rank, size;

/* Starts MPI, and checks that it is Farside's. */
static inline void start(int threads) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int provided, length;
    MPI_Init_thread(NULL, NULL, threads, &provided);
    MPI_Get_library_version(version, &length);
    CHECK(provided == threads && strncmp(version, "Farside", 7) == 0);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}

static inline int finish(void) {
    MPI_Finalize();
    printf("rank %d of %d passed\n", rank, size);
    return 0;
}
