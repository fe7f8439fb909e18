/* Where the paths of soft0's device files lead. */

#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

/* A quick test, which every path of a device file passes. */
bool may_be_device_file(const char *path);

/* The path to give the system in place of `path`, which is relative to the descriptor `folder`.
 * That is `path` itself unless it names a device file. `room` has PATH_MAX bytes. */
const char *redirect(int folder, const char *path, char *room);

/* Whether `real`, to which `path` led, is one of the files that not even root may change. */
bool is_read_only(const char *path, const char *real);

/* Turns the resolved form of a path that was redirected back into the one that programs know. */
void restore(char *resolved);

#pragma GCC visibility pop

/* Declares `real`. Other paths take no room on the stack, which may be a signal handler's. */
#define REDIRECT(folder, path) \
    bool is_candidate = may_be_device_file(path); \
    char room[is_candidate ? PATH_MAX : 1]; \
    const char *real = is_candidate ? redirect(folder, path, room) : path
