/* What a forked child, and a core dump, find of the memory that MPI allocates. */

#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, BLOCKS = 4 };

static char *blocks[BLOCKS];
static const size_t sizes[BLOCKS] = {100, MIB, 20 * MIB, MIB};

static void fill(char value) {
    for (int i = 0; i < BLOCKS; i++)
        memset(blocks[i], value, sizes[i]);
}

static int all_hold(char value) {
    for (int i = 0; i < BLOCKS; i++)
        if (blocks[i][0] != value || memcmp(blocks[i], blocks[i] + 1, sizes[i] - 1) != 0)
            return 0;
    return 1;
}

static int succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Once the parent has changed and freed its memory, checks its own, changes that, and forks again. */
static void be_the_child(int signal) {
    char byte;
    for (int i = 0; i < 32; i++)
        *(volatile char *)memset(malloc(MIB), 9, MIB);
    if (read(signal, &byte, 1) != 1 || !all_hold(7))
        _exit(1);
    fill(5);
    pid_t grandchild = fork();
    _exit(grandchild ? !succeeds(grandchild) : !all_hold(5));
}

/* How many bytes of shared memory a core dump would hold, and whether it would hold `address`. */
static size_t dumped(const char *address, int *holds) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[4096];
    size_t start = 0, end = 0, first, last, total = 0;
    int is_shared = 0;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%zx-%zx ", &first, &last) == 2) {
            start = first, end = last, is_shared = strstr(line, "memfd:farside") != NULL;
        } else if (strncmp(line, "VmFlags:", 8) == 0 && !strstr(line, " dd")) {
            total += is_shared ? end - start : 0;
            *holds |= start <= (size_t)address && (size_t)address < end;
        }
    }
    fclose(maps);
    return total;
}

int main(void) {
    MPI_Win window;
    int ends[2];
    char *vast;
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < BLOCKS - 1; i++)
        MPI_Alloc_mem(sizes[i], MPI_INFO_NULL, &blocks[i]);
    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, WORLD, &blocks[BLOCKS - 1], &window);
    fill(7);

    MPI_Alloc_mem(1024 * MIB, MPI_INFO_NULL, &vast);
    MPI_Free_mem(vast);
    for (int i = 0; i < BLOCKS; i++) {
        int holds = 0;
        CHECK(dumped(blocks[i] + sizes[i] - 1, &holds) < 256 * MIB && holds);
    }

    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0)
        be_the_child(ends[0]);
    fill(3);
    MPI_Free_mem(blocks[2]);
    blocks[2] = memset(malloc(sizes[2]), 3, sizes[2]);
    CHECK(write(ends[1], "", 1) == 1 && succeeds(child) && all_hold(3));

    /* Peers still reach the parent's own pages. */
    MPI_Win_fence(0, window);
    MPI_Put("\4", 1, MPI_CHAR, (rank + 1) % size, 0, 1, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(blocks[BLOCKS - 1][0] == 4);
    MPI_Win_free(&window);
    return finish();
}
