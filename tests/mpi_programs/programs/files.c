/* MPI-IO through its C calls, in an empty working directory, which it leaves empty. It needs two
 * ranks or more. With an argument, it makes one error under a fatal handler. */

#include "check.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void expect(int line, int wanted, int code) {
    char message[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, message, &length);
    if (class != wanted) {
        fprintf(stderr, "line %d: wanted class %d, got: %s\n", line, wanted, message);
        exit(1);
    }
}

#define OK(call) expect(__LINE__, MPI_SUCCESS, call)
#define FAILS(class, call) expect(__LINE__, MPI_ERR_##class, call)
#define NONE MPI_INFO_NULL
#define SCRATCH (MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE)

static MPI_File file;
static MPI_Status status;
static MPI_Request request;
static MPI_Offset offset;

static void open_new(MPI_Comm comm) {
    char name[32];
    sprintf(name, "data%d", comm == WORLD ? -1 : rank);
    OK(MPI_File_open(comm, name, SCRATCH | MPI_MODE_RDWR, NONE, &file));
}

static int elements(MPI_Datatype datatype) {
    int count;
    MPI_Get_elements(&status, datatype, &count);
    return count;
}

static MPI_Datatype committed(MPI_Datatype *datatype) {
    MPI_Type_commit(datatype);
    return *datatype;
}

/* Gives each rank every so many ints. The view outlives the handle of its filetype. */
static void interleave(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &spaced);
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, committed(&spaced), "native", NONE));
    MPI_Type_free(&spaced);
}

static void names_and_modes(void) {
    int writing = MPI_MODE_CREATE | MPI_MODE_WRONLY, number = 0;
    FAILS(NO_SUCH_FILE, MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, NONE, &file));
    CHECK(file == MPI_FILE_NULL);
    FAILS(NO_SUCH_FILE, MPI_File_delete("absent", NONE));
    FAILS(BAD_FILE, MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, NONE, &file));
    FAILS(AMODE, MPI_File_open(WORLD, "a:b", MPI_MODE_CREATE, NONE, &file));
    FAILS(AMODE, MPI_File_open(WORLD, "a:b", MPI_MODE_CREATE | MPI_MODE_RDONLY, NONE, &file));
    FAILS(COMM, MPI_File_open(MPI_COMM_NULL, "a:b", writing, NONE, &file));

    OK(MPI_File_open(WORLD, "ufs:a:b", writing | MPI_MODE_EXCL, NONE, &file));
    CHECK(access("a:b", F_OK) == 0 && MPI_File_f2c(MPI_File_c2f(file)) == file);
    FAILS(ACCESS, MPI_File_read(file, &number, 1, MPI_INT, &status));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, &status));
    MPI_File closed = file;
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL && MPI_File_c2f(file) == 0);
    FAILS(FILE, MPI_File_sync(closed));
    FAILS(FILE, MPI_File_close(&file));
    FAILS(FILE_EXISTS, MPI_File_open(WORLD, "a:b", writing | MPI_MODE_EXCL, NONE, &file));
    FAILS(NOT_SAME, MPI_File_open(WORLD, "a:b", rank ? writing : MPI_MODE_RDWR, NONE, &file));

    int appending = MPI_MODE_RDONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(WORLD, "a:b", appending, NONE, &file));
    OK(MPI_File_get_position(file, &offset));
    CHECK(offset == size * sizeof(int));
    OK(MPI_File_get_position_shared(file, &offset));
    CHECK(offset == size * sizeof(int));
    FAILS(READ_ONLY, MPI_File_write_all(file, &number, 1, MPI_INT, &status));
    FAILS(READ_ONLY, MPI_File_set_size(file, 0));
    int directory = open(".", O_RDONLY);
    CHECK(chdir("/") == 0);
    OK(MPI_File_close(&file));
    CHECK(fchdir(directory) == 0 && access("a:b", F_OK) != 0);
}

static void sequential(void) {
    char name[MPI_MAX_DATAREP_STRING];
    MPI_Datatype etype, filetype;
    OK(MPI_File_open(WORLD, "log", SCRATCH | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL, NONE, &file));
    FAILS(UNSUPPORTED_OPERATION, MPI_File_write(file, &rank, 1, MPI_INT, &status));
    FAILS(UNSUPPORTED_OPERATION, MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    OK(MPI_File_write_shared(file, &rank, 1, MPI_INT, &status));
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "internal", NONE));
    OK(MPI_File_get_view(file, &offset, &etype, &filetype, name));
    CHECK(offset == size * sizeof(int) && filetype == MPI_INT && strcmp(name, "internal") == 0);
    OK(MPI_File_close(&file));
}

