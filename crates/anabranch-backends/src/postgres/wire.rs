//! A socket whose futures the calling thread drives. A runtime would add two changes of thread to
//! each round trip, and could not be entered from the HTTP server's own.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anabranch::{Result, interrupt};
use anabranch_store::platform::set_unacknowledged_timeout;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::parameters::Parameters;
use crate::retry::{Failure, upload_time};

/// Dialling cannot be interrupted, so it starts anew after this long.
const LONGEST_DIAL: Duration = Duration::from_secs(3);
const INTERRUPT_POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// A zero leaves the system's own setting.
pub(super) struct Keepalive {
    is_on: bool,
    idle: Duration,
    interval: Duration,
    count: u32,
    unacknowledged: Duration,
}

impl Keepalive {
    /// The system's defaults would take two hours to notice that a server is gone.
    pub fn of(parameters: &Parameters) -> Result<Self> {
        let millis = parameters.number("tcp_user_timeout")?.unwrap_or(0);
        Ok(Self {
            is_on: parameters.number("keepalives")? != Some(0),
            idle: parameters.seconds("keepalives_idle")?.unwrap_or(Duration::from_secs(30)),
            interval: parameters.seconds("keepalives_interval")?.unwrap_or(Duration::from_secs(10)),
            count: parameters.number("keepalives_count")?.unwrap_or(0),
            unacknowledged: Duration::from_millis(millis.into()),
        })
    }

    fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        sockopt::set_socket_keepalive(stream, self.is_on)?;
        if !self.idle.is_zero() {
            sockopt::set_tcp_keepidle(stream, self.idle)?;
        }
        if !self.interval.is_zero() {
            sockopt::set_tcp_keepintvl(stream, self.interval)?;
        }
        if self.count > 0 {
            sockopt::set_tcp_keepcnt(stream, self.count)?;
        }
        if !self.unacknowledged.is_zero() {
            set_unacknowledged_timeout(stream, self.unacknowledged)?;
        }
        Ok(())
    }
}

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Socket {
    /// Through the standard library, which keeps a broken connection from raising SIGPIPE.
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => (&*stream).write(bytes),
            Self::Unix(stream) => (&*stream).write(bytes),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        }
    }
}

pub(super) struct Wire {
    socket: Socket,
    /// Whether a read or a write would block. Only `poll` clears them, which saves system calls.
    is_drained: AtomicBool,
    is_full: AtomicBool,
    was_woken: AtomicBool,
    /// Of the current request.
    sent_bytes: AtomicUsize,
}

impl Wake for Wire {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Relaxed);
    }
}

pub(super) struct Stream(pub Arc<Wire>);

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.is_drained.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        let room = buffer.remaining();
        let read = rustix::io::read(&self.0.socket, buffer.initialize_unfilled());
        self.0.is_drained.store(!read.is_ok_and(|count| count == room), Ordering::Relaxed);
        match read {
            Err(Errno::AGAIN | Errno::INTR) => Poll::Pending,
            read => Poll::Ready(read.map(|count| buffer.advance(count)).map_err(Into::into)),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.0.socket.write(bytes) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                self.0.is_full.store(true, Ordering::Relaxed);
                Poll::Pending
            }
            sent => Poll::Ready(
                sent.inspect(|count| _ = self.0.sent_bytes.fetch_add(*count, Ordering::Relaxed)),
            ),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Wire {
    pub fn dial(
        address: &Address,
        keepalive: &Keepalive,
        timeout: Duration,
    ) -> Result<Arc<Self>, Failure> {
        let (started, refused) = (Instant::now(), |error: io::Error| {
            Failure::Refused(format!("cannot connect: {error}"))
        });
        let socket = match address {
            Address::Unix(path) => Socket::Unix(UnixStream::connect(path).map_err(refused)?),
            Address::Tcp(address) => loop {
                let left = timeout.saturating_sub(started.elapsed()).max(Duration::from_millis(1));
                match TcpStream::connect_timeout(address, left.min(LONGEST_DIAL)) {
                    Err(error)
                        if error.kind() == io::ErrorKind::TimedOut && left > LONGEST_DIAL =>
                    {
                        interrupt::check()?
                    }
                    dialled => {
                        let stream = dialled.map_err(refused)?;
                        stream.set_nodelay(true).and(keepalive.apply(&stream)).map_err(refused)?;
                        break Socket::Tcp(stream);
                    }
                }
            },
        };
        rustix::io::ioctl_fionbio(&socket, true).map_err(|error| refused(error.into()))?;
        let (is_drained, is_full, was_woken, sent_bytes) = Default::default();
        Ok(Arc::new(Self { socket, is_drained, is_full, was_woken, sent_bytes }))
    }

    pub fn has_input(&self) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    /// Whether there is input within that time.
    pub fn wait(&self, longest: Duration) -> bool {
        let longest = Timespec::try_from(longest).unwrap_or(INTERRUPT_POLL);
        let has_input =
            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&longest)) == Ok(1);
        self.is_drained.fetch_and(!has_input, Ordering::Relaxed);
        has_input
    }

    /// Calls `step` whenever it may get further, until the server has been silent for `silence`.
    /// A large request gets longer, since it may still be on its way or being stored.
    pub fn drive<T>(
        self: &Arc<Self>,
        silence: Duration,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<T, Failure> {
        let (waker, mut heard_at) = (Waker::from(self.clone()), Instant::now());
        self.sent_bytes.store(0, Ordering::Relaxed);
        loop {
            if let Poll::Ready(result) = step(&mut Context::from_waker(&waker)) {
                return Ok(result);
            }
            if self.was_woken.swap(false, Ordering::Relaxed) {
                continue;
            }
            let mut wanted = PollFlags::IN;
            wanted.set(PollFlags::OUT, self.is_full.swap(false, Ordering::Relaxed));
            let allowance = upload_time(self.sent_bytes.load(Ordering::Relaxed));
            if poll(&mut [PollFd::new(&self.socket, wanted)], Some(&INTERRUPT_POLL)) == Ok(1) {
                self.is_drained.store(false, Ordering::Relaxed);
                heard_at = Instant::now();
            } else if heard_at.elapsed() > silence.saturating_add(allowance) {
                return Err(Failure::Unanswered("it does not answer".to_owned()));
            } else {
                interrupt::check()?;
            }
        }
    }
}
