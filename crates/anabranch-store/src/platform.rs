//! What differs between Linux and macOS. No other module asks which system it is on.
//!
//! Everything else uses calls that both have, so that tests on one exercise the code of the other:
//!
//! - The standard library's sockets never raise SIGPIPE.
//! - `File::sync_all`, and SQLite under `PRAGMA fullfsync`, use `F_FULLFSYNC` on macOS, where `fsync`
//!   leaves the data in the drive's cache.
//! - Both have locks that belong to an open file description, with 64-bit offsets.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

#[cfg(target_os = "linux")]
mod system {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{AtFlags, CWD, StatxFlags, major, minor, stat, statfs, statx};
    use rustix::io::Errno;

    use super::{AtomicU32, Duration, File, Path, Range, c_int, c_void, io};

    /// Of ext4, XFS, Btrfs, tmpfs and overlayfs, which spare a look at the list of mounts.
    const LOCAL_TYPES: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630];

    pub fn file_system(path: &Path) -> Option<String> {
        if LOCAL_TYPES.contains(&(statfs(path).ok()?.f_type as u32)) {
            return None;
        }
        let device = path.metadata().ok()?.dev();
        let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
        let (mounts, device) =
            (String::from_utf8_lossy(&mounts), format!("{}:{}", major(device), minor(device)));
        let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
        Some(mount.split_once(" - ")?.1.split(' ').next()?.to_owned())
    }

    /// Asking for a file's times too would make its next sync slower.
    pub fn inode_at(path: &Path) -> Result<u64, Errno> {
        match statx(CWD, path, AtFlags::empty(), StatxFlags::INO) {
            Err(Errno::NOSYS) => stat(path).map(|it| it.st_ino),
            found => found.map(|it| it.stx_ino),
        }
    }

    pub fn wait_on_word(word: &AtomicU32, expected: u32, longest: Duration) {
        let longest =
            libc::timespec { tv_sec: longest.as_secs() as _, tv_nsec: longest.subsec_nanos() as _ };
        // SAFETY: both pointers are valid for the call, which only reads them.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                word.as_ptr(),
                libc::FUTEX_WAIT,
                expected,
                &raw const longest,
            )
        };
    }

    pub fn wake_word(word: &AtomicU32, wakes_all: bool) {
        let count = if wakes_all { c_int::MAX } else { 1 };
        // SAFETY: the call only uses the word's address.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, count) };
    }

    /// Here `msync` is an `fdatasync` of a range, however that was written.
    pub unsafe fn sync_mapped_range(
        _: &File,
        mapping: *mut c_void,
        bytes: Range<usize>,
    ) -> io::Result<()> {
        // SAFETY: the range is inside the mapping, as the caller has promised.
        let code = unsafe {
            let start = bytes.start - bytes.start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::msync(mapping.byte_add(start), bytes.end - start, libc::MS_SYNC)
        };
        if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub const URL_OPENER: &str = "xdg-open";
    pub const POLL_HANG_UP: i16 = libc::POLLRDHUP;
    pub const TCP_SEND_TIMEOUT: c_int = libc::TCP_USER_TIMEOUT;
    pub const TCP_SEND_TIMEOUT_UNIT: Duration = Duration::from_millis(1);

    /// The least limit of the process's control group and of those above it, in either version.
    pub fn container_memory_bytes() -> Option<usize> {
        let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let limit = |line: &str| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            let (root, file) = match controllers {
                "" => ("/sys/fs/cgroup", "memory.max"),
                "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
                _ => return None,
            };
            let read = |group| std::fs::read_to_string(Path::new(root).join(group).join(file));
            Path::new(group).ancestors().filter_map(|it| read(it).ok()?.trim().parse().ok()).min()
        };
        groups.lines().filter_map(limit).min()
    }

    /// The program's name is among the arguments and the environment, at the top of the stack.
    pub fn main_stack_top() -> usize {
        // SAFETY: it only reads a number, and gives 0 if there is none.
        unsafe { libc::getauxval(libc::AT_EXECFN) as usize }
    }

    /// glibc sets 64 MiB of addresses aside for each of up to eight heaps a core.
    pub fn use_few_heaps() {
        #[cfg(target_env = "gnu")]
        // SAFETY: it only sets a number.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 2)
        };
    }
}

#[cfg(target_os = "macos")]
mod system {
    use rustix::fs::{stat, statfs};
    use rustix::io::Errno;

