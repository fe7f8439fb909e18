/* Makes invalid calls on two ranks. With an argument, it makes one under a fatal handler. */

#include "fails.h"

#include <limits.h>
#include <unistd.h>

static int data[1 << 18], number, flag;
static MPI_Status status;
static MPI_Request request;

static void point_to_point(void) {
    FAILS(BUFFER, MPI_Send, NULL, 1, MPI_INT, 0, 0, WORLD);
    FAILS(BUFFER, MPI_Send, MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD);
    FAILS(BUFFER, MPI_Bsend, data, 1, MPI_INT, 0, 0, WORLD);
    FAILS(COUNT, MPI_Ssend, data, -1, MPI_INT, 0, 0, WORLD);
    FAILS(TYPE, MPI_Send, data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD);
    FAILS(TYPE, MPI_Send, data, 1, WORLD, 0, 0, WORLD);
    FAILS(RANK, MPI_Send, data, 1, MPI_INT, size, 0, WORLD);
    FAILS(RANK, MPI_Isend, data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    FAILS(RANK, MPI_Recv, data, 1, MPI_INT, INT_MIN, 0, WORLD, &status);
    FAILS(RANK, MPI_Recv_init, data, 1, MPI_INT, size, 0, WORLD, &request);
    FAILS(TAG, MPI_Send, data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD);
    FAILS(TAG, MPI_Iprobe, 0, -5, WORLD, &flag, &status);
    FAILS(COMM, MPI_Send, data, 1, MPI_INT, 0, 0, MPI_COMM_NULL);
    FAILS(COMM, MPI_Send, data, 1, MPI_INT, 0, 0, 12345);
    FAILS(ARG, MPI_Irecv, data, 1, MPI_INT, 0, 0, WORLD, NULL);
    FAILS(ARG, MPI_Get_count, MPI_STATUS_IGNORE, MPI_INT, &number);
    FAILS(COUNT, MPI_Waitall, -1, &request, &status);

    MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    FAILS(REQUEST, MPI_Start, &request);
    MPI_Request stale = request;
    MPI_Wait(&request, &status);
    FAILS(REQUEST, MPI_Wait, &stale, &status);
    FAILS(REQUEST, MPI_Cancel, &request);
}

/* The buffer gets the message's beginning, and nothing after it changes. */
static void truncation(int count) {
    for (int at = 0; at < count; at++) data[at] = rank == 0 ? at : -1;
    if (rank == 0) {
        MPI_Send(data, count, MPI_INT, 1, 0, WORLD);
        MPI_Send(data, count, MPI_INT, 1, 1, WORLD);
        return;
    }
    FAILS(TRUNCATE, MPI_Recv, data, count - 1, MPI_INT, 0, 0, WORLD, &status);
    CHECK(data[count - 2] == count - 2 && data[count - 1] == -1 && status.MPI_SOURCE == 0);
    MPI_Irecv(data, 1, MPI_INT, 0, 1, WORLD, &request);
    FAILS(IN_STATUS, MPI_Waitall, 1, &request, &status);
    expect(__LINE__, MPI_ERR_TRUNCATE, "MPI_Waitall", status.MPI_ERROR);
}

static void collectives(void) {
    int negative[2] = {-1, -1}, zeros[2] = {0, 0};
    FAILS(ROOT, MPI_Bcast, data, 1, MPI_INT, size, WORLD);
    FAILS(ROOT, MPI_Igather, data, 1, MPI_INT, data + 1, 1, MPI_INT, MPI_ROOT, WORLD, &request);
    FAILS(OP, MPI_Allreduce, data, data + 2, 1, MPI_DOUBLE, MPI_BXOR, WORLD);
    FAILS(OP, MPI_Allreduce, data, data + 2, 1, MPI_INT, MPI_REPLACE, WORLD);
    FAILS(OP, MPI_Scan, data, data + 2, 1, MPI_INT, MPI_OP_NULL, WORLD);
    FAILS(BUFFER, MPI_Allreduce, data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD);
    FAILS(COUNT, MPI_Allgatherv, data, 0, MPI_INT, data + 2, negative, zeros, MPI_INT, WORLD);
    FAILS(COUNT, MPI_Reduce_scatter, data, data + 2, negative, MPI_INT, MPI_SUM, WORLD);
    FAILS(ARG, MPI_Allgatherv, data, 0, MPI_INT, data + 2, NULL, zeros, MPI_INT, WORLD);
    FAILS(TOPOLOGY, MPI_Neighbor_allgather, data, 1, MPI_INT, data + 2, 1, MPI_INT, WORLD);
}

/* Both forms of a collective refuse the arguments. */
#define ONE_BUFFER(blocking, starting, ...)                                                        \
    FAILS(BUFFER, blocking, __VA_ARGS__);                                                          \
    FAILS(BUFFER, starting, __VA_ARGS__, &request)

#define PASSES(call, ...) CHECK(call(__VA_ARGS__) == MPI_SUCCESS)

static void one_buffer_for_both_sides(MPI_Comm ring) {
    int ones[2] = {1, 1}, at[2] = {0, 1}, bytes[2] = {0, sizeof(int)};
    MPI_Aint wide[2] = {0, sizeof(int)};
    MPI_Datatype ints[2] = {MPI_INT, MPI_INT};
#define ONE data, 1, MPI_INT
#define EACH data, ones, at, MPI_INT
    /* Each rank is the root of its own call, so that neither waits for the other. */
    ONE_BUFFER(MPI_Gather, MPI_Igather, ONE, ONE, rank, WORLD);
    ONE_BUFFER(MPI_Gatherv, MPI_Igatherv, ONE, EACH, rank, WORLD);
    ONE_BUFFER(MPI_Scatter, MPI_Iscatter, ONE, ONE, rank, WORLD);
    ONE_BUFFER(MPI_Scatterv, MPI_Iscatterv, EACH, ONE, rank, WORLD);
    ONE_BUFFER(MPI_Reduce, MPI_Ireduce, data, ONE, MPI_SUM, rank, WORLD);
    ONE_BUFFER(MPI_Allgather, MPI_Iallgather, ONE, ONE, WORLD);
    ONE_BUFFER(MPI_Allgatherv, MPI_Iallgatherv, ONE, EACH, WORLD);
    ONE_BUFFER(MPI_Alltoall, MPI_Ialltoall, ONE, ONE, WORLD);
    ONE_BUFFER(MPI_Alltoallv, MPI_Ialltoallv, EACH, EACH, WORLD);
    ONE_BUFFER(MPI_Alltoallw, MPI_Ialltoallw, data, ones, bytes, ints, data, ones, bytes, ints,
               WORLD);
    ONE_BUFFER(MPI_Allreduce, MPI_Iallreduce, data, ONE, MPI_SUM, WORLD);
    ONE_BUFFER(MPI_Scan, MPI_Iscan, data, ONE, MPI_SUM, WORLD);
    ONE_BUFFER(MPI_Reduce_scatter, MPI_Ireduce_scatter, data, data, ones, MPI_INT, MPI_SUM, WORLD);
    ONE_BUFFER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, data, ONE, MPI_SUM, WORLD);
    ONE_BUFFER(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, ONE, ONE, ring);
    ONE_BUFFER(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, ONE, EACH, ring);
    ONE_BUFFER(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, ONE, ONE, ring);
    ONE_BUFFER(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, EACH, EACH, ring);
    ONE_BUFFER(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, data, ones, wide, ints, data, ones,
               wide, ints, ring);
    if (rank == 1) {
        ONE_BUFFER(MPI_Exscan, MPI_Iexscan, data, ONE, MPI_SUM, WORLD);
    }
}

