/* Gives the `_c` calls numbers beyond 2^32 on two ranks, while little data moves. */

#include "fails.h"

#include <limits.h>
#include <sys/mman.h>

#define FAR (((MPI_Count)1 << 32) + 12)

/* Address space, of which only the pages that are touched take memory. */
static char *sparse(MPI_Count bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

/* Checks a type's size and extent and the arguments that it reports, and frees it. */
static void check_type(MPI_Datatype type, MPI_Count size, MPI_Count extent, MPI_Count integer_count,
                       MPI_Count large_count, const MPI_Count *wanted) {
    MPI_Count got, lb, counts[4], large[8];
    MPI_Datatype parts[2];
    int integers[8], combiner, small;
    MPI_Type_size_c(type, &got);
    MPI_Type_size(type, &small);
    CHECK(got == size && small == (size > INT_MAX ? MPI_UNDEFINED : size));
    MPI_Type_get_extent_c(type, &lb, &got);
    CHECK(got == extent);
    MPI_Type_get_envelope_c(type, &counts[0], &counts[1], &counts[2], &counts[3], &combiner);
    CHECK(counts[0] == integer_count && counts[1] == 0 && counts[2] == large_count);
    MPI_Type_get_contents_c(type, 8, 0, 8, 2, integers, NULL, large, parts);
    CHECK(memcmp(large, wanted, large_count * sizeof *large) == 0 && parts[0] == MPI_BYTE);
    FAILS(TYPE, MPI_Type_get_envelope, type, &small, &small, &small, &combiner);
    FAILS(ARG, MPI_Type_get_contents_c, type, 8, 0, large_count - 1, 2, integers, NULL, large, parts);
    MPI_Type_free(&type);
}

#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

static void datatypes(void) {
    MPI_Datatype type;
    MPI_Type_contiguous_c(FAR, MPI_BYTE, &type);
    check_type(type, FAR, FAR, 0, 1, COUNTS(FAR));
    MPI_Type_vector_c(FAR, 1, 2, MPI_BYTE, &type);
    check_type(type, FAR, 2 * FAR - 1, 0, 3, COUNTS(FAR, 1, 2));
    MPI_Type_create_hvector_c(2, FAR, 2 * FAR, MPI_BYTE, &type);
    check_type(type, 2 * FAR, 3 * FAR, 0, 3, COUNTS(2, FAR, 2 * FAR));
    MPI_Type_indexed_c(2, COUNTS(1, FAR), COUNTS(0, FAR), MPI_BYTE, &type);
    check_type(type, FAR + 1, 2 * FAR, 0, 5, COUNTS(2, 1, FAR, 0, FAR));
    MPI_Type_create_hindexed_c(2, COUNTS(1, FAR), COUNTS(0, FAR), MPI_BYTE, &type);
    check_type(type, FAR + 1, 2 * FAR, 0, 5, COUNTS(2, 1, FAR, 0, FAR));
    MPI_Type_create_indexed_block_c(2, 3, COUNTS(0, FAR), MPI_BYTE, &type);
    check_type(type, 6, FAR + 3, 0, 4, COUNTS(2, 3, 0, FAR));
    MPI_Type_create_hindexed_block_c(2, 3, COUNTS(0, FAR), MPI_BYTE, &type);
    check_type(type, 6, FAR + 3, 0, 4, COUNTS(2, 3, 0, FAR));
    MPI_Type_create_struct_c(2, COUNTS(FAR, 1), COUNTS(0, FAR), (MPI_Datatype[]){MPI_BYTE, MPI_INT}, &type);
    check_type(type, FAR + 4, FAR + 4, 0, 5, COUNTS(2, FAR, 1, 0, FAR));
    MPI_Type_create_resized_c(MPI_BYTE, -FAR, FAR, &type);
    check_type(type, 1, FAR, 0, 2, COUNTS(-FAR, FAR));
    MPI_Type_create_subarray_c(1, COUNTS(3 * FAR), COUNTS(FAR), COUNTS(FAR), MPI_ORDER_C, MPI_BYTE, &type);
    check_type(type, FAR, 3 * FAR, 2, 3, COUNTS(3 * FAR, FAR, FAR));
    int cyclic = MPI_DISTRIBUTE_CYCLIC, block = 4;
    MPI_Type_create_darray_c(2, rank, 1, COUNTS(2 * FAR), &cyclic, &block, &size, MPI_ORDER_C, MPI_BYTE, &type);
    check_type(type, FAR, 2 * FAR, 7, 1, COUNTS(2 * FAR));

    FAILS(ARG, MPI_Type_contiguous_c, LONG_MAX, MPI_INT, &type);
    FAILS(ARG, MPI_Type_create_subarray_c, 1, COUNTS(LONG_MAX), COUNTS(1), COUNTS(0), MPI_ORDER_C, MPI_BYTE, &type);
    FAILS(COUNT, MPI_Type_vector_c, -FAR, 1, 1, MPI_BYTE, &type);
}

static void far_blocks(char *sent, char *received) {
    MPI_Count ones[] = {1, 1};
    MPI_Aint places[] = {0, FAR};
    MPI_Datatype bytes[] = {MPI_BYTE, MPI_BYTE};
    MPI_Request request;
    MPI_Comm pair;
    sent[0] = 10 + rank, sent[FAR] = 20 + rank;
    char first = rank ? 20 : 10;
#define ARRIVED(low, high) CHECK(received[0] == (low) && received[FAR] == (high)); received[0] = received[FAR] = 0

    MPI_Alltoallv_c(sent, ones, places, MPI_BYTE, received, ones, places, MPI_BYTE, WORLD);
    ARRIVED(first, first + 1);
    MPI_Ialltoallw_c(sent, ones, places, bytes, received, ones, places, bytes, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ARRIVED(first, first + 1);
    MPI_Allgatherv_c(sent, 1, MPI_BYTE, received, ones, places, MPI_BYTE, WORLD);
    ARRIVED(10, 11);
    MPI_Gatherv_c(sent, 1, MPI_BYTE, received, ones, places, MPI_BYTE, 1, WORLD);
    ARRIVED(10 * rank, 11 * rank);
    MPI_Scatterv_c(sent, ones, places, MPI_BYTE, received, 1, MPI_BYTE, 0, WORLD);
    ARRIVED(first, 0);
    MPI_Cart_create(WORLD, 1, &size, &(int){0}, 0, &pair);
    MPI_Neighbor_alltoallv_c(sent, ones, places, MPI_BYTE, received, ones, places, MPI_BYTE, pair);
    ARRIVED(rank ? 20 : 0, rank ? 0 : 11);
    MPI_Comm_free(&pair);

    FAILS(COUNT, MPI_Reduce_scatter_c, sent, received, COUNTS(LONG_MAX, LONG_MAX), MPI_BYTE, MPI_BOR, WORLD);
    FAILS(COUNT, MPI_Allgather_c, sent, LONG_MAX / 2 + 1, MPI_BYTE, received, LONG_MAX / 2 + 1, MPI_BYTE, WORLD);
}

static void packing(char *packed) {
    MPI_Count position = FAR, bytes;
    int value = 7, copy = 0, small;
    MPI_Pack_c(&value, 1, MPI_INT, packed, FAR + 8, &position, WORLD);
    MPI_Pack_external_c("external32", &value, 1, MPI_INT, packed, FAR + 8, &position);
    CHECK(position == FAR + 8 && packed[FAR] == 7 && packed[FAR + 7] == 7);
    position = FAR;
    MPI_Unpack_c(packed, FAR + 8, &position, &copy, 1, MPI_INT, WORLD);
    MPI_Unpack_external_c("external32", packed, FAR + 8, &position, &small, 1, MPI_INT);
    CHECK(copy == 7 && small == 7);
    MPI_Pack_size_c(FAR, MPI_INT, WORLD, &bytes);
    CHECK(bytes == 4 * FAR);
    FAILS(VALUE_TOO_LARGE, MPI_Pack_size, INT_MAX, MPI_INT, WORLD, &small);

    void *detached;
    MPI_Buffer_attach_c(packed, FAR);
    MPI_Buffer_detach_c(&detached, &bytes);
    CHECK(detached == packed && bytes == FAR);

    MPI_Status status;
    MPI_Status_set_elements_c(&status, MPI_INT, FAR);
    MPI_Get_count_c(&status, MPI_INT, &bytes);
    MPI_Get_count(&status, MPI_INT, &small);
    CHECK(bytes == FAR && small == MPI_UNDEFINED);
}

static MPI_Count items, calls;

static void count_ints(void *input, void *inout, int *length, MPI_Datatype *type) {
    items += *length, calls++;
}

static void count_large(void *input, void *inout, MPI_Count *length, MPI_Datatype *type) {
    items += *length, calls++;
}

static void user_functions(char *input, char *inout) {
    MPI_Op op;
    MPI_Op_create_c(count_large, 1, &op);
    MPI_Reduce_local_c(input, inout, FAR, MPI_BYTE, op);
    CHECK(items == FAR && calls == 1);
    MPI_Op_create(count_ints, 1, &op);
    MPI_Reduce_local_c(input, inout, FAR, MPI_BYTE, op);
    CHECK(items == 2 * FAR && calls == 1 + 3);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    char *one = sparse(FAR + 8), *other = sparse(FAR + 8);
    datatypes();
    far_blocks(one, other);
    packing(one);
    user_functions(one, other);
    FAILS(COUNT, MPI_Send_c, one, LONG_MAX, MPI_INT, 0, 0, WORLD);
    /* Its low 32 bits are a valid count. */
    FAILS(COUNT, MPI_Send_c, one, 1 - ((MPI_Count)1 << 32), MPI_INT, 0, 0, WORLD);
    return finish();
}
