//! The part of an erasure that is in the tables that sync jobs have written.

use std::time::Duration;

use super::Subject;
use crate::merge::Merger;
use crate::sync::{self, Erasing, Status};
use crate::{ErrorKind, Result};

impl Merger {
    /// Call it once no version has the subject, so that no later round can write it again.
    /// It gives the places that it could not reach.
    pub(super) fn erase_in_lakes(&self, subject: &Subject) -> Result<Vec<String>> {
        let mut unreached = Vec::new();
        for job in self.caller.guard.policy()?.syncs.values() {
            let _running = sync::lock(&self.store, &job.name, Duration::MAX)?;
            // An error may quote a key.
            let status = Status { error: None, ..Status::of(&self.store, job)? };
            Status::store(Some(&status), &self.store, job)?;
            if let Some(table) = job.table() {
                let is_source = matches!(subject, Subject::Row(row) if row.is_in(table));
                unreached.extend(is_source.then(|| {
                    format!("the Delta table {}, from which the row will come back", job.location)
                }));
                continue;
            }
            let erasing = match subject {
                Subject::Thread(id) => Erasing::Thread(id.clone()),
                Subject::Namespace(path) => Erasing::Namespace(path.clone()),
                Subject::Row(row) => match self.store.branch(&job.branch) {
                    Err(error) if error.kind() == ErrorKind::NotFound => row.erasing(None)?,
                    view => row.erasing(Some(&self.readers.open(&view?.main()?.volume)?))?,
                },
            };
            let erased = sync::connector().and_then(|it| it.erase(job, &erasing));
            unreached.extend(erased.map_err(|it| it.context(format_args!("in {}", job.location)))?);
        }
        Ok(unreached)
    }
}
