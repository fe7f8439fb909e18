/* Long messages from rank 0 to rank 1, whose memory is registered with the card.
 *
 * "loop" sends one buffer 100 times. "changes" gives a buffer new pages at the same address in every
 * way, once its registration is kept; a card would go on sending the old ones. "limit" sends and
 * exposes almost as much as 8 MiB of locked memory holds. */

#define _GNU_SOURCE
#include "check.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, LEN = 256 << 10, NEARLY_ALL = 7900000 };

/* Each rank fills its buffer anew, and rank 1 must then find rank 0's bytes in its own. */
static void pass(char *buffer, int len) {
    static char mark;
    mark = mark % 100 + 1;
    memset(buffer, rank ? 0 : mark, len);
    if (rank == 0) MPI_Send(buffer, len, MPI_CHAR, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(buffer, len, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = len - 1; at >= 0; at -= 1000) CHECK(buffer[at] == mark);
}

static void pass_until_kept(char *buffer) {
    for (int round = 0; round < 4; round++) pass(buffer, LEN);
}

static char *map(void *at, int len, int flags) {
    char *got = mmap(at, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    CHECK(got != MAP_FAILED);
    return got;
}

static void *replace(void *buffer) {
    CHECK(munmap(buffer, LEN) == 0);
    return map(buffer, LEN, MAP_FIXED_NOREPLACE);
}

static void change_mappings(void) {
    char *buffer = map(NULL, LEN, 0), *elsewhere = map(NULL, LEN, 0);
    pthread_t thread;
    pass_until_kept(buffer);
    pass_until_kept(replace(buffer));
    CHECK(madvise(buffer + LEN / 2, LEN / 2, MADV_DONTNEED) == 0);
    pass_until_kept(buffer);
    CHECK(mremap(buffer, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    pass_until_kept(map(buffer, LEN, MAP_FIXED_NOREPLACE));
    CHECK(pthread_create(&thread, NULL, replace, buffer) == 0 && pthread_join(thread, NULL) == 0);
    pass_until_kept(buffer);

    /* The parent writes while a child shares its pages, and then the child replaces its own. */
    int gate[2], status;
    CHECK(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) _exit(read(gate[0], &status, 1) != 1 || !buffer[0] || !replace(buffer));
    pass_until_kept(buffer);
    CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    pass_until_kept(replace(buffer));
}

/* `free` gives pages back by munmap above the threshold, and below it by brk. */
static void change_heap(int threshold) {
    CHECK(mallopt(M_MMAP_THRESHOLD, threshold) && mallopt(M_TRIM_THRESHOLD, 0));
    for (int round = 0; round < 3; round++) {
        char *block = malloc(4 * MIB), *top = sbrk(0);
        pass_until_kept(block + 3 * MIB);
        free(block);
        if (threshold > 4 * MIB && (char *)sbrk(0) < top) printf("the heap shrank\n");
    }
}

static void approach_limit(void) {
    char *buffer = malloc(NEARLY_ALL);
    pass(buffer, NEARLY_ALL);
    for (int part = 0; part < 14; part++) pass(buffer + part / 2 * MIB, MIB);

    MPI_Win window;
    MPI_Win_create(buffer, NEARLY_ALL, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put("put", 4, MPI_CHAR, 1 - rank, NEARLY_ALL - 4, 4, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(strcmp(buffer + NEARLY_ALL - 4, "put") == 0);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start(MPI_THREAD_FUNNELED);
    if (strcmp(argv[1], "loop") == 0) {
        char *buffer = malloc(MIB);
        for (int round = 0; round < 100; round++) pass(buffer, MIB);
    } else if (strcmp(argv[1], "changes") == 0) {
        change_mappings();
        change_heap(MIB);
        change_heap(8 * MIB);
    } else {
        approach_limit();
    }
    return finish();
}