static void hints(void) {
    MPI_Info info;
    char value[16];
    int flag;
    struct stat found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", rank == 0 ? "1000" : "2000");
    MPI_Info_set(info, "cb_nodes", "many");
    MPI_Info_set(info, "file_perm", "0600");
    OK(MPI_File_open(WORLD, "hinted", SCRATCH | MPI_MODE_RDWR, info, &file));
    MPI_Info_free(&info);
    OK(MPI_File_get_info(file, &info));
    MPI_Info_get(info, "cb_buffer_size", 15, value, &flag);
    CHECK(flag && strcmp(value, "1000") == 0);
    CHECK(stat("hinted", &found) == 0 && (found.st_mode & 0777) == 0600);
    OK(MPI_File_close(&file));
}

static void bad_arguments(void) {
    int data[2] = {0};
    MPI_Datatype uncommitted;
    open_new(WORLD);
    interleave();
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    FAILS(TYPE, MPI_File_set_view(file, 0, MPI_INT, uncommitted, "native", NONE));
    FAILS(TYPE, MPI_File_set_view(file, 0, MPI_INT, MPI_SHORT, "native", NONE));
    FAILS(ARG, MPI_File_set_view(file, -1, MPI_INT, MPI_INT, "native", NONE));
    FAILS(UNSUPPORTED_DATAREP, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "ebcdic", NONE));
    FAILS(NOT_SAME, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, rank ? "native" : "external32", NONE));
    FAILS(TYPE, MPI_File_write(file, data, 3, MPI_BYTE, &status));
    FAILS(ARG, MPI_File_write_at(file, 1LL << 62, data, 1, MPI_INT, &status));
    FAILS(ARG, MPI_File_seek(file, -1, MPI_SEEK_CUR));
    FAILS(ARG, MPI_File_seek(file, 0, SEEK_SET));
    int code = MPI_File_write_all(file, data, rank == 1 ? -1 : 2, MPI_INT, &status);
    expect(__LINE__, rank == 1 ? MPI_ERR_COUNT : MPI_SUCCESS, code);

    FAILS(COUNT, MPI_File_read_all_begin(file, data, -1, MPI_INT));
    FAILS(IO, MPI_File_read_all_end(file, data, &status));
    OK(MPI_File_write_at_all_begin(file, 0, data, 2, MPI_INT));
    FAILS(IO, MPI_File_write_all_begin(file, data, 2, MPI_INT));
    FAILS(IO, MPI_File_write_all_end(file, data, &status));
    OK(MPI_File_write_at_all_begin(file, 0, data, 2, MPI_INT));
    OK(MPI_File_write_at_all_end(file, data, &status));
    CHECK(elements(MPI_INT) == 2);
    OK(MPI_File_close(&file));
}

