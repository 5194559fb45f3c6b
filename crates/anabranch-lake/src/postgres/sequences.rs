//! Reserving values of the source's sequences, for the ids of rows that forks insert.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anabranch::lake::SourceSequences;
use anabranch::{Error, ErrorKind, Result, SEQUENCE_OF_COLUMN, SyncJob, interrupt};
use anabranch_backends::{PostgresRefusal, PostgresSource, PostgresUnavailable};

use super::{connect, flushed_position};

/// The insert that waits holds its fork's write lock.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A commit must be durable, or the source could give the same values again after a crash.
const SETTINGS: &str = "SET synchronous_commit = on; SET lock_timeout = '5s'";

/// A block takes at most a thousandth of what is left of its sequence.
const RESERVE: &str = "
    SELECT seqrelid IS NOT NULL,
        ARRAY(SELECT nextval(seqrelid) FROM generate_series(1, least($3::int, greatest(1,
            (CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END::numeric
                - coalesce(pg_sequence_last_value(seqrelid), seqstart)) / seqincrement / 1000)))
            WHERE seqrelid IS NOT NULL)
    FROM pg_attribute a LEFT JOIN pg_sequence ON seqrelid = {sequence}
    WHERE attrelid = $1::regclass AND lower(attname) = lower($2) AND NOT attisdropped";

struct Sequences {
    job: SyncJob,
    idle: Mutex<Option<PostgresSource>>,
}

pub(crate) fn open(job: &SyncJob) -> Box<dyn SourceSequences> {
    Box::new(Sequences { job: job.clone(), idle: Mutex::default() })
}

fn draw(source: &mut PostgresSource, arguments: &[Option<&str>]) -> Result<Option<Vec<i64>>> {
    let rows = source.query_with(&RESERVE.replace("{sequence}", SEQUENCE_OF_COLUMN), arguments)?;
    let Some(row) = rows.first() else { return Ok(None) };
    if !row.get::<_, bool>(0) {
        let message = "the column has no sequence in PostgreSQL; give it a value";
        return Err(Error::new(ErrorKind::Sql, message));
    }
    // PostgreSQL logs a sequence 32 values ahead, so the record that covers ours can be another
    // transaction's, and not yet on the disk.
    flushed_position(source)?;
    Ok(Some(row.get(1)))
}

fn explain(error: Error) -> Error {
    let (kind, advice) = match error.detail::<PostgresRefusal>().map(|it| &*it.code) {
        Some("42501") => {
            (ErrorKind::PermissionDenied, "grant USAGE on the sequence to the job's user")
        }
        Some("2200H") => (ErrorKind::LimitExceeded, "raise its MAXVALUE there"),
        Some("55P03") => (ErrorKind::Busy, "a transaction there has locked the sequence; retry"),
        None if error.detail::<PostgresUnavailable>().is_some() => {
            (ErrorKind::Storage, "retry when PostgreSQL can be reached")
        }
        _ => return error,
    };
    Error::new(kind, format!("{}; {advice}", error.message()))
}

impl Sequences {
    fn swap_idle(&self, new: Option<PostgresSource>) -> Option<PostgresSource> {
        std::mem::replace(&mut *self.idle.lock().ok()?, new)
    }

    fn draw(&self, arguments: &[Option<&str>]) -> Result<Option<Vec<i64>>> {
        if let Some(mut kept) = self.swap_idle(None) {
            match draw(&mut kept, arguments) {
                Ok(values) => {
                    self.swap_idle(Some(kept));
                    return Ok(values);
                }
                // It may have been closed while it was idle. Drawing twice only leaves a gap.
                Err(error) if error.detail::<PostgresUnavailable>().is_some() => {}
                Err(error) => return Err(error),
            }
        }
        let mut source = connect(&self.job)?;
        source.run_script(SETTINGS)?;
        draw(&mut source, arguments).inspect(|_| _ = self.swap_idle(Some(source)))
    }
}

impl SourceSequences for Sequences {
    fn reserve(&self, table: &str, column: &str, count: usize) -> Result<Option<Vec<i64>>> {
        let (started, count) = (Instant::now(), count.to_string());
        let is_late = move || started.elapsed() > TIMEOUT;
        let drawn = interrupt::also(is_late, || self.draw(&[table, column, &count].map(Some)));
        drawn.map_err(|error| match error.kind() {
            ErrorKind::Interrupted if is_late() => {
                let message = format!("PostgreSQL has not answered for {TIMEOUT:?}");
                explain(Error::new(ErrorKind::Storage, message).with_detail(PostgresUnavailable))
            }
            _ => explain(error),
        })
    }
}
