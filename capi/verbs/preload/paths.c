/* Tells the paths of soft0's device files from all others, and finds what stands in for them. */

#define _GNU_SOURCE
#include "paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From libibverbs: the folder that stands for `/`, which is filled at the first call, or null. */
const char *farside_device_files(void);

static const char *const FOLDERS[] = {
    "/dev/infiniband",
    "/sys/class/infiniband",
    "/sys/class/infiniband_verbs",
    "/sys/devices/soft0",
};

/* Only root can make a character device, so one that everybody may open stands in. */
static const char DEVICE[] = "/dev/infiniband/soft0", STAND_IN[] = "/dev/null";

bool may_be_device_file(const char *path)
{
    return path && (strstr(path, "infiniband") || strstr(path, "soft0"));
}

/* Writes the absolute path of the descriptor `folder`, with no terminator, and returns its length. */
static long locate(int folder, char *room)
{
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    long len = syscall(SYS_readlinkat, AT_FDCWD, link, room, PATH_MAX);
    return len == 1 ? 0 : len;
}

static bool is_ours(const char *folder, size_t len)
{
    for (size_t index = 0; index < sizeof FOLDERS / sizeof *FOLDERS; index++)
        if (strlen(FOLDERS[index]) == len && !memcmp(FOLDERS[index], folder, len))
            return true;
    return false;
}

/* Spells `path` plainly in `room`. Returns false if it does not lead through one of FOLDERS, and
 * else says whether it ends there. Further down there are links, so `..` is left to the system. */
static bool follow(int folder, const char *path, char *room, bool *is_inside)
{
    long len = *path == '/' ? 0 : locate(folder, room);
    if (len < 0 || len + strlen(path) + 2 > PATH_MAX)
        return false;
    bool has_entered = *is_inside = false;
    while (*(path += strspn(path, "/"))) {
        size_t name = strcspn(path, "/");
        bool is_dot = name == 1 && *path == '.', is_parent = name == 2 && !memcmp(path, "..", 2);
        if (is_parent && *is_inside) {
            len = (char *)memrchr(room, '/', len) - room;
            *is_inside = false;
        } else if (!is_dot) {
            room[len++] = '/';
            memcpy(room + len, path, name);
            len += name;
            if (*is_inside) {
                strcpy(room + len, path + name);
                return true;
            }
            has_entered |= *is_inside = is_ours(room, len);
        }
        path += name;
    }
    room[len] = '\0';
    return has_entered;
}

static const char *lead(int folder, const char *path, char *room)
{
    bool is_inside;
    if (!follow(folder, path, room, &is_inside))
        return path;
    if (!is_inside)
        return room;
    if (!strcmp(room, DEVICE))
        return STAND_IN;
    const char *root = farside_device_files();
    if (!root || strlen(root) + strlen(room) >= PATH_MAX)
        return path;
    memmove(room + strlen(root), room, strlen(room) + 1);
    return memcpy(room, root, strlen(root));
}

const char *redirect(int folder, const char *path, char *room)
{
    int error = errno;
    const char *real = lead(folder, path, room);
    errno = error;
    return real;
}

void restore(char *resolved)
{
    if (!strcmp(resolved, STAND_IN)) {
        strcpy(resolved, DEVICE);
        return;
    }
    const char *root = farside_device_files();
    size_t len = root ? strlen(root) : 0;
    if (root && !strncmp(resolved, root, len) && resolved[len] == '/')
        memmove(resolved, resolved + len, strlen(resolved + len) + 1);
}

bool is_read_only(const char *path, const char *real)
{
    const char *root = real == path || real == STAND_IN ? NULL : farside_device_files();
    return root && !strncmp(real, root, strlen(root));
}
