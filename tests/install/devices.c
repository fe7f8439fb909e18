/* Names the first RDMA device, its folder in sysfs, and the C library that found them. */
#include <glob.h>
#include <gnu/libc-version.h>
#include <stdio.h>

/* A bare sysroot has no verbs.h. */
void **ibv_get_device_list(int *count);
const char *ibv_get_device_name(void *device);

int main(void) {
    glob_t folders;
    if (glob("/sys/class/infiniband/*", GLOB_MARK, NULL, &folders) ||
        glob("/sys/class/infiniband/*/ports", GLOB_APPEND, NULL, &folders))
        return 1;
    printf("%s at %s on glibc %s\n", ibv_get_device_name(ibv_get_device_list(NULL)[0]),
           folders.gl_pathv[0], gnu_get_libc_version());
    return 0;
}
