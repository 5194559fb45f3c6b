//! A worked-out merge, divided into what goes to PostgreSQL and what stays here.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anabranch_store::{Error, Result};

use super::reads::{MAX_LOCKED_ROWS, reads_of};
use crate::context::Context;
use crate::deferred_table::is_deferred_table;
use crate::diff::bag::{Digest, digest};
use crate::diff::schema::{Schema, Table};
use crate::diff::{Comparison, Diff, Row};
use crate::merge::conflict::{Conflict, ConflictKind};
use crate::merge::merged::Merged;
use crate::rights::{Rights, SyncJob};
use crate::sql::Value;
use crate::sql::script::Step;
use crate::upstream::{OutgoingTable, Refusal};

/// They are held in memory, to be put in order, and production's rows are locked meanwhile.
const MAX_OUTGOING_BYTES: usize = 512 << 20;

pub(super) struct Outgoing {
    pub job: SyncJob,
    pub tables: Vec<OutgoingTable>,
    /// The other tables that it changes.
    pub local_writes: Vec<String>,
    /// Those, and the other tables that it has read, in lower case.
    pub local_tables: BTreeSet<String>,
    schema: Arc<Schema>,
}

fn key_digest(table: &Table, row: &[Value]) -> Digest {
    digest(table.key_of(row).unwrap_or_else(|| row.to_vec()).iter())
}

impl Outgoing {
    /// `None` if it neither changes nor has read a table that is written back. `checked` is what the
    /// caller's check has read.
    pub fn of(
        context: &Context,
        rights: &Rights,
        merged: &Merged,
        checked: &[Step],
    ) -> Result<Option<Self>> {
        let (branch, before) = (&merged.target.name, merged.target.main()?.volume);
        let job_of =
            |table: &str| rights.policy.job_filling(branch, table).filter(|it| it.writes_back());
        let mut other_definition = None;
        if before.schema_id() != merged.main.schema_id() {
            for change in
                Diff::new(&context.readers, before.clone(), merged.main.clone()).schema()?
            {
                let old_name = change.before.as_deref().filter(|_| change.kind == "table");
                if change.kind == "rule" || is_deferred_table(&change.table) {
                    continue;
                }
                let what = format!("{} the {} {:?}", change.op.as_str(), change.kind, change.name);
                if job_of(&change.table).or(old_name.and_then(job_of)).is_some() {
                    return Err(Error::invalid(format!(
                        "the merge would {what}, but only rows are written back to PostgreSQL; \
                         change the schema there, and do the work again on a new fork"
                    )));
                }
                other_definition = Some(what);
            }
        }

        let comparison = Comparison::new(&context.readers, &before, &merged.main)?;
        let (reader, steps) = (&comparison.sides[0], || merged.steps().chain(checked));
        let mut reads = reads_of(steps(), &reader.schema, |name| job_of(name).is_some());
        let (mut jobs, mut tables, mut local_writes) = (Vec::new(), Vec::new(), Vec::new());
        let (has_script, mut bytes) = (merged.steps().next().is_some(), 0);
        for (index, pair) in comparison.pairs.iter().enumerate() {
            let table = pair.table();
            let Some(job) = job_of(&table.name) else {
                local_writes.extend(comparison.may_differ(index).then(|| table.name.clone()));
                continue;
            };
            let (mut changes, mut keys) = (Vec::new(), HashSet::new());
            for change in comparison.rows(index)? {
                let change = change?;
                let rows = [change.before, change.after].map(|it| it.map(|it| it.values));
                keys.extend(rows.iter().flatten().map(|row| key_digest(table, row)));
                bytes += rows.iter().flatten().flatten().map(Value::bytes).sum::<usize>();
                if bytes > MAX_OUTGOING_BYTES {
                    return Err(Error::limit(
                        "a merge can write at most 512 MiB of rows back to PostgreSQL, which is \
                         locked meanwhile; do the work in several merges",
                    ));
                }
                changes.push(rows);
            }
            let read = reads.remove(&table.name.to_ascii_lowercase()).unwrap_or_default();
            let old_rows = changes.iter().filter(|it| it[0].is_some()).count();
            let mut is_scanned = read.is_scanned
                || old_rows > if table.key.is_empty() { 0 } else { MAX_LOCKED_ROWS };
            let mut found = Vec::new();
            for key in &read.keys {
                if is_scanned {
                    break;
                }
                match reader.by_key(table, key)? {
                    Some(row) if keys.insert(key_digest(table, &row.values)) => {
                        found.push(row.values)
                    }
                    Some(_) => {}
                    // Only the merge's own insert, or a lock on the table, keeps that key free.
                    None => is_scanned = comparison.sides[1].by_key(table, key)?.is_none(),
                }
            }
            if is_scanned || !changes.is_empty() || !found.is_empty() {
                jobs.push(job);
                tables.push(OutgoingTable {
                    name: table.name.clone(),
                    columns: table.names.clone(),
                    has_default: table.columns.iter().map(|it| it.default.is_some()).collect(),
                    changes,
                    found,
                    is_scanned,
                    moves_keys: has_script.then_some(read.moves_keys),
                    computed: read.computed,
                    is_restored: merged.heads.is_empty(),
                });
            }
        }

        let Some(&job) = jobs.first() else { return Ok(None) };
        if let Some(other) = jobs.iter().find(|it| it.id != job.id) {
            return Err(Error::invalid(format!(
                "the merge uses tables of the sync jobs {:?} and {:?}, and no transaction spans \
                 both; do the work in two forks",
                job.name, other.name
            )));
        }
        if let Some(what) =
            other_definition.filter(|_| tables.iter().any(|it| !it.changes.is_empty()))
        {
            return Err(Error::invalid(format!(
                "the merge would {what}, but only rows are written back to PostgreSQL; change the \
                 schema there, or for a table that is to stay here, in a merge of its own"
            )));
        }
        let named = steps().filter_map(Step::footprint).flat_map(|it| it.tables()).cloned();
        let named = named.chain(local_writes.iter().map(|it| it.to_ascii_lowercase()));
        let local_tables = named.filter(|it| job_of(it).is_none() && !is_deferred_table(it));
        Ok(Some(Self {
            job: job.clone(),
            tables,
            local_tables: local_tables.collect(),
            local_writes,
            schema: reader.schema.clone(),
        }))
    }

