//! Connections to a job's source, and what a source must be able to do.

use std::collections::BTreeMap;
use std::sync::RwLock;

use anabranch::{Direction, Error, ErrorKind, Result, SyncJob};
use anabranch_backends::{PostgresSource, without_password};
use anabranch_store::Unpoisoned;

use super::first_row;
use super::publication::withdraw_unfit;
use super::survey::survey;
use crate::import::is_postgres_url;
use crate::import::postgres::SETTINGS;

/// The first whose `pgoutput` passes messages on, by which a merge is known.
const OLDEST_VERSION: u32 = 14_00_00;

/// By job, the URL with a password that this process was given. It is stored nowhere.
static GIVEN_URLS: RwLock<BTreeMap<u64, String>> = RwLock::new(BTreeMap::new());

pub(super) fn url(job: &SyncJob) -> Result<String> {
    if job.is_copy {
        return Err(Error::invalid(format!(
            "this database is a backup, and the original may still be using PostgreSQL. To take its \
             place, define the sync job {:?} again; to part from PostgreSQL, drop the job with force",
            job.name
        )));
    }
    Ok(GIVEN_URLS.read().unpoisoned().get(&job.id).unwrap_or(&job.location).clone())
}

pub(super) fn forget_password(job: &SyncJob) {
    GIVEN_URLS.write().unpoisoned().remove(&job.id);
}

pub(super) fn with_advice(error: Error, advice: &str) -> Error {
    Error::new(error.kind(), format!("{}; {advice}", error.message()))
}

/// Says how to get the right that the server has missed.
pub(super) fn if_denied(advice: &str) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::PermissionDenied => with_advice(error, advice),
        _ => error,
    }
}

fn prepare(opened: Result<PostgresSource>) -> Result<PostgresSource> {
    let mut source = opened.map_err(|error| match error.message().contains("password") {
        true => if_denied(
            "a job stores no password, so each process that runs it needs one from PGPASSWORD, \
             from ~/.pgpass, or in the URL with which it defines the job",
        )(error),
        false => error,
    })?;
    source.run_script(&SETTINGS.map(|it| format!("SET {it};")).concat())?;
    Ok(source)
}

/// Its values are in the text forms that `values` reads and writes.
pub(crate) fn connect(job: &SyncJob) -> Result<PostgresSource> {
    prepare(PostgresSource::connect(&url(job)?))
}

pub(super) fn connect_for_replication(url: &str) -> Result<PostgresSource> {
    let mut source = prepare(PostgresSource::connect_for_replication(url)).map_err(if_denied(
        "the role needs the right to replicate, as from ALTER ROLE ... REPLICATION; or sync with \
         the mode snapshot",
    ))?;
    // Otherwise a slot that waits to be made stays taken after we are gone. Not every system has it.
    let _ = source.run_script("SET client_connection_check_interval = '1s'");
    Ok(source)
}

/// Checks a job's options, and gives its URL without the password.
pub(crate) fn locate(job: &SyncJob) -> Result<String> {
    let has_no_tables =
        matches!(&job.direction, Direction::FromPostgres { tables: Some(it), .. } if it.is_empty());
    Err(Error::invalid(match () {
        () if !is_postgres_url(&job.location) => "give a URL that starts with postgresql://",
        () if has_no_tables => "name at least one table, or leave the tables out to follow all",
        () if job.catalog.is_some() => "a catalog is only for Delta Lake",
        () if job.writes_back() && !job.has_slot() => {
            "writing back needs logical replication, so the mode is triggered or continuous"
        }
        () => return without_password(&job.location),
    }))
}

/// Checks the source, and remembers the password of `given` once it has worked.
pub(crate) fn admit(job: &SyncJob, given: &str) -> Result<()> {
    let has_password =
        given.split_once("://").map(|it| it.1) != job.location.split_once("://").map(|it| it.1);
    let url = if has_password { given.to_owned() } else { url(job)? };
    let mut source = prepare(PostgresSource::connect(&url))?;
    // A definition that cannot work must not replace one that does.
    let tables = survey(&mut source, job, "", &mut Vec::new())?;
    if job.has_slot() {
        require_logical_replication(&mut source)?;
        connect_for_replication(&url)?;
        withdraw_unfit(&mut source, job, &tables)?.map_or(Ok(()), Err)?;
    }
    GIVEN_URLS.write().unpoisoned().insert(job.id, url);
    Ok(())
}

pub(super) fn require_logical_replication(source: &mut PostgresSource) -> Result<()> {
    let select = "SELECT current_setting('server_version_num'), current_setting('wal_level'),
        pg_is_in_recovery(), current_setting('synchronous_standby_names')";
    let [version, level, is_standby, standbys] = first_row(source, select)?.unwrap_or_default();
    let cause = match () {
        () if version.parse::<u32>().is_ok_and(|it| it < OLDEST_VERSION) => {
            "following needs PostgreSQL 14 or later; upgrade it"
        }
        () if is_standby == "t" => "that server is a standby; connect to its primary",
        () if level != "logical" => {
            "PostgreSQL has no logical replication; set wal_level = logical and restart it"
        }
        () if standbys.contains('*') => {
            "PostgreSQL's synchronous_standby_names has *, so its commits could wait for this job; \
             name the standbys there"
        }
        () => return Ok(()),
    };
    Err(Error::invalid(format!("{cause}, or sync with the mode snapshot")))
}
