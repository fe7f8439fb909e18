/* A rank that waits for seconds sleeps: before it is connected, after, and in MPI_Finalize.
 *
 * A wait starts with polls and short sleeps, which go on for as long as the peer's threads take to
 * answer. So rank 0 stays away until rank 1 has had a quiet second, and learns of that through a
 * FIFO that the argument names. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

/* A sleeping rank's threads wake about ten times a second. */
enum { MOST_WAKE_UPS = 40, MOST_CPU_MICROSECONDS = 50000, MOST_SECONDS = 60 };

static int fifo;

/* What all threads of the process have used. */
struct usage { long wake_ups, microseconds; };

static struct usage usage(void) {
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    long seconds = used.ru_utime.tv_sec + used.ru_stime.tv_sec;
    long microseconds = used.ru_utime.tv_usec + used.ru_stime.tv_usec;
    return (struct usage){used.ru_nvcsw, 1000000 * seconds + microseconds};
}

static void *await_quiet(void *unused) {
    for (int second = 0;; second++) {
        CHECK(second < MOST_SECONDS);
        struct usage before = usage();
        sleep(1);
        struct usage after = usage();
        long wake_ups = after.wake_ups - before.wake_ups;
        long microseconds = after.microseconds - before.microseconds;
        printf("%ld wake-ups and %ld us\n", wake_ups, microseconds);
        /* The first second holds the start of the wait. */
        if (second > 0 && wake_ups <= MOST_WAKE_UPS && microseconds <= MOST_CPU_MICROSECONDS) break;
    }
    CHECK(write(fifo, "", 1) == 1);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    /* Whichever rank comes first makes it. */
    mkfifo(argv[1], 0600);
    CHECK((fifo = open(argv[1], O_RDWR)) >= 0);
    start(MPI_THREAD_FUNNELED);
    for (int round = 0; round < 3; round++) {
        pthread_t watcher;
        if (rank == 0) CHECK(read(fifo, &(char){0}, 1) == 1);
        else CHECK(pthread_create(&watcher, NULL, await_quiet, NULL) == 0);
        if (round < 2) MPI_Bcast(&(int){0}, 1, MPI_INT, 0, MPI_COMM_WORLD);
        else MPI_Finalize();
        if (rank == 1) CHECK(pthread_join(watcher, NULL) == 0);
    }
    printf("rank %d of %d passed\n", rank, size);
}
