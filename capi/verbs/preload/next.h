/* Reaching the function of the C library that one of ours stands in front of. */

#pragma once

#include <dlfcn.h>
#include <stddef.h>

/* Defines `next_NAME()`, which gives the next `symbol` of `version`, or of the newest if that is
 * null. It is looked up at load, since that takes the loader's lock and clears `dlerror`, unless
 * another library's constructor calls first. */
#define NEXT_AT(name, symbol, version) \
    static void *next_##name(void) \
    { \
        static void *_Atomic found; \
        const char *wanted = version; \
        if (!found) \
            found = wanted ? dlvsym(RTLD_NEXT, #symbol, wanted) : dlsym(RTLD_NEXT, #symbol); \
        return found; \
    } \
    __attribute__((constructor)) static void find_##name(void) \
    { \
        if (!next_##name()) \
            dlerror(); \
    }
#define NEXT(name) NEXT_AT(name, name, NULL)

#define CALL_NEXT(name) ((__typeof__(&name))next_##name())

/* The versions of the C library's first functions, and of its first `*at` functions. */
#ifdef __x86_64__
#define FIRST_VERSION "GLIBC_2.2.5"
#define FIRST_AT_VERSION "GLIBC_2.4"
#else
#define FIRST_VERSION "GLIBC_2.17"
#define FIRST_AT_VERSION FIRST_VERSION
#endif