static void end_of_file(void) {
    int data[4] = {1, 2, 3, 4}, count = rank == 0 ? 3 : 2;
    MPI_Datatype nothing;
    open_new(WORLD);
    OK(MPI_File_set_size(file, (2 * size + 1) * sizeof(int)));
    interleave();
    OK(MPI_File_read_all(file, data, 4, MPI_INT, &status));
    CHECK(elements(MPI_INT) == count && data[count - 1] == 0 && data[count] == count + 1);
    OK(MPI_File_get_position(file, &offset));
    CHECK(offset == count);
    OK(MPI_File_iread_at_c(file, 1, data, 4, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(elements(MPI_INT) == count - 1);

    /* HDF5 gives such a view to a rank that has selected nothing. */
    MPI_Type_contiguous(rank == 0 ? 0 : 1, MPI_INT, &nothing);
    OK(MPI_File_set_view(file, 0, MPI_BYTE, committed(&nothing), "native", NONE));
    OK(MPI_File_write_at_all(file, 0, NULL, 0, MPI_BYTE, &status));
    OK(MPI_File_read_at_all(file, 0, data, 1, MPI_INT, &status));
    CHECK(elements(MPI_INT) == (rank != 0));
    OK(MPI_File_close(&file));
}

/* The file's first bytes must be `wanted`, and it must have no more. */
static void check_bytes(const char *wanted, int length) {
    char found[64];
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", NONE));
    OK(MPI_File_read(file, found, sizeof found, MPI_BYTE, &status));
    CHECK(elements(MPI_BYTE) == length && memcmp(found, wanted, length) == 0);
}

static void external32(void) {
    struct record { double real; short small; } records[2] = {{0, 0}, {0, 7}};
    long written[3] = {1, -2, 0x01020304}, read[4] = {9, 9, 9, 9};
    MPI_Datatype alternate, record;
    MPI_Aint extent;
    open_new(MPI_COMM_SELF);
    MPI_Type_vector(2, 1, 2, MPI_LONG, &alternate);
    OK(MPI_File_set_view(file, 1, MPI_LONG, committed(&alternate), "external32", NONE));
    OK(MPI_File_get_type_extent(file, alternate, &extent));
    OK(MPI_File_write_all(file, written, 3, MPI_LONG, &status));
    CHECK(extent == 12 && elements(MPI_LONG) == 3);
    OK(MPI_File_iread_at(file, 0, read, 4, MPI_LONG, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(elements(MPI_LONG) == 3 && memcmp(read, written, sizeof written) == 0 && read[3] == 9);
    check_bytes("\0" "\0\0\0\1" "\0\0\0\0" "\xff\xff\xff\xfe" "\1\2\3\4", 17);

    /* The file ends inside the second record. */
    OK(MPI_File_write_at(file, 0, "\x3f\xf0\0\0\0\0\0\0" "\1\2" "\x40\0\0\0\0\0\0\0" "\1", 19, MPI_BYTE, &status));
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_SHORT}, &record);
    OK(MPI_File_set_view(file, 0, committed(&record), record, "external32", NONE));
    OK(MPI_File_read(file, records, 2, record, &status));
    CHECK(elements(record) == 3 && records[0].real == 1 && records[0].small == 0x102);
    CHECK(records[1].real == 2 && records[1].small == 7);
    OK(MPI_File_close(&file));
}

/* A representation that stores an int in one byte, above an origin. */
static int one_byte(MPI_Datatype datatype, MPI_Aint *extent, void *origin) {
    *extent = 1;
    return datatype == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int narrow(void *memory, MPI_Datatype datatype, int count, void *stored, MPI_Offset first, void *origin) {
    int bytes;
    OK(MPI_Type_size(datatype, &bytes));
    for (int at = 0; at < count; at++) {
        if (((int *)memory)[first + at] > 25) return MPI_ERR_OTHER;
        ((char *)stored)[at] = *(char *)origin + ((int *)memory)[first + at];
    }
    return MPI_SUCCESS;
}

static int widen(void *memory, MPI_Datatype datatype, int count, void *stored, MPI_Offset first, void *origin) {
    for (int at = 0; at < count; at++) ((int *)memory)[first + at] = ((char *)stored)[at] - *(char *)origin;
    return MPI_SUCCESS;
}

static void own_representation(void) {
    int written[4] = {0, 1, 2, 26}, read[4] = {9, 9, 9, 9};
    MPI_Datatype triple;
    OK(MPI_Register_datarep("letters", widen, narrow, one_byte, "a"));
    FAILS(DUP_DATAREP, MPI_Register_datarep("native", widen, narrow, one_byte, "a"));
    open_new(MPI_COMM_SELF);
    MPI_Type_contiguous(3, MPI_INT, &triple);
    FAILS(CONVERSION, MPI_File_set_view(file, 0, MPI_FLOAT, MPI_FLOAT, "letters", NONE));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "letters", NONE));
    FAILS(CONVERSION, MPI_File_write(file, written, 4, MPI_INT, &status));
    OK(MPI_File_write(file, written, 1, committed(&triple), &status));
    OK(MPI_File_iread_at_all(file, 1, read, 4, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(elements(MPI_INT) == 2 && read[0] == 1 && read[1] == 2 && read[2] == 9);
    check_bytes("abc", 3);
    OK(MPI_File_close(&file));
}

static MPI_File blamed;
static int raised;

static void note(MPI_File *culprit, int *code, ...) { blamed = *culprit, raised++; }

static void handlers(void) {
    MPI_Errhandler handler;
    MPI_File_create_errhandler(note, &handler);
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, handler));
    MPI_Errhandler_free(&handler);
    OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, NONE, &file));
    OK(MPI_File_iwrite_all(file, &rank, 1, MPI_INT, &request));
    FAILS(NO_SPACE, MPI_Wait(&request, &status));
    CHECK(raised == 1 && blamed == file);
    OK(MPI_File_close(&file));
    FAILS(NO_SUCH_FILE, MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, NONE, &file));
    CHECK(raised == 2 && blamed == MPI_FILE_NULL);

    open_new(MPI_COMM_SELF);
    MPI_File was = file;
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN));
    char name[32];
    sprintf(name, "data%d", rank);
    OK(MPI_File_delete(name, NONE));
    FAILS(NO_SUCH_FILE, MPI_File_close(&file));
    CHECK(raised == 3 && blamed == was && file == MPI_FILE_NULL);
}

/* Under the limit, the system writes a part of the data and reports no error. */
static void short_writes(void) {
    enum { LIMIT = 1 << 30 };
    int data[100] = {0};
    struct rlimit before;
    open_new(WORLD);
    interleave();
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LIMIT, before.rlim_max}) == 0);
    MPI_Offset near = LIMIT / sizeof(int) / size - 50;
    FAILS(IO, MPI_File_write_at_all(file, near, data, 100, MPI_INT, &status));
    FAILS(IO, MPI_File_set_size(file, LIMIT + 1));
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", NONE));
    FAILS(IO, MPI_File_write_at(file, LIMIT - 1, data, 2, MPI_BYTE, &status));
    CHECK(elements(MPI_BYTE) == 0 && setrlimit(RLIMIT_FSIZE, &before) == 0);
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 1) {
        MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
        MPI_File_open(WORLD, argv[1], MPI_MODE_RDONLY, NONE, &file);
    }
    names_and_modes();
    sequential();
    hints();
    bad_arguments();
    end_of_file();
    external32();
    own_representation();
    handlers();
    short_writes();
    return finish();
}
