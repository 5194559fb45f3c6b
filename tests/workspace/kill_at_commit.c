/* Preloaded, it kills the process at one edge of one storage transaction. SQLite takes byte 120 of
 * its shared-memory file before each write to the log, and frees it after the commit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int edges_left;

void kill_at_edge(int edge) { edges_left = edge; }

static int watched(const char *name, int file, int command, struct flock *lock) {
    int (*real)(int, int, ...) = dlsym(RTLD_NEXT, name);
    int is_edge = command == F_OFD_SETLK && lock->l_start == 120 && lock->l_len == 1;
    if (is_edge && edges_left > 0 && --edges_left == 0) kill(getpid(), SIGKILL);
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