    /// Whether the locks that were taken for `self` are enough for `other`.
    pub fn covers(&self, other: &Self) -> bool {
        other.tables.iter().all(|wanted| {
            let held = self.tables.iter().find(|it| it.name == wanted.name);
            let Some((held, table)) = held.zip(self.schema.table(&wanted.name)) else {
                return false;
            };
            let keys = |it: &OutgoingTable| -> HashSet<Digest> {
                let rows = it.changes.iter().filter_map(|it| it[0].as_ref()).chain(&it.found);
                rows.map(|row| key_digest(table, row)).collect()
            };
            held.is_scanned
                || (!wanted.is_scanned
                    && held.columns == wanted.columns
                    && keys(wanted).is_subset(&keys(held)))
        })
    }

    pub fn conflict(&self, refusal: &Refusal, why: &str) -> Conflict {
        let kind = match refusal.sql_state.as_str() {
            "23505" => ConflictKind::Unique,
            "23503" | "23001" => ConflictKind::ForeignKey,
            _ => ConflictKind::Constraint,
        };
        let hint = format!("{why}. Change the rows on the fork, or do the work again.");
        let conflict = Conflict {
            column: refusal.column.clone(),
            ..Conflict::new(kind, &refusal.table, hint)
        };
        let outgoing = self.tables.iter().find(|it| it.name == refusal.table);
        let change = outgoing.zip(refusal.change).map(|(table, at)| &table.changes[at]);
        let Some((rows, table)) = change.zip(self.schema.table(&refusal.table)) else {
            return conflict;
        };
        let key = rows.iter().flatten().last().and_then(|row| table.key_row(row));
        let [before, after]: [Option<Row>; 2] = rows.clone().map(|row| Some(table.row(row?)));
        conflict.about_rows(key, [before.clone(), after, before])
    }
}
