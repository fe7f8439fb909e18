/* MPI 4's calls on info objects, statuses, requests and error codes, on two ranks of one host. */

#include "fails.h"

static int flag, number;

static int says(MPI_Info info, const char *key, const char *wanted) {
    char value[MPI_MAX_INFO_VAL + 1];
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &flag);
    return flag && strcmp(value, wanted) == 0;
}

static void info_before_init(void) {
    MPI_Info info;
    char value[4] = "???";
    MPI_Info_create_env(3, (char *[]){"solver", "-n", "12"}, &info);
    CHECK(says(info, "command", "solver") && says(info, "argv", "-n 12"));
    MPI_Info_get_string(info, "command", &number, NULL, &flag);
    CHECK(flag && number == 7);
    number = 3;
    MPI_Info_get_string(info, "absent", &number, value, &flag);
    CHECK(!flag && number == 3 && value[0] == '?');
    MPI_Info_get_string(info, "command", &number, value, &flag);
    CHECK(flag && number == 7 && strcmp(value, "so") == 0);
    MPI_Info_free(&info);
}

static void assertions(void) {
    MPI_Info info, used;
    MPI_Comm comm, copy;
    MPI_Request request;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Comm_idup_with_info(WORLD, info, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_get_info(comm, &used);
    CHECK(says(used, "mpi_assert_no_any_tag", "true") && says(used, "mpi_assert_exact_length", "false"));
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_get_info(copy, &used);
    CHECK(says(used, "mpi_assert_no_any_tag", "false"));
    MPI_Comm_set_info(comm, used);
    MPI_Comm_get_info(comm, &used);
    CHECK(says(used, "mpi_assert_no_any_tag", "false"));
}

/* The ranks in this one's part, or 0. */
static int split(int type, const char *key, const char *value) {
    MPI_Info info;
    MPI_Comm part;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    CHECK(MPI_Comm_split_type(WORLD, type, 0, info, &part) == MPI_SUCCESS);
    if (part == MPI_COMM_NULL) return 0;
    MPI_Comm_size(part, &number);
    return number;
}

static void resources(void) {
    MPI_Info hardware;
    char name[MPI_MAX_INFO_KEY + 1];
    MPI_Get_hw_resource_info(&hardware);
    MPI_Info_get_nthkey(hardware, 0, name);
    CHECK(split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", name) == 2);
    CHECK(split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "mpi_shared_memory") == 2);
    CHECK(split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "teapot") == 0);
    CHECK(split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF") == 1);
    CHECK(split(MPI_COMM_TYPE_HW_UNGUIDED, "unused", "unused") == 0);
}

static void peeking(void) {
    int data[2], indices[4];
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    MPI_Recv_init(data, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
    MPI_Request_get_status_any(2, requests, &number, &flag, statuses);
    CHECK(flag && number == MPI_UNDEFINED);
    MPI_Request_get_status_some(2, requests, &number, indices, statuses);
    CHECK(number == MPI_UNDEFINED);

    for (int at = 0; at < 2; at++) MPI_Irecv(&data[at], 1, MPI_INT, 0, at, MPI_COMM_SELF, &requests[2 + at]);
    MPI_Request_get_status_any(4, requests, &number, &flag, statuses);
    CHECK(!flag && number == MPI_UNDEFINED);
    MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    do MPI_Request_get_status_any(4, requests, &number, &flag, statuses); while (!flag);
    CHECK(number == 3 && statuses[0].MPI_TAG == 1);
    MPI_Request_get_status_some(4, requests, &number, indices, statuses);
    CHECK(number == 1 && indices[0] == 3);
    MPI_Request_get_status_all(4, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    do MPI_Request_get_status_all(4, requests, &flag, statuses); while (!flag);
    CHECK(statuses[0].MPI_TAG == MPI_ANY_TAG && statuses[2].MPI_TAG == 0 && statuses[3].MPI_TAG == 1);
    CHECK(MPI_Wait(&requests[3], statuses) == MPI_SUCCESS && statuses[0].MPI_TAG == 1);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

    MPI_Status_set_source(statuses, 5);
    MPI_Status_set_error(statuses, MPI_ERR_IO);
    MPI_Status_get_tag(statuses, &number);
    CHECK(statuses[0].MPI_SOURCE == 5 && statuses[0].MPI_ERROR == MPI_ERR_IO && number == 1);
}

static void removing_error_codes(void) {
    int class, code;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "too hot");
    FAILS(ARG, MPI_Remove_error_code, code);
    MPI_Remove_error_string(code);
    MPI_Error_string(code, text, &number);
    CHECK(number == 0);
    FAILS(ARG, MPI_Remove_error_class, class);
    FAILS(ARG, MPI_Remove_error_code, class);
    FAILS(ARG, MPI_Remove_error_class, MPI_ERR_IO);
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS && MPI_Remove_error_class(class) == MPI_SUCCESS);
    FAILS(ARG, MPI_Add_error_code, class, &code);
}

int main(void) {
    MPI_Datatype pair;
    info_before_init();
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    assertions();
    resources();
    peeking();
    removing_error_codes();
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &pair);
    CHECK(pair == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_FLOAT, &pair);
    CHECK(pair == MPI_DATATYPE_NULL);
    return finish();
}
