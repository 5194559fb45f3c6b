//! A snapshot of the source, with its place in the log.

use anabranch::{Error, Result, SyncJob};
use anabranch_backends::{PostgresRefusal, PostgresSource};
use anabranch_store::random_u64;

use super::connecting::{connect, connect_for_replication, if_denied, url, with_advice};
use super::layout::Layout;
use super::survey::{Surveyed, named_tables, relations, survey};
use super::tables::BY_LOCALE;
use super::{first_row, literal, needs_rebuild, parse_lsn, publication, slot};
use crate::import::postgres::{BEGIN, SNAPSHOT_ATTEMPTS, catalog, kept_changing};

pub(super) struct Snapshot {
    /// It is in a transaction that has the snapshot, and has locked the tables.
    pub source: PostgresSource,
    /// It has the transactions whose commits start before this. Without a slot, that is only roughly so.
    pub lsn: u64,
    pub system: String,
    pub publication: String,
    pub surveyed: Vec<Surveyed>,
    pub tables: Vec<catalog::Table>,
    pub notes: Vec<String>,
}

impl Snapshot {
    /// `in_use` is the publication of a slot that goes on. Without it, the job's slot is made anew, and
    /// starts here. The source must still have the tables and the columns of `kept`.
    pub fn take(job: &SyncJob, in_use: Option<&str>, kept: Option<&Layout>) -> Result<Self> {
        let mut source = connect(job)?;
        for _ in 0..SNAPSHOT_ATTEMPTS {
            let planned = survey(&mut source, job, "", &mut Vec::new())?;
            let (publication, (lsn, system)) = if job.has_slot() {
                publication::withdraw_unfit(&mut source, job, &planned)?.map_or(Ok(()), Err)?;
                kept.map_or(Ok(()), |kept| require_tables(job, kept, &planned))?;
                let name = match in_use {
                    Some(name) => name.to_owned(),
                    None => publication::find_or_create(&mut source, job)?,
                };
                publication::publish(&mut source, &name, &relations(&planned))?;
                (name, begin_at_slot(&mut source, job, in_use.is_none())?)
            } else {
                (String::new(), (begin(&mut source, job)?, String::new()))
            };
            let mut notes = Vec::new();
            let surveyed = survey(&mut source, job, &publication, &mut notes)?;
            let is_published = |it: &Surveyed| {
                it.refusal().is_none()
                    && planned.iter().any(|own| own.relation.oid == it.relation.oid)
            };
            // A lock before the slot is made could deadlock with a transaction that the slot waits for.
            let is_whole = (!job.has_slot() || surveyed.iter().all(is_published))
                && hold(&mut source, &surveyed)?;
            if !is_whole {
                source.run_script("ROLLBACK")?;
                continue;
            }
            let mut tables = catalog::describe(&mut source, &relations(&surveyed))?;
            relax_indexes(&mut source, &mut tables, &mut notes)?;
            if let Some(kept) = kept {
                require_tables(job, kept, &surveyed)?;
                for table in &tables {
                    kept.table(&table.name).map_or(Ok(()), |it| it.require_columns_in(table))?;
                }
            }
            return Ok(Self { source, lsn, system, publication, surveyed, tables, notes });
        }
        Err(kept_changing())
    }
}

/// In the locale C only ASCII letters have a case, so more values are equal here than there.
fn relax_indexes(
    source: &mut PostgresSource,
    tables: &mut [catalog::Table],
    notes: &mut Vec<String>,
) -> Result<()> {
    let select =
        "SELECT FROM pg_database WHERE datname = current_database() AND datctype IN ('C', 'POSIX')";
    if source.texts(select)?.is_empty() {
        return Ok(());
    }
    for table in tables {
        for (name, is_unique, rest) in &mut table.indexes {
            if BY_LOCALE.iter().any(|call| rest.contains(call)) && std::mem::take(is_unique) {
                notes.push(format!(
                    "the index {name:?} of {} is not unique here: it depends on the locale C",
                    table.name
                ));
            }
        }
    }
    Ok(())
}

/// It gives way before `deadlock_timeout`, at which one of production's transactions could be ended.
fn hold(source: &mut PostgresSource, tables: &[Surveyed]) -> Result<bool> {
    source.run_script("SET LOCAL lock_timeout = '500ms'")?;
    match catalog::hold(source, &relations(tables)) {
        Ok(is_whole) => source.run_script("SET LOCAL lock_timeout = 0").map(|()| is_whole),
        Err(error) if error.detail::<PostgresRefusal>().is_some_and(|it| it.code == "55P03") => {
            Ok(false)
        }
        Err(error) => {
            Err(if_denied("the role needs SELECT on each table, and to bypass row security")(error))
        }
    }
}

/// A job that names its tables has failed before, or has been told to leave the table.
fn require_tables(job: &SyncJob, kept: &Layout, now: &[Surveyed]) -> Result<()> {
    let gone = kept.tables.iter().find(|own| now.iter().all(|it| it.relation.name != own.name));
    gone.filter(|_| named_tables(job).is_none()).map_or(Ok(()), |table| {
        Err(needs_rebuild(format_args!("table {} was dropped, renamed or moved", table.source)))
    })
}

/// Gives the place in the log, and the identifier of the cluster.
fn begin_at_slot(
    source: &mut PostgresSource,
    job: &SyncJob,
    is_new_slot: bool,
) -> Result<(u64, String)> {
    let mut exporter = connect_for_replication(&url(job)?)?;
    let [system] = first_row(&mut exporter, "IDENTIFY_SYSTEM")?.unwrap_or_default();
    let name = match is_new_slot {
        true => slot::drop_slot(source, job).map(|()| slot::name(job))?,
        false => format!("{}_{:08x} TEMPORARY", slot::name(job), random_u64() as u32),
    };
    let explain = |error: Error| match error.detail::<PostgresRefusal>() {
        Some(it) if it.code == "53400" => {
            with_advice(error, "drop one, or raise max_replication_slots")
        }
        _ => error,
    };
    let create = format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput EXPORT_SNAPSHOT");
    let [_, lsn, snapshot] =
        first_row(&mut exporter, &create).map_err(explain)?.unwrap_or_default();
    source.run_script(&format!("{BEGIN} SET TRANSACTION SNAPSHOT {}", literal(&snapshot)))?;
    Ok((parse_lsn(&lsn)?, system))
}

fn begin(source: &mut PostgresSource, job: &SyncJob) -> Result<u64> {
    // The job may have had another mode.
    slot::drop_all(source, job)?;
    let select = format!(
        "{BEGIN} SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END"
    );
    let [lsn] = first_row(source, &select)?.unwrap_or_default();
    parse_lsn(&lsn)
}
