//! A blocking connection. `tokio-postgres` speaks the protocol, and the calling thread drives it.
//! A runtime would add two changes of thread to each round trip, and could not be entered from the
//! HTTP server's own.

use std::error::Error as _;
use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, interrupt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::retry::Failure;

const CONNECT_WAIT: Duration = Duration::from_secs(5);
const INTERRUPT_POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
type Traffic = Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>;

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

struct Wire {
    socket: Socket,
    /// Whether a read or a write would block. Only `poll` clears them, which saves system calls.
    is_drained: AtomicBool,
    is_full: AtomicBool,
    was_woken: AtomicBool,
}

impl Wake for Wire {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::Relaxed);
    }
}

struct Stream(Arc<Wire>);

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
            sent => Poll::Ready(sent),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn classify(error: tokio_postgres::Error) -> Failure {
    let Some(refusal) = error.as_db_error() else {
        let why =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let is_broken = error.is_closed() || error.source().is_some_and(|it| it.is::<io::Error>());
        return match is_broken && !why.contains("certificate") {
            true => Failure::Unanswered(why),
            false => Error::new(ErrorKind::PermissionDenied, why).into(),
        };
    };
    let (code, why) = (refusal.code().code(), refusal.message().to_owned());
    let kind = match (&code[..2], code) {
        // What a pooler says for a wrong password has this class too.
        ("08", _) if why.contains("authentication failed") => ErrorKind::PermissionDenied,
        ("08" | "57" | "58", _) => return Failure::Unanswered(why),
        ("40", _) | (_, "53300" | "55P03" | "25006") => return Failure::Refused(why),
        ("28", _) | (_, "42501") => ErrorKind::PermissionDenied,
        (_, "3D000") => ErrorKind::InvalidInput,
        (_, "42P01" | "3F000") => ErrorKind::NotFound,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, why).into()
}

impl Wire {
    fn dial(host: &Host, port: u16) -> io::Result<Arc<Self>> {
        let socket = match host {
            Host::Unix(folder) => {
                Socket::Unix(UnixStream::connect(folder.join(format!(".s.PGSQL.{port}")))?)
            }
            Host::Tcp(name) => {
                let mut dialled = Err(io::ErrorKind::HostUnreachable.into());
                for address in (name.as_str(), port).to_socket_addrs()? {
                    dialled =
                        dialled.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_WAIT));
                }
                dialled.and_then(|it| it.set_nodelay(true).map(|()| Socket::Tcp(it)))?
            }
        };
        rustix::io::ioctl_fionbio(&socket, true)?;
        let (is_drained, is_full, was_woken) = Default::default();
        Ok(Arc::new(Self { socket, is_drained, is_full, was_woken }))
    }

    /// Calls `step` whenever it may get further, until the server has been silent for `silence`.
    fn drive<T>(
        self: &Arc<Self>,
        silence: Duration,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let (waker, mut heard_at) = (Waker::from(self.clone()), Instant::now());
        loop {
            if let Poll::Ready(result) = step(&mut Context::from_waker(&waker)) {
                return result.map_err(classify);
            }
            if self.was_woken.swap(false, Ordering::Relaxed) {
                continue;
            }
            let mut wanted = PollFlags::IN;
            wanted.set(PollFlags::OUT, self.is_full.swap(false, Ordering::Relaxed));
            if poll(&mut [PollFd::new(&self.socket, wanted)], Some(&INTERRUPT_POLL)) == Ok(1) {
                self.is_drained.store(false, Ordering::Relaxed);
                heard_at = Instant::now();
            } else if heard_at.elapsed() > silence {
                return Err(Failure::Unanswered("it does not answer".to_owned()));
            } else {
                interrupt::check()?;
            }
        }
    }
}

pub(super) struct Connection {
    client: Client,
    /// Moves the client's messages. `None` once it has ended.
    traffic: Option<Traffic>,
    wire: Arc<Wire>,
}

impl Connection {
    /// To the first host that is no standby, which could give outdated records.
    pub fn open(
        config: &Config,
        tls: &MakeRustlsConnect,
        silence: Duration,
    ) -> Result<Self, Failure> {
        let mut last = Error::invalid("the URL names no host").into();
        for (at, host) in config.get_hosts().iter().enumerate() {
            let port =
                config.get_ports().get(at).or(config.get_ports().first()).map_or(5432, |it| *it);
            let opened = Self::open_one(config, tls, (host, port), silence).or_else(|failure| {
                let is_untrusted = matches!(&failure, Failure::Lasting(it) if it.message().contains("certificate"));
                // `prefer`, the default, takes a plain connection where it gets no trusted one.
                match is_untrusted && config.get_ssl_mode() == SslMode::Prefer {
                    true => Self::open_one(config.clone().ssl_mode(SslMode::Disable), tls, (host, port), silence),
                    false => Err(failure),
                }
            });
            last = match opened {
                Err(Failure::Refused(why) | Failure::Unanswered(why)) => Failure::Refused(why),
                settled => return settled,
            };
        }
        Err(last)
    }

    fn open_one(
        config: &Config,
        tls: &MakeRustlsConnect,
        (host, port): (&Host, u16),
        silence: Duration,
    ) -> Result<Self, Failure> {
        let wire = Wire::dial(host, port)
            .map_err(|it| Failure::Refused(format!("cannot connect: {it}")))?;
        let name = if let Host::Tcp(name) = host { name } else { "localhost" };
        let tls = MakeTlsConnect::<Stream>::make_tls_connect(&mut tls.clone(), name)
            .map_err(|_| Error::invalid("the URL has no valid host"))?;
        let mut handshake = pin!(config.connect_raw(Stream(wire.clone()), tls));
        let (client, traffic) = wire.drive(silence, |context| handshake.as_mut().poll(context))?;
        let mut connection = Self { client, traffic: Some(Box::pin(traffic)), wire };
        match connection.query("SELECT pg_is_in_recovery()", &[], silence)?[0].get(0) {
            true => Err(Failure::Refused("it is a standby".to_owned())),
            false => Ok(connection),
        }
    }

    /// A server that has stopped meanwhile has said so, or hung up.
    pub fn is_quiet(&self) -> bool {
        poll(&mut [PollFd::new(&self.wire.socket, PollFlags::IN)], Some(&Timespec::default()))
            == Ok(0)
    }

    fn wait_for<T>(
        (wire, traffic): (&Arc<Wire>, &mut Option<Traffic>),
        silence: Duration,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        let mut request = pin!(request);
        wire.drive(silence, |context| {
            let answer = request.as_mut().poll(context);
            if answer.is_pending()
                && traffic.as_mut().is_some_and(|it| it.as_mut().poll(context).is_ready())
            {
                // This wakes the request, to fail.
                *traffic = None;
            }
            answer
        })
    }

    pub fn query(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
        silence: Duration,
    ) -> Result<Vec<Row>, Failure> {
        Self::wait_for(
            (&self.wire, &mut self.traffic),
            silence,
            self.client.query_typed(sql, parameters),
        )
    }

    pub fn run_script(&mut self, script: &str, silence: Duration) -> Result<(), Failure> {
        Self::wait_for((&self.wire, &mut self.traffic), silence, self.client.batch_execute(script))
    }
}
