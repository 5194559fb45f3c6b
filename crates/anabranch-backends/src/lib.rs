//! A database in PostgreSQL or S3, which any number of processes on any machines open at once.
//!
//! ```no_run
//! # fn main() -> anabranch::Result<()> {
//! let url = "postgres://agent@db.example.com/shop";
//! anabranch_backends::create(url, None)?;
//! let db = anabranch_backends::open(url, anabranch::Options::default(), None)?;
//! # Ok(())
//! # }
//! ```
//!
//! Each kind of `Storage` keeps objects and records. A `Node` makes a back end of either: it adds
//! locks, a cache that reads ahead, and the storage's clock.

#[cfg(feature = "network")]
#[doc(hidden)]
pub mod credentials;
#[cfg(feature = "network")]
mod migration;
#[cfg(feature = "network")]
mod node;
#[cfg(feature = "network")]
mod opening;
#[cfg(feature = "network")]
mod pack;
mod place;
#[cfg(feature = "network")]
mod postgres;
#[cfg(feature = "network")]
mod retry;
#[cfg(feature = "network")]
mod s3;
#[cfg(feature = "network")]
mod storage;

use std::path::Path;
use std::sync::Arc;

use anabranch::{Database, Result};
#[cfg(feature = "network")]
#[doc(hidden)]
pub use opening::backend;
#[cfg(feature = "network")]
pub use opening::{create, open};
pub use place::{is_url, shown};
#[cfg(feature = "network")]
#[doc(hidden)]
pub use postgres::{
    PostgresRefusal, PostgresSource, PostgresUnavailable, ReplicationEvent, ReplicationStream,
    without_password,
};
#[cfg(feature = "network")]
#[doc(hidden)]
pub use {s3::Hedging, tokio_postgres::Row as PostgresRow};

#[cfg(not(feature = "network"))]
pub use self::opening::{create, open};

/// Gives PostgreSQL's password for a new connection. It runs on another thread.
pub type Password = Arc<dyn Fn() -> Result<String> + Send + Sync>;

/// Copies a live database, with its history, to a new file or to a URL that holds none.
pub fn backup(db: &Database, target: &Path) -> Result<()> {
    match target.to_str().filter(|it| is_url(it)) {
        Some(url) => opening::back_up(db, url),
        None => db.backup(target),
    }
}

#[cfg(not(feature = "network"))]
mod opening {
    use anabranch::{Database, Error, Options, Result};

    use crate::Password;

    fn refused<T>() -> Result<T> {
        Err(Error::invalid(
            "this build has no PostgreSQL or S3 storage; install one with the default features, as `make develop` does",
        ))
    }

    pub fn create(_: &str, _: Option<Password>) -> Result<bool> {
        refused()
    }

    pub fn open(_: &str, _: Options, _: Option<Password>) -> Result<Database> {
        refused()
    }

    pub fn back_up(_: &Database, _: &str) -> Result<()> {
        refused()
    }
}