static void one_address_where_nothing_overlaps(void) {
    int ones[2] = {1, 1}, at[2] = {0, 1}, later[2] = {2, 3}, values[4] = {rank + 1, rank + 1};
    PASSES(MPI_Allreduce, values, values, 0, MPI_INT, MPI_SUM, WORLD);
    PASSES(MPI_Reduce, values, rank == 0 ? &number : values, 1, MPI_INT, MPI_SUM, 0, WORLD);
    CHECK(rank != 0 || number == 3);
    PASSES(MPI_Exscan, values, rank == 0 ? values : &number, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(rank != 1 || number == 1);
    PASSES(MPI_Alltoallv, values, ones, at, MPI_INT, values, ones, later, MPI_INT, WORLD);
    CHECK(values[2] == 1 && values[3] == 2);

    /* Two datatypes pick the halves: by their addresses, and then from one array's. */
    for (int absolute = 1; absolute >= 0; absolute--) {
        MPI_Datatype halves[2];
        for (int half = 0; half < 2; half++) {
            MPI_Aint start = (absolute ? (MPI_Aint)values : 0) + 2 * half * sizeof(int);
            MPI_Type_create_hindexed(1, ones, &start, MPI_INT, &halves[half]);
            MPI_Type_commit(&halves[half]);
        }
        void *base = absolute ? MPI_BOTTOM : values;
        values[2] = values[3] = 0;
        PASSES(MPI_Alltoall, base, 1, halves[0], base, 1, halves[1], WORLD);
        CHECK(values[2] == 1 && values[3] == 2);
    }
}

static void empty_buffers_need_no_datatype(MPI_Comm ring) {
    int zeros[2] = {0, 0};
#define NOTHING NULL, 0, MPI_DATATYPE_NULL
#define NO_BLOCKS NULL, zeros, zeros, MPI_DATATYPE_NULL
    PASSES(MPI_Irecv, NOTHING, 1 - rank, 7, WORLD, &request);
    PASSES(MPI_Send, NOTHING, 1 - rank, 7, WORLD);
    PASSES(MPI_Wait, &request, &status);
    MPI_Get_count(&status, MPI_INT, &number);
    CHECK(number == 0 && status.MPI_TAG == 7);
    PASSES(MPI_Sendrecv, NOTHING, 1 - rank, 0, NOTHING, 1 - rank, 0, WORLD, &status);
    PASSES(MPI_Bcast, NOTHING, 0, WORLD);
    PASSES(MPI_Gather, NOTHING, NOTHING, 0, WORLD);
    PASSES(MPI_Alltoallv, NO_BLOCKS, NO_BLOCKS, WORLD);
    PASSES(MPI_Allreduce, NULL, NOTHING, MPI_MAXLOC, WORLD);
    PASSES(MPI_Reduce_scatter, NULL, NULL, zeros, MPI_DATATYPE_NULL, MPI_SUM, WORLD);
    PASSES(MPI_Neighbor_alltoall, NOTHING, NOTHING, ring);
    PASSES(MPI_Pack, NOTHING, data, 4, &(int){0}, WORLD);
    FAILS(TYPE, MPI_Send, data, 0, WORLD, 0, 0, WORLD);
    FAILS(TYPE, MPI_Allreduce, data, data + 1, 1, MPI_DATATYPE_NULL, MPI_SUM, WORLD);
    FAILS(TYPE, MPI_Reduce_scatter, data, data + 1, (int[]){0, 1}, MPI_DATATYPE_NULL, MPI_SUM,
          WORLD);
}

/* A key is freed once, whether or not an attribute still has it or a newer key exists. */
static void keys(void) {
    for (int is_used = 0; is_used < 2; is_used++) {
        int key, stale, newer;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
        if (is_used) MPI_Comm_set_attr(WORLD, key, data);
        stale = key;
        PASSES(MPI_Comm_free_keyval, &key);
        FAILS(KEYVAL, MPI_Comm_free_keyval, &key);
        FAILS(KEYVAL, MPI_Comm_free_keyval, &stale);
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &newer, NULL);
        FAILS(KEYVAL, MPI_Keyval_free, &stale);
        FAILS(KEYVAL, MPI_Type_free_keyval, &newer);
        PASSES(MPI_Comm_free_keyval, &newer);
    }
}

