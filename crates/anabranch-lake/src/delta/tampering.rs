//! Noticing that another program has changed the rows of a table that we write.
//!
//! Its commit may come after ours, or replace one of ours: Spark on S3 writes the log without a
//! condition. So each of our commits has a digest of the files that the table should then have.

use anabranch::Result;
use delta_kernel::{KernelError, Snapshot};
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use super::files::DataFile;
use super::storage::{bare, kernel_failed, unusable};
use super::table::{Table, files_of};

/// The digest's field in `commitInfo`.
pub(super) const FILES: &str = "anabranchFiles";

/// In any order.
pub(super) fn digest(files: &[DataFile]) -> String {
    let sum = files.iter().map(|it| xxh3_64(it.path.as_bytes())).fold(0, u64::wrapping_add);
    format!("{sum:016x}")
}

impl Table {
    pub fn has_foreign_changes(&self) -> Result<bool> {
        for version in self.version.into_iter().flat_map(|last| (0..=last).rev()) {
            let Some(actions) = self.read_commit(version)? else { break };
            for action in serde_json::Deserializer::from_slice(&actions).into_iter() {
                let action: Json = action.map_err(unusable)?;
                let about = &action["commitInfo"];
                if about["engineInfo"].as_str().is_some_and(|it| it.starts_with("anabranch/")) {
                    let Some(expected) = about[FILES].as_str() else { return Ok(false) };
                    return Ok(self.digest_at(version)?.is_some_and(|it| it != expected));
                }
                if ["add", "remove"].iter().any(|it| action[it]["dataChange"] == true) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// `None` if the log no longer reaches back that far.
    fn digest_at(&self, version: u64) -> Result<Option<String>> {
        if Some(version) == self.version {
            return Ok(Some(digest(&self.files)));
        }
        let then = Snapshot::builder_for(&self.folder.url).at_version(version);
        match then.build(&*self.folder.engine).map_err(bare) {
            Ok(snapshot) => Ok(Some(digest(&files_of(&self.folder, &snapshot)?))),
            Err(error @ KernelError::ObjectStore(_)) => Err(kernel_failed(error)),
            Err(_) => Ok(None),
        }
    }
}
