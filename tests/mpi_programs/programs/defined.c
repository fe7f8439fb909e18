/* For valgrind: what arrives in fresh memory counts as initialised. */

#include "check.h"

#include <valgrind/memcheck.h>

enum { LEN = 1 << 20 };

int main(void) {
    start(MPI_THREAD_SINGLE);
    char *out = memset(malloc(LEN * size), 1, LEN * size);
    for (int round = 0; round < 2; round++) {
        char *in = malloc(LEN * size);
        MPI_Alltoall(out, LEN, MPI_BYTE, in, LEN, MPI_BYTE, WORLD);
        CHECK(RUNNING_ON_VALGRIND && !VALGRIND_CHECK_MEM_IS_DEFINED(in, LEN * size));
        CHECK(memcmp(in, out, LEN * size) == 0);
        free(in);
    }
    return finish();
}
