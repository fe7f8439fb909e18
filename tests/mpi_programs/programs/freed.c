/* Frees each kind of object while an operation still uses it. */

#include "check.h"

/* Enough items for a rendezvous. Each is the first and last of three integers. */
enum { ITEMS = 20000, INTS = 3 * ITEMS };

static int in[INTS], out[INTS], next, previous, handled;
static MPI_Datatype latest;
static MPI_Request requests[2];

static MPI_Datatype gapped(void) {
    MPI_Type_vector(2, 1, 2, MPI_INT, &latest);
    MPI_Type_commit(&latest);
    for (int i = 0; i < INTS; i++)
        in[i] = i + rank, out[i] = -1;
    return latest;
}

/* Frees the datatype, and has others take its place. */
static void free_type(MPI_Datatype type) {
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
    for (int i = 0; i < 40; i++) {
        MPI_Type_vector(3, 2, 5, MPI_CHAR, &type);
        MPI_Type_free(&type);
    }
}

static void received(int times, int plus) {
    for (int i = 0; i < INTS; i++)
        CHECK(out[i] == (i % 3 == 1 ? -1 : times * i + plus));
}

static void add(void *input, void *inout, int *count, MPI_Datatype *type) {
    int bytes, *from = input, *to = inout;
    MPI_Type_size(*type, &bytes);
    CHECK(*type == latest && bytes == 2 * sizeof(int));
    for (int i = 0; i < 3 * *count; i += 3)
        to[i] += from[i], to[i + 2] += from[i + 2];
}

static void reductions(void) {
    static int other[INTS];
    MPI_Comm comm;
    MPI_Op op;
    MPI_Datatype type = gapped();
    int bytes;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Op_create(add, 1, &op);
    /* Each rank frees before the next one starts. */
    if (rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(in, out, ITEMS, type, op, comm, &requests[0]);
    MPI_Iscan(in, other, ITEMS, type, op, comm, &requests[1]);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    free_type(type);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Type_free(&type) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    if (next > 0)
        MPI_Send(NULL, 0, MPI_INT, next, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    received(size, size * (size - 1) / 2);
    CHECK(other[0] == rank * (rank + 1) / 2);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Type_size(type, &bytes) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void messages(void) {
    MPI_Comm comm;
    MPI_Message message;
    MPI_Datatype type = gapped();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Recv_init(out, ITEMS, type, MPI_ANY_SOURCE, 0, comm, &requests[0]);
    MPI_Send_init(in, ITEMS, type, next, 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    free_type(type);
    MPI_Startall(2, requests);
    MPI_Request_free(&requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[0]);
    received(1, previous);

    MPI_Comm_dup(WORLD, &comm);
    type = gapped();
    MPI_Isend(in, ITEMS, type, next, 0, comm, &requests[0]);
    MPI_Mprobe(MPI_ANY_SOURCE, 0, comm, &message, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Imrecv(out, ITEMS, type, &message, &requests[1]);
    free_type(type);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    received(1, previous);
}

static void collectives(void) {
    MPI_Comm comm, copy;
    MPI_Datatype type = gapped();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_idup(comm, &copy, &requests[0]);
    MPI_Iallreduce(in, out, ITEMS, type, MPI_MAX, comm, &requests[1]);
    MPI_Comm_free(&comm);
    free_type(type);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    received(1, size - 1);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
}

static void windows(void) {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Win win;
    MPI_Datatype type = gapped();
    MPI_Comm_dup(WORLD, &comm);
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, comm, &win);
    MPI_Comm_group(comm, &group);
    MPI_Comm_free(&comm);
    MPI_Win_post(group, 0, win);
    MPI_Win_start(group, 0, win);
    MPI_Group_free(&group);
    MPI_Get(out, ITEMS, type, next, 0, ITEMS, type, win);
    free_type(type);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    received(1, next);
    MPI_Win_free(&win);
}

static void note(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    MPI_Error_class(*code, &handled);
}

/* An error goes to the handler that the request's communicator had. */
static void errors(void) {
    MPI_Comm comm, later;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Irecv(out, 1, MPI_INT, previous, 0, comm, &requests[0]);
    MPI_Send(in, 2, MPI_INT, next, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &later);
    CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) != MPI_SUCCESS && handled == MPI_ERR_TRUNCATE);
    MPI_Comm_free(&later);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    reductions();
    messages();
    collectives();
    windows();
    errors();
    return finish();
}
