//! One connection, and the limits on it.
//!
//! Its thread says which [`Phase`] it is in. When that has lasted too long, the accepting thread
//! shuts the socket's reading side. The connection's thread then reads the end of its input, asks
//! for the [`Ending`], tells the client, and lets go of what it holds.

use std::cell::Cell;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anabranch::{Database, TokenInfo, budget, interrupt};
use anabranch_store::platform;

use crate::Limits;
use crate::listeners::Protocol;
use crate::server::Shared;
use crate::stream::Socket;

/// How long a connection has to send its last error.
const FAREWELL: Duration = Duration::from_secs(2);
/// How often running work looks whether its client is still there.
const PRESENCE_CHECK: Duration = Duration::from_millis(50);
const REVOKED: &str = "the token has been revoked or has expired, or its role has been dropped; \
                       whatever was not committed is undone";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    LoggingIn,
    /// Waiting, for a client that would just connect again. It does not keep the process alive.
    Resting,
    /// Waiting, outside a transaction.
    Idle,
    InTransaction,
    Working,
    /// Waiting for the client to read.
    Sending,
}

/// Why the server ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    LoginTimeout,
    IdleTimeout,
    IdleTransactionTimeout,
    WriteTimeout,
    Shutdown,
    /// Its token has been revoked or has expired, or its role has been dropped.
    Revoked,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::LoginTimeout => "login-timeout",
            Self::IdleTimeout => "idle-timeout",
            Self::IdleTransactionTimeout => "idle-transaction-timeout",
            Self::WriteTimeout => "write-timeout",
            Self::Shutdown => "shutdown",
            Self::Revoked => "revoked",
        }
    }

    pub fn explain(self, limits: &Limits) -> String {
        let (what, limit) = match self {
            Self::LoginTimeout => ("the login took", limits.login_timeout),
            Self::IdleTimeout => ("the connection was idle for", limits.idle_timeout),
            Self::IdleTransactionTimeout => (
                "the transaction was rolled back: it was idle for",
                limits.idle_transaction_timeout,
            ),
            Self::WriteTimeout => ("the client left its results unread for", limits.write_timeout),
            Self::Shutdown => return "the server is shutting down; connect again".to_owned(),
            Self::Revoked => return REVOKED.to_owned(),
        };
        format!("{what} more than {limit:?}, which is the server's --{}", self.name())
    }
}

/// Why work was interrupted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped {
    Cancelled,
    TimedOut(Duration),
    ClientGone,
    Shutdown,
    Revoked,
}

impl Stopped {
    pub fn explain(self) -> String {
        match self {
            Self::Cancelled => "the statement was cancelled at the client's request".to_owned(),
            Self::TimedOut(limit) => {
                format!("the statement was stopped at the statement timeout of {limit:?}")
            }
            Self::Revoked => REVOKED.to_owned(),
            Self::ClientGone => "the statement was stopped, as its client has gone".to_owned(),
            Self::Shutdown => {
                "the statement was stopped, as the server is shutting down".to_owned()
            }
        }
    }
}

struct State {
    phase: Phase,
    since: Instant,
    ending: Option<(Ending, Instant)>,
    /// Over HTTP, that of the last request.
    login: Option<Database>,
}

