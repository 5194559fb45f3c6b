//! Parquet.

use std::fs::File;

use anabranch::{Error, ErrorKind, Result};
use delta_kernel::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Target;
use super::text::unreadable;
use crate::columns::{Affinity, Inexact, Reader};
use crate::loading::Column;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("it cannot be read as Parquet: {error}"))
}

pub(super) fn import(file: &File, target: &mut Target<'_>) -> Result<u64> {
    target.refuse_csv_options()?;
    let mut inexact = Vec::new();
    loop {
        let opened =
            ParquetRecordBatchReaderBuilder::try_new(file.try_clone().map_err(unreadable)?);
        let opened = opened.map_err(damaged)?;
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