static void objects(void) {
    MPI_Datatype type = MPI_INT;
    FAILS(TYPE, MPI_Type_free, &type);
    FAILS(COUNT, MPI_Type_contiguous, -1, MPI_INT, &type);
    FAILS(ARG, MPI_Type_create_hvector, INT_MAX, 1, LONG_MAX, MPI_INT, &type);
    MPI_Type_contiguous(2, MPI_INT, &type);
    FAILS(TYPE, MPI_Send, data, 1, type, 0, 0, WORLD);
    FAILS(TRUNCATE, MPI_Pack, data, 2, MPI_INT, data + 2, 7, &(int){0}, WORLD);

    MPI_Comm comm = WORLD;
    FAILS(COMM, MPI_Comm_free, &comm);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm stale = comm;
    MPI_Comm_free(&comm);
    FAILS(COMM, MPI_Barrier, stale);
    FAILS(COMM, MPI_Comm_remote_size, WORLD, &number);
    FAILS(ARG, MPI_Comm_split, WORLD, -7, 0, &comm);
    FAILS(KEYVAL, MPI_Comm_set_attr, WORLD, MPI_TAG_UB, data);
    FAILS(TOPOLOGY, MPI_Cartdim_get, WORLD, &number);
    FAILS(DIMS, MPI_Cart_create, WORLD, 1, &(int){-2}, &(int){0}, 0, &comm);
    FAILS(ARG, MPI_Cart_create, WORLD, 1, &(int){3}, &(int){0}, 0, &comm);

    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    FAILS(RANK, MPI_Group_incl, group, 1, &size, &group);
    FAILS(GROUP, MPI_Group_size, MPI_GROUP_NULL, &number);
    FAILS(INFO, MPI_Info_set, MPI_INFO_NULL, "key", "value");
    FAILS(OTHER, MPI_Init, NULL, NULL);
}

