/* Preloaded, it kills the process at one edge of one storage transaction. SQLite takes byte 120 of
 * its shared-memory file before each write to the log, and frees it after the commit. An append to
 * the commit log has edges on both sides of its write, and after its sync. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int edges_left;

void kill_at_edge(int edge) { edges_left = edge; }

static void pass_edge(void) {
    if (edges_left > 0 && --edges_left == 0) kill(getpid(), SIGKILL);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    /* A new log is filled with whole pages. */
    int is_append = count != 4096 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".db-commits");
    if (is_append) pass_edge();
    ssize_t result = syscall(SYS_pwrite64, file, bytes, count, offset);
    if (is_append) pass_edge();
    return result;
}

int msync(void *address, size_t length, int flags) {
    int result = syscall(SYS_msync, address, length, flags);
    pass_edge();
    return result;
}

static int watched(const char *name, int file, int command, struct flock *lock) {
    int (*real)(int, int, ...) = dlsym(RTLD_NEXT, name);
    if (command == F_OFD_SETLK && lock->l_start == 120 && lock->l_len == 1) pass_edge();
    return real(file, command, lock);
}

#define WATCH(name)                                  \
    int name(int file, int command, ...) {           \
        va_list rest;                                \
        va_start(rest, command);                     \
        void *argument = va_arg(rest, void *);       \
        va_end(rest);                                \
        return watched(#name, file, command, argument); \
    }

WATCH(fcntl)
WATCH(fcntl64)
