/* Preloaded, it lets files grow by `room` bytes in all, and then fails as a full disk does. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Atomic long room = LONG_MAX;

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    struct stat status;
    long growth = fstat(file, &status) == 0 ? offset + (long)count - status.st_size : 0;
    if (growth > 0 && growth > room) {
        errno = ENOSPC;
        return -1;
    }
    if (growth > 0) room -= growth;
    return syscall(SYS_pwrite64, file, bytes, count, offset);
}
