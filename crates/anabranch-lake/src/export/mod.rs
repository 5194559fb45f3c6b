//! Writing a table, a query or a whole snapshot to a file.

mod spool;
mod typed;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anabranch::lake::write_new;
use anabranch::{Error, Result, Snapshot, Value, quote_identifier};

use self::spool::Spool;
pub use self::typed::to_arrow_stream;
use crate::columns::{Kind, plain};
use crate::format::{Format, unknown};
use crate::loading::columns_of;
use crate::spreadsheet::needs_mark;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Give one of these two, except for a SQLite file, which takes everything.
    pub table: Option<String>,
    pub query: Option<String>,
    /// Default: by the file's name.
    pub format: Option<Format>,
    /// Leaves out the apostrophes that keep text from being run or converted by a spreadsheet.
    pub raw: bool,
}

fn unwritable(error: io::Error) -> Error {
    Error::io("cannot write the export", &error)
}

/// Writes a new file, whole or not at all. It gives the number of rows, except for a SQLite file.
pub fn export(snapshot: &Snapshot, path: &Path, options: &ExportOptions) -> Result<Option<u64>> {
    let format = options.format.or_else(|| Format::by_name(path));
    let format = format.ok_or_else(|| {
        unknown(format_args!("the name {} does not say what to write", path.display()))
    })?;
    if format == Format::Sqlite && options.table.is_none() && options.query.is_none() {
        return snapshot.export_sqlite(path).map(|()| None);
    }
    let options = ExportOptions { format: Some(format), ..options.clone() };
    write_new(path, "an export", |partial| {
        export_to(snapshot, &mut File::create(partial).map_err(unwritable)?, &options).map(Some)
    })
}

/// [`export`], to a stream. The default format is CSV.
pub fn export_to(
    snapshot: &Snapshot,
    out: &mut (dyn Write + Send),
    options: &ExportOptions,
) -> Result<u64> {
    let (mut connection, format) = (snapshot.connect()?, options.format.unwrap_or(Format::Csv));
    let (sql, declared) = match (&options.table, &options.query) {
        _ if format == Format::Sqlite => {
            return Err(Error::invalid(
                "a SQLite export is a file with every table; name no table or query",
            ));
        }
        (None, Some(query)) => (query.clone(), Vec::new()),
        (Some(table), None) => {
            let declared = columns_of(&mut connection, table)?;
            let name = match table.split_once('.') {
                Some((schema @ ("agent" | "system"), name))
                    if declared.is_empty()
                        && name.chars().all(|c| c.is_ascii_lowercase() || c == '_') =>
                {
                    format!("{schema}.{name}")
                }
                _ => quote_identifier(table),
            };
            (format!("SELECT * FROM {name}"), declared)
        }
        _ => return Err(Error::invalid("name either a table or a query to export")),
    };
    let spool = Spool::of(&mut connection, &sql)?;
    let is_twin = |at: &usize| spool.names[..*at].contains(&spool.names[*at]);
    if let Some(at) = (0..spool.names.len())
        .find(is_twin)
        .filter(|_| !matches!(format, Format::Csv | Format::Tsv))
    {
        return Err(Error::invalid(format!(
            "two columns are named {:?}; rename one with AS",
            spool.names[at]
        )));
    }
    let mut out = BufWriter::new(out);
    match format {
        Format::Csv => delimited(&spool, b',', options.raw, &mut out)?,
        Format::Tsv => delimited(&spool, b'\t', options.raw, &mut out)?,
        Format::JsonLines => spool.each_row(|row| {
            let object: serde_json::Value =
                spool.names.iter().zip(row).map(|(name, it)| (name, it.to_json())).collect();
            writeln!(out, "{object}").map_err(unwritable)
        })?,
        _ => {
            let kind = |name: &String| {
                declared
                    .iter()
                    .find(|it| it.name == *name)
                    .map_or(Kind::Unset, |it| Kind::of_declared(&it.declared))
            };
            typed::write_parquet(&spool, spool.names.iter().map(kind).collect(), &mut out)?
        }
    }
    out.flush().map_err(unwritable).map(|()| spool.rows)
}

fn delimited(spool: &Spool, delimiter: u8, is_raw: bool, out: &mut impl Write) -> Result<()> {
    let mut write = |row: &[Value]| {
        for (at, value) in row.iter().enumerate() {
            let (text, is_text) = (plain(value), matches!(value, Value::Text(_)));
            let mark = if is_text && !is_raw && needs_mark(&text) { "'" } else { "" };
            // In some countries a spreadsheet splits at semicolons, which would start a new cell.
            let is_special = |byte: u8| byte == delimiter || b"\"\r\n;\t".contains(&byte);
            out.write_all(&[delimiter][..at.min(1)])?;
            match text.bytes().any(is_special) || (text.is_empty() && (is_text || row.len() == 1)) {
                true => write!(out, "\"{mark}{}\"", text.replace('"', "\"\""))?,
                false => write!(out, "{mark}{text}")?,
            }
        }
        out.write_all(b"\n")
    };
    write(&spool.names.iter().map(|name| name.as_str().into()).collect::<Vec<_>>())
        .map_err(unwritable)?;
    spool.each_row(|row| write(row).map_err(unwritable))
}
