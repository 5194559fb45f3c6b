//! `anabranch serve`

use std::io::{self, IsTerminal};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anabranch::{Durability, Error, Options, Result, TokenOptions, interrupt, parse_duration};
use anabranch_server::{Config, Limits, Oidc, RoleRule, Server, Tls};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{BudgetArgs, DatabaseArg, size};
use crate::output::note;
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Where to speak the Postgres protocol, or "off"
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5433", value_parser = address)]
    pg: Address,
    /// Where to speak HTTP, or "off"
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8433", value_parser = address)]
    http: Address,
    /// A PEM certificate chain. With it, every connection must use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
    /// Also take the access tokens of this OpenID Connect issuer
    #[arg(long, value_name = "URL", requires_all = ["oidc_audience", "oidc_role"])]
    oidc_issuer: Option<String>,
    /// What those must be for
    #[arg(long, value_name = "AUDIENCE", requires = "oidc_issuer")]
    oidc_audience: Option<String>,
    /// Give a role to the tokens with a claim, such as groups=underwriters:reviewer. The first match counts
    #[arg(long, value_name = "CLAIM=VALUE:ROLE", requires = "oidc_issuer")]
    oidc_role: Vec<RoleRule>,
    /// A host name that HTTP requests may use, such as that of a proxy; can be repeated
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    allowed_host: Vec<String>,
    /// Let an admin's MCP client merge into any branch, main too
    #[arg(long)]
    mcp_allow_merge: bool,
    /// Let MCP clients write to any branch that their role may write, main too
    #[arg(long)]
    mcp_allow_write: bool,
    /// Exit after this long without work, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    idle_exit: Option<Duration>,
    /// The cache that all branches share [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    cache: Option<usize>,
    /// Do not wait for the disk: a power cut may undo the last commits
    #[arg(long)]
    relaxed: bool,
    /// The least level of the JSON log on standard error: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Of both protocols together [default: 2000]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: Option<u32>,
    /// Of one message, request body, or result that is not streamed [default: 512MiB, or a quarter of --total-memory if that is less]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_message: Option<usize>,
    #[command(flatten)]
    statement: BudgetArgs,
    /// The most memory for all clients together [default: half of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    total_memory: Option<usize>,
    /// The most temporary disk space for all clients together [default: three quarters of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    total_disk: Option<usize>,
    /// How long a statement may run [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    statement_timeout: Option<Duration>,
    /// How long a write waits for another transaction on its branch [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lock_timeout: Option<Duration>,
    /// How long a client may be silent inside a transaction [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    idle_transaction_timeout: Option<Duration>,
    /// How long it may be silent outside one [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    idle_timeout: Option<Duration>,
    /// How long it may take to log in [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    login_timeout: Option<Duration>,
    /// How long it may leave its results unread [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    write_timeout: Option<Duration>,
    /// How long a library client keeps its locks without a connection [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = limit)]
    reconnect_timeout: Option<Duration>,
    /// How long running work may go on after SIGTERM [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,
}

impl LimitArgs {
    fn apply(&self, limits: &mut Limits) {
        limits.max_connections =
            self.max_connections.map_or(limits.max_connections, |n| n as usize);

        // A statement's limit that has been raised must not be cut short by the default of the sum.
        let (total, statement) = (&mut limits.total_budget, self.statement.budget());
        let room_for = |bytes: usize| bytes.saturating_add(bytes / 4);
        total.memory_bytes =
            self.total_memory.unwrap_or(total.memory_bytes.max(room_for(statement.memory_bytes)));
        total.disk_bytes =
            self.total_disk.unwrap_or(total.disk_bytes.max(room_for(statement.disk_bytes)));
        limits.max_message_bytes = self.max_message.unwrap_or(Limits::usual_message_bytes(*total));
        for (given, limit) in [
            (self.statement_timeout, &mut limits.statement_timeout),
            (self.idle_transaction_timeout, &mut limits.idle_transaction_timeout),
            (self.idle_timeout, &mut limits.idle_timeout),
            (self.login_timeout, &mut limits.login_timeout),
            (self.write_timeout, &mut limits.write_timeout),
            (self.reconnect_timeout, &mut limits.reconnect_timeout),
            (self.drain_timeout, &mut limits.drain_timeout),
        ] {
            *limit = given.unwrap_or(*limit);
        }
    }
}

