//! Writing a snapshot out as a plain SQLite file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anabranch_store::{Error, PAGE_SIZE, Result, interrupt};
use rusqlite::backup::{Backup, StepResult};

use super::remote;
use super::remote::Located::There;
use super::snapshot::Snapshot;
use crate::atomic_file::write_new;
use crate::erasure::{is_recognisable, zero_the_gap};
use crate::rights::{Object, Privilege};
use crate::sql::quote_identifier;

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
            drop(backup);
            // A search index keeps the words of deleted rows until its segments are merged.
            target.pragma_update(None, "secure_delete", true)?;
            let indexes = source.schema.tables.iter().filter(|it| it.options.starts_with("fts"));
            for index in indexes.filter(|it| it.has_shadows()) {
                let name = quote_identifier(&index.name);
                target.execute(&format!("INSERT INTO {name} ({name}) VALUES ('optimize')"), [])?;
            }
            Ok(())
        };
        copy().map_err(|error: Error| source.explain(error))?;
        if is_recognisable(&data.volume) {
            clear_old_cells(path)
        } else {
            rights.require(Privilege::TimeTravel, Object::Everything)
        }
    }
}

/// Whoever gets the file must not find deleted or overwritten values between its rows.
fn clear_old_cells(path: &Path) -> Result<()> {
    let failed = |error| Error::io(format_args!("cannot write the export"), &error);
    let file = File::options().read(true).write(true).open(path).map_err(failed)?;
    let (mut stored, size) = ([0; PAGE_SIZE], PAGE_SIZE as u64);
    for index in 0..file.metadata().map_err(failed)?.len() / size {
        interrupt::check()?;
        file.read_exact_at(&mut stored, index * size).map_err(failed)?;
        let mut page = stored;
        zero_the_gap(index as u32, &mut page);
        if page != stored {
            file.write_all_at(&page, index * size).map_err(failed)?;
        }
    }
    Ok(())
}
