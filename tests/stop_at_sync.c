/* Preloaded, it stops the process in its next sync once `stops` is set, as Ctrl-Z or a debugger may.
 * Once `fails` is set, the next sync of a mapped file fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

_Atomic int stops, fails;

int fdatasync(int file) {
    if (atomic_exchange(&stops, 0)) raise(SIGSTOP);
    return syscall(SYS_fdatasync, file);
}

int msync(void *address, size_t length, int flags) {
    if (atomic_exchange(&stops, 0)) raise(SIGSTOP);
    if (!atomic_exchange(&fails, 0)) return syscall(SYS_msync, address, length, flags);
    errno = EIO;
    return -1;
}
