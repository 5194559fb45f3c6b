//! What a server listens on, and its limits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anabranch::Budget;

use crate::Oidc;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// What the console calls the database.
    pub name: String,
    /// Sockets that systemd passes in take the place of both addresses.
    pub postgres: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    /// With it, every connection must be encrypted.
    pub tls: Option<Tls>,
    /// Allows listening beyond loopback without TLS.
    pub allow_plaintext: bool,
    /// The server ends once it has had nothing to do for this long.
    pub idle_exit: Option<Duration>,
    /// With it, that issuer's access tokens work beside our own.
    pub oidc: Option<Oidc>,
    /// The names that HTTP requests may use, beside addresses, `localhost` and the certificate's.
    pub allowed_hosts: Vec<String>,
    pub mcp: anabranch_mcp::Options,
    /// Whether it runs the database's sync jobs.
    pub runs_jobs: bool,
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = |port| Some(SocketAddr::from(([127, 0, 0, 1], port)));
        Self {
            name: "Anabranch".to_owned(),
            postgres: loopback(5433),
            http: loopback(8433),
            tls: None,
            allow_plaintext: false,
            idle_exit: None,
            oidc: None,
            allowed_hosts: Vec::new(),
            mcp: anabranch_mcp::Options::default(),
            runs_jobs: true,
            limits: Limits::default(),
        }
    }
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    pub max_connections: usize,
    /// Of one message or request body, and of a result that is not streamed.
    pub max_message_bytes: usize,
    /// Of all statements, messages and waiting results in the process. That of one statement is an
    /// option of the database.
    pub total_budget: Budget,
    pub statement_timeout: Duration,
    /// How long a client may be silent inside a transaction.
    pub idle_transaction_timeout: Duration,
    /// How long it may be silent outside one.
    pub idle_timeout: Duration,
    /// How long it may take to log in, or to send the head of its first HTTP request.
    pub login_timeout: Duration,
    /// How long it may leave what it is sent unread.
    pub write_timeout: Duration,
    /// How long the locks and transactions of a library client outlive its last connection.
    pub reconnect_timeout: Duration,
    /// How long running work may go on after the server is told to stop.
    pub drain_timeout: Duration,
}

impl Limits {
    /// The default of `max_message_bytes`. A message is in memory several times over.
    pub fn usual_message_bytes(total: Budget) -> usize {
        (total.memory_bytes / 4).min(512 << 20)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let total_budget = Budget::quarters(2, 3);
        Self {
            max_connections: 2000,
            max_message_bytes: Self::usual_message_bytes(total_budget),
            total_budget,
            statement_timeout: Duration::from_secs(300),
            idle_transaction_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(3600),
            login_timeout: Duration::from_secs(10),
            write_timeout: Duration::from_secs(30),
            reconnect_timeout: Duration::from_secs(3),
            drain_timeout: Duration::from_secs(20),
        }
    }
}
