//! What a job keeps in PostgreSQL: a replication slot and a publication, of one name.

use std::time::{Duration, Instant};

use anabranch::lake::Following;
use anabranch::{Error, ErrorKind, Result, SyncJob, interrupt};
use anabranch_backends::PostgresSource;

use super::connecting::{connect, forget_password, if_denied, url};
use super::layout::Layout;
use super::{first_row, needs_rebuild, parse_lsn};
use crate::import::postgres::catalog::Relation;

/// The server notices within this time that a reader of the slot has died.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// Production's own changes of the schema queue behind ours, so ours do not wait long.
const BRIEFLY: &str = "SET LOCAL lock_timeout = '5s'";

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

fn has_publication(source: &mut PostgresSource, job: &SyncJob) -> Result<bool> {
    let select = format!("SELECT FROM pg_publication WHERE pubname = '{}'", name(job));
    Ok(!source.texts(&select)?.is_empty())
}

pub(super) fn drop_all(source: &mut PostgresSource, job: &SyncJob) -> Result<()> {
    drop_slot(source, job)?;
    match has_publication(source, job)? {
        true => source.run_script(&format!("{BRIEFLY}; DROP PUBLICATION {}", name(job))),
        false => Ok(()),
    }
}

/// Makes the publication have just these tables, each of which has a replica identity.
pub(super) fn publish(
    source: &mut PostgresSource,
    job: &SyncJob,
    tables: &[Relation],
    is_new_slot: bool,
) -> Result<()> {
    let (name, mut script) = (name(job), String::new());
    match has_publication(source, job)? {
        false if !is_new_slot => {
            return Err(needs_rebuild(format_args!("PostgreSQL has lost the publication {name}")));
        }
        false => script += &format!("CREATE PUBLICATION {name};"),
        true => {}
    }
    if is_new_slot {
        script += &format!(
            "ALTER PUBLICATION {name}
                SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = true);"
        );
    }
    let published = published(source, job)?;
    for (_, table) in published.iter().filter(|it| tables.iter().all(|own| own.oid != it.0)) {
        script += &format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table};");
    }
    for table in tables.iter().filter(|own| published.iter().all(|it| own.oid != it.0)) {
        script += &format!("ALTER PUBLICATION {name} ADD TABLE {};", table.source);
    }
    source.run_script(&format!("{BRIEFLY}; {script}")).map_err(if_denied(
        "to publish tables, the role needs CREATE on the database, and must own them or be a \
         member of their owner",
    ))
}

/// Each with its name as SQL.
fn published(source: &mut PostgresSource, job: &SyncJob) -> Result<Vec<(u32, String)>> {
    let select = "SELECT prrelid, prrelid::regclass::text
        FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1";
    let rows = source.query_with(select, &[Some(&name(job))])?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// PostgreSQL refuses to update a published table that has lost its replica identity.
pub(super) fn withdraw(source: &mut PostgresSource, job: &SyncJob, table: u32) -> Result<()> {
    let Some((_, table)) = published(source, job)?.into_iter().find(|it| it.0 == table) else {
        return Ok(());
    };
    source
        .run_script(&format!("{BRIEFLY}; ALTER PUBLICATION {} DROP TABLE ONLY {table}", name(job)))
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
    PostgresSource::ask(&url(job), &select, STATUS_TIMEOUT).ok()?.first()?.get(0)
}
