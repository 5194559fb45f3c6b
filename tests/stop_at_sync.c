/* Preloaded, it stops the process in its next sync once `stops` is set, as Ctrl-Z or a debugger may. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

_Atomic int stops;

int fdatasync(int file) {
    if (stops) {
        stops = 0;
        raise(SIGSTOP);
    }
    return syscall(SYS_fdatasync, file);
}
