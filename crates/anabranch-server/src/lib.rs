//! `anabranch serve`: one database over the Postgres protocol and, with `anabranch-http`, over HTTP.
//!
//! Each connection has a thread, because the engine's calls block and a hop to another thread would
//! cost more than a point read. The thread that accepts also enforces every time limit ([`peer`]).

mod config;
mod jobs;
mod listeners;
mod metrics;
mod oidc;
mod peer;
mod postgres;
mod revocations;
mod server;
mod stream;

pub use anabranch_pgsql::install as install_dialect;
pub use config::{Config, Limits, Tls};
pub use oidc::{Oidc, RoleRule};
pub use peer::{Ending, Peer, Phase, Stopped};
pub use server::{STACK_BYTES, ServeHttp, Server, Shared};
