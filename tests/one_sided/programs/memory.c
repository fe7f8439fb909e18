/* Windows and MPI's own memory stay small, however many blocks, regions, bytes and origins there are. */
#include <stdlib.h>

#include "check.h"

/* A line of /proc/self/status, in KiB. */
static long kib(const char *format) {
    char line[256];
    long found = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, format, &found);
    fclose(status);
    CHECK(found >= 0);
    return found;
}

/* The most memory so far, less the connections' rings, which have one size whatever they carry. */
static long private_peak_kib(void) { return kib("VmHWM: %ld") - kib("RssShmem: %ld"); }

/* This takes keys from the device. */
static void long_messages_still_travel(void) {
    enum { LEN = 1 << 18 };
    int *numbers = calloc(LEN, sizeof *numbers);
    numbers[5] = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, numbers, LEN, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    CHECK(numbers[5] == size);
    free(numbers);
}

/* Every other rank adds 16 MiB to rank 0's window, twice. The target holds less than one such operation. */
static void accumulates_are_not_buffered_whole(void) {
    enum { LEN = 2 << 20 };
    MPI_Win win;
    double *items = malloc(LEN * sizeof *items);
    for (int i = 0; i < LEN; i++) items[i] = 1;
    MPI_Win_create(items, rank ? 0 : LEN * sizeof *items, sizeof *items, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    long before = private_peak_kib();
    MPI_Win_fence(0, win);
    for (int round = 0; rank && round < 2; round++) {
        MPI_Accumulate(items, LEN, MPI_DOUBLE, 0, 0, LEN, MPI_DOUBLE, MPI_SUM, win);
    }
    MPI_Win_fence(0, win);
    CHECK(rank != 0 || private_peak_kib() - before < 4 << 10);
    for (int i = 0; rank == 0 && i < LEN; i++) CHECK(items[i] == 2 * size - 1);
    MPI_Win_free(&win);
    free(items);
}

/* More than soft0 has keys. */
enum { MANY = 300000 };

static void small_blocks_cost_less_than_a_page(void) {
    int count = rank ? 0 : MANY, **blocks = calloc(MANY, sizeof *blocks);
    long before = kib("VmRSS: %ld");
    for (int i = 0; i < count; i++) {
        MPI_Alloc_mem(32, MPI_INFO_NULL, &blocks[i]);
        *blocks[i] = i;
    }
    CHECK(kib("VmRSS: %ld") - before < MANY / 4);
    long_messages_still_travel();
    for (int i = 0; i < count; i++) {
        CHECK(*blocks[i] == i);
        MPI_Free_mem(blocks[i]);
    }
    free(blocks);
}

static void attached_regions_leave_keys_for_messages(void) {
    MPI_Win win;
    MPI_Aint last;
    int one = 1, *items = calloc(MANY, sizeof *items);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; rank == 0 && i < MANY; i++) MPI_Win_attach(win, &items[i], sizeof *items);
    MPI_Get_address(&items[MANY - 1], &last);
    MPI_Bcast(&last, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    long_messages_still_travel();
    MPI_Win_fence(0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, last, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(rank != 0 || items[MANY - 1] == size);
    MPI_Win_free(&win);
    free(items);
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_BASE, MPI_Free_mem(&rank));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    accumulates_are_not_buffered_whole();
    small_blocks_cost_less_than_a_page();
    attached_regions_leave_keys_for_messages();
    return finish();
}