    use super::{AtomicU32, Duration, File, Path, Range, c_int, c_void, io};

    pub fn file_system(path: &Path) -> Option<String> {
        let name = statfs(path).ok()?.f_fstypename;
        Some(name.iter().take_while(|it| **it != 0).map(|it| char::from(*it as u8)).collect())
    }

    pub fn inode_at(path: &Path) -> Result<u64, Errno> {
        stat(path).map(|it| it.st_ino)
    }

    // libc++ waits with these. Their public successors need macOS 14.4.
    unsafe extern "C" {
        fn __ulock_wait(operation: u32, word: *mut u32, expected: u64, micros: u32) -> c_int;
        fn __ulock_wake(operation: u32, word: *mut u32, value: u64) -> c_int;
    }
    const UL_COMPARE_AND_WAIT_SHARED: u32 = 3;
    const ULF_WAKE_ALL: u32 = 0x100;

    pub fn wait_on_word(word: &AtomicU32, expected: u32, longest: Duration) {
        // 0 would mean for ever.
        let micros = longest.as_micros().clamp(1, u32::MAX.into()) as u32;
        // SAFETY: the call only reads the word.
        unsafe { __ulock_wait(UL_COMPARE_AND_WAIT_SHARED, word.as_ptr(), expected.into(), micros) };
    }

    pub fn wake_word(word: &AtomicU32, wakes_all: bool) {
        let operation = UL_COMPARE_AND_WAIT_SHARED | if wakes_all { ULF_WAKE_ALL } else { 0 };
        // SAFETY: the call only uses the word's address.
        unsafe { __ulock_wake(operation, word.as_ptr(), 0) };
    }

    /// Only a sync of the whole file empties the drive's cache.
    pub unsafe fn sync_mapped_range(
        file: &File,
        _: *mut c_void,
        _: Range<usize>,
    ) -> io::Result<()> {
        file.sync_data()
    }

    pub const URL_OPENER: &str = "open";
    /// It is reported as soon as the peer stops sending, but only along with `POLLIN`.
    pub const POLL_HANG_UP: i16 = libc::POLLHUP;
    /// `TCP_RXT_CONNDROPTIME` of `<netinet/tcp.h>`, which the `libc` crate lacks.
    pub const TCP_SEND_TIMEOUT: c_int = 0x80;
    pub const TCP_SEND_TIMEOUT_UNIT: Duration = Duration::from_secs(1);

    pub fn container_memory_bytes() -> Option<usize> {
        None
    }

    /// Here it costs nothing to ask for a thread's stack.
    pub fn main_stack_top() -> usize {
        0
    }

    pub fn use_few_heaps() {}
}

/// The program that shows a URL in the user's browser.
pub const URL_OPENER: &str = system::URL_OPENER;

/// As the list of mounts names them, without `fuse.`. Sandboxes and virtual machines show local disks
/// as `9p` or `virtiofs`, so those are not here.
const NETWORK_FILE_SYSTEMS: &str = "afpfs afs beegfs blobfuse blobfuse2 ceph ceph-fuse cifs davfs gcsfuse \
    gfs2 glusterfs gpfs juicefs lustre mountpoint-s3 nfs nfs4 ocfs2 rclone s3fs smb3 smbfs sshfs webdav";

/// The kind of file system that `path` is on, if that is shared over a network.
pub(crate) fn network_file_system(path: &Path) -> Option<String> {
    let is_listed = |name: &str| NETWORK_FILE_SYSTEMS.split_whitespace().any(|it| it == name);
    system::file_system(path).filter(|name| is_listed(name.trim_start_matches("fuse.")))
}

