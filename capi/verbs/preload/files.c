/* The C library's calls that look at a path, each of which follows it to soft0's device files.
 *
 * The headers that declare them are left out: they would rename some, and promise the compiler
 * that no path is null. */

#define _GNU_SOURCE
#include <errno.h>
#include <glob.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "next.h"
#include "paths.h"

#define WRAP_AT(version, type, name, folder, parameters, arguments) \
    NEXT_AT(name, name, version) \
    type name parameters \
    { \
        REDIRECT(folder, path); \
        return CALL_NEXT(name) arguments; \
    }
#define WRAP(...) WRAP_AT(NULL, __VA_ARGS__)

typedef const char *text;

WRAP(int, access, AT_FDCWD, (text path, int mode), (real, mode))
WRAP(int, eaccess, AT_FDCWD, (text path, int mode), (real, mode))
WRAP(int, euidaccess, AT_FDCWD, (text path, int mode), (real, mode))
WRAP(int, faccessat, at, (int at, text path, int mode, int flags), (at, real, mode, flags))
WRAP(int, statx, at, (int at, text path, int flags, unsigned mask, void *out), (at, real, flags, mask, out))
WRAP(int, chdir, AT_FDCWD, (text path), (real))
WRAP(void *, opendir, AT_FDCWD, (text path), (real))
WRAP(ssize_t, readlink, AT_FDCWD, (text path, char *out, size_t len), (real, out, len))
WRAP(ssize_t, readlinkat, at, (int at, text path, char *out, size_t len), (at, real, out, len))
WRAP(ssize_t, __readlink_chk, AT_FDCWD, (text path, char *out, size_t len, size_t size), (real, out, len, size))
WRAP(ssize_t, __readlinkat_chk, at, (int at, text path, char *out, size_t len, size_t size), (at, real, out, len, size))
WRAP(ssize_t, getxattr, AT_FDCWD, (text path, text key, void *out, size_t len), (real, key, out, len))
WRAP(ssize_t, lgetxattr, AT_FDCWD, (text path, text key, void *out, size_t len), (real, key, out, len))
WRAP(ssize_t, listxattr, AT_FDCWD, (text path, char *out, size_t len), (real, out, len))
WRAP(ssize_t, llistxattr, AT_FDCWD, (text path, char *out, size_t len), (real, out, len))

#define REFUSE_IF(writes, failure) \
    if ((writes) && is_read_only(path, real)) \
        return errno = EACCES, failure

static bool changes_file(int flags)
{
    return flags & (O_ACCMODE | O_CREAT | O_TRUNC);
}

#define WRAP_OPEN(name, folder, parameters, arguments, prepare) \
    NEXT(name) \
    int name parameters \
    { \
        prepare; \
        REDIRECT(folder, path); \
        REFUSE_IF(changes_file(flags), -1); \
        return CALL_NEXT(name) arguments; \
    }

#define TAKE_MODE \
    va_list rest; \
    va_start(rest, flags); \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
    va_end(rest)

/* Before glibc 2.33 there is no such call, only the `old` one that takes a version of `struct stat`. */
#define WRAP_STAT(name, old, folder, parameters, ...) \
    NEXT(name) \
    int name parameters \
    { \
        REDIRECT(folder, path); \
        return next_##name() ? CALL_NEXT(name)(__VA_ARGS__) : CALL_NEXT(old)(0, __VA_ARGS__); \
    }