static void unsupported(void) {
    MPI_Comm comm;
    FAILS(UNSUPPORTED_OPERATION, MPI_Comm_connect, "port", MPI_INFO_NULL, 0, WORLD, &comm);
    FAILS(UNSUPPORTED_OPERATION, MPI_T_init_thread, MPI_THREAD_SINGLE, &number);
}

static void note_error(MPI_Comm *comm, int *code, ...) {
    number = *comm;
    MPI_Error_class(*code, &flag);
}

static void own_handler(void) {
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_split(parent, 0, 0, &child);
    FAILS(RANK, MPI_Send, data, 1, MPI_INT, size, 0, child);
    CHECK(number == child && flag == MPI_ERR_RANK);
}

int main(int argc, char **argv) {
    const char *fatal = argc > 1 ? argv[1] : "";
    if (strcmp(fatal, "early") == 0) MPI_Barrier(WORLD);
    start(MPI_THREAD_SINGLE);
    /* Only rank 1 may fail, so that the job's status is its own. The launcher ends this one. */
    if (rank == 0 && *fatal) pause();
    if (rank == 1 && strcmp(fatal, "rank") == 0) MPI_Send(data, 1, MPI_INT, 9, 0, WORLD);
    if (rank == 1 && strcmp(fatal, "abort") == 0) MPI_Abort(WORLD, 42);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 1 && strcmp(fatal, "self") == 0) {
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ABORT);
        MPI_Type_size(MPI_DATATYPE_NULL, &number);
    }
    MPI_Barrier(WORLD);

    point_to_point();
    truncation(2);
    truncation(sizeof data / sizeof *data);
    collectives();
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, &(int){1}, 0, &ring);
    one_buffer_for_both_sides(ring);
    one_address_where_nothing_overlaps();
    empty_buffers_need_no_datatype(ring);
    keys();
    objects();
    unsupported();
    own_handler();
    CHECK(MPI_Allreduce(&rank, &number, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && number == 1);
    return finish();
}
