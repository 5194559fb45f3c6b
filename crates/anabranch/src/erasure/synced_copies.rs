//! The part of an erasure that is in the tables that sync jobs have written.

use std::collections::BTreeSet;
use std::time::Duration;

use anabranch_store::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::rows::schemas_of;
use super::{Eraser, Subject};
use crate::rights::SyncJob;
use crate::sql::Value;
use crate::sync_status::{self, Status};

/// Removes the rows from a job's tables, given the note of its last round. It says what it could not
/// reach.
pub(crate) type EraseCopies = fn(&SyncJob, &[u8], &Erasing) -> Result<Vec<String>>;

/// What an erasure removes.
pub enum Erasing {
    Thread(String),
    Namespace(Vec<String>),
    Row(ErasedRow),
}

pub struct ErasedRow {
    pub table: String,
    pub table_ids: BTreeSet<u64>,
    /// Each part with its column's name and id.
    pub key: Vec<(String, u64, Value)>,
    pub ignores_case: bool,
    /// Those of every schema that the job's branch has had, and the names of their tables.
    pub links: BTreeSet<Link>,
    pub known_tables: BTreeSet<String>,
    pub reach: Vec<Followed>,
}

/// A foreign key that an erasure has followed in the database, with the values that it looked for.
/// The copies cannot tell those, unless they have every table on the way.
pub type Followed = (Link, Vec<Vec<Value>>);

/// A foreign key along which an erasure spreads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub child: String,
    pub columns: Vec<String>,
    /// Otherwise the child's rows go too.
    pub sets_null: bool,
}

impl Eraser<'_> {
    /// Call it once no version has the subject, so that no later round can write it again.
    /// It gives the places that it could not reach.
    pub(super) fn erase_synced_copies(
        &self,
        subject: &Subject,
        reach: &[Followed],
    ) -> Result<Vec<String>> {
        let mut unreached = Vec::new();
        let policy = self.context.caller.policies.policy()?;
        for job in policy.syncs.values() {
            let _running = sync_status::lock(&self.context.store, &job.name, Duration::MAX)?;
            // An error may quote a key.
            let status = Status { error: None, ..Status::of(&self.context.store, job)? };
            Status::store(Some(&status), &self.context.store, job)?;
            if job.table().is_some() || job.is_from_postgres() {
                let is_source = (policy.tables_of(job).iter())
                    .any(|table| matches!(subject, Subject::Row(row) if row.is_in(table)));
                let kind = if job.is_from_postgres() { "database" } else { "Delta table" };
                unreached.extend(is_source.then(|| {
                    format!("the {kind} {}, from which the row can come back", job.location)
                }));
                continue;
            }
            let branch = match self.context.store.branch(&job.branch) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                view => Some(view?),
            };
            let cursor =
                branch.as_ref().map(|it| it.cursor(&sync_status::cursor_name(job))).transpose()?;
            let note = cursor.flatten().map(|it| it.note).unwrap_or_default();
            let erasing = match subject {
                Subject::Thread(id) => Erasing::Thread(id.clone()),
                Subject::Namespace(path) => Erasing::Namespace(path.clone()),
                Subject::Row(row) => {
                    let volumes = branch
                        .map(|it| schemas_of(&self.context.store, it.record.head))
                        .transpose()?;
                    let schemas = volumes.iter().flatten().map(|it| self.context.readers.open(it));
                    row.erasing(&schemas.collect::<Result<Vec<_>>>()?, reach)?
                }
            };
            let erased = (self.erase_copies)(job, &note, &erasing);
            unreached.extend(erased.map_err(|it| it.context(format_args!("in {}", job.location)))?);
        }
        Ok(unreached)
    }
}
