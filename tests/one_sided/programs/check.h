/* What the test programs share. */
#include <mpi.h>
#include <stdio.h>

static int rank, size;

#define CHECK(condition)                                                              \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition);    \
            MPI_Abort(MPI_COMM_WORLD, 1);                                             \
        }                                                                             \
    } while (0)

#define FAILS(class, call) CHECK(class_of(call) == (class))

static int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static int finish(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("passed on %d ranks\n", size);
    return MPI_Finalize();
}
