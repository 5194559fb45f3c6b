//! Parquet.

use std::fs::File;

use anabranch::{Error, ErrorKind, Result, interrupt};
use delta_kernel::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use delta_kernel::parquet::basic::Type;
use delta_kernel::parquet::column::reader::ColumnReader;
use delta_kernel::parquet::file::reader::{FileReader, SerializedFileReader};

use super::Target;
use super::text::unreadable;
use crate::columns::{Affinity, Inexact, Reader};
use crate::loading::Column;
use crate::parquet_footer::mended;

const ROWS_PER_READ: usize = 8192;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("it cannot be read as Parquet: {error}"))
}

/// The INT96 columns that need nanoseconds, and whose years allow them.
fn columns_in_nanos(file: &dyn FileReader, notes: &mut Vec<String>) -> Result<Vec<usize>> {
    let leaves = file.metadata().file_metadata().schema_descr().columns().iter().enumerate();
    let mut found = Vec::new();
    for (at, leaf) in leaves.filter(|it| it.1.physical_type() == Type::INT96) {
        let (mut has_nanos, mut is_far) = (false, false);
        for group in 0..file.num_row_groups() {
            let column = file.get_row_group(group).and_then(|it| it.get_column_reader(at));
            let ColumnReader::Int96ColumnReader(mut column) = column.map_err(damaged)? else {
                break;
            };
            loop {
                interrupt::check()?;
                let (mut nulls, mut repeats, mut times) = (Vec::new(), Vec::new(), Vec::new());
                let read = column.read_records(
                    ROWS_PER_READ,
                    Some(&mut nulls),
                    Some(&mut repeats),
                    &mut times,
                );
                if read.map_err(damaged)?.0 == 0 {
                    break;
                }
                for time in times {
                    let (micros, nanos) = (time.to_micros(), time.to_nanos());
                    has_nanos |= nanos != micros.wrapping_mul(1000);
                    is_far |= nanos.div_euclid(1000) != micros;
                }
            }
        }
        found.extend((has_nanos && !is_far).then_some(at));
        notes.extend((has_nanos && is_far).then(|| {
            format!(
                "column {} has times outside the years 1677 to 2262, so it is cut to microseconds",
                leaf.path()
            )
        }));
    }
    Ok(found)
}

pub(super) fn import(file: &File, target: &mut Target<'_>) -> Result<u64> {
    target.refuse_csv_options()?;
    let plain =
        SerializedFileReader::new(file.try_clone().map_err(unreadable)?).map_err(damaged)?;
    let in_nanos = columns_in_nanos(&plain, &mut target.notes)?;
    let footer =
        mended(plain.metadata().clone(), ArrowReaderOptions::new(), &in_nanos).map_err(damaged)?;
    let mut inexact = Vec::new();
    loop {
        let file = file.try_clone().map_err(unreadable)?;
        let opened = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone());
        let as_text = |name: &String| {
            inexact.contains(name)
                || target.declared(name).is_some_and(|it| Affinity::of(&it) == Affinity::Text)
        };
        let readers: Vec<_> =
            opened.schema().fields().iter().map(|it| Reader::new(it, as_text(it.name()))).collect();
        let columns = readers
            .iter()
            .map(|it| Column { name: it.name.clone(), declared: it.declared.clone() });
        let (total, mut count) = (opened.metadata().file_metadata().num_rows() as u64, 0);
        let batches = opened.build().map_err(damaged)?;
        let loaded = target.load(columns.collect(), ("row", total), |hopper| {
            batches.into_iter().try_for_each(|batch| {
                let batch = batch.map_err(damaged)?;
                let columns =
                    readers.iter().zip(batch.columns()).map(|(reader, it)| reader.read(it));
                hopper.push_columns(columns.collect::<Result<_>>()?, &mut count)
            })
        });
        match loaded.as_ref().err().and_then(|error| Some((error, error.detail::<Inexact>()?))) {
            Some((error, Inexact(name))) if target.declared(name).is_none() => {
                target.notes.push(format!("{error}, so the column is kept as text"));
                inexact.push(name.clone());
            }
            _ => return loaded,
        }
    }
}
