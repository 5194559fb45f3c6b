//! The Parquet files of a table that we write.

use std::cmp::{Ordering, max_by, min_by};

use anabranch::{Result, interrupt};
use delta_kernel::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use delta_kernel::arrow::compute::{cast, concat_batches};
use delta_kernel::arrow::datatypes::{DataType, Float64Type, Int64Type, SchemaRef};
use delta_kernel::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use delta_kernel::parquet::arrow::{ArrowWriter, ProjectionMask};
use delta_kernel::parquet::file::metadata::ParquetMetaDataReader;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::storage::{Folder, unusable};
use crate::columns::parquet_settings;
use crate::parquet_footer::mended;

/// An update rewrites a whole file, so they are kept far smaller than is usual in a lake.
pub(super) const ROWS_PER_FILE: usize = 100_000;
pub(super) const BYTES_PER_FILE: usize = 32 << 20;
const LONGEST_BOUND: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct DataFile {
    pub path: String,
    pub size: u64,
    /// As in the log. Null if it has none.
    pub stats: Json,
}

/// Arrow's `min` and `max` would run code that the release profile does not optimize.
fn ends<T: Copy>(
    mut values: impl Iterator<Item = T>,
    order: impl Fn(&T, &T) -> Ordering,
) -> Option<[T; 2]> {
    let first = values.next()?;
    let widen = |[low, high]: [T; 2], it| [min_by(low, it, &order), max_by(high, it, &order)];
    Some(values.fold([first; 2], widen))
}

fn bounds(array: &ArrayRef) -> Option<[Json; 2]> {
    match array.data_type() {
        DataType::Int64 => {
            let numbers = array.as_primitive::<Int64Type>().iter().flatten();
            Some(ends(numbers, i64::cmp)?.map(Json::from))
        }
        DataType::Float64 => {
            let numbers = array.as_primitive::<Float64Type>().iter().flatten();
            ends(numbers, f64::total_cmp)
                .filter(|all| all.iter().all(|it| it.is_finite()))
                .map(|all| all.map(Json::from))
        }
        DataType::Utf8 => {
            let ends = ends(array.as_string::<i32>().iter().flatten(), Ord::cmp)?;
            ends.iter().all(|it| it.len() <= LONGEST_BOUND).then(|| ends.map(Json::from))
        }
        _ => None,
    }
}

impl DataFile {
    pub fn write(folder: &Folder, batch: &RecordBatch) -> Result<Self> {
        interrupt::check()?;
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(parquet_settings()))
            .map_err(unusable)?;
        writer.write(batch).map_err(unusable)?;
        let bytes = writer.into_inner().map_err(unusable)?;
        let mut stats = json!({"numRecords": batch.num_rows(), "minValues": {}, "maxValues": {}, "nullCount": {}});
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            stats["nullCount"][field.name()] = array.null_count().into();
            if let Some([least, most]) = bounds(array) {
                (stats["minValues"][field.name()], stats["maxValues"][field.name()]) =
                    (least, most);
            }
        }
        let file = Self {
            path: format!("part-{}.snappy.parquet", Uuid::new_v4()),
            size: bytes.len() as u64,
            stats,
        };
        folder.create(&file.path, bytes).map(|()| file)
    }

    pub fn rows(&self) -> Option<u64> {
        self.stats["numRecords"].as_u64()
    }

    /// The columns of `schema`, by name. One that the file is too old to have is null.
    pub fn read(&self, folder: &Folder, schema: &SchemaRef) -> Result<RecordBatch> {
        interrupt::check()?;
        let bytes = folder.read(&self.path)?;
        let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes);
        let footer =
            footer.and_then(|it| mended(it, ArrowReaderOptions::new(), &[])).map_err(unusable)?;
        let opened = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, footer);
        let rows = opened.metadata().file_metadata().num_rows() as usize;
        let wanted =
            schema.fields().iter().filter_map(|it| opened.schema().index_of(it.name()).ok());
        let mask = ProjectionMask::roots(opened.parquet_schema(), wanted);
        let batches =
            opened.with_projection(mask).with_batch_size(rows.max(1)).build().map_err(unusable)?;
        let stored = delta_kernel::arrow::array::RecordBatchReader::schema(&batches);
        let stored =
            concat_batches(&stored, &batches.collect::<Result<Vec<_>, _>>().map_err(unusable)?)
                .map_err(unusable)?;
        let columns =
            schema.fields().iter().map(|field| match stored.column_by_name(field.name()) {
                Some(column) => cast(column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), rows)),
            });
        RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>().map_err(unusable)?)
            .map_err(unusable)
    }
}
