//! A few connections, made when they are needed.

use std::sync::{Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result};
use anabranch_store::Unpoisoned;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::Connection;
use super::postgres_settings;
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
    config: Config,
    tls: MakeRustlsConnect,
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
        let (mut config, tls) = postgres_settings(&settings.url, &OPTIONS)?;
        if config.get_application_name().is_none() {
            config.application_name("anabranch");
        }
        if let (None, Ok(user)) =
            (config.get_user(), std::env::var("PGUSER").or(std::env::var("USER")))
        {
            config.user(user);
        }
        let (place, password) = (shown(&settings.url), settings.password.clone());
        let (connections, returned) = Default::default();
        Ok(Self {
            place,
            config,
            tls,
            password,
            patience: settings.patience,
            connections,
            returned,
        })
    }

    fn connect(&self) -> Result<Connection, Failure> {
        let mut config = self.config.clone();
        if let Some(password) = self.password.clone() {
            // It may wait for Python's lock, whose holder may be waiting for this thread.
            let (sender, answer) = mpsc::channel();
            let asked = std::thread::Builder::new().spawn(move || sender.send(password()));
            asked.map_err(|error| Error::io("cannot start a thread", &error))?;
            let silent = |_| Error::new(ErrorKind::Storage, "the password did not come in time");
            config.password(answer.recv_timeout(self.patience).map_err(silent)??);
        }
        Connection::open(&config, &self.tls, self.patience)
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

    pub fn run<T>(
        &self,
        attempts: &mut Attempts,
        work: impl Fn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T> {
        let attempt = || {
            let mut loan = self.lend()?;
            let open = loan.1.take().filter(Connection::is_quiet);
            let mut connection = open.map_or_else(|| self.connect(), Ok)?;
            work(&mut connection).inspect(|_| loan.1 = Some(connection))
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
