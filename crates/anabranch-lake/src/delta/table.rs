//! A Delta table that we write: its state, with the changes that are not committed yet.

use std::collections::HashSet;
use std::time::SystemTime;

use anabranch::{Error, ErrorKind, Result, interrupt};
use bytes::Bytes;
use delta_kernel::arrow::array::{Array, AsArray, RecordBatch};
use delta_kernel::arrow::datatypes::{Int64Type, SchemaRef};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{KernelError, Snapshot, SnapshotRef};
use serde_json::{Value as Json, json};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::fields::{Field, arrow_schema};
use super::files::DataFile;
use super::storage::{Folder, bare, kernel_failed, unusable};
use super::tampering::{FILES, digest};

pub(super) const LOG: &str = "_delta_log";

pub(super) struct Table {
    pub folder: Folder,
    /// `None` until its first commit.
    pub version: Option<u64>,
    /// The log's `metaData` action, to be changed in place.
    pub metadata: Json,
    pub fields: Vec<Field>,
    pub files: Vec<DataFile>,
    /// Whether another program has changed its rows. Our commits keep saying so, until this is cleared.
    pub is_edited: bool,
    committed: (Json, Vec<DataFile>),
    /// A hash of the log's entry for `version`, if we wrote it.
    last_entry: Option<u64>,
    /// The files that have been written since the last commit.
    staged: HashSet<String>,
}

