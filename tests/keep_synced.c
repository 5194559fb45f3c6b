/* Preloaded, it copies each file in the folder SYNCED_FROM to SYNCED_TO as it is synced. The copies
 * are what a power cut would leave. It reads through the caller's descriptor, since closing another
 * would drop the process's locks. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int is_watched(const char *path) {
    const char *from = getenv("SYNCED_FROM");
    return strncmp(path, from, strlen(from)) == 0 && path[strlen(from)] == '/';
}

static int locked_folder(void) {
    int folder = open(getenv("SYNCED_TO"), O_RDONLY | O_DIRECTORY);
    flock(folder, LOCK_EX);
    return folder;
}

static int keep(int file) {
    char link[64], path[PATH_MAX] = "", block[1 << 16];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0) return -1;
    if (!is_watched(path)) return 0;

    int folder = locked_folder();
    int copy = openat(folder, "partial", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ssize_t count;
    for (off_t at = 0; (count = pread(file, block, sizeof block, at)) > 0; at += count)
        if (write(copy, block, count) != count) abort();
    close(copy);
    if (count < 0 || renameat(folder, "partial", folder, strrchr(path, '/') + 1) != 0) abort();
    return close(folder);
}

int fsync(int file) { return keep(file); }

int fdatasync(int file) { return keep(file); }

/* It writes the range into the copy, so a kill meanwhile leaves that torn. */
int msync(void *address, size_t length, int flags) {
    char line[PATH_MAX + 128], path[PATH_MAX] = "";
    unsigned long start, end, offset, at = (unsigned long)address;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %*s %lx %*s %*s %[^\n]", &start, &end, &offset, path) == 4 && at < end)
            break;
    fclose(maps);
    if (!is_watched(path)) return 0;

    int folder = locked_folder();
    int copy = openat(folder, strrchr(path, '/') + 1, O_WRONLY | O_CREAT, 0600);
    /* It stops where the file ends. */
    if (pwrite(copy, address, length, offset + at - start) < 0 && errno != EFAULT) abort();
    close(copy);
    return close(folder);
}
