/* What preloading alone does not settle: libraries that are opened by name, and AddressSanitizer. */

#define _GNU_SOURCE
#include <string.h>

#include "next.h"

/* Whether `file` is `stem` and then a version, or the hash that a wheel adds and a version. */
static int is_copy_of(const char *stem, const char *file)
{
    if (strncmp(file, stem, strlen(stem)))
        return 0;
    file += strlen(stem);
    while (*file == '-')
        file += 1 + strspn(file + 1, "0123456789abcdef");
    return !strncmp(file, ".so", 3);
}

NEXT(dlopen)

/* `dlsym` on another copy's handle would pass the preloaded one by. */
void *dlopen(const char *path, int flags)
{
    const char *slash = path ? strrchr(path, '/') : NULL, *file = slash ? slash + 1 : path;
    if (file && (is_copy_of("libibverbs", file) || is_copy_of("librdmacm", file)))
        path = "libibverbs.so.1";
    /* This must compile to a jump: the return address tells `dlopen` whose RUNPATH to search. */
    return CALL_NEXT(dlopen)(path, flags);
}

/* AddressSanitizer refuses to start behind a preloaded library, lest that replace `malloc`. */
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
