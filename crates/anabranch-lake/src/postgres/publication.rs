//! The publication that says which tables' changes a slot sends.
//!
//! Only the owner of a table can publish it. So that a job's role need not be that, the job takes a
//! publication named `anabranch` as it is, if there is one. Otherwise it keeps one of its own.

use anabranch::{Error, ErrorKind, Result, SyncJob};
use anabranch_backends::PostgresSource;

use super::connecting::if_denied;
use super::survey::Surveyed;
use super::{needs_rebuild, slot};
use crate::import::postgres::catalog::Relation;

const GIVEN: &str = "anabranch";
const OPTIONS: &str =
    "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)";

/// Each table, with its name as SQL and whether all of its rows and columns are published.
const TABLES: &str = "
    SELECT prrelid, prrelid::regclass::text, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL
    FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1";

struct Publication {
    has_all_changes: bool,
    is_via_root: bool,
    has_all_tables: bool,
    tables: Vec<(u32, String, bool)>,
}

fn find(source: &mut PostgresSource, name: &str) -> Result<Option<Publication>> {
    let select =
        "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate, pubviaroot, puballtables
        FROM pg_publication WHERE pubname = $1";
    let Some(row) = source.query_with(select, &[Some(name)])?.pop() else { return Ok(None) };
    let tables = source.query_with(TABLES, &[Some(name)])?;
    Ok(Some(Publication {
        has_all_changes: row.get(0),
        is_via_root: row.get(1),
        has_all_tables: row.get(2),
        tables: tables.iter().map(|it| (it.get(0), it.get(1), it.get(2))).collect(),
    }))
}

/// Each statement commits by itself, so that it cannot deadlock with production's changes of the
/// schema. Those queue behind it, so it does not wait long.
fn run(source: &mut PostgresSource, statement: &str) -> Result<()> {
    source.run_script(&format!("SET LOCAL lock_timeout = '5s'; {statement}")).map_err(if_denied(
        "have the tables' owner run CREATE PUBLICATION anabranch FOR TABLE ..., or give the role \
         CREATE on the database and make it a member of their owner",
    ))
}

/// Gives the name of the publication for a new slot.
pub(super) fn find_or_create(source: &mut PostgresSource, job: &SyncJob) -> Result<String> {
    let own = slot::name(job);
    if find(source, &own)?.is_some() {
        return Ok(own);
    }
    if find(source, GIVEN)?.is_some() {
        return Ok(GIVEN.to_owned());
    }
    run(source, &format!("CREATE PUBLICATION {own} WITH {OPTIONS}")).map(|()| own)
}

/// Sees that it sends every change of these tables, each of which has a replica identity.
pub(super) fn publish(source: &mut PostgresSource, name: &str, tables: &[Relation]) -> Result<()> {
    let lost = || needs_rebuild(format_args!("PostgreSQL has lost the publication {name}"));
    let (found, mut changes) = (find(source, name)?.ok_or_else(lost)?, Vec::new());
    if !found.has_all_changes || (!found.is_via_root && tables.iter().any(|it| it.kind == b'p')) {
        changes.push(format!("SET {OPTIONS}"));
    }
    for (oid, table, is_whole) in &found.tables {
        let is_wanted = tables.iter().any(|it| it.oid == *oid);
        if (is_wanted && !is_whole) || (!is_wanted && name != GIVEN) {
            changes.push(format!("DROP TABLE ONLY {table}"));
        }
    }
    let is_published = |table: &&Relation| {
        found.has_all_tables || found.tables.iter().any(|it| it.0 == table.oid && it.2)
    };
    changes.extend(
        tables.iter().filter(|it| !is_published(it)).map(|it| format!("ADD TABLE {}", it.source)),
    );
    let statements: Vec<_> =
        changes.iter().map(|it| format!("ALTER PUBLICATION {name} {it}")).collect();
    if name != GIVEN || statements.is_empty() {
        return statements.iter().try_for_each(|it| run(source, it));
    }
    let message = format!(
        "the publication {name} lacks changes of the job's tables; name fewer tables, or have its \
         owner run: {}",
        statements.join("; ")
    );
    Err(Error::new(ErrorKind::Constraint, message))
}

/// Takes out the tables that cannot be followed, since PostgreSQL refuses to update a published table
/// that has lost its replica identity. Gives what is wrong with the first.
pub(super) fn withdraw_unfit(
    source: &mut PostgresSource,
    job: &SyncJob,
    tables: &[Surveyed],
) -> Result<Option<Error>> {
    let Some(refusal) = tables.iter().find_map(Surveyed::refusal) else { return Ok(None) };
    let name = slot::name(job);
    for (oid, table, _) in find(source, &name)?.into_iter().flat_map(|it| it.tables) {
        if tables.iter().any(|it| it.relation.oid == oid && it.refusal().is_some()) {
            run(source, &format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table}"))?;
        }
    }
    Ok(Some(refusal))
}

pub(super) fn drop_own(source: &mut PostgresSource, job: &SyncJob) -> Result<()> {
    let name = slot::name(job);
    find(source, &name)?.map_or(Ok(()), |_| run(source, &format!("DROP PUBLICATION {name}")))
}
