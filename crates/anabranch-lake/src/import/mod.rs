//! Importing a file or a PostgreSQL database, in one commit.

mod csv;
mod encoding;
mod json_lines;
mod json_objects;
mod parquet;
pub(crate) mod postgres;
mod references;
mod text;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anabranch::{Branch, Connection, Error, ErrorKind, Result, quote_identifier};

pub use self::postgres::is_postgres_url;
use crate::columns::plain;
use crate::format::{Format, unknown};
use crate::loading::{Column, Hopper, Load, columns_of, create_table, find_key, quoted_list};

/// It is told how much is done, and of how much. An error stops the import.
pub type Progress<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// For a file, the table to make or add to, by default named after the file. For PostgreSQL,
    /// those to copy, by default all in its current schema.
    pub tables: Vec<String>,
    /// Default: by the file's first bytes and its name.
    pub format: Option<Format>,
    /// The primary key of a new table.
    pub key: Vec<String>,
    /// By column of a new table, its type in place of the one that would be found.
    pub types: BTreeMap<String, String>,
    /// A label such as `windows-1251`. This and the rest are for text, and found if not given.
    pub encoding: Option<String>,
    pub delimiter: Option<char>,
    /// A point or a comma.
    pub decimal: Option<char>,
    /// The line that names the columns, or 0 if none does.
    pub header: Option<u64>,
    /// Keeps an apostrophe that only marks a cell as text for a spreadsheet.
    pub raw: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// Each with the number of rows that it got.
    pub tables: Vec<(String, u64)>,
    /// Whatever was skipped, or did not map exactly.
    pub notes: Vec<String>,
}

/// `source` is a file, or a `postgresql://` URL. If it fails, nothing has changed.
pub fn import(
    branch: &Branch,
    source: &Path,
    options: &ImportOptions,
    progress: Progress<'_>,
) -> Result<ImportReport> {
    if let Some(url) = source.to_str().filter(|text| is_postgres_url(text)) {
        options.refuse_file_options("PostgreSQL", true)?;
        return postgres::import(branch, url, &options.tables, progress);
    }
    if source.to_str().is_some_and(|text| text.contains("://")) {
        return Err(Error::invalid("the source is a file, or a postgresql:// URL"));
    }
    let unreadable = |error| Error::io(format_args!("cannot read {}", source.display()), &error);
    let (file, start) = open(source).map_err(unreadable)?;
    let format = options.format.map_or_else(|| recognise(source, &start), Ok)?;
    if format == Format::Sqlite {
        options.refuse_file_options("a SQLite file", options.tables.is_empty())?;
        let tables = branch.import_sqlite(source)?.into_iter().map(|it| (it.name, it.rows));
        return Ok(ImportReport { tables: tables.collect(), notes: Vec::new() });
    }
    let table = match &options.tables[..] {
        [] => source.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        [table] => table.clone(),
        _ => return Err(Error::invalid("a file goes into one table")),
    };
    let mut connection = branch.connect()?;
    let name = source.file_name().unwrap_or_default().display();
    connection.set_message(Some(&format!("import {name}")))?;
    let existing = columns_of(&mut connection, &table)?;
    let mut target = Target { connection, table, existing, options, progress, notes: Vec::new() };
    let rows = target.check_options().and_then(|()| match format {
        Format::Csv | Format::Tsv => csv::import(&file, format, &mut target),
        Format::JsonLines => json_lines::import(&file, &mut target),
        _ => parquet::import(&file, &mut target),
    });
    let rows = rows.map_err(|error| error.context(source.display()))?;
    Ok(ImportReport { tables: vec![(target.table, rows)], notes: target.notes })
}

/// Gives its first bytes too. It will be read more than once, so a pipe is copied.
fn open(path: &Path) -> io::Result<(File, Vec<u8>)> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    if !file.metadata()?.is_file() {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file, &mut copy)?;
        file = copy;
    }
    text::rewound(&file)?.take(16).read_to_end(&mut start)?;
    Ok((file, start))
}

fn recognise(path: &Path, start: &[u8]) -> Result<Format> {
    let extension = path.extension().map(|it| it.to_ascii_lowercase()).unwrap_or_default();
    let refuse =
        |what: &str| Error::new(ErrorKind::Format, format!("{} is {what}", path.display()));
    Ok(match start {
        _ if start.starts_with(b"SQLite format 3\0") => Format::Sqlite,
        [b'P', b'A', b'R', b'1', 0x15, ..] => Format::Parquet,
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(refuse("a workbook or an archive; save the sheet as CSV, or unpack it"));
        }
        [0x1f, 0x8b, ..] => return Err(refuse("compressed with gzip; unpack it first")),
        _ if extension == "txt" => Format::Csv,
        _ if extension == "json" => Format::JsonLines,
        _ => Format::by_name(path).ok_or_else(|| {
            unknown(format_args!(
                "{} is not a SQLite database, and its name does not say what it is",
                path.display()
            ))
        })?,
    })
}

