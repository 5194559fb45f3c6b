//! A branch that follows PostgreSQL.
//!
//! A job copies its tables from the snapshot that a new replication slot exports (`snapshot`,
//! `tables`). From there on it reads the slot's `stream` and applies it (`follower`, `apply`).
//!
//! The log does not describe changes of the schema, nor the rows that they write. So the job also
//! watches the catalog (`survey`). When that changes, it takes another snapshot, and makes one commit
//! of the stream up to that snapshot and of the changed tables as the snapshot has them.

pub(crate) mod apply;
mod connecting;
pub(crate) mod follower;
pub(crate) mod layout;
mod merges;
mod pgoutput;
mod publication;
mod replacing;
pub(crate) mod sequences;
mod session;
pub(crate) mod slot;
mod snapshot;
mod spool;
mod stream;
mod survey;
mod tables;
pub(crate) mod write_back;

use std::fmt::Display;

use anabranch::{Error, ErrorKind, Result};
use anabranch_backends::PostgresSource;

pub(crate) use self::connecting::{admit, connect, locate};
pub(crate) use crate::import::postgres::values;

/// A string as SQL, whatever `standard_conforming_strings` says.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// From a form such as `16/B374D848`.
pub(crate) fn parse_lsn(text: &str) -> Result<u64> {
    let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.ok_or_else(|| unexpected(format_args!("{text:?} for a place in its log")))
}

/// A place in the log that is past every commit so far, and that a stream is sure to reach. The
/// connection must not be in a transaction.
///
/// A stream gets only whole records that are on the disk. If the log ends in others, the commit of an
/// empty message puts them there.
pub(crate) fn flushed_position(source: &mut PostgresSource) -> Result<u64> {
    let select = "SELECT set_config('synchronous_commit', 'local', true);
        SELECT CASE pg_current_wal_insert_lsn() WHEN flushed THEN flushed
            ELSE pg_logical_emit_message(true, 'anabranch', '') END
        FROM pg_current_wal_flush_lsn() flushed";
    parse_lsn(&source.texts(select)?.concat().pop().flatten().unwrap_or_default())
}

/// The cells of the first row, with NULL as empty text.
fn first_row<const N: usize>(
    source: &mut PostgresSource,
    sql: &str,
) -> Result<Option<[String; N]>> {
    let row = source.texts(sql)?.into_iter().next();
    Ok(row.map(|row| std::array::from_fn(|at| row.get(at).cloned().flatten().unwrap_or_default())))
}

fn unexpected(what: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("PostgreSQL has sent {what}"))
}

/// For what the job cannot get past by itself.
fn needs_rebuild(cause: impl Display) -> Error {
    let message = format!("{cause}; sync with rebuild to copy the tables anew");
    Error::new(ErrorKind::Constraint, message)
}
