//! The part of an erasure that is in the tables that sync jobs have written.

use std::time::Duration;

use super::Subject;
use super::rows::schemas_of;
use crate::merge::Merger;
use crate::sync::{self, Erasing, Followed, Status};
use crate::{ErrorKind, Result};

impl Merger {
    /// Call it once no version has the subject, so that no later round can write it again.
    /// It gives the places that it could not reach.
    pub(super) fn erase_in_lakes(
        &self,
        subject: &Subject,
        reach: &[Followed],
    ) -> Result<Vec<String>> {
        let mut unreached = Vec::new();
        for job in self.caller.guard.policy()?.syncs.values() {
            let _running = sync::lock(&self.store, &job.name, Duration::MAX)?;
            // An error may quote a key.
            let status = Status { error: None, ..Status::of(&self.store, job)? };
            Status::store(Some(&status), &self.store, job)?;
            if let Some(table) = job.table() {
                let is_source = matches!(subject, Subject::Row(row) if row.is_in(table));
                unreached.extend(is_source.then(|| {
                    format!("the Delta table {}, from which the row can come back", job.location)
                }));
                continue;
            }
            let branch = match self.store.branch(&job.branch) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                view => Some(view?),
            };
            let cursor =
                branch.as_ref().map(|it| it.cursor(&sync::cursor_name(job))).transpose()?;
            let note = cursor.flatten().map(|it| it.note).unwrap_or_default();
            let erasing = match subject {
                Subject::Thread(id) => Erasing::Thread(id.clone()),
                Subject::Namespace(path) => Erasing::Namespace(path.clone()),
                Subject::Row(row) => {
                    let volumes =
                        branch.map(|it| schemas_of(&self.store, it.record.head)).transpose()?;
                    let schemas = volumes.iter().flatten().map(|it| self.readers.open(it));
                    row.erasing(&schemas.collect::<Result<Vec<_>>>()?, reach)?
                }
            };
            let erased = sync::connector().and_then(|it| it.erase(job, &note, &erasing));
            unreached.extend(erased.map_err(|it| it.context(format_args!("in {}", job.location)))?);
        }
        Ok(unreached)
    }
}
