/* Writes and reads 2 MiB in which each of two ranks has every other int, and syncs it. It is run
 * under strace, which counts the system calls on the file. */

#include "check.h"

enum { COUNT = 1 << 18 };
static int data[COUNT];

int main(void) {
    MPI_File file;
    MPI_Datatype alternate;
    MPI_Offset bytes;
    start(MPI_THREAD_SINGLE);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "data", MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &alternate);
    MPI_Type_commit(&alternate);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, alternate, "native", MPI_INFO_NULL);
    for (int at = 0; at < COUNT; at++) data[at] = 2 * at + rank;
    MPI_File_write_all(file, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_get_size(file, &bytes);
    CHECK(bytes == 2 * sizeof data);
    for (int together = 0; together < 2; together++) {
        memset(data, 0, sizeof data);
        (together ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        for (int at = 0; at < COUNT; at++) CHECK(data[at] == 2 * at + rank);
    }
    MPI_File_close(&file);
    return finish();
}
