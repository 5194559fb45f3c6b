//! Watching a socket for a client's next message. Waking a thread on an idle core can take longer
//! than the statement does, and other writers may be waiting all that time.

use std::net::TcpStream;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A client that took longer than this last time is not watched for.
pub(super) const PROMPT: Duration = Duration::from_micros(200);

/// How many more threads may watch. Half of the cores are left to those that have work.
static PLACES: LazyLock<AtomicUsize> =
    LazyLock::new(|| thread::available_parallelism().map_or(0, |cores| cores.get() / 2).into());

pub(super) fn until_readable(socket: &TcpStream) {
    if PLACES.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_err() {
        return;
    }
    let (mut sockets, started) = ([PollFd::new(socket, PollFlags::IN)], Instant::now());
    while poll(&mut sockets, Some(&Timespec::default())) == Ok(0) && started.elapsed() < PROMPT {
        thread::yield_now();
    }
    PLACES.fetch_add(1, Relaxed);
}
