//! How every Parquet file is opened. Arrow's reader alone gets two kinds of file wrong.

use std::sync::Arc;

use delta_kernel::arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use delta_kernel::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use delta_kernel::parquet::basic::Type;
use delta_kernel::parquet::errors::Result;
use delta_kernel::parquet::file::metadata::{FileMetaData, ParquetMetaData};

/// Some writers leave the file's own count of rows at 0, and the reader would then give none.
fn recounted(footer: ParquetMetaData) -> ParquetMetaData {
    let rows = footer.row_groups().iter().fold(0, |sum, it| it.num_rows().saturating_add(sum));
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, footer.into_builder().take_row_groups())
}

/// `units` has an entry for each leaf, in order.
fn with_units(field: &FieldRef, units: &mut dyn Iterator<Item = Option<TimeUnit>>) -> FieldRef {
    let mut inner = |field| with_units(field, units);
    let kind = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::ListView(item) => DataType::ListView(inner(item)),
        DataType::LargeListView(item) => DataType::LargeListView(inner(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(inner(item), *length),
        DataType::Map(entry, is_sorted) => DataType::Map(inner(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        leaf => match (units.next().flatten(), leaf) {
            (Some(unit), DataType::Timestamp(_, zone)) => DataType::Timestamp(unit, zone.clone()),
            (Some(unit), _) => DataType::Timestamp(unit, None),
            (None, _) => leaf.clone(),
        },
    };
    Arc::new((**field).clone().with_data_type(kind))
}

/// Spark's INT96 timestamps are read in microseconds, since nanoseconds wrap around outside the years
/// 1677 to 2262. The exceptions are the leaf columns in `in_nanos`.
pub(crate) fn mended(
    footer: ParquetMetaData,
    options: ArrowReaderOptions,
    in_nanos: &[usize],
) -> Result<ArrowReaderMetadata> {
    let found = ArrowReaderMetadata::try_new(Arc::new(recounted(footer)), options.clone())?;
    let leaves = found.parquet_schema().columns();
    if leaves.iter().all(|it| it.physical_type() != Type::INT96) {
        return Ok(found);
    }
    let mut units = leaves.iter().enumerate().map(|(at, leaf)| {
        let unit =
            if in_nanos.contains(&at) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        (leaf.physical_type() == Type::INT96).then_some(unit)
    });
    let fields: Fields =
        found.schema().fields().iter().map(|it| with_units(it, &mut units)).collect();
    ArrowReaderMetadata::try_new(
        found.metadata().clone(),
        options.with_schema(Arc::new(Schema::new(fields))),
    )
}
