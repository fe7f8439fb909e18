/* Checks that a call returns an error. */

#include "check.h"

/* The code must be of the class, and its message must begin with the name of the call. */
static void expect(int line, int wanted, const char *call, int code) {
    char message[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, message, &length);
    if (class != wanted || strncmp(message, call, strlen(call)) != 0) {
        fprintf(stderr, "line %d: wanted class %d from %s, got: %s\n", line, wanted, call, message);
        exit(1);
    }
}

#define FAILS(class, call, ...) expect(__LINE__, MPI_ERR_##class, #call ": ", call(__VA_ARGS__))
