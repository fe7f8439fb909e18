/* Every rank exchanges short and long messages with every other. While they are all connected, rank 0
 * runs the command in argv[1]. */
#include "check.h"

enum { LONGEST = 100000 };

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    int *out = malloc(LONGEST * sizeof *out), *in = malloc(LONGEST * sizeof *in);
    for (int step = 1; step < size; step++)
        for (int count = 1; count <= LONGEST; count *= 10) {
            int to = (rank + step) % size, from = (rank + size - step) % size;
            for (int i = 0; i < count; i++) out[i] = i * size + rank;
            MPI_Sendrecv(out, count, MPI_INT, to, 0, in, count, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < count; i++) CHECK(in[i] == i * size + from);
        }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || (argc == 2 && system(argv[1]) == 0));
    MPI_Barrier(WORLD);
    return finish();
}
