/* MPI in a process that is short of something. Each rank passes data to the next.
 *
 *   file MIB | memory MIB    limits the size of files, or the address space
 *   streams                  closes the standard streams
 *   descriptors RANK COUNT   that rank has only so many left before it first communicates */

#include "check.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MIB = 1 << 20, LEN = 40 * MIB, MOST_DESCRIPTORS = 256 };

static void limit(int resource, rlim_t most) {
    CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
}

static void leave_descriptors(int count) {
    /* The library's threads may take descriptors meanwhile, so these need not be consecutive. */
    int opened[MOST_DESCRIPTORS], taken = 0;
    limit(RLIMIT_NOFILE, MOST_DESCRIPTORS);
    while ((opened[taken] = open("/dev/null", O_RDONLY)) >= 0)
        taken++;
    while (count--)
        close(opened[--taken]);
}

static void pass_data(void) {
    MPI_Win window;
    char *memory;
    int before = (rank + size - 1) % size;
    MPI_Win_allocate(LEN, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    memory[0] = rank + 1;
    MPI_Win_fence(0, window);
    MPI_Put(memory, 1, MPI_CHAR, (rank + 1) % size, LEN - 1, 1, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(memory[LEN - 1] == before + 1);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int output = fcntl(1, F_DUPFD, 3), closes = strcmp(argv[1], "streams") == 0;
    if (strcmp(argv[1], "file") == 0)
        limit(RLIMIT_FSIZE, (rlim_t)atoi(argv[2]) * MIB);
    if (strcmp(argv[1], "memory") == 0)
        limit(RLIMIT_AS, (rlim_t)atoi(argv[2]) * MIB);
    for (int stream = 0; closes && stream < 3; stream++)
        close(stream);
    start(MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "descriptors") == 0) {
        if (rank == atoi(argv[2]))
            leave_descriptors(atoi(argv[3]));
        else
            usleep(200000);
        int word = 7;
        if (rank == 0)
            MPI_Ssend(&word, 1, MPI_INT, 1, 0, WORLD);
        else
            MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        return finish();
    }
    pass_data();
    for (int stream = 0; closes && stream < 3; stream++)
        CHECK(fcntl(stream, F_GETFD) == -1);
    dup2(output, 1);
    return finish();
}
