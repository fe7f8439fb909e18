/* Buffered sends through the buffers of a process and of a communicator, on two ranks. */

#include "fails.h"

/* Too long to leave before it is received. */
enum { LONG = 1 << 20 };

static char data[LONG], space[LONG + MPI_BSEND_OVERHEAD];

static void receive(MPI_Comm comm, int tag) {
    MPI_Recv(data, LONG, MPI_BYTE, 0, tag, comm, MPI_STATUS_IGNORE);
    CHECK(data[LONG - 1] == tag);
}

static int send(MPI_Comm comm, int tag) {
    data[LONG - 1] = tag;
    return MPI_Bsend(data, LONG, MPI_BYTE, 1, tag, comm);
}

static void sender(MPI_Comm other) {
    MPI_Request flush;
    void *detached;
    int flag, bytes;

    /* A communicator's buffer serves only it, and the process's does not help it out. */
    MPI_Comm_attach_buffer(other, space, sizeof space);
    FAILS(BUFFER, MPI_Comm_attach_buffer, other, space, sizeof space);
    FAILS(BUFFER, MPI_Bsend, data, 1, MPI_BYTE, 1, 0, WORLD);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    CHECK(send(other, 1) == MPI_SUCCESS);
    FAILS(BUFFER, MPI_Bsend, data, LONG, MPI_BYTE, 1, 0, other);

    /* A flush waits for earlier messages, and not for later ones. */
    CHECK(send(WORLD, 2) == MPI_SUCCESS);
    MPI_Buffer_iflush(&flush);
    CHECK(send(WORLD, 3) == MPI_SUCCESS && send(WORLD, 4) == MPI_SUCCESS);
    MPI_Test(&flush, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    MPI_Comm_flush_buffer(other);
    CHECK(send(other, 5) == MPI_SUCCESS);
    MPI_Barrier(WORLD);

    MPI_Buffer_flush();
    MPI_Buffer_detach(&detached, &bytes);
    CHECK(detached == MPI_BUFFER_AUTOMATIC);
    MPI_Comm_detach_buffer(other, &detached, &bytes);
    CHECK(detached == space && bytes == sizeof space);
    FAILS(BUFFER, MPI_Bsend, data, 1, MPI_BYTE, 1, 0, other);
}

static void receiver(MPI_Comm other) {
    MPI_Barrier(WORLD);
    receive(other, 1);
    receive(WORLD, 2);
    MPI_Barrier(WORLD);
    receive(WORLD, 3);
    receive(WORLD, 4);
    receive(other, 5);
}

int main(void) {
    MPI_Comm other;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, &other);
    (rank == 0 ? sender : receiver)(other);
    return finish();
}
