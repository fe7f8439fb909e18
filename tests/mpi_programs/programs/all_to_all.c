/* Every rank sends every other a block of its own, all at once. */

#include "check.h"

enum { BLOCK = 512 };

int main(void) {
    start(MPI_THREAD_SINGLE);
    int *out = malloc(size * BLOCK * sizeof *out), *in = calloc(size * BLOCK, sizeof *in);
    for (int at = 0; at < size * BLOCK; at++) out[at] = rank * size * BLOCK + at;
    MPI_Alltoall(out, BLOCK, MPI_INT, in, BLOCK, MPI_INT, WORLD);
    for (int at = 0; at < size * BLOCK; at++)
        CHECK(in[at] == (at / BLOCK * size + rank) * BLOCK + at % BLOCK);
    return finish();
}
