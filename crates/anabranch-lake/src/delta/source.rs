//! Reading anybody's Delta table: all of its rows, or its change data feed.

use anabranch::{Error, Result};
use delta_kernel::arrow::array::RecordBatch;
use delta_kernel::arrow::datatypes::Schema;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_changes::TableChanges;
use delta_kernel::{EngineData, KernelError, KernelResult, SnapshotRef};

use super::storage::{Folder, bare, kernel_failed, unusable};
use super::table::{commit_name, snapshot_of};

pub(super) struct Source {
    pub folder: Folder,
    pub snapshot: SnapshotRef,
}

/// The detail of an error after which comparing all rows still gives the right table.
pub(super) struct NoFeed;

fn batch(data: KernelResult<Box<dyn EngineData>>) -> KernelResult<RecordBatch> {
    Ok(ArrowEngineData::try_from_engine_data(data?)?.into())
}

fn is_missing(error: &KernelError) -> bool {
    use KernelError::{FileNotFound, MissingVersion, StartVersionNotFound};
    let text = error.to_string();
    matches!(error, FileNotFound(_) | MissingVersion(_) | StartVersionNotFound { .. })
        || ["not found", "No such file"].iter().any(|it| text.contains(it))
}

impl Source {
    pub fn open(folder: &Folder) -> Result<Self> {
        let missing = || Error::not_found(format!("there is no Delta table at {folder}"));
        Ok(Self { folder: folder.clone(), snapshot: snapshot_of(folder)?.ok_or_else(missing)? })
    }

    /// Cheaper than opening it again. A table that has been replaced may go unnoticed.
    pub fn is_newest(&self) -> Result<bool> {
        let version = self.snapshot.version();
        Ok(!self.folder.has(&commit_name(version + 1))?
            && self.folder.has(&commit_name(version))?)
    }

    pub fn id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    pub fn schema(&self) -> Result<Schema> {
        Schema::try_from_kernel(&*self.snapshot.schema()).map_err(unusable)
    }

    pub fn each_batch(&self, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let failed = |error| match bare(error) {
            error if is_missing(&error) => Error::not_found(format!(
                "a file of version {} is gone, perhaps by VACUUM: {error}",
                self.snapshot.version()
            )),
            error => kernel_failed(error),
        };
        let scan = self.snapshot.clone().scan_builder().build().map_err(failed)?;
        let mut batches = scan.execute(self.folder.engine.clone()).map_err(failed)?;
        batches.try_for_each(|data| visit(batch(data).map_err(failed)?))
    }

    pub fn has_feed(&self) -> bool {
        self.snapshot.table_properties().enable_change_data_feed == Some(true)
    }

    /// The changes after version `seen`, with `_change_type` and `_commit_version`.
    pub fn each_change(
        &self,
        seen: u64,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let failed = |error| match bare(error) {
            error if is_missing(&error) => Error::not_found(format!(
                "the changes after version {seen} are gone, by VACUUM or with the old log; sync with \
                 rebuild to compare all rows instead"
            )),
            error @ (KernelError::ChangeDataFeedUnsupported(_)
            | KernelError::ChangeDataFeedIncompatibleSchema(..)
            | KernelError::Unsupported(_)
            | KernelError::Generic(_)) => unusable(error).with_detail(NoFeed),
            error => kernel_failed(error),
        };
        let (Folder { url, engine, .. }, last) = (&self.folder, Some(self.snapshot.version()));
        let changes =
            TableChanges::try_new(url.clone(), &**engine, seen + 1, last).map_err(failed)?;
        let scan = changes.into_scan_builder().build().map_err(failed)?;
        let mut batches = scan.execute(engine.clone()).map_err(failed)?;
        batches.try_for_each(|data| visit(batch(data).map_err(failed)?))
    }
}
