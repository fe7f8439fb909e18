/* The C library's ways to soft0's entries in /sys and /dev that no shell command takes. */
#include "harness.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/stat.h>

/* rdma-core exports it, and declares it only to its own tools. */
int ibv_read_sysfs_file(const char *folder, const char *file, char *buffer, size_t size);

SCENARIO(the_c_library_finds_the_device_files)
{
    struct ibv_device *device = *MADE(ibv_get_device_list(NULL));
    char text[PATH_MAX];
    CHECK(ibv_read_sysfs_file(device->ibdev_path, "node_type", text, sizeof text) > 0);
    OK(strcmp(text, "1: CA"));
    CHECK(ibv_read_sysfs_file(device->dev_path, "ibdev", text, sizeof text) > 0);
    OK(strcmp(text, "soft0"));
    OK(strcmp(MADE(realpath("/sys/class/infiniband/soft0/../..", NULL)), "/sys/devices/soft0"));
    OK(strcmp(MADE(realpath("/sys/class/infiniband/soft0/device/net/lo", text)), "/sys/devices/virtual/net/lo"));

    glob_t found;
    OK(glob("/sys/class/infiniband/*/ports/*/gid_attrs/types/*", 0, NULL, &found));
    CHECK(found.gl_pathc == 2);
    OK(strcmp(found.gl_pathv[1], "/sys/class/infiniband/soft0/ports/1/gid_attrs/types/1"));
    OK(strcmp(MADE(fgets(text, sizeof text, MADE(fopen(found.gl_pathv[1], "r")))), "RoCE v2\n"));
    CHECK(!fopen(found.gl_pathv[1], "w") && errno == EACCES);

    struct dirent **entries;
    CHECK(scandir("/dev/infiniband", &entries, NULL, alphasort) == 3);
    OK(strcmp(entries[2]->d_name, "soft0"));
    struct stat status;
    OK(fstatat(open("/dev", O_PATH), "infiniband/soft0", &status, AT_SYMLINK_NOFOLLOW));
    CHECK(S_ISCHR(status.st_mode));
    OK(access("/dev/infiniband/soft0", R_OK | W_OK));
    CHECK(stat("/sys/class/infiniband/soft1", &status) == -1 && errno == ENOENT);
    const char *volatile nowhere = NULL;
    CHECK(stat(nowhere, &status) == -1 && errno == EFAULT);
}

SCENARIO(a_look_at_the_device_files_interrupts_no_later_call)
{
    OK(access("/sys/class/infiniband", R_OK));
    OK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 100));
}
