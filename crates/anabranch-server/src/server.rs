//! Accepting connections, watching them, and ending.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, iter};

use anabranch::remote::{SessionLimits, Sessions};
use anabranch::{Database, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;

use crate::jobs::Jobs;
use crate::listeners::{self, Listener, Protocol};
use crate::metrics::Metrics;
use crate::oidc::Issuer;
use crate::peer::Peer;
use crate::revocations::RevocationWatch;
use crate::{Config, Limits, postgres, stream};

/// How often the time limits are checked.
const TICK: Duration = Duration::from_millis(50);
/// This many beyond the limit get a thread, to be told so. Any more are just closed.
const SPARE_CONNECTIONS: usize = 64;
/// With these, a client whose machine is gone is noticed within a minute.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;
/// SQLite and the translator recurse. Only the part that is used takes memory.
pub const STACK_BYTES: usize = 16 << 20;

/// What all connections share.
pub struct Shared {
    /// With every right. A client's requests use the handle that its login gives.
    pub db: Database,
    pub name: String,
    pub limits: Limits,
    pub allowed_hosts: Vec<String>,
    pub certificate: Option<CertificateDer<'static>>,
    pub mcp: anabranch_mcp::Options,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub(crate) issuer: Option<Issuer>,
    pub metrics: Metrics,
    pub sessions: Arc<Sessions>,
    serve_http: ServeHttp,
    connections: Mutex<Connections>,
}

/// Answers one HTTP connection, on its own thread.
pub type ServeHttp = fn(&Arc<Peer>) -> io::Result<()>;

struct Connections {
    open: HashMap<u64, Arc<Peer>>,
    next_id: u64,
    last_busy: Instant,
}

impl Shared {
    /// Our own tokens have no dots.
    pub fn log_in(&self, token: &str) -> Result<Database> {
        match self.issuer.as_ref().filter(|_| token.contains('.')) {
            Some(issuer) => issuer.log_in(&self.db, token, None),
            None => self.db.log_in(token),
        }
    }

    pub(crate) fn peers(&self) -> Vec<Arc<Peer>> {
        self.connections().open.values().cloned().collect()
    }

    fn connections(&self) -> MutexGuard<'_, Connections> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes a connection off the list when its thread ends, in a panic too.
struct Registration(Arc<Peer>);

impl Drop for Registration {
    fn drop(&mut self) {
        let Peer { server, id, protocol, .. } = &*self.0;
        server.metrics.count_connections(*protocol, -1);
        let mut connections = server.connections();
        connections.open.remove(id);
        connections.last_busy = Instant::now();
    }
}

pub struct Server {
    shared: Arc<Shared>,
    listeners: Vec<Listener>,
    idle_exit: Option<Duration>,
    runs_jobs: bool,
}

impl Server {
    /// Listens, and calls `open` only if that has worked. Clients wait until [`Self::run`].
    pub fn bind(
        config: &Config,
        serve_http: ServeHttp,
        open: impl FnOnce() -> Result<Database>,
    ) -> Result<Self> {
        let (tls, certificate) = config.tls.as_ref().map(stream::load_tls).transpose()?.unzip();
        let issuer = config.oidc.as_ref().map(Issuer::new).transpose()?;
        let listeners = listeners::open(config)?;
        raise_file_limit();
        anabranch::budget::limit_process(config.limits.total_budget);
        let connections =
            Connections { open: HashMap::new(), next_id: 1, last_busy: Instant::now() };
        let Limits { max_message_bytes, reconnect_timeout, idle_transaction_timeout, .. } =
            config.limits;
        let (db, limits) = (
            open()?,
            SessionLimits { max_message_bytes, reconnect_timeout, idle_transaction_timeout },
        );
        let shared = Arc::new(Shared {
            sessions: db.client_sessions(limits),
            db,
            name: config.name.clone(),
            limits: config.limits,
            allowed_hosts: config.allowed_hosts.clone(),
            certificate,
            serve_http,
            mcp: config.mcp,
            tls,
            issuer,
            metrics: Metrics::default(),
            connections: Mutex::new(connections),
        });
        Ok(Self { shared, listeners, idle_exit: config.idle_exit, runs_jobs: config.runs_jobs })
    }

    pub fn database(&self) -> &Database {
        &self.shared.db
    }

    pub fn postgres_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Postgres)
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.address(Protocol::Http)
    }

    fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        self.listeners.iter().find(|it| it.protocol == protocol).map(|it| it.address)
    }

    /// Serves and runs the sync jobs until `should_stop` or the idle exit,
    /// lets running work end, and closes the database.
    pub fn run(self, should_stop: impl Fn() -> bool) -> Result<()> {
        let (mut last_check, mut jobs) = (Instant::now(), Jobs::default());
        let revocations = RevocationWatch::start(self.shared.clone())
            .map_err(|error| Error::io("cannot start a thread", &error))?;
        if self.runs_jobs {
            jobs.start(&self.shared.db);
        }
        let reason = loop {
            self.accept_for_a_tick();
            if should_stop() {
                break "signal";
            }
            if last_check.elapsed() >= TICK {
                last_check = Instant::now();
                let idle_for = supervise(&self.shared, None).elapsed();
                if self.runs_jobs {
                    jobs.adjust(&self.shared.db);
                }
                if self.idle_exit.is_some_and(|limit| idle_for >= limit) && !jobs.follow_a_source()
                {
                    break "idle";
                }
            }
        };
        tracing::info!(reason, "draining");
        let (Self { shared, listeners, runs_jobs, .. }, started) = (self, Instant::now());
        drop(listeners);
        while !shared.connections().open.is_empty() {
            supervise(&shared, Some(started.elapsed()));
            std::thread::sleep(TICK / 10);
        }
        revocations.finish();
        if runs_jobs {
            // One that the last clients have defined also gets its last run.
            jobs.adjust(&shared.db);
        }
        jobs.finish(|| started.elapsed() > shared.limits.drain_timeout && should_stop());
        shared.db.close().inspect(|()| tracing::info!("stopped"))
    }

    fn accept_for_a_tick(&self) {
        let mut sockets: Vec<_> =
            self.listeners.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN)).collect();
        // A signal ends the wait early, and `accept` reports anything else.
        let _ = poll(&mut sockets, Timespec::try_from(TICK).ok().as_ref());
        for listener in &self.listeners {
            match listener.socket.accept().and_then(|client| self.admit(listener.protocol, client))
            {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    tracing::warn!(%error, "cannot accept a connection");
                    std::thread::sleep(TICK);
                }
                _ => {}
            }
        }
    }

    fn admit(&self, protocol: Protocol, client: (TcpStream, SocketAddr)) -> io::Result<()> {
        let shared = &self.shared;
        // On macOS this fails if the client has left already, which is no fault of the server's.
        if let Err(error) = prepare(&client.0, &shared.limits) {
            tracing::info!(%error, "connection failed");
            return Ok(());
        }

        let mut connections = shared.connections();
        let limit = shared.limits.max_connections;
        if connections.open.len() >= limit.saturating_add(SPARE_CONNECTIONS) {
            return Ok(());
        }
        let is_over_limit = connections.open.len() >= limit
            && connections.open.values().filter(|it| !it.is_over_limit).count() >= limit;
        let id = connections.next_id;
        connections.next_id += 1;
        let peer = Arc::new(Peer::new(shared.clone(), id, protocol, client, is_over_limit));
        connections.open.insert(id, peer.clone());
        drop(connections);
        shared.metrics.count_connections(protocol, 1);

        let registration = Registration(peer);
        let serve = move || {
            let registration = registration;
            let peer = &registration.0;
            let span = tracing::warn_span!("connection", id, protocol = protocol.name(), client = %peer.address);
            let _entered = span.enter();
            if is_over_limit {
                tracing::warn!(limit, "too many connections");
            }
            let served = match protocol {
                Protocol::Postgres => postgres::serve(peer),
                Protocol::Http => (peer.server.serve_http)(peer),
            };
            if let Err(error) = served {
                tracing::info!(%error, "connection failed");
            }
        };
        let thread = std::thread::Builder::new().name(protocol.name().into());
        thread.stack_size(STACK_BYTES).spawn(serve).map(drop)
    }
}

/// The usual soft limit, 1,024 or 256, is below the limit on connections. If it stays, they wait.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS calls the hard limit infinite, but refuses more than a number that it does not report.
    let halves = iter::successors(Some(maximum.unwrap_or(1 << 20)), |files| Some(files / 2));
    let _ =
        halves.take_while(|files| current.is_some_and(|current| *files > current)).find(|files| {
            setrlimit(Resource::Nofile, Rlimit { current: Some(*files), maximum }).is_ok()
        });
}

fn prepare(socket: &TcpStream, limits: &Limits) -> io::Result<()> {
    // On macOS an accepted socket starts in the listener's mode.
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(limits.write_timeout))?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE)?;
    Ok(sockopt::set_tcp_keepcnt(socket, KEEPALIVE_PROBES)?)
}

/// Returns when the server was last busy.
fn supervise(shared: &Shared, draining_for: Option<Duration>) -> Instant {
    shared.sessions.supervise();
    let (now, connections) = (Instant::now(), shared.connections());
    let times = connections.open.values().map(|peer| peer.supervise(now, draining_for));
    times.fold(connections.last_busy, Instant::max)
}
