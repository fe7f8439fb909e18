/* Which error handler runs, and the callbacks with state that MPICH's bindings make. Two ranks. */

#include "fails.h"

int MPIX_Op_create_x(void (*)(void *, void *, MPI_Count, MPI_Datatype, void *), void (*)(void *), int,
                     void *, MPI_Op *);
int MPIX_Comm_create_errhandler_x(void (*)(MPI_Comm, int, void *), void (*)(void *), void *, MPI_Errhandler *);
int MPIX_Win_create_errhandler_x(void (*)(MPI_Win, int, void *), void (*)(void *), void *, MPI_Errhandler *);
int MPIX_Comm_revoke(MPI_Comm);
int MPIX_Query_cuda_support(void);

struct state {
    int handle, class, destroyed;
};

static void destroy(void *state) { ((struct state *)state)->destroyed++; }

static void note(int handle, int code, void *given) {
    struct state *state = given;
    state->handle = handle;
    MPI_Error_class(code, &state->class);
}

static void add(void *input, void *inout, MPI_Count count, MPI_Datatype type, void *state) {
    CHECK(type == MPI_INT && !((struct state *)state)->destroyed);
    while (count--) ((int *)inout)[count] += ((int *)input)[count];
}

static void an_operation_keeps_its_state_until_its_last_reduction_ends(void) {
    static struct state state;
    MPI_Op op;
    MPI_Request request;
    int values[] = {rank + 1, 10};
    MPIX_Op_create_x(add, destroy, 1, &state, &op);
    MPI_Iallreduce(MPI_IN_PLACE, values, 2, MPI_INT, op, WORLD, &request);
    MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(values[0] == 3 && values[1] == 20 && state.destroyed == 1);
}

static void a_handler_keeps_its_state_until_nothing_refers_to_it(void) {
    static struct state state;
    MPI_Errhandler handler, copy;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPIX_Win_create_errhandler_x(note, destroy, &state, &handler);
    FAILS(ARG, MPI_Comm_set_errhandler, WORLD, handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);
    FAILS(RMA_SYNC, MPI_Win_unlock, 0, win);
    CHECK(state.handle == win && state.class == MPI_ERR_RMA_SYNC);
    MPI_Win_get_errhandler(win, &handler);
    MPI_Win_free(&win);
    CHECK(state.destroyed == 0);
    copy = handler;
    MPI_Errhandler_free(&handler);
    CHECK(state.destroyed == 1);
    FAILS(ERRHANDLER, MPI_Errhandler_free, &copy);
}

static void an_error_with_no_object_goes_to_self_once_that_has_a_handler(void) {
    static struct state state;
    MPI_Errhandler handler;
    int bytes;
    MPIX_Comm_create_errhandler_x(note, destroy, &state, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    FAILS(TYPE, MPI_Type_size, MPI_DATATYPE_NULL, &bytes);
    CHECK(state.handle == WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    FAILS(TYPE, MPI_Type_size, MPI_DATATYPE_NULL, &bytes);
    CHECK(state.handle == MPI_COMM_SELF && state.class == MPI_ERR_TYPE);
    FAILS(UNSUPPORTED_OPERATION, MPIX_Comm_revoke, WORLD);
    CHECK(state.handle == WORLD);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    an_operation_keeps_its_state_until_its_last_reduction_ends();
    a_handler_keeps_its_state_until_nothing_refers_to_it();
    an_error_with_no_object_goes_to_self_once_that_has_a_handler();
    CHECK(MPIX_Query_cuda_support() == 0);
    return finish();
}
