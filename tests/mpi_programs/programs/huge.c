/* Moves more than 2^31 items between two ranks: in one message, or with the argument `all`, by
 * collectives, a put, a get and a file in the working directory too. */

#include "check.h"

#define COUNT (((MPI_Count)1 << 31) + 4104)
#define EACH_MARK for (MPI_Count at = COUNT - 1; at > 0; at -= 1 << 23)

/* Rank 0's untouched pages take no memory. */
static char *data;

static char mark(MPI_Count at) { return 1 + (at >> 23) % 101; }

/* Checks that rank 1 has rank 0's marks, and wipes them. */
static void check_arrival(void) {
    if (rank == 1) EACH_MARK {
        CHECK(data[at] == mark(at) && data[at - 1] == 0);
        data[at] = 0;
    }
}

static void check_count(const MPI_Status *status, MPI_Count wanted) {
    MPI_Count bytes;
    MPI_Get_count_c(status, MPI_BYTE, &bytes);
    CHECK(bytes == wanted);
}

static void message(void) {
    MPI_Status status;
    int small;
    if (rank == 0) {
        MPI_Send_c(data, COUNT, MPI_BYTE, 1, 0, WORLD);
        return;
    }
    MPI_Recv_c(data, COUNT, MPI_BYTE, 0, 0, WORLD, &status);
    check_arrival();
    check_count(&status, COUNT);
    MPI_Get_count(&status, MPI_BYTE, &small);
    CHECK(small == MPI_UNDEFINED);
}

static void add_c(void *input, void *inout, MPI_Count *length, MPI_Datatype *type) {
    for (MPI_Count at = 0; at < *length; at++) ((char *)inout)[at] += ((char *)input)[at];
}

static void add(void *input, void *inout, int *length, MPI_Datatype *type) {
    add_c(input, inout, &(MPI_Count){*length}, type);
}

static void reductions(void) {
    MPI_Op sums[2];
    MPI_Op_create_c(add_c, 1, &sums[0]);
    MPI_Op_create(add, 0, &sums[1]);
    for (int at = 0; at < 2; at++) {
        MPI_Reduce_c(rank == 1 ? MPI_IN_PLACE : data, data, COUNT, MPI_BYTE, sums[at], 1, WORLD);
        check_arrival();
    }
    MPI_Allreduce_c(MPI_IN_PLACE, data, COUNT, MPI_INT8_T, MPI_SUM, WORLD);
    check_arrival();
    MPI_Scan_c(MPI_IN_PLACE, data, COUNT, MPI_BYTE, MPI_BOR, WORLD);
    check_arrival();
    MPI_Reduce_scatter_c(MPI_IN_PLACE, data, (MPI_Count[]){0, COUNT}, MPI_INT8_T, MPI_MAX, WORLD);
    check_arrival();
}

static void collectives(void) {
    MPI_Count none[2] = {0, 0}, first[2] = {COUNT, 0}, second[2] = {0, COUNT};
    MPI_Aint starts[2] = {0, 0};
    MPI_Request request;
    MPI_Bcast_c(data, COUNT, MPI_BYTE, 0, WORLD);
    check_arrival();
    MPI_Iallgatherv_c(MPI_IN_PLACE, 0, MPI_BYTE, data, first, starts, MPI_BYTE, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_arrival();
    MPI_Alltoallv_c(data, rank ? none : second, starts, MPI_BYTE, data, rank ? first : none, starts, MPI_BYTE, WORLD);
    check_arrival();
}

static void one_sided(void) {
    MPI_Win win;
    MPI_Win_create_c(data, COUNT, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put_c(data, COUNT, MPI_BYTE, 1, 0, COUNT, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_arrival();
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Get_c(data, COUNT, MPI_BYTE, 0, 0, COUNT, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    check_arrival();
    MPI_Win_free(&win);
}

/* Rank 0 writes and rank 1 reads, beyond 2^32: first alone, and then through aggregators. */
static void files(void) {
    MPI_Offset start = (MPI_Offset)1 << 32;
    MPI_Count written = rank == 0 ? COUNT : 0, read = COUNT - written;
    MPI_File file;
    MPI_Info info;
    MPI_Status status;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_Info_create(&info);
    for (int aggregates = 0; aggregates < 2; aggregates++) {
        MPI_Info_set(info, "romio_cb_read", aggregates ? "enable" : "disable");
        MPI_Info_set(info, "romio_cb_write", aggregates ? "enable" : "disable");
        MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file);
        MPI_File_write_at_all_c(file, start, data, written, MPI_BYTE, &status);
        check_count(&status, written);
        MPI_Barrier(WORLD);
        MPI_File_read_at_all_c(file, start, data, read, MPI_BYTE, &status);
        check_count(&status, read);
        check_arrival();
        MPI_File_close(&file);
    }
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    data = calloc(COUNT, 1);
    CHECK(data);
    if (rank == 0) EACH_MARK data[at] = mark(at);
    message();
    if (argc > 1 && strcmp(argv[1], "all") == 0) {
        collectives();
        reductions();
        one_sided();
        files();
    }
    return finish();
}