pub(super) fn now_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub(super) fn commit_name(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

/// The newest version. `None` if there is no table.
pub(super) fn snapshot_of(folder: &Folder) -> Result<Option<SnapshotRef>> {
    match Snapshot::builder_for(&folder.url).build(&*folder.engine).map_err(bare) {
        Err(KernelError::EmptyLog | KernelError::InvalidTableLocation(_)) => Ok(None),
        snapshot => snapshot.map(Some).map_err(kernel_failed),
    }
}

pub(super) fn files_of(folder: &Folder, snapshot: &SnapshotRef) -> Result<Vec<DataFile>> {
    let (scan, mut files) =
        (snapshot.clone().scan_builder().build().map_err(kernel_failed)?, Vec::new());
    for listed in scan.scan_metadata(&*folder.engine).map_err(kernel_failed)? {
        let (data, is_live) = listed.map_err(kernel_failed)?.scan_files.into_parts();
        let batch =
            RecordBatch::from(ArrowEngineData::try_from_engine_data(data).map_err(kernel_failed)?);
        let (paths, stats) = (batch["path"].as_string::<i32>(), batch["stats"].as_string::<i32>());
        let live = (0..batch.num_rows())
            .filter(|row| is_live.get(*row) != Some(&false) && paths.is_valid(*row));
        files.extend(live.map(|row| DataFile {
            path: paths.value(row).to_owned(),
            size: batch["size"].as_primitive::<Int64Type>().value(row) as u64,
            stats: stats.value(row).parse().unwrap_or_default(),
        }));
    }
    Ok(files)
}

impl Table {
    pub fn new(folder: Folder) -> Self {
        let metadata = json!({
            "id": Uuid::new_v4().to_string(),
            "format": {"provider": "parquet", "options": {}},
            "partitionColumns": [],
            "configuration": {},
            "createdTime": now_millis(),
        });
        let (fields, files, committed, staged) = Default::default();
        Self {
            folder,
            version: None,
            metadata,
            fields,
            files,
            is_edited: false,
            committed,
            last_entry: None,
            staged,
        }
    }

    pub fn of(folder: Folder, snapshot: &SnapshotRef) -> Result<Self> {
        let settings = snapshot.table_configuration();
        let (protocol, metadata) =
            (settings.protocol(), serde_json::to_value(settings.metadata()).map_err(unusable)?);
        if protocol.min_writer_version() > 2 || metadata["partitionColumns"] != json!([]) {
            return Err(unusable(
                "it has partitions or Delta features that a sync cannot write; move it away",
            ));
        }
        let schema: Json =
            metadata["schemaString"].as_str().unwrap_or_default().parse().map_err(unusable)?;
        let fields = schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .map(Field::from_json)
            .collect::<Result<_>>()?;
        let (files, version) = (files_of(&folder, snapshot)?, Some(snapshot.version()));
        let committed = (metadata.clone(), files.clone());
        let (is_edited, last_entry, staged) = Default::default();
        let mut table = Self {
            folder,
            version,
            metadata,
            fields,
            files,
            is_edited,
            committed,
            last_entry,
            staged,
        };
        table.is_edited = table.has_foreign_changes()?;
        Ok(table)
    }

    /// `None` if the log does not have it.
    pub fn read_commit(&self, version: u64) -> Result<Option<Bytes>> {
        match self.folder.read(&commit_name(version)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    /// Whether the version that the next commit builds on has been neither deleted nor overwritten.
    fn has_its_base(&self) -> Result<bool> {
        let Some(version) = self.version else { return Ok(true) };
        let is_ours = |entry: Bytes| self.last_entry.is_none_or(|it| it == xxh3_64(&entry));
        Ok(self.read_commit(version)?.is_some_and(is_ours))
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata["configuration"][name].as_str()
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    pub fn read(&self, file: usize) -> Result<RecordBatch> {
        self.files[file].read(&self.folder, &self.schema())
    }

    /// A file for these rows, unless there are none. It is deleted again unless it is committed.
    pub fn stage(&mut self, batch: &RecordBatch) -> Result<Option<DataFile>> {
        let file =
            (batch.num_rows() > 0).then(|| DataFile::write(&self.folder, batch)).transpose()?;
        self.staged.extend(file.iter().map(|it| it.path.clone()));
        Ok(file)
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let file = self.stage(batch)?;
        self.files.extend(file);
        Ok(())
    }

    /// The last file may take its number.
    pub fn replace(&mut self, file: usize, batch: &RecordBatch) -> Result<()> {
        match self.stage(batch)? {
            Some(new) => self.files[file] = new,
            None => _ = self.files.swap_remove(file),
        }
        Ok(())
    }

    /// Gives false, and writes nothing, if there is nothing to commit. Each of `marks` is the id and
    /// the version of a transaction.
    pub fn commit(
        &mut self,
        operation: &str,
        marks: &[(&str, i64)],
        changes_data: bool,
    ) -> Result<bool> {
        let fields: Json = self.fields.iter().map(Field::to_json).collect();
        self.metadata["schemaString"] =
            json!({"type": "struct", "fields": fields}).to_string().into();
        self.metadata
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|_, value| !value.is_null()));
        self.committed
            .0
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|_, value| !value.is_null()));
        let (now, engine) = (now_millis(), concat!("anabranch/", env!("CARGO_PKG_VERSION")));
        let mut actions = Vec::new();
        actions.extend(
            self.version
                .is_none()
                .then(|| json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})),
        );
        actions.extend(
            (self.metadata != self.committed.0).then(|| json!({"metaData": self.metadata})),
        );
        let live: HashSet<_> = self.files.iter().map(|it| &it.path).collect();
        actions.extend(self.committed.1.iter().filter(|it| !live.contains(&it.path)).map(|it| {
            json!({"remove": {"path": it.path, "deletionTimestamp": now, "dataChange": changes_data,
                "extendedFileMetadata": true, "partitionValues": {}, "size": it.size}})
        }));
        actions.extend(self.files.iter().filter(|it| self.staged.contains(&it.path)).map(|it| {
            json!({"add": {"path": it.path, "partitionValues": {}, "size": it.size, "modificationTime": now,
                "dataChange": changes_data, "stats": it.stats.to_string()}})
        }));
        if actions.is_empty() {
            return Ok(false);
        }
        actions.extend(marks.iter().map(
            |(id, version)| json!({"txn": {"appId": id, "version": version, "lastUpdated": now}}),
        ));
        let files = if self.is_edited { "edited".to_owned() } else { digest(&self.files) };
        actions.insert(0, json!({"commitInfo": {"timestamp": now, "operation": operation, "operationParameters": {}, "engineInfo": engine, FILES: files}}));
        let raced = || {
            Error::busy("another writer has changed it meanwhile; the next run goes on from there")
        };
        if !self.has_its_base()? {
            return Err(raced());
        }
        // From here on they may be the table's, even after an error.
        self.staged.retain(|path| !live.contains(path));
        let (version, lines) =
            (self.version.map_or(0, |it| it + 1), actions.iter().map(|it| format!("{it}\n")));
        let entry = lines.collect::<String>().into_bytes();
        let hash = xxh3_64(&entry);
        match self.folder.create(&commit_name(version), entry) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(raced()),
            created => created?,
        }
        (self.version, self.committed) =
            (Some(version), (self.metadata.clone(), self.files.clone()));
        self.last_entry = Some(hash);
        self.delete_staged();
        Ok(true)
    }

    fn delete_staged(&mut self) {
        // One that stays is in no version, and an erasure still finds it.
        interrupt::shielded(|| {
            _ = self.staged.drain().try_for_each(|path| self.folder.delete(&path))
        });
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.delete_staged();
    }
}
