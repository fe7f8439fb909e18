/* What applications do, for every MPI library: two ranks, plain MPI-3 calls, "name value us" lines.
 * Both ranks write their data afresh before each step, outside the time, as a program would have
 * computed it. Each figure is a median of ROUNDS, on the slower rank. Arguments choose the figures
 * whose names contain one of them. */
#include <mpi.h>
#include <stdio.h>

#include "measure.h"

enum { KIB = 1 << 10, MIB = 1 << 20, ROOM = 8 * MIB, ROUNDS = 5 };
#define WORLD MPI_COMM_WORLD
#define ROUND_SECONDS 0.008

static int rank, peer;
static long turn;
static double *out, *in;
static MPI_Datatype type;
static MPI_Win win;

/* Messages */

static void exchange_of(int count, MPI_Datatype element) {
    MPI_Request requests[2];
    MPI_Irecv(in, count, element, peer, 0, WORLD, &requests[0]);
    MPI_Isend(out, count, element, peer, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void exchange(int n) { exchange_of(n, MPI_DOUBLE); }
static void exchange_typed(int n) { exchange_of(1, type); }

static void sendrecv(int n) {
    MPI_Sendrecv(out, n, MPI_DOUBLE, peer, 0, in, n, MPI_DOUBLE, peer, 0, WORLD, MPI_STATUS_IGNORE);
}

/* A message of unknown source and length goes each way. */
static void probe_ssend(int n) {
    for (int sender = 0; sender < 2; sender++) {
        MPI_Status status;
        int count;
        if (rank == sender) {
            MPI_Ssend(out, n, MPI_DOUBLE, peer, 1, WORLD);
            continue;
        }
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Get_count(&status, MPI_DOUBLE, &count);
        MPI_Recv(in, count, MPI_DOUBLE, status.MPI_SOURCE, status.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
    }
}

static void iprobe(int n) {
    MPI_Request request;
    MPI_Isend(out, n, MPI_DOUBLE, peer, 2, WORLD, &request);
    for (int found = 0; !found;) MPI_Iprobe(MPI_ANY_SOURCE, 2, WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Recv(in, n, MPI_DOUBLE, peer, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Collectives. The root alternates, so that no rank runs ahead. */

static void barrier(int n) { MPI_Barrier(WORLD); }
static void bcast(int n) { MPI_Bcast(turn % 2 == rank ? out : in, n, MPI_DOUBLE, turn % 2, WORLD); }
static void reduce(int n) { MPI_Reduce(out, in, n, MPI_DOUBLE, MPI_SUM, turn % 2, WORLD); }
static void allreduce(int n) { MPI_Allreduce(out, in, n, MPI_DOUBLE, MPI_SUM, WORLD); }
static void allgather(int n) { MPI_Allgather(out, n, MPI_DOUBLE, in, n, MPI_DOUBLE, WORLD); }
static void alltoall(int n) { MPI_Alltoall(out, n / 2, MPI_DOUBLE, in, n / 2, MPI_DOUBLE, WORLD); }

/* With one root, the rank that sends can run ahead. */
static void bcast_from_0(int n) { MPI_Bcast(out, n, MPI_DOUBLE, 0, WORLD); }
static void reduce_to_0(int n) { MPI_Reduce(out, in, n, MPI_DOUBLE, MPI_SUM, 0, WORLD); }

static void ibarrier(int n) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void iallreduce(int n) {
    MPI_Request request;
    MPI_Iallreduce(out, in, n, MPI_DOUBLE, MPI_MAX, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Making objects, and freeing them */

static void comm_dup(int n) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_free(&comm);
}

static void comm_split(int n) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, peer, &comm);
    MPI_Comm_free(&comm);
}

static void create_window(int n) { MPI_Win_create(in, 8 * n, 8, MPI_INFO_NULL, WORLD, &win); }

static void allocate_window(int n) {
    void *base;
    MPI_Win_allocate(8 * n, 8, MPI_INFO_NULL, WORLD, &base, &win);
}

static void win_create(int n) { create_window(n); MPI_Win_free(&win); }
static void win_allocate(int n) { allocate_window(n); MPI_Win_free(&win); }

/* One-sided operations, each way at once */

static void fetch_and_op(int n) {
    MPI_Fetch_and_op(&turn, in, MPI_LONG, peer, 0, MPI_SUM, win);
    MPI_Win_flush(peer, win);
}

static void compare_and_swap(int n) {
    long next = turn + 1;
    MPI_Compare_and_swap(&next, &turn, in, MPI_LONG, peer, 0, win);
    MPI_Win_flush(peer, win);
}

static void accumulate(int n) {
    MPI_Accumulate(out, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, MPI_SUM, win);
    MPI_Win_flush(peer, win);
}

static void get(int n) {
    MPI_Get(in, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, win);
    MPI_Win_flush(peer, win);
}

static void put_fence(int n) {
    MPI_Put(out, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, win);
    MPI_Win_fence(0, win);
}

static void lock_put(int n) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, win);
    MPI_Put(out, n, MPI_DOUBLE, peer, 0, n, MPI_DOUBLE, win);
    MPI_Win_unlock(peer, win);
}

/* What a step needs around it: a datatype for its `n` doubles, or a window */

static void use_column(int n) { MPI_Type_vector(n, 1, 4, MPI_DOUBLE, &type); }
static void use_blocks(int n) { MPI_Type_vector(n / 12, 12, 48, MPI_DOUBLE, &type); }
static void use_rows(int n) { MPI_Type_vector(n / 256, 256, 512, MPI_DOUBLE, &type); }

static void use_indexed(int n) {
    int *lengths = malloc(n * sizeof(int)), *starts = malloc(n * sizeof(int)), blocks = 0;
    for (int taken = 0; taken < n; taken += lengths[blocks++]) {
        starts[blocks] = 3 * taken + blocks % 2;
        lengths[blocks] = 1 + blocks * 7 % 5;
    }
    MPI_Type_indexed(blocks, lengths, starts, MPI_DOUBLE, &type);
    free(lengths);
    free(starts);
}

static void use_locked(int n) { allocate_window(n); MPI_Win_lock_all(0, win); }
static void use_fenced(int n) { allocate_window(n); MPI_Win_fence(0, win); }
static void use_fenced_malloc(int n) { create_window(n); MPI_Win_fence(0, win); }

static const struct pattern {
    const char *name;
    void (*step)(int doubles), (*use)(int doubles);
    int bytes[6];
} PATTERNS[] = {
    {"exchange", exchange, NULL, {104, 3 * KIB, 24 * KIB, 120 * KIB, 400 * KIB, 3 * MIB}},
    {"sendrecv", sendrecv, NULL, {800, 48 * KIB}},
    {"type_column", exchange_typed, use_column, {2 * KIB, 160 * KIB}},
    {"type_blocks", exchange_typed, use_blocks, {48 * KIB}},
    {"type_rows", exchange_typed, use_rows, {MIB}},
    {"type_indexed", exchange_typed, use_indexed, {20 * KIB}},
    {"probe_ssend", probe_ssend, NULL, {200}},
    {"iprobe", iprobe, NULL, {KIB}},
    {"coll_barrier", barrier, NULL, {8}},
    {"coll_ibarrier", ibarrier, NULL, {8}},
    {"coll_bcast", bcast, NULL, {24, 20 * KIB, MIB}},
    {"coll_bcast_from_0", bcast_from_0, NULL, {256 * KIB}},
    {"coll_reduce", reduce, NULL, {24, 20 * KIB, MIB}},
    {"coll_reduce_to_0", reduce_to_0, NULL, {256 * KIB}},
    {"coll_allreduce", allreduce, NULL, {48, 2 * KIB, 96 * KIB, 2 * MIB}},
    {"coll_iallreduce", iallreduce, NULL, {16, 16 * KIB}},
    {"coll_allgather", allgather, NULL, {16, 10 * KIB, 600 * KIB}},
    {"coll_alltoall", alltoall, NULL, {64, 24 * KIB, MIB}},
    {"comm_dup", comm_dup, NULL, {8}},
    {"comm_split", comm_split, NULL, {8}},
    {"rma_win_create", win_create, NULL, {64 * KIB}},
    {"rma_win_allocate", win_allocate, NULL, {64 * KIB}},
    {"rma_fetch_and_op", fetch_and_op, use_locked, {8}},
    {"rma_compare_and_swap", compare_and_swap, use_locked, {8}},
    {"rma_accumulate", accumulate, use_locked, {8, 32 * KIB}},
    {"rma_get", get, use_locked, {64, 40 * KIB}},
    {"rma_lock_put", lock_put, allocate_window, {256}},
    {"rma_put_fence", put_fence, use_fenced, {KIB}},
    {"rma_put_fence_malloc", put_fence, use_fenced_malloc, {KIB, 80 * KIB}},
};

/* The mean seconds of a step on the slower rank. Short steps are timed in runs, to hide the clock. */
static double seconds_per(const struct pattern *pattern, int n, int steps) {
    int run = n <= 32 ? 16 : 1, written = type == MPI_DATATYPE_NULL ? n : 4 * n, done = 0;
    double seconds = 0;
    MPI_Barrier(WORLD);
    for (; done < steps; done += run) {
        for (int i = 0; i < written; i++) out[i] = done + i;
        double start = now();
        for (int i = 0; i < run; i++, turn++) pattern->step(n);
        seconds += now() - start;
    }
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return seconds / done;
}

static double measure(const struct pattern *pattern, int n) {
    double means[ROUNDS];
    type = MPI_DATATYPE_NULL;
    win = MPI_WIN_NULL;
    if (pattern->use) pattern->use(n);
    if (type != MPI_DATATYPE_NULL) MPI_Type_commit(&type);
    seconds_per(pattern, n, 8);
    int steps = 4 + 2 * (int)(ROUND_SECONDS / 2 / seconds_per(pattern, n, 8));
    for (int round = 0; round < ROUNDS; round++) means[round] = seconds_per(pattern, n, steps);
    if (pattern->use == use_locked) MPI_Win_unlock_all(win);
    if (win != MPI_WIN_NULL) MPI_Win_free(&win);
    if (type != MPI_DATATYPE_NULL) MPI_Type_free(&type);
    return median(means, ROUNDS);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    out = calloc(ROOM, 1);
    in = calloc(ROOM, 1);
    if (ranks != 2 || !out || !in) MPI_Abort(WORLD, 2);
    peer = 1 - rank;
    for (size_t index = 0; index < sizeof PATTERNS / sizeof *PATTERNS; index++) {
        const struct pattern *pattern = &PATTERNS[index];
        for (int size = 0; size < 6 && pattern->bytes[size]; size++) {
            int bytes = pattern->bytes[size], shift = bytes % MIB == 0 ? 20 : bytes % KIB == 0 ? 10 : 0;
            char name[64];
            sprintf(name, "%s_%d%s", pattern->name, bytes >> shift, shift == 20 ? "MiB" : shift ? "KiB" : "B");
            if (bytes == 8) strcpy(name, pattern->name);
            if (!is_wanted(name, argv + 1)) continue;
            double seconds = measure(pattern, bytes / 8);
            if (rank == 0) printf("%s %.4f us\n", name, seconds * 1e6);
        }
    }
    MPI_Finalize();
}
