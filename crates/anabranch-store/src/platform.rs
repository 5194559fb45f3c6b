//! What differs between Linux and macOS. No other module asks which system it is on.
//!
//! Everything else uses calls that both have, so that tests on one exercise the code of the other:
//!
//! - The standard library's sockets never raise SIGPIPE.
//! - `File::sync_all`, and SQLite under `PRAGMA fullfsync`, use `F_FULLFSYNC` on macOS, where `fsync`
//!   leaves the data in the drive's cache.
//! - Both have locks that belong to an open file description, with 64-bit offsets.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;

#[cfg(target_os = "linux")]
mod system {
    use super::{Duration, c_int};

    pub const URL_OPENER: &str = "xdg-open";
    pub const POLL_HANG_UP: i16 = libc::POLLRDHUP;
    pub const TCP_SEND_TIMEOUT: c_int = libc::TCP_USER_TIMEOUT;
    pub const TCP_SEND_TIMEOUT_UNIT: Duration = Duration::from_millis(1);
}

#[cfg(target_os = "macos")]
mod system {
    use super::{Duration, c_int};

    pub const URL_OPENER: &str = "open";
    /// It is reported as soon as the peer stops sending, but only along with `POLLIN`.
    pub const POLL_HANG_UP: i16 = libc::POLLHUP;
    /// `TCP_RXT_CONNDROPTIME` of `<netinet/tcp.h>`, which the `libc` crate lacks.
    pub const TCP_SEND_TIMEOUT: c_int = 0x80;
    pub const TCP_SEND_TIMEOUT_UNIT: Duration = Duration::from_secs(1);
}

/// The program that shows a URL in the user's browser.
pub const URL_OPENER: &str = system::URL_OPENER;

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
