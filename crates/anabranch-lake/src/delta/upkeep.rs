//! Keeping a table quick to read and small: compaction, checkpoints, and deleting old versions.

use std::collections::HashSet;
use std::time::Duration;

use anabranch::Result;
use delta_kernel::SnapshotRef;
use delta_kernel::arrow::compute::concat_batches;
use serde_json::Value as Json;

use super::files::{BYTES_PER_FILE, DataFile, ROWS_PER_FILE};
use super::storage::{kernel_failed, unusable};
use super::table::{LOG, Table, now_millis, snapshot_of};

const SMALL_FILES: usize = 16;
const VERSIONS_PER_CHECKPOINT: u64 = 20;
const VERSIONS_PER_EXPIRY: u64 = 200;
/// Delta's default for `delta.deletedFileRetentionDuration`.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

struct LogFile {
    name: String,
    version: u64,
    millis: i64,
}

fn is_small(file: &DataFile) -> bool {
    file.rows().is_some_and(|rows| rows < ROWS_PER_FILE as u64 / 4)
        && file.size < BYTES_PER_FILE as u64 / 32
}

impl Table {
    /// After each commit.
    pub fn tidy(&mut self) -> Result<()> {
        self.checkpoint_if_due()?;
        if self.files.iter().filter(|it| is_small(it)).count() >= SMALL_FILES {
            self.compact()?;
            self.checkpoint_if_due()?;
        }
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        let (small, schema): (Vec<_>, _) =
            (self.files.extract_if(.., |it| is_small(it)).collect(), self.schema());
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for (file, count) in small.iter().zip(1..) {
            let batch = file.read(&self.folder, &schema)?;
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            batches.push(batch);
            if rows >= ROWS_PER_FILE || bytes >= BYTES_PER_FILE || count == small.len() {
                self.append(&concat_batches(&schema, &batches).map_err(unusable)?)?;
                (batches, rows, bytes) = Default::default();
            }
        }
        self.commit("OPTIMIZE", &[], false).map(drop)
    }

    fn checkpoint(&self) -> Result<SnapshotRef> {
        let snapshot = snapshot_of(&self.folder)?.ok_or_else(|| unusable("its log is gone"))?;
        Ok(snapshot.checkpoint(&*self.folder.engine, None).map_err(kernel_failed)?.1)
    }

    fn checkpoint_if_due(&self) -> Result<()> {
        let Some(version) = self.version.filter(|it| *it > 0 && it % VERSIONS_PER_CHECKPOINT == 0)
        else {
            return Ok(());
        };
        let retention = self.checkpoint()?.table_properties().deleted_file_retention_duration;
        if version % VERSIONS_PER_EXPIRY == 0 {
            self.expire(now_millis() - retention.unwrap_or(RETENTION).as_millis() as i64)?;
        }
        Ok(())
    }

    /// Oldest first.
    fn log_files(&self) -> Result<Vec<LogFile>> {
        let listed = self.folder.child(LOG).list()?.objects;
        let files = listed.iter().filter_map(|it| {
            let name = it.location.filename()?;
            let (version, millis) =
                (name.get(..20)?.parse().ok()?, it.last_modified.timestamp_millis());
            Some(LogFile { name: format!("{LOG}/{name}"), version, millis })
        });
        let mut files: Vec<_> = files.collect();
        files.sort_by_key(|it| it.version);
        Ok(files)
    }

    /// Deletes the versions behind the last checkpoint from before `millis`.
    fn expire(&self, millis: i64) -> Result<()> {
        let log = self.log_files()?;
        let base =
            log.iter().rfind(|it| it.name.ends_with(".checkpoint.parquet") && it.millis <= millis);
        // A restore brings removed files back.
        let live: HashSet<_> = self.files.iter().map(|it| it.path.as_str()).collect();
        for file in log.iter().filter(|it| base.is_some_and(|base| it.version < base.version)) {
            if file.name.ends_with(".json") {
                let actions = self.folder.read(&file.name)?;
                for action in serde_json::Deserializer::from_slice(&actions).into_iter::<Json>() {
                    let action = action.map_err(unusable)?;
                    let removed = action["remove"]["path"].as_str().filter(|it| !live.contains(it));
                    removed.map(|path| self.folder.delete(path)).transpose()?;
                }
            }
            self.folder.delete(&file.name)?;
        }
        Ok(())
    }

    /// Leaves nothing but the present version, in any file.
    pub fn forget_the_past(&self) -> Result<()> {
        if self.version.is_some() && Some(self.checkpoint()?.version()) != self.version {
            return Err(anabranch::Error::busy("another writer has changed it meanwhile"));
        }
        let live: HashSet<_> = self.files.iter().map(|it| it.path.as_str()).collect();
        let listed = self.folder.list()?.objects;
        let names = listed.iter().filter_map(|it| it.location.filename());
        let mut dead = names.filter(|name| name.ends_with(".parquet") && !live.contains(name));
        dead.try_for_each(|name| self.folder.delete(name))?;
        let log = self.log_files()?;
        let mut old = log.iter().filter(|it| Some(it.version) < self.version);
        old.try_for_each(|it| self.folder.delete(&it.name))?;
        self.folder.delete_unfinished()?;
        self.folder.child(LOG).delete_unfinished()
    }
}
