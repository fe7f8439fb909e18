/* Persistent collectives, partitioned messages and MPI_Isendrecv, on a ring of ranks. */

#include "check.h"

#include <pthread.h>

enum { ROUNDS = 3, PARTITIONS = 8, ITEMS = 40000 };

static int left, right;

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static void add(void *input, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[2 * i] += ((int *)input)[2 * i];
}

/* Ints with a gap after each. */
static MPI_Datatype spaced(void) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    MPI_Type_commit(&type);
    return type;
}

static void collectives_start_in_any_order_and_outlive_their_handles(void) {
    int word, sum[4], heard[2], periodic = 1;
    MPI_Datatype type = spaced();
    MPI_Request requests[4];
    MPI_Comm ring;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    MPI_Cart_create(WORLD, 1, &size, &periodic, 0, &ring);
    MPI_Bcast_init(&word, 1, MPI_INT, 1, ring, MPI_INFO_NULL, &requests[0]);
    MPI_Allreduce_init_c(MPI_IN_PLACE, sum, 2, type, op, ring, MPI_INFO_NULL, &requests[1]);
    MPI_Neighbor_allgather_init(&rank, 1, MPI_INT, heard, 1, MPI_INT, ring, MPI_INFO_NULL,
                                &requests[2]);
    MPI_Barrier_init(ring, MPI_INFO_NULL, &requests[3]);
    MPI_Comm_free(&ring);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    for (int round = 0; round < ROUNDS; round++) {
        word = 10 * round + rank;
        sum[0] = round, sum[1] = -7, sum[2] = 1, heard[0] = heard[1] = -1;
        for (int i = 0; i < 4; i++) MPI_Start(&requests[(i + rank + round) % 4]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        CHECK(word == 10 * round + 1 && heard[0] == left && heard[1] == right);
        CHECK(sum[0] == round * size && sum[1] == -7 && sum[2] == size);
    }
    for (int i = 0; i < 4; i++) MPI_Request_free(&requests[i]);
}

static MPI_Request sending;

static void *mark_the_rest(void *first) {
    for (int i = *(int *)first; i < PARTITIONS; i += 2) MPI_Pready(i, sending);
    return NULL;
}

static void ready_partitions_arrive_before_the_rest_are_ready(void) {
    static int sent[ITEMS], received[2 * ITEMS];
    MPI_Datatype type = spaced();
    MPI_Request receiving;
    MPI_Status status;
    MPI_Psend_init(sent, PARTITIONS, ITEMS / PARTITIONS, MPI_INT, right, 5, WORLD, MPI_INFO_NULL,
                   &sending);
    MPI_Precv_init(received, 2, ITEMS / 2, type, left, 5, WORLD, MPI_INFO_NULL, &receiving);
    MPI_Type_free(&type);
    for (int round = 0; round < ROUNDS; round++) {
        int has_arrived = 0, count, listed[] = {3, 2}, firsts[] = {4, 5};
        pthread_t threads[2];
        for (int i = 0; i < ITEMS; i++) sent[i] = i + round + rank;
        MPI_Start(&receiving);
        MPI_Start(&sending);
        MPI_Pready_list(2, listed, sending);
        MPI_Pready_range(0, 1, sending);
        while (!has_arrived) MPI_Parrived(receiving, 0, &has_arrived);
        for (int i = 0; i < ITEMS / 2; i++) CHECK(received[2 * i] == i + round + left);
        MPI_Parrived(receiving, 1, &has_arrived);
        CHECK(!has_arrived);
        MPI_Barrier(WORLD);
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, mark_the_rest, &firsts[i]);
        MPI_Request waited = sending;
        MPI_Wait(&waited, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
        MPI_Wait(&receiving, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == 5 && count == ITEMS);
        for (int i = 0; i < ITEMS; i++)
            CHECK(received[2 * i] == i + round + left && received[2 * i + 1] == 0);
    }
    MPI_Request_free(&sending);
    MPI_Request_free(&receiving);
}

static void bad_partitioned_calls_go_to_the_communicators_handler(void) {
    int word = 0, has_arrived = 0;
    MPI_Request send, receive;
    MPI_Status status;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Psend_init(&word, 1, 1, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_INFO_NULL, &send);
    MPI_Precv_init(&word, 1, 1, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_INFO_NULL, &receive);
    CHECK(class_of(MPI_Pready(0, send)) == MPI_ERR_REQUEST);
    MPI_Start(&send);
    MPI_Start(&receive);
    CHECK(class_of(MPI_Pready(0, receive)) == MPI_ERR_REQUEST);
    CHECK(class_of(MPI_Parrived(send, 0, &has_arrived)) == MPI_ERR_REQUEST);
    CHECK(class_of(MPI_Pready_range(0, 1, send)) == MPI_ERR_ARG);
    CHECK(MPI_Pready(0, send) == MPI_SUCCESS);
    CHECK(MPI_Parrived(receive, 0, &has_arrived) == MPI_SUCCESS && has_arrived);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Wait(&receive, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
    MPI_Comm_free(&comm);
}

static void one_request_sends_and_receives(void) {
    static int words[ITEMS];
    int word = -1;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < ITEMS; i++) words[i] = i + rank;
    MPI_Isendrecv(&rank, 1, MPI_INT, left, 1, &word, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD,
                  &requests[0]);
    MPI_Isendrecv_replace(words, ITEMS, MPI_INT, right, 2, left, 2, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK(word == right && statuses[0].MPI_SOURCE == right && statuses[1].MPI_TAG == 2);
    for (int i = 0; i < ITEMS; i++) CHECK(words[i] == i + left);
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    collectives_start_in_any_order_and_outlive_their_handles();
    ready_partitions_arrive_before_the_rest_are_ready();
    bad_partitioned_calls_go_to_the_communicators_handler();
    one_request_sends_and_receives();
    return finish();
}
