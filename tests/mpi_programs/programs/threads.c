/* Several threads of each rank send, receive, reduce and make objects at once. */

#include "check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 60, LARGEST = 50000 };

static MPI_Comm comms[THREADS];

static void *work(void *argument) {
    int thread = (int)(long)argument, next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int *out = malloc(LARGEST * sizeof *out), *in = malloc(LARGEST * sizeof *in);
    for (int round = 0; round < ROUNDS; round++) {
        int count = round % 5 ? round : LARGEST, sum;
        MPI_Request request;
        MPI_Datatype type;
        MPI_Comm copy;
        for (int at = 0; at < count; at++) out[at] = at + round + thread + rank;
        MPI_Type_contiguous(count, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Isend(out, 1, type, next, thread, WORLD, &request);
        MPI_Type_free(&type);
        MPI_Recv(in, count, MPI_INT, MPI_ANY_SOURCE, thread, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int at = 0; at < count; at++) CHECK(in[at] == at + round + thread + previous);

        MPI_Comm_dup(comms[thread], &copy);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, copy);
        CHECK(sum == thread * size);
        MPI_Comm_free(&copy);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    start(MPI_THREAD_MULTIPLE);
    for (long at = 0; at < THREADS; at++) MPI_Comm_dup(WORLD, &comms[at]);
    for (long at = 0; at < THREADS; at++)
        CHECK(!pthread_create(&threads[at], NULL, work, (void *)at));
    for (long at = 0; at < THREADS; at++) CHECK(!pthread_join(threads[at], NULL));
    return finish();
}
