/* Active messages through the C face. */
#include <farside_am.h>

#include "check.h"

enum { LEN = 50000 };

static int on_sum, replies, numbers[2 * LEN];
static long total;

static void add_up(const void *payload, MPI_Aint bytes, int source, void *state) {
    const int *items = payload;
    long sum = 0;
    for (size_t i = 0; i < bytes / sizeof(int); i++) sum += items[i];
    CHECK(state == numbers && source >= 0 && source < size);
    CHECK(MPIX_Am_reply(&sum, 1, MPI_LONG, on_sum) == MPI_SUCCESS);
    FAILS(MPI_ERR_OTHER, MPIX_Am_reply(&sum, 1, MPI_LONG, on_sum));
}

static void collect(const void *payload, MPI_Aint bytes, int source, void *state) {
    CHECK(bytes == sizeof(long) && source < size);
    FAILS(MPI_ERR_ARG, MPIX_Am_reply(NULL, 0, MPI_BYTE, on_sum));
    *(long *)state += *(const long *)payload;
    replies++;
}

int main(void) {
    MPIX_Am am;
    MPI_Datatype evens;
    int on_numbers;
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2 * LEN; i++) numbers[i] = i;
    MPI_Type_vector(LEN, 1, 2, MPI_INT, &evens);
    MPI_Type_commit(&evens);
    MPIX_Am_create(MPI_COMM_WORLD, &am);
    MPIX_Am_register(am, collect, &total, &on_sum);
    MPIX_Am_register(am, add_up, numbers, &on_numbers);

    for (int to = 0; to < size; to++) MPIX_Am_send(numbers, 5, MPI_INT, to, on_numbers, am);
    MPIX_Am_wait(&replies, size, am);
    CHECK(total == 10L * size);
    MPIX_Am_send(numbers, 1, evens, (rank + 1) % size, on_numbers, am);
    MPIX_Am_flush(am);
    CHECK(replies == size + 1 && total == 10L * size + (long)LEN * (LEN - 1));

    FAILS(MPI_ERR_ARG, MPIX_Am_send(numbers, 1, MPI_INT, 0, 2, am));
    FAILS(MPI_ERR_RANK, MPIX_Am_send(numbers, 1, MPI_INT, size, on_sum, am));
    FAILS(MPI_ERR_OTHER, MPIX_Am_reply(numbers, 1, MPI_INT, on_sum));
    CHECK(MPIX_Am_poll(am) == MPI_SUCCESS && MPIX_Am_fence(am) == MPI_SUCCESS);
    CHECK(MPIX_Am_free(&am) == MPI_SUCCESS && am == MPIX_AM_NULL);
    return finish();
}
