//! A few connections, made when they are needed.

use std::sync::{Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result};
use anabranch_store::Unpoisoned;

use super::connection::Connection;
use super::settings::ConnectionSettings;
use crate::opening::{OPTIONS, Settings};
use crate::retry::{Attempts, Failure};
use crate::{Password, shown};

const MAX_CONNECTIONS: usize = 10;
const LONGEST_IDLE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Connections {
    /// The last was used last.
    idle: Vec<(Connection, Instant)>,
    in_use: usize,
}

pub(super) struct Pool {
    place: String,
    target: ConnectionSettings,
    password: Option<Password>,
    patience: Duration,
    connections: Mutex<Connections>,
    returned: Condvar,
}

/// Gives its place back, in a panic too.
struct Loan<'a>(&'a Pool, Option<Connection>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut connections = self.0.connections.lock().unpoisoned();
        connections.in_use -= 1;
        connections.idle.extend(self.1.take().map(|it| (it, Instant::now())));
        self.0.returned.notify_one();
    }
}

impl Pool {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut target = ConnectionSettings::of(&settings.url, &OPTIONS)?;
        // A standby could give outdated records.
        target.wanted_session = "primary";
        let (place, password) = (shown(&settings.url), settings.password.clone());
        let (connections, returned) = Default::default();
        Ok(Self { place, target, password, patience: settings.patience, connections, returned })
    }

    fn connect(&self, timeout: Duration) -> Result<Connection, Failure> {
        let mut fresh = None;
        if let Some(password) = self.password.clone() {
            // It may wait for Python's lock, whose holder may be waiting for this thread.
            let (sender, answer) = mpsc::channel();
            let asked = std::thread::Builder::new().spawn(move || sender.send(password()));
            asked.map_err(|error| Error::io("cannot start a thread", &error))?;
            let silent = |_| Error::new(ErrorKind::Storage, "the password did not come in time");
            fresh = Some(answer.recv_timeout(self.patience).map_err(silent)??);
        }
        let given =
            self.target.connect_timeout.map(|it| if it.is_zero() { self.patience } else { it });
        Connection::open(&self.target, fresh.as_deref(), given.unwrap_or(timeout))
    }

    fn lend(&self) -> Result<Loan<'_>, Failure> {
        let is_full = |it: &mut Connections| it.in_use == MAX_CONNECTIONS;
        let connections = self.connections.lock().unpoisoned();
        let (mut connections, wait) =
            self.returned.wait_timeout_while(connections, self.patience, is_full).unpoisoned();
        if wait.timed_out() {
            return Err(Failure::Refused("every connection is waiting for a reply".to_owned()));
        }
        connections.in_use += 1;
        connections.idle.retain(|it| it.1.elapsed() < LONGEST_IDLE);
        Ok(Loan(self, connections.idle.pop().map(|it| it.0)))
    }

    /// `work` is told how long this attempt should wait for a server that is silent.
    pub fn run<T>(
        &self,
        attempts: &mut Attempts,
        work: impl Fn(&mut Connection, Duration) -> Result<T, Failure>,
    ) -> Result<T> {
        let attempt = |timeout| {
            let mut loan = self.lend()?;
            let open = loan.1.take().filter(Connection::is_quiet);
            let is_new = open.is_none();
            let mut connection = open.map_or_else(|| self.connect(timeout), Ok)?;
            let result = work(&mut connection, timeout);
            match &result {
                Ok(_) => loan.1 = Some(connection),
                // Whatever cut this one off, such as a firewall, may have cut off the others.
                Err(Failure::Unanswered(_)) => self.close_idle(),
                // It has just said that it is no standby, so no failover will end this.
                Err(Failure::Refused(why)) if is_new && connection.is_read_only(timeout) => {
                    return Err(Error::new(ErrorKind::PermissionDenied, why).into());
                }
                Err(_) => {}
            }
            result
        };
        attempts.run(attempt).map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => error.context(&self.place),
        })
    }

    pub fn close_idle(&self) {
        self.connections.lock().unpoisoned().idle.clear();
    }
}
