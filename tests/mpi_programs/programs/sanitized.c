/* For ThreadSanitizer: threads that exchange messages, and with `race`, share a variable too.
 *
 *   single | multiple | race | abort */

#include "check.h"

#include <pthread.h>
#include <unistd.h>

enum { THREADS = 2, ROUNDS = 20, LEN = 100000 };

static int races;
static volatile int unguarded;

static void *exchange(void *tag) {
    char *out = calloc(LEN, 1), *in = malloc(LEN);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2];
        int len = round % 2 ? LEN : 100;
        out[len - 1] = round;
        MPI_Irecv(in, len, MPI_CHAR, 1 - rank, (long)tag, WORLD, &requests[0]);
        MPI_Isend(out, len, MPI_CHAR, 1 - rank, (long)tag, WORLD, &requests[1]);
        /* Leaves some of the work to the library's threads. */
        usleep(round % 3 * 3000);
        MPI_Waitall(2, requests, (MPI_Status[2]){0});
        CHECK(in[len - 1] == round);
        if (races && round == ROUNDS / 2 + 4 * (long)tag)
            unguarded++;
    }
    free(out), free(in);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    int count = strcmp(argv[1], "single") == 0 ? 0 : THREADS;
    races = strcmp(argv[1], "race") == 0;
    start(count ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "abort") == 0)
        MPI_Abort(WORLD, 42);
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, exchange, (void *)i);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    exchange(NULL);
    MPI_Barrier(WORLD);
    return finish();
}
