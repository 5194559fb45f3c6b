//! Rows as Parquet and as Arrow. Each column takes the narrowest type that holds all of its values.

use std::io::Write;
use std::sync::Arc;

use anabranch::{Error, ErrorKind, Result, Value};
use delta_kernel::arrow::array::RecordBatch;
use delta_kernel::arrow::datatypes::{Field, Schema, SchemaRef};
use delta_kernel::arrow::ipc::writer::StreamWriter;
use delta_kernel::parquet::arrow::ArrowWriter;

use super::spool::Spool;
use crate::columns::{Kind, build, parquet_settings};

const ROW_GROUP_BYTES: usize = 64 << 20;
/// Text in one batch must stay under 2 GB.
const ROWS_PER_BATCH: usize = 16 << 10;

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot write the export: {error}"))
}

fn widen(kinds: &mut [Kind], rows: &[Vec<Value>]) {
    for (at, kind) in kinds.iter_mut().enumerate() {
        *kind = kind.fitting(rows.iter().map(|row| &row[at]));
    }
}

fn schema(names: &[String], kinds: &[Kind]) -> SchemaRef {
    let fields = names.iter().zip(kinds).map(|(name, kind)| Field::new(name, kind.arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn batch(
    schema: &SchemaRef,
    kinds: &[Kind],
    rows: impl Iterator<Item = Vec<Value>>,
) -> Result<RecordBatch> {
    let mut columns = vec![Vec::new(); kinds.len()];
    rows.for_each(|row| columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value)));
    let arrays = kinds
        .iter()
        .zip(&columns)
        .map(|(kind, values)| build(*kind, values).expect("the kind fits"));
    RecordBatch::try_new(schema.clone(), arrays.collect()).map_err(failed)
}

pub(super) fn write_parquet(
    spool: &Spool,
    mut kinds: Vec<Kind>,
    out: impl Write + Send,
) -> Result<()> {
    // A wider kind may not take what a narrower one did, as with a large integer and then a float.
    let mut earlier = Vec::new();
    while earlier != kinds {
        earlier.clone_from(&kinds);
        spool.each_block(|rows| {
            widen(&mut kinds, &rows);
            Ok(())
        })?;
    }
    let schema = schema(&spool.names, &kinds);
    let mut writer =
        ArrowWriter::try_new(out, schema.clone(), Some(parquet_settings())).map_err(failed)?;
    spool.each_block(|rows| {
        writer.write(&batch(&schema, &kinds, rows.into_iter())?).map_err(failed)?;
        if writer.in_progress_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(failed)
        } else {
            Ok(())
        }
    })?;
    writer.close().map(drop).map_err(failed)
}

/// Rows in Arrow's streaming format.
pub fn to_arrow_stream(names: &[String], rows: Vec<Vec<Value>>) -> Result<Vec<u8>> {
    if rows.iter().any(|row| row.len() != names.len()) {
        return Err(Error::invalid("each row needs one value for each column"));
    }
    let mut kinds = vec![Kind::Unset; names.len()];
    widen(&mut kinds, &rows);
    let (schema, mut rows) = (schema(names, &kinds), rows.into_iter());
    let mut writer = StreamWriter::try_new(Vec::new(), &schema).map_err(failed)?;
    while rows.len() > 0 {
        writer
            .write(&batch(&schema, &kinds, rows.by_ref().take(ROWS_PER_BATCH))?)
            .map_err(failed)?;
    }
    writer.into_inner().map_err(failed)
}