impl ImportOptions {
    fn has_csv_options(&self) -> bool {
        self.delimiter.is_some() || self.decimal.is_some() || self.header.is_some() || self.raw
    }

    fn refuse_file_options(&self, source: &str, are_tables_fine: bool) -> Result<()> {
        let has_any = self.has_csv_options() || self.encoding.is_some();
        match has_any || !self.key.is_empty() || !self.types.is_empty() || !are_tables_fine {
            true => {
                Err(Error::invalid(format!("{source} is copied as it is, without those options")))
            }
            false => Ok(()),
        }
    }
}

/// The table that a file goes into.
struct Target<'a> {
    connection: Connection,
    table: String,
    /// Empty if the table is new.
    existing: Vec<Column>,
    options: &'a ImportOptions,
    progress: Progress<'a>,
    notes: Vec<String>,
}

impl Target<'_> {
    fn check_options(&self) -> Result<()> {
        let ImportOptions { key, types, .. } = self.options;
        if !self.existing.is_empty() && key.len() + types.len() > 0 {
            let message = format!("table {:?} exists, so its key and types are set", self.table);
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let is_type = |text: &String| {
            let (name, size) = text.split_once('(').unwrap_or((text, ")"));
            let is_size = |it: &str| it.chars().all(|c| c.is_ascii_digit() || ", ".contains(c));
            name.chars().all(|c| c.is_ascii_alphanumeric())
                && size.strip_suffix(')').is_some_and(is_size)
        };
        types.values().find(|it| !is_type(it)).map_or(Ok(()), |wrong| {
            Err(Error::invalid(format!("{wrong:?} is not a type, such as text or numeric(10,2)")))
        })
    }

    fn refuse_csv_options(&self) -> Result<()> {
        let wrong =
            || Error::invalid("delimiter, decimal, header and raw are only for CSV and TSV");
        if self.options.has_csv_options() { Err(wrong()) } else { Ok(()) }
    }

    /// The type that the table or the options have for a column.
    fn declared(&self, name: &str) -> Option<String> {
        let own = self.existing.iter().map(|it| (&it.name, &it.declared));
        let found = own.chain(&self.options.types).find(|it| it.0.eq_ignore_ascii_case(name));
        found.map(|it| it.1.to_ascii_uppercase())
    }

    /// `columns` have the types that the source would give them.
    fn load(
        &mut self,
        mut columns: Vec<Column>,
        (unit, total): (&str, u64),
        read: impl FnOnce(&mut Hopper<'_>) -> Result<()> + Send,
    ) -> Result<u64> {
        self.check_names(&columns)?;
        for column in &mut columns {
            column.declared = self.declared(&column.name).unwrap_or(column.declared.clone());
        }
        let (table, mut key) =
            (quote_identifier(&self.table), find_key(&columns, &self.options.key)?);
        let own_key =
            "SELECT name FROM pragma_table_info(?, 'main') WHERE pk AND type LIKE 'integer'";
        for name in self.connection.execute(own_key, [self.table.as_str()])?.rows.iter().flatten() {
            key.extend(columns.iter().position(|it| it.name.eq_ignore_ascii_case(&plain(name))));
        }
        let load = Load { table: &table, columns: &columns, key: &key, unit };
        let Self { connection, progress, existing, options, table: name, .. } = self;
        connection.execute("BEGIN IMMEDIATE", ())?;
        let create = existing.is_empty().then(|| create_table(&table, &columns, &options.key));
        let loaded = (create.map(|sql| connection.execute(&sql, ())).transpose())
            .and_then(|_| references::allow_any_order(connection, name))
            .and_then(|_| load.run(connection, &|done| progress(done, total), read))
            .and_then(|rows| references::commit(connection, name).map(|()| rows));
        loaded.inspect_err(|_| connection.rollback())
    }

    fn check_names(&self, columns: &[Column]) -> Result<()> {
        let is_among =
            |all: &[Column], name: &str| all.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        let names = |all: &[Column]| quoted_list(all.iter().map(|it| &it.name));
        if columns.is_empty() {
            return Err(Error::invalid("it has no columns"));
        }
        for (at, Column { name, .. }) in columns.iter().enumerate() {
            if name.contains('\0') {
                let why =
                    "a column's name has a NUL; it may be binary or UTF-32, so save it as UTF-8";
                return Err(Error::new(ErrorKind::Format, why));
            }
            if is_among(&columns[..at], name) {
                return Err(Error::invalid(format!(
                    "two columns are named {name:?}, apart from case; rename one"
                )));
            }
            if !self.existing.is_empty() && !is_among(&self.existing, name) {
                let (table, own) = (&self.table, names(&self.existing));
                return Err(Error::not_found(format!(
                    "table {table:?} has no column {name:?}, only {own}"
                )));
            }
        }
        self.options.types.keys().find(|name| !is_among(columns, name)).map_or(Ok(()), |name| {
            Err(Error::not_found(format!(
                "a type is given for {name:?}, which is none of {}",
                names(columns)
            )))
        })
    }
}
