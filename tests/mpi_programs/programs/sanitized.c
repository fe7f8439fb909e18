/* For ThreadSanitizer: threads that exchange messages, or with `race`, share a variable.
 *
 *   single | multiple | race | abort */

#include "check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 2, ROUNDS = 20, LEN = 100000 };

static volatile int unguarded;
static atomic_long turn;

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
    }
    free(out), free(in);
    return NULL;
}

static void message_self(void) {
    MPI_Request request;
    int sent = 7, received;
    MPI_Irecv(&received, 1, MPI_INT, rank, 0, WORLD, &request);
    MPI_Send(&sent, 1, MPI_INT, rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The threads take turns in a way that orders nothing, with MPI calls between their stores. None of
 * the calls waits: the sanitizer would take a wake-up through a descriptor to order them. */
static void *race(void *own_turn) {
    while (atomic_load_explicit(&turn, memory_order_relaxed) != (long)own_turn)
        usleep(1000);
    message_self();
    unguarded++;
    message_self();
    atomic_fetch_add_explicit(&turn, 1, memory_order_relaxed);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    int count = strcmp(argv[1], "single") == 0 ? 0 : THREADS;
    int races = strcmp(argv[1], "race") == 0;
    start(count ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "abort") == 0)
        MPI_Abort(WORLD, 42);
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, races ? race : exchange, (void *)i);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    if (races)
        return finish();
    exchange(NULL);
    MPI_Barrier(WORLD);
    return finish();
}