#[derive(Clone, Copy)]
struct Address(Option<SocketAddr>);

fn address(text: &str) -> Result<Address> {
    if text == "off" {
        return Ok(Address(None));
    }
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    let wrong = || Error::invalid("give a host and a port, such as 127.0.0.1:5433, or off");
    found.map(|address| Address(Some(address))).ok_or_else(wrong)
}

fn host_name(text: &str) -> Result<String> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
    let wrong = || Error::invalid("give a name alone, such as db.example.com");
    is_plain.then(|| text.to_owned()).ok_or_else(wrong)
}

fn limit(text: &str) -> Result<Duration> {
    let zero = || Error::invalid("a limit must be longer than zero");
    Some(parse_duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(zero)
}

pub fn run(args: &Args) -> Result<()> {
    let mut config = Config::default();
    (config.postgres, config.http) = (args.pg.0, args.http.0);
    (config.allow_plaintext, config.idle_exit) = (args.allow_plaintext, args.idle_exit);
    let files = args.tls_cert.clone().zip(args.tls_key.clone());
    config.tls = files.map(|(certificate, key)| Tls { certificate, key });
    let names = args.oidc_issuer.clone().zip(args.oidc_audience.clone());
    config.oidc =
        names.map(|(issuer, audience)| Oidc { issuer, audience, roles: args.oidc_role.clone() });
    (config.name, config.allowed_hosts) = (args.database.name(), args.allowed_host.clone());
    (config.mcp.allow_merge, config.mcp.allow_write) = (args.mcp_allow_merge, args.mcp_allow_write);
    args.limits.apply(&mut config.limits);

    let mut options = Options::default();
    options.cache_bytes = args.cache.unwrap_or(options.cache_bytes);
    options.timeout = args.limits.lock_timeout.unwrap_or(options.timeout);
    options.statement_budget = args.limits.statement.budget();
    options.durability = if args.relaxed { Durability::Relaxed } else { Durability::Full };

    signals::catch_sigterm();
    let log = tracing_subscriber::fmt().json().flatten_event(true).with_span_list(false);
    let log = log.with_target(false).with_max_level(args.log).with_writer(io::stderr).finish();
    // What a library logs may hold data.
    let ours = Targets::new().with_target("anabranch", args.log);
    // It fails only if the host program has a log of its own, which then gets ours.
    let _ = log.with(ours).try_init();
    let server = Server::bind(&config, anabranch_http::serve, || args.database.open_file(options))?;
    announce(args, &server)?;
    interrupt::shielded(|| server.run(signals::received))
}

/// A token is shown only on a terminal: any other output may be a log.
fn announce(args: &Args, server: &Server) -> Result<()> {
    let (scheme, mode) =
        args.tls_cert.as_ref().map_or(("http", ""), |_| ("https", "?sslmode=require"));
    let postgres =
        server.postgres_address().map(|at| format!("postgresql://admin@{at}/main{mode}"));
    let http = server.http_address().map(|at| format!("{scheme}://{at}"));
    let (db, path) = (server.database(), args.database.shown());
    tracing::info!(database = %path, postgres, http, "listening");
    if args.oidc_issuer.is_some() || !db.tokens()?.is_empty() {
        return Ok(());
    }
    let mut lines = vec!["Every client needs a token, and this database had none.".to_owned()];
    lines.push(if io::stderr().is_terminal() {
        let options = TokenOptions { ttl: None, note: Some("first start".to_owned()) };
        let token = db.create_token("admin", options)?;
        format!("Here is one, which will not be shown again:\n\n  export ANABRANCH_TOKEN={token}")
    } else {
        let quoted = path.replace('\'', r"'\''");
        format!("Make one, and connect:\n\n  export ANABRANCH_TOKEN=$(anabranch token '{quoted}' create)")
    });
    lines.extend(postgres.map(|url| format!("  PGPASSWORD=$ANABRANCH_TOKEN psql '{url}'")));
    lines.extend(http.map(|url| {
        format!(
            "  curl -H \"Authorization: Bearer $ANABRANCH_TOKEN\" {url}/v1/branches\n  \
             python -c 'import anabranch; print(anabranch.open(\"{url}\").branches())'\n  \
             anabranch ui {url}\n"
        )
    }));
    lines.join("\n").split('\n').for_each(note);
    Ok(())
}
