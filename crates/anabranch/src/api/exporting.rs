//! Writing a snapshot out as a plain SQLite file.

use std::path::Path;

use anabranch_store::{Error, Result, interrupt};
use rusqlite::backup::{Backup, StepResult};

use super::remote;
use super::remote::Located::There;
use super::snapshot::Snapshot;
use crate::atomic_file::write_new;
use crate::rights::{Object, Privilege};

const PAGES_PER_STEP: i32 = 4096;

impl Snapshot {
    /// Writes its tables, indexes, views and triggers to a new file that any SQLite can open.
    pub fn export_sqlite(&self, path: impl AsRef<Path>) -> Result<()> {
        write_new(path.as_ref(), "an export", |partial| match &self.past {
            There(past) => {
                remote::download_sqlite(self.branch.db.remote()?, past.name(self), partial)
            }
            _ => self.copy_pages(partial),
        })
    }

    pub(super) fn copy_pages(&self, path: &Path) -> Result<()> {
        let (context, (data, rights_source)) = (self.branch.db.context()?, self.current()?);
        let rights = context.caller.rights_from(&rights_source)?;
        rights.require(Privilege::Read, Object::Everything)?;
        let source = context.readers.open(&data.volume)?;
        for table in &source.schema.tables {
            rights.note_read(self.branch.name(), &table.name, None);
        }
        let copy = || {
            let mut target = rusqlite::Connection::open(path)?;
            let backup = Backup::new(&source, &mut target)?;
            while backup.step(PAGES_PER_STEP)? != StepResult::Done {
                interrupt::check()?;
            }
            Ok(())
        };
        copy().map_err(|error: Error| source.explain(error))
    }
}
