/* A collective write and read of a block-cyclic matrix of doubles, by four ranks in a 2 by 2 grid.
 * It prints lines of `name value unit`, and fails if the file is wrong. The file is made in the
 * working directory, and is not synced: the figures are those of the library and the page cache. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 32 MiB. The large matrix has ten times the rows. */
enum { ROWS = 1024, COLUMNS = 4096, LARGE = 10, REPEATS = 3 };

static const char *const NAME = "files.data";
static int rank;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* A line of /proc/self/status, in MiB. */
static double memory(const char *key) {
    char line[256];
    double kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, key, strlen(key)) == 0) kibibytes = atof(line + strlen(key));
    fclose(status);
    return kibibytes / 1024;
}

static double largest(double own) {
    double all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return all;
}

static void report(const char *what, int block, const char *size, double value, const char *unit) {
    if (rank == 0) printf("%s_%dx%d%s %.4g %s\n", what, block, block, size, value, unit);
}

/* The index in the matrix of this rank's element `at`, which is also that element's value. */
static double index_of(long at, int block) {
    long row = at / (COLUMNS / 2), column = at % (COLUMNS / 2);
    row += (row / block + rank / 2) * block;
    column += (column / block + rank % 2) * block;
    return row * COLUMNS + column;
}

/* The slowest rank's seconds from opening the file to closing it. */
static double transfer(int writes, double *part, int rows, int block) {
    int sizes[] = {rows, COLUMNS}, blocks[] = {block, block}, grid[] = {2, 2};
    int cyclic[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC}, count = rows * (COLUMNS / 4);
    MPI_Datatype share;
    MPI_File file;
    MPI_Type_create_darray(4, rank, 2, sizes, cyclic, blocks, grid, MPI_ORDER_C, MPI_DOUBLE, &share);
    MPI_Type_commit(&share);
    if (writes && rank == 0) remove(NAME);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_File_open(MPI_COMM_WORLD, NAME, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_DOUBLE, share, "native", MPI_INFO_NULL);
    if (writes)
        MPI_File_write_all(file, part, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    else
        MPI_File_read_all(file, part, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    double seconds = MPI_Wtime() - start;
    MPI_Type_free(&share);
    return largest(seconds);
}

static double quickest(int repeats, int writes, double *part, int rows, int block) {
    double best = transfer(writes, part, rows, block);
    while (--repeats > 0) {
        double seconds = transfer(writes, part, rows, block);
        if (seconds < best) best = seconds;
    }
    return best;
}

/* Each rank checks a quarter of the rows, without MPI. */
static void check_file(int rows) {
    static double row[COLUMNS];
    FILE *file = fopen(NAME, "r");
    fseek(file, rank * (rows / 4) * sizeof row, SEEK_SET);
    for (long at = rank * (rows / 4); at < (rank + 1) * (rows / 4); at++) {
        require(fread(row, sizeof row, 1, file) == 1, "the file is short");
        for (int column = 0; column < COLUMNS; column++)
            require(row[column] == at * COLUMNS + column, "the file is wrong");
    }
    fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);
}

static double write_rate(int repeats, double *part, int rows, int block) {
    for (long at = 0; at < rows * (COLUMNS / 4L); at++) part[at] = index_of(at, block);
    double seconds = quickest(repeats, 1, part, rows, block);
    check_file(rows);
    return 8e-6 * rows * COLUMNS / seconds;
}

static double read_rate(double *part, int block) {
    long count = ROWS * (COLUMNS / 4);
    memset(part, 0, count * sizeof *part);
    double seconds = quickest(REPEATS, 0, part, ROWS, block);
    for (long at = 0; at < count; at++) require(part[at] == index_of(at, block), "a read is wrong");
    return 8e-6 * ROWS * COLUMNS / seconds;
}

int main(void) {
    int size, small = 8, blocks[] = {1, 64, 512};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == 4, "this needs 4 ranks");
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    size_t bytes = sizeof(double) * LARGE * ROWS * (COLUMNS / 4);
    double *part = memset(malloc(bytes), 1, bytes);
    MPI_Barrier(MPI_COMM_WORLD);

    /* Memory is the peak of the hungriest rank, beyond what it had with its data in place. */
    double before = memory("VmRSS:");
    report("write", small, "", write_rate(REPEATS, part, ROWS, small), "MB/s");
    report("memory", small, "", largest(memory("VmHWM:") - before), "MiB");
    report("write", small, "_tenfold", write_rate(1, part, LARGE * ROWS, small), "MB/s");
    report("memory", small, "_tenfold", largest(memory("VmHWM:") - before), "MiB");
    for (int at = 0; at < 3; at++) {
        report("write", blocks[at], "", write_rate(REPEATS, part, ROWS, blocks[at]), "MB/s");
        report("read", blocks[at], "", read_rate(part, blocks[at]), "MB/s");
    }
    if (rank == 0) remove(NAME);
    MPI_Finalize();
    return 0;
}