/// `None` if there is no such file.
pub(crate) fn inode_at(path: &Path) -> io::Result<Option<u64>> {
    match system::inode_at(path) {
        Err(rustix::io::Errno::NOENT) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Sleeps until [`wake_word`] is called in any process that maps the word, unless that no longer holds
/// `expected`. It may also return for no reason.
pub(crate) fn wait_on_word(word: &AtomicU32, expected: u32, longest: Duration) {
    system::wait_on_word(word, expected, longest);
}

pub(crate) fn wake_word(word: &AtomicU32, wakes_all: bool) {
    system::wake_word(word, wakes_all);
}

/// Makes at least those bytes of the file durable.
///
/// # Safety
/// `mapping` is a shared mapping of `file` from its start, and covers `bytes`.
pub(crate) unsafe fn sync_mapped_range(
    file: &File,
    mapping: *mut c_void,
    bytes: Range<usize>,
) -> io::Result<()> {
    // SAFETY: as the caller has promised.
    unsafe { system::sync_mapped_range(file, mapping, bytes) }
}

/// Whether the peer has closed the connection, even if some of what it sent is still unread.
pub fn has_hung_up(socket: &TcpStream) -> bool {
    let events = libc::POLLIN | system::POLL_HANG_UP;
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, whose descriptor is open.
    let ready = unsafe { libc::poll(&mut watched, 1, 0) };
    ready > 0 && watched.revents & !libc::POLLIN != 0
}

/// Breaks the connection once sent data has gone unacknowledged for `timeout`. Keep-alive probes do
/// not cover this case, as they are sent only while nothing else is in flight.
pub fn set_unacknowledged_timeout(socket: &TcpStream, timeout: Duration) -> io::Result<()> {
    let units = timeout.div_duration_f64(system::TCP_SEND_TIMEOUT_UNIT).ceil() as c_int;
    let (value, length) = ((&raw const units).cast(), size_of::<c_int>() as libc::socklen_t);
    let (descriptor, option) = (socket.as_raw_fd(), system::TCP_SEND_TIMEOUT);
    // SAFETY: the descriptor is open, and the option takes one int, which outlives the call.
    match unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, option, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The process's limits on its address space and on its data.
fn resource_limits() -> [usize; 2] {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: it only writes to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        if limit.rlim_cur == libc::RLIM_INFINITY { usize::MAX } else { limit.rlim_cur as usize }
    })
}

/// The least of the machine's memory, the container's, and the process's resource limits.
pub(crate) fn usable_memory_bytes() -> usize {
    // SAFETY: it only reads a setting.
    let setting = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(usize::MAX);
    let machine = setting(libc::_SC_PHYS_PAGES).saturating_mul(setting(libc::_SC_PAGESIZE));
    resource_limits().into_iter().chain(system::container_memory_bytes()).fold(machine, usize::min)
}

/// Under a limit on address space, keeps the allocator from taking much of it for many threads.
pub(crate) fn save_address_space() {
    if resource_limits()[0] != usize::MAX {
        system::use_few_heaps();
    }
}

/// In the folder that SQLite chooses for its temporary files.
pub(crate) fn free_temporary_bytes() -> usize {
    let named = ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(std::env::var_os);
    let mut folders = named.chain(["/var/tmp", "/usr/tmp", "/tmp", "."].map(Into::into));
    let free = folders.find_map(|folder| {
        let path = CString::new(folder.into_vec()).ok()?;
        // SAFETY: the path is terminated, and zeros are valid in every field of the answer.
        unsafe {
            let mut status: libc::statvfs = std::mem::zeroed();
            let is_usable = libc::access(path.as_ptr(), libc::W_OK | libc::X_OK) == 0
                && libc::statvfs(path.as_ptr(), &mut status) == 0;
            is_usable.then(|| (status.f_bavail as usize).saturating_mul(status.f_frsize as usize))
        }
    });
    free.unwrap_or(0)
}

/// Addresses that belong to the main thread's stack for sure. It may well have more.
pub(crate) fn sure_main_stack() -> Range<usize> {
    /// Nothing else is mapped this close to the top, whatever the limit was at the start.
    const MOST_BYTES: libc::rlim_t = 8 << 20;
    // Not a `OnceLock`, which `fork()` could leave locked.
    static TOP: AtomicUsize = AtomicUsize::new(0);
    static BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
    if BYTES.load(Ordering::Acquire) == usize::MAX {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is valid for the call.
        unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
        TOP.store(system::main_stack_top(), Ordering::Relaxed);
        // The arguments and the environment can take a quarter.
        BYTES.store(limit.rlim_cur.min(MOST_BYTES) as usize / 4 * 3, Ordering::Release);
    }
    let top = TOP.load(Ordering::Relaxed);
    top.saturating_sub(BYTES.load(Ordering::Relaxed))..top
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_hang_up_shows_behind_unread_bytes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (served, _) = listener.accept().unwrap();
        assert!(!has_hung_up(&served));

        client.write_all(b"unread").unwrap();
        served.peek(&mut [0]).unwrap();
        assert!(!has_hung_up(&served));

        drop(client);
        let started = Instant::now();
        while !has_hung_up(&served) {
            assert!(started.elapsed() < Duration::from_secs(60));
            std::thread::yield_now();
        }
    }
}
