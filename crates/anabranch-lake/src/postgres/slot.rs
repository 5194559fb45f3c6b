//! A job's replication slot, which keeps the log that the job has yet to read.

use std::time::{Duration, Instant};

use anabranch::lake::Following;
use anabranch::{Error, ErrorKind, Result, SyncJob, interrupt};
use anabranch_backends::PostgresSource;

use super::connecting::{connect, forget_password, url};
use super::layout::Layout;
use super::{first_row, parse_lsn, publication};

/// The server notices within this time that a reader of the slot has died.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

/// Also that of the job's own publication.
pub(super) fn name(job: &SyncJob) -> String {
    format!("anabranch_{:016x}", job.id)
}

pub(super) struct Slot {
    /// It can no longer send the transactions that commit before this.
    pub confirmed: u64,
    pub is_lost: bool,
}

/// The job's slot, once no other connection reads it.
pub(super) fn find(source: &mut PostgresSource, job: &SyncJob) -> Result<Option<Slot>> {
    let (name, started) = (name(job), Instant::now());
    let select = format!(
        "SELECT active_pid, coalesce(confirmed_flush_lsn, '0/0'), wal_status
        FROM pg_replication_slots WHERE slot_name = '{name}'"
    );
    loop {
        let Some([reader, confirmed, status]) = first_row(source, &select)? else {
            return Ok(None);
        };
        if reader.is_empty() {
            return Ok(Some(Slot { confirmed: parse_lsn(&confirmed)?, is_lost: status == "lost" }));
        }
        if started.elapsed() > RELEASE_WAIT {
            return Err(Error::busy(format!(
                "PostgreSQL's process {reader} is reading the slot {name}; stop any copy of this \
                 database that runs the job too, or retry once wal_sender_timeout has passed"
            )));
        }
        std::thread::sleep(Duration::from_millis(10));
        interrupt::check()?;
    }
}

pub(super) fn drop_slot(source: &mut PostgresSource, job: &SyncJob) -> Result<()> {
    let drop = format!("SELECT pg_drop_replication_slot('{}')", name(job));
    find(source, job)?.map_or(Ok(()), |_| source.run_script(&drop))
}

pub(super) fn drop_all(source: &mut PostgresSource, job: &SyncJob) -> Result<()> {
    drop_slot(source, job)?;
    publication::drop_own(source, job)
}

pub(crate) fn release(following: &Following) -> Result<()> {
    let job = following.job();
    if job.has_slot() || Layout::of(following).is_ok_and(|it| it.is_some_and(|it| it.has_slot)) {
        let explain = |error: Error| match error.kind() {
            ErrorKind::Interrupted => error,
            kind => Error::new(
                kind,
                format!(
                    "{}. The job is kept, since its slot would go on holding back PostgreSQL's \
                     log; retry, or drop it with force and then drop the slot and the publication \
                     {} yourself",
                    error.message(),
                    name(job)
                ),
            ),
        };
        // A backup must not be told to drop the slot.
        url(job)?;
        connect(job).and_then(|mut source| drop_all(&mut source, job)).map_err(explain)?;
    }
    forget_password(job);
    Ok(())
}

pub(crate) fn retained_bytes(job: &SyncJob) -> Option<i64> {
    let select = format!(
        "SELECT (pg_current_wal_lsn() - restart_lsn)::int8 FROM pg_replication_slots WHERE slot_name = '{}'",
        name(job)
    );
    PostgresSource::ask(&url(job).ok()?, &select, STATUS_TIMEOUT).ok()?.first()?.get(0)
}
