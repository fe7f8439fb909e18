/* One ruler for every MPI library: two ranks, plain MPI-3 calls, "name value unit" lines.
 * Build with the library's mpicc -O2 and run on two idle cores. Each figure is a median of ROUNDS.
 * Arguments choose the figures whose names contain one of them. */
#include <mpi.h>
#include <stdio.h>

#include "measure.h"

enum { MIB = 1 << 20, WINDOW = 64, DEPTH = 4096, ROUNDS = 5, ACK = 30000 };
#define WORLD MPI_COMM_WORLD

static int rank, peer;
static char *buf, **patterns;
static MPI_Win win;
static MPI_Request requests[DEPTH];

static void compute(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static void send_to_peer(int size, int tag) { MPI_Send(buf, size, MPI_BYTE, peer, tag, WORLD); }
static void recv_from_peer(int size, int tag) { MPI_Recv(buf, size, MPI_BYTE, peer, tag, WORLD, MPI_STATUS_IGNORE); }

/* Each step below does one operation of its kind and returns the seconds it took on rank 0. */

static double pingpong(int size) {
    enum { TRIPS = 20 };
    double start = now();
    for (int i = 0; i < TRIPS; i++) {
        if (rank == 0) { send_to_peer(size, 0); recv_from_peer(size, 0); }
        else { recv_from_peer(size, 0); send_to_peer(size, 0); }
    }
    return (now() - start) / (2 * TRIPS);
}

static double stream(int size) {
    double start = now();
    for (int i = 0; i < WINDOW; i++) {
        char *slot = buf + (size_t)i * size;
        if (rank == 0) MPI_Isend(slot, size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        else MPI_Irecv(slot, size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) recv_from_peer(0, ACK); else send_to_peer(0, ACK);
    return (now() - start) / WINDOW;
}

/* Messages arrive in the reverse of the order their receives were posted in. */
static double deep_match(int size) {
    if (rank == 1)
        for (int i = 0; i < DEPTH; i++) MPI_Irecv(buf + i * size, size, MPI_BYTE, peer, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    double start = now();
    if (rank == 0) {
        for (int i = DEPTH - 1; i >= 0; i--) send_to_peer(size, i);
        recv_from_peer(0, ACK);
    } else {
        MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
        send_to_peer(0, ACK);
    }
    return (now() - start) / DEPTH;
}

static double put_flush(int size) {
    enum { PUTS = 50 };
    double start = now();
    for (int i = 0; rank == 0 && i < PUTS; i++) {
        MPI_Put(buf, size, MPI_BYTE, peer, 0, size, MPI_BYTE, win);
        MPI_Win_flush(peer, win);
    }
    double seconds = (now() - start) / PUTS;
    MPI_Barrier(WORLD);
    return seconds;
}

/* The target computes for 20 ms without calling MPI; a one-sided get should not wait for it. */
static double get_from_busy_target(int size) {
    MPI_Barrier(WORLD);
    compute(rank == 0 ? 0.002 : 0.020);
    if (rank == 1) return 0;
    double start = now();
    MPI_Get(buf, size, MPI_BYTE, peer, 0, size, MPI_BYTE, win);
    MPI_Win_flush(peer, win);
    return now() - start;
}

/* The receiver posts, then computes for 20 ms; the send should not wait for it. */
static double send_to_busy_receiver(int size) {
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Irecv(buf, size, MPI_BYTE, peer, 0, WORLD, requests);
        compute(0.020);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        return 0;
    }
    compute(0.002);
    double start = now();
    send_to_peer(size, 0);
    return now() - start;
}

static double allreduce(int size) {
    enum { CALLS = 20 };
    double start = now();
    for (int i = 0; i < CALLS; i++) MPI_Allreduce(buf, buf + MIB, size / 8, MPI_LONG, MPI_BXOR, WORLD);
    return (now() - start) / CALLS;
}

static double seconds_per(double (*step)(int), int size, int repeats) {
    double means[ROUNDS] = {0};
    step(size);
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < repeats; i++) means[round] += step(size) / repeats;
    return median(means, ROUNDS);
}

/* A macro, so that a figure that is not wanted is not measured. */
#define report(name, measurement, unit) do { \
    if (!is_wanted(name, patterns)) break; \
    double value = (measurement); \
    if (rank == 0) printf("%s %.4f %s\n", name, value, unit); \
} while (0)

int main(int argc, char **argv) {
    int ranks;
    void *window_base;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    buf = aligned_alloc(4096, (size_t)WINDOW * MIB);
    if (ranks != 2 || !buf) MPI_Abort(WORLD, 2);
    peer = 1 - rank;
    patterns = argv + 1;
    memset(buf, 1, (size_t)WINDOW * MIB);

    report("latency_0B", seconds_per(pingpong, 0, 200) * 1e6, "us");
    report("latency_4KiB", seconds_per(pingpong, 4096, 100) * 1e6, "us");
    report("latency_64KiB", seconds_per(pingpong, 65536, 20) * 1e6, "us");
    report("rate_8B", 1e-6 / seconds_per(stream, 8, 200), "Mmsg/s");
    report("bandwidth_1MiB", MIB / 1e6 / seconds_per(stream, MIB, 3), "MB/s");
    report("match_4096_deep", seconds_per(deep_match, 8, 2) * 1e6, "us");
    report("allreduce_8B", seconds_per(allreduce, 8, 100) * 1e6, "us");
    report("send_1MiB_busy_receiver", seconds_per(send_to_busy_receiver, MIB, 2) * 1e6, "us");

    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, WORLD, &window_base, &win);
    MPI_Win_lock_all(0, win);
    report("put_flush_8B", seconds_per(put_flush, 8, 50) * 1e6, "us");
    report("put_bandwidth_1MiB", MIB / 1e6 / seconds_per(put_flush, MIB, 2), "MB/s");
    report("get_8B_busy_target", seconds_per(get_from_busy_target, 8, 2) * 1e6, "us");
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Finalize();
}
