/* A rank that waits for seconds sleeps: before it is connected, after, and in MPI_Finalize. */
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

/* Connecting and the first short sleeps take up to about 100. Each further second takes a few. */
enum { SECONDS = 2, MOST_WAKE_UPS = 250 };

/* Of every thread of the process. */
static long wake_ups(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    for (int round = 0; round < 3; round++) {
        long before = wake_ups();
        if (rank == 0) sleep(SECONDS);
        if (round < 2) MPI_Bcast(&(int){0}, 1, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Finalize();
        long count = wake_ups() - before;
        if (rank == 1 && count > MOST_WAKE_UPS) return printf("%ld wake-ups in round %d\n", count, round), 1;
    }
    printf("rank %d of %d passed\n", rank, size);
}