/* These have a second name that ends in 64. Binaries built before glibc 2.33 call `__xstat`. */
#define WRAP_SIZED(bits) \
    WRAP_OPEN(open##bits, AT_FDCWD, (text path, int flags, ...), (real, flags, mode), TAKE_MODE) \
    WRAP_OPEN(openat##bits, at, (int at, text path, int flags, ...), (at, real, flags, mode), TAKE_MODE) \
    WRAP_OPEN(__open##bits##_2, AT_FDCWD, (text path, int flags), (real, flags), ) \
    WRAP_OPEN(__openat##bits##_2, at, (int at, text path, int flags), (at, real, flags), ) \
    WRAP_AT(FIRST_VERSION, int, __xstat##bits, AT_FDCWD, (int abi, text path, void *out), (abi, real, out)) \
    WRAP_AT(FIRST_VERSION, int, __lxstat##bits, AT_FDCWD, (int abi, text path, void *out), (abi, real, out)) \
    WRAP_AT(FIRST_AT_VERSION, int, __fxstatat##bits, at, (int abi, int at, text path, void *out, int flags), \
            (abi, at, real, out, flags)) \
    WRAP_STAT(stat##bits, __xstat##bits, AT_FDCWD, (text path, void *out), real, out) \
    WRAP_STAT(lstat##bits, __lxstat##bits, AT_FDCWD, (text path, void *out), real, out) \
    WRAP_STAT(fstatat##bits, __fxstatat##bits, at, (int at, text path, void *out, int flags), at, real, out, flags) \
    WRAP(int, scandir##bits, AT_FDCWD, (text path, void *out, void *filter, void *order), (real, out, filter, order)) \
    NEXT(fopen##bits) \
    void *fopen##bits(text path, text mode) \
    { \
        REDIRECT(AT_FDCWD, path); \
        REFUSE_IF(is_candidate && strpbrk(mode, "wa+"), NULL); \
        return CALL_NEXT(fopen##bits)(real, mode); \
    }

WRAP_SIZED()
WRAP_SIZED(64)

/* Before glibc 2.36, `dlsym` gives the first `realpath`, which cannot allocate its result. */
#ifdef __x86_64__
NEXT_AT(realpath, realpath, "GLIBC_2.3")
#else
NEXT(realpath)
#endif

char *realpath(text path, char *out)
{
    REDIRECT(AT_FDCWD, path);
    if (real == path)
        return CALL_NEXT(realpath)(path, out);
    char resolved[PATH_MAX];
    if (!CALL_NEXT(realpath)(real, resolved))
        return NULL;
    restore(resolved);
    return out ? strcpy(out, resolved) : strdup(resolved);
}

NEXT(__realpath_chk)
char *__realpath_chk(text path, char *out, size_t size)
{
    return size < PATH_MAX ? CALL_NEXT(__realpath_chk)(path, out, size) : realpath(path, out);
}

char *canonicalize_file_name(text path)
{
    return realpath(path, NULL);
}

int closedir(void *folder);
void *readdir(void *folder);

/* `glob` reads folders by itself, unless it is given the calls to do so. */
static int glob_with(__typeof__(&glob) next, text pattern, int flags, int (*on_error)(text, int), glob_t *out)
{
    if (flags & GLOB_ALTDIRFUNC || !may_be_device_file(pattern))
        return next(pattern, flags, on_error, out);
    out->gl_opendir = opendir;
    out->gl_readdir = (void *)readdir;
    out->gl_closedir = (void *)closedir;
    out->gl_stat = (void *)stat;
    out->gl_lstat = (void *)lstat;
    int outcome = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, out);
    out->gl_flags &= ~GLOB_ALTDIRFUNC;
    return outcome;
}

/* Its two versions ask different things of such calls, so each caller must get its own. */
#define WRAP_GLOB(name, symbol, binding, version) \
    NEXT_AT(name, symbol, version) \
    int name(text pattern, int flags, int (*on_error)(text, int), glob_t *out) \
    { \
        return glob_with(next_##name(), pattern, flags, on_error, out); \
    } \
    __asm__(".symver " #name "," #symbol binding version);

WRAP_GLOB(wrapped_first_glob, glob, "@", FIRST_VERSION)
WRAP_GLOB(wrapped_first_glob64, glob64, "@", FIRST_VERSION)
WRAP_GLOB(wrapped_glob, glob, "@@", "GLIBC_2.27")
WRAP_GLOB(wrapped_glob64, glob64, "@@", "GLIBC_2.27")
