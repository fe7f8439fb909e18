/* Takes the steps that its argument spells, on two or more ranks:
 *
 *   I, F  MPI_Init, MPI_Finalize
 *   (, )  opens a session, and closes the latest
 *   [, ]  the same, on rank 0 alone
 *   c     communicates in the latest session
 *   d     tries its process sets, info, buffer and error handlers
 *   e     leaves the steps after it to an exit handler that was registered before any MPI call
 *   f     forks a child that exits
 *   x     ends with _exit
 */

#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

static MPI_Session sessions[8];
static int open_sessions, handled;
static const char *steps;

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static void count_error(MPI_Session *session, int *code, ...) {
    (void)session, (void)code;
    handled++;
}

static int has(MPI_Info info, const char *key, const char *expected) {
    char value[64];
    int length = sizeof value, found;
    MPI_Info_get_string(info, key, &length, value, &found);
    MPI_Info_free(&info);
    return found && strcmp(value, expected) == 0;
}

static MPI_Comm comm_of(MPI_Session session, const char *set) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Group_free(&group);
    return comm;
}

static void communicate(MPI_Session session) {
    MPI_Comm comm = comm_of(session, "mpi://WORLD"), inter;
    MPI_Group all, sides[2];
    int one = 1, sum = 0, first = 0, *tag_limit, found;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_get_attr(comm, MPI_TAG_UB, &tag_limit, &found);
    CHECK(sum == size && size > 1 && found);
    CHECK(class_of(MPI_Send(&one, 1, MPI_INT, size, 0, comm)) == MPI_ERR_RANK);

    MPI_Comm_group(comm, &all);
    MPI_Group_incl(all, 1, &first, &sides[0]);
    MPI_Group_excl(all, 1, &first, &sides[1]);
    MPI_Intercomm_create_from_groups(sides[rank != 0], 0, sides[rank == 0], 0, "test",
                                     MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(sum == (rank == 0 ? size - 1 : 1));
    MPI_Comm_disconnect(&inter);
    MPI_Comm_free(&comm);
}

static void check_sets_and_info(MPI_Session session) {
    char name[MPI_MAX_PSET_NAME_LEN] = "?";
    int count, length = 0;
    MPI_Session other;
    MPI_Info info;
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    CHECK(count == 2 && length == sizeof "mpi://WORLD" && name[0] == '?');
    length = 8;
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 1, &length, name);
    CHECK(strcmp(name, "mpi://S") == 0);
    MPI_Session_get_pset_info(session, "mpi://SELF", &info);
    CHECK(has(info, "mpi_size", "1") && MPI_Session_f2c(MPI_Session_c2f(session)) == session);

    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &other);
    MPI_Info_free(&info);
    MPI_Session_get_info(other, &info);
    CHECK(has(info, "thread_level", "MPI_THREAD_FUNNELED"));
    MPI_Session_finalize(&other);
    CHECK(other == MPI_SESSION_NULL);
}

/* Only communicators that are derived from the session use its buffer. */
static void check_buffer(MPI_Session session) {
    static char buffer[64 + MPI_BSEND_OVERHEAD];
    int word = 7, heard = 0, length;
    void *detached;
    MPI_Session other;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &other);
    MPI_Comm alone = comm_of(session, "mpi://SELF"), foreign = comm_of(other, "mpi://SELF"), copy;
    MPI_Comm_dup(alone, &copy);
    MPI_Session_attach_buffer(session, buffer, sizeof buffer);
    CHECK(class_of(MPI_Bsend(&word, 1, MPI_INT, 0, 0, foreign)) == MPI_ERR_BUFFER);
    CHECK(MPI_Bsend(&word, 1, MPI_INT, 0, 0, copy) == MPI_SUCCESS);
    MPI_Recv(&heard, 1, MPI_INT, 0, 0, copy, MPI_STATUS_IGNORE);
    MPI_Session_detach_buffer(session, &detached, &length);
    CHECK(heard == 7 && detached == buffer && length == sizeof buffer);
    MPI_Session_finalize(&other);
}

static void check_errors(MPI_Session session) {
    MPI_Errhandler handler;
    MPI_Session other;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info;
    handled = 0;
    MPI_Session_create_errhandler(count_error, &handler);
    MPI_Session_set_errhandler(session, handler);
    CHECK(class_of(MPI_Group_from_session_pset(session, "mpi://NONE", &group)) == MPI_ERR_ARG);
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "many");
    CHECK(class_of(MPI_Session_init(info, handler, &other)) == MPI_ERR_ARG && handled == 2);
    MPI_Errhandler_free(&handler);
    MPI_Info_free(&info);
    int code = MPI_Comm_create_from_group(MPI_GROUP_NULL, "", info, MPI_ERRORS_RETURN, &comm);
    CHECK(class_of(code) == MPI_ERR_GROUP);
    MPI_Comm_create_from_group(MPI_GROUP_EMPTY, "", info, MPI_ERRORS_ARE_FATAL, &comm);
    CHECK(comm == MPI_COMM_NULL);
}

static void take_steps(void) {
    while (*steps) {
        int step = *steps++, status;
        if (rank == 0 && strchr("[]", step)) step = step == '[' ? '(' : ')';
        switch (step) {
        case 'I': start(MPI_THREAD_SINGLE); break;
        case 'F': MPI_Finalize(); break;
        case '(':
            MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &sessions[open_sessions++]);
            break;
        case ')': MPI_Session_finalize(&sessions[--open_sessions]); break;
        case 'c': communicate(sessions[open_sessions - 1]); break;
        case 'd':
            check_sets_and_info(sessions[open_sessions - 1]);
            check_buffer(sessions[open_sessions - 1]);
            check_errors(sessions[open_sessions - 1]);
            break;
        case 'e': return;
        case 'f':
            if (fork() == 0) exit(0);
            CHECK(wait(&status) > 0 && status == 0);
            break;
        }
        if (!*steps) printf("rank %d of %d passed\n", rank, size);
        if (step == 'x') _exit(0);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    steps = argv[1];
    if (strchr(steps, 'e')) atexit(take_steps);
    take_steps();
}