pub struct Peer {
    pub server: Arc<Shared>,
    /// Never reused while the process lives.
    pub id: u64,
    pub(crate) protocol: Protocol,
    pub address: SocketAddr,
    /// It is only to be told that there are too many connections, or to cancel a statement.
    pub is_over_limit: bool,
    socket: Arc<TcpStream>,
    state: Mutex<State>,
    cancelled: AtomicBool,
    is_needed: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Peer {
    pub(crate) fn new(
        server: Arc<Shared>,
        id: u64,
        protocol: Protocol,
        (socket, address): (TcpStream, SocketAddr),
        is_over_limit: bool,
    ) -> Self {
        let state = Mutex::new(State {
            phase: Phase::LoggingIn,
            since: Instant::now(),
            ending: None,
            login: None,
        });
        let (socket, cancelled) = (Arc::new(socket), AtomicBool::new(false));
        Self {
            server,
            id,
            protocol,
            address,
            is_over_limit,
            socket,
            state,
            cancelled,
            is_needed: OnceLock::new(),
        }
    }

    /// A write to it fails as `WouldBlock` after the write timeout.
    pub fn socket(&self) -> Socket {
        Socket(self.socket.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the connection has been ended, and so must start no more work.
    pub fn enter(&self, phase: Phase) -> Result<(), Ending> {
        let mut state = self.state();
        (state.phase, state.since) = (phase, Instant::now());
        state.ending.map_or(Ok(()), |(ending, _)| Err(ending))
    }

    /// While `is_needed`, a resting connection keeps the process, and outlasts the start of a drain.
    pub fn stay_while(&self, is_needed: impl Fn() -> bool + Send + Sync + 'static) {
        self.is_needed.get_or_init(|| Box::new(is_needed));
    }

    pub fn ending(&self) -> Option<Ending> {
        self.state().ending.map(|(ending, _)| ending)
    }

    pub fn too_many_connections(&self) -> String {
        let limit = self.server.limits.max_connections;
        format!("too many connections: the server's --max-connections is {limit}; retry later")
    }

    pub fn note_refused_login(&self) {
        self.server.metrics.note_refused_login(self.protocol);
        tracing::warn!("login refused");
        self.server.db.record_login(&self.place());
    }

    /// HTTP shows the token with each request, which counts as one login.
    pub fn note_login(&self, db: &Database) {
        let last = self.state().login.replace(db.clone());
        let id = |db: &Database| db.token().map(|token| token.id.clone());
        if last.as_ref().and_then(id) != id(db) {
            db.record_login(&self.place());
        }
    }

    /// Its login, if it is running or holding something. Any other is checked at its next request.
    pub(crate) fn active_login(&self) -> Option<Database> {
        let state = self.state();
        let is_active = match state.phase {
            Phase::Working | Phase::InTransaction | Phase::Sending => true,
            Phase::Resting => self.is_needed.get().is_some_and(|check| check()),
            Phase::LoggingIn | Phase::Idle => false,
        };
        state.login.as_ref().filter(|_| is_active && state.ending.is_none()).cloned()
    }

    /// Ends the connection, unless it has gone on to a request with another token.
    pub(crate) fn revoke(&self, token: &TokenInfo) {
        let mut state = self.state();
        if state.ending.is_none() && state.login.as_ref().and_then(Database::token) == Some(token) {
            self.end(&mut state, Ending::Revoked, Instant::now());
        }
    }

    fn end(&self, state: &mut State, ending: Ending, now: Instant) {
        state.ending = Some((ending, now));
        self.server.metrics.note_ending(self.protocol, ending);
        if ending != Ending::Shutdown {
            tracing::info!(connection = self.id, reason = ending.name(), "connection ended");
        }
        // It fails only if the client has closed the socket already.
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    fn place(&self) -> String {
        format!("over {} from {}", self.protocol.name(), self.address.ip())
    }

    /// Stops the work that is running now, if any.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn has_hung_up(&self) -> bool {
        platform::has_hung_up(&self.socket)
    }

    /// Runs and counts one request. If `work` fails as `Interrupted`, the second value says why.
    pub fn run<T, E>(
        self: &Arc<Self>,
        timeout: Duration,
        work: impl FnOnce() -> Result<T, E>,
    ) -> (Result<T, E>, Option<Stopped>) {
        let peer = self.clone();
        self.run_while(timeout, move || !peer.has_hung_up(), work)
    }

    /// [`Self::run`], for a client that may outlive its connection.
    pub fn run_while<T, E>(
        self: &Arc<Self>,
        timeout: Duration,
        is_present: impl Fn() -> bool + 'static,
        work: impl FnOnce() -> Result<T, E>,
    ) -> (Result<T, E>, Option<Stopped>) {
        self.cancelled.store(false, Ordering::Relaxed);
        let (started, stopped) = (Instant::now(), Rc::new(Cell::new(None)));
        let (peer, verdict, last_check) = (self.clone(), stopped.clone(), Cell::new(started));
        let should_stop = move || {
            let now = Instant::now();
            let is_due = now - last_check.get() >= PRESENCE_CHECK;
            verdict.set(verdict.get().or_else(|| match () {
                () if peer.cancelled.load(Ordering::Relaxed) => Some(Stopped::Cancelled),
                () if now - started > timeout => Some(Stopped::TimedOut(timeout)),
                () if !is_due => None,
                () if peer.ending() == Some(Ending::Shutdown) => Some(Stopped::Shutdown),
                () if peer.ending() == Some(Ending::Revoked) => Some(Stopped::Revoked),
                () => {
                    last_check.set(now);
                    (!is_present()).then_some(Stopped::ClientGone)
                }
            }));
            verdict.get().is_some()
        };
        let result = budget::request(self.server.db.statement_budget(), || {
            interrupt::scope(should_stop, work)
        });
        self.server.metrics.note_request(self.protocol, result.is_ok(), started.elapsed());
        if let Some(stopped) = stopped.get().filter(|_| result.is_err()) {
            tracing::info!(reason = ?stopped, "request stopped");
        }
        (result, stopped.get())
    }

    /// Ends the connection if it has passed a limit. Returns when it last kept the server busy.
    pub(crate) fn supervise(&self, now: Instant, draining_for: Option<Duration>) -> Instant {
        let (limits, mut state) = (&self.server.limits, self.state());
        let passed =
            |limit, ending| (now.saturating_duration_since(state.since) > limit).then_some(ending);
        let is_needed = self.is_needed.get().is_some_and(|check| check());
        let ending = match (state.phase, draining_for) {
            (_, Some(time)) if time > limits.drain_timeout => Some(Ending::Shutdown),
            (Phase::Resting, Some(_)) if is_needed => None,
            (Phase::Resting | Phase::Idle, Some(_)) => Some(Ending::Shutdown),
            (Phase::LoggingIn, _) => passed(limits.login_timeout, Ending::LoginTimeout),
            (Phase::Resting | Phase::Idle, None) => {
                passed(limits.idle_timeout, Ending::IdleTimeout)
            }
            (Phase::InTransaction, _) => {
                passed(limits.idle_transaction_timeout, Ending::IdleTransactionTimeout)
            }
            (Phase::Sending, _) => passed(limits.write_timeout, Ending::WriteTimeout),
            (Phase::Working, _) => None,
        };
        // Shutting a socket fails only if the client has closed it already.
        match (state.ending, ending) {
            (Some((_, since)), _) if now - since > FAREWELL => {
                // Not `Both`, which macOS refuses once the reading side is shut.
                let _ = self.socket.shutdown(Shutdown::Write);
            }
            (None, Some(ending)) => self.end(&mut state, ending, now),
            _ => {}
        }
        if state.phase == Phase::Resting && !is_needed { state.since } else { now }
    }
}
