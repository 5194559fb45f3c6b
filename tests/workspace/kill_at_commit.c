/* Preloaded, it kills the process at one edge of one storage transaction. SQLite takes byte 120 of
 * its shared-memory file before each write to the log, and frees it after the commit. An append to
 * the commit log has its edges before and after its sync. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int edges_left;

void kill_at_edge(int edge) { edges_left = edge; }

static void pass_edge(void) {
    if (edges_left > 0 && --edges_left == 0) kill(getpid(), SIGKILL);
}

int msync(void *address, size_t length, int flags) {
    pass_edge();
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
