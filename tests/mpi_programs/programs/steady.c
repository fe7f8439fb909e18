/* A ping-pong that counts the application thread's allocations, between two calls of getppid that
 * mark it in a trace of system calls.
 *
 * A rank that waits long in MPI gives its core away, so the ranks wait for their turns outside MPI,
 * on a word in the file that the argument names. The counts then hold on a busy machine too. */

#include "check.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <unistd.h>

enum { WARM_UP = 2000, TRIPS = 10000 };

static _Thread_local long allocations;
static atomic_int *turn;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }
int posix_memalign(void **result, size_t alignment, size_t bytes) {
    return allocations++, !(*result = __libc_memalign(alignment, bytes));
}

static void await_turn(int wanted) {
    for (long spins = 0; *turn != wanted; spins++)
        if (spins > 200000) select(0, NULL, NULL, NULL, &(struct timeval){.tv_usec = 1});
}

/* Takes message `number` from the peer and sends the next, by blocking calls or by requests. */
static void hit(int number, int blocking) {
    MPI_Request requests[2];
    int got = -1, next = number + 1, from = number ? 1 - rank : MPI_PROC_NULL;
    if (!blocking) MPI_Irecv(&got, 1, MPI_INT, from, 0, WORLD, &requests[0]);
    await_turn(number);
    if (blocking) {
        MPI_Recv(&got, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&next, 1, MPI_INT, 1 - rank, 0, WORLD);
    } else {
        MPI_Isend(&next, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    CHECK(got == number || number == 0);
    *turn = next;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    CHECK(turn != MAP_FAILED);
    start(MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD);
    CHECK(allocations > 0);
    for (int trip = 0; trip < WARM_UP + TRIPS; trip++) {
        if (trip == WARM_UP) allocations = 0, getppid();
        hit(2 * trip + rank, trip / 100 % 2);
    }
    long counted = allocations;
    getppid();
    if (rank == 0) MPI_Recv(&(int){0}, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    printf("%ld allocations in %d round trips\n", counted, TRIPS);
    return finish();
}
