/* What the benchmarks for every MPI library share: a clock, medians, and the choice of figures. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Not MPI_Wtime: time spent computing must give the library no chance to progress. */
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

/* Whether the name of a figure contains one of the patterns, or there are none. */
static int is_wanted(const char *name, char **patterns) {
    for (char **pattern = patterns; *pattern; pattern++)
        if (strstr(name, *pattern)) return 1;
    return !*patterns;
}
