//! Copying tables from a live PostgreSQL database, as of one snapshot.

pub(crate) mod catalog;
pub(crate) mod schema;
pub(crate) mod values;

use anabranch::dialect::TableDefinition;
use anabranch::{Branch, Connection, Error, ErrorKind, Result, Value, quote_identifier};
use anabranch_backends::PostgresSource;
use anabranch_pgsql::Type;

use self::catalog::{Relation, Table};
use self::schema::AsText;
use super::{ImportReport, Progress};
use crate::columns::Inexact;
use crate::loading::{Column, Load, columns_of, quoted_list};

/// The forms of text that `values` reads. With row security on, rows that a policy hides would be
/// left out in silence.
pub(crate) const SETTINGS: [&str; 8] = [
    "DateStyle = ISO",
    "TimeZone = 'UTC'",
    "IntervalStyle = postgres",
    "extra_float_digits = 3",
    "bytea_output = hex",
    "row_security = off",
    "statement_timeout = 0",
    "idle_in_transaction_session_timeout = 0",
];
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";
pub(crate) const SNAPSHOT_ATTEMPTS: usize = 5;

pub(crate) fn kept_changing() -> Error {
    Error::busy(
        "PostgreSQL's tables were being truncated or altered whenever the copy began; retry",
    )
}

/// Begins a transaction in whose snapshot the tables are whole.
fn begin(source: &mut PostgresSource, wanted: &[String]) -> Result<(Vec<Relation>, Vec<String>)> {
    let (settings, mut locks) =
        (SETTINGS.map(|it| format!("SET LOCAL {it};")).concat(), String::new());
    for _ in 0..SNAPSHOT_ATTEMPTS {
        // Locks that come before the first query come before the snapshot, but they need names.
        source.run_script(&[BEGIN, &settings, &locks].concat())?;
        let mut notes = Vec::new();
        let relations = catalog::choose(source, wanted, &mut notes)?;
        if catalog::hold(source, &relations)? {
            return Ok((relations, notes));
        }
        source.run_script("ROLLBACK")?;
        let tables = relations.iter().filter(|it| it.is_table());
        locks = tables.map(|it| format!("LOCK {} IN ACCESS SHARE MODE;", it.source)).collect();
    }
    Err(kept_changing())
}

pub fn is_postgres_url(text: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme))
}

pub(super) fn import(
    branch: &Branch,
    url: &str,
    wanted: &[String],
    progress: Progress<'_>,
) -> Result<ImportReport> {
    let mut source = PostgresSource::connect(url)?;
    let ((relations, notes), mut as_text) = (begin(&mut source, wanted)?, AsText::new());
    let tables = catalog::describe(&mut source, &relations)?;
    let mut target = branch.connect()?;
    target.set_message(Some("import from PostgreSQL"))?;
    // The snapshot is consistent, and its tables come in any order.
    target.execute("PRAGMA foreign_keys = OFF", ())?;
    loop {
        let copied = copy_all(&mut source, &mut target, &tables, &as_text, progress);
        let Err((table, error)) = copied else {
            let mut report = copied.map_err(|failure| failure.1)?;
            report.notes.splice(..0, notes);
            // The rows are stored, and closing the connection would end the transaction too.
            let _ = source.run_script("ROLLBACK");
            return Ok(report);
        };
        target.rollback();
        let Some((table, Inexact(column))) = table.zip(error.detail()) else {
            return Err(table
                .iter()
                .fold(error, |error, it| error.context(format_args!("table {:?}", it.name))));
        };
        as_text.insert((table.name.clone(), column.clone()), error.message().to_owned());
    }
}

/// An error comes with the table whose rows caused it.
fn copy_all<'a>(
    source: &mut PostgresSource,
    target: &mut Connection,
    tables: &'a [Table],
    as_text: &AsText,
    progress: Progress<'_>,
) -> Result<ImportReport, (Option<&'a Table>, Error)> {
    let run = |target: &mut Connection, sql: &String| {
        target.execute(sql, ()).map(drop).map_err(|it| (None, it))
    };
    let schema = schema::translate(tables, as_text).map_err(|error| (None, error))?;
    run(target, &"BEGIN IMMEDIATE".to_owned())?;
    schema.tables.iter().try_for_each(|it| run(target, &it.sql))?;
    let (total, mut done, mut counts) =
        (tables.iter().map(|it| it.estimated_rows).sum::<u64>(), 0, Vec::new());
    for (table, stored) in tables.iter().zip(&schema.stored) {
        let report = |rows| progress(done + rows, total.max(done + rows));
        let rows = columns_of(target, &table.name)
            .and_then(|columns| {
                let into = (&*quote_identifier(&table.name), &columns[..]);
                copy(source, target, (table, stored), into, &report)
            })
            .and_then(|rows| continue_ids(target, table).map(|()| rows))
            .map_err(|error| (Some(table), error))?;
        counts.push((table.name.clone(), rows));
        done += rows;
    }
    for schema::Object { sql, .. } in &schema.indexes {
        // An earlier import can have brought the same enum.
        let found = target.execute("SELECT 1 FROM sqlite_schema WHERE sql = ?", [sql.as_str()]);
        if found.map_err(|error| (None, error))?.rows.is_empty() {
            run(target, sql)?;
        }
    }
    target.commit().map_err(|error| (None, error))?;
    Ok(ImportReport { tables: counts, notes: schema.notes })
}

/// `name` is SQL, and `columns` are those of that table that take values.
pub(crate) fn copy(
    source: &mut PostgresSource,
    target: &mut Connection,
    (table, stored): (&Table, &[(String, Type)]),
    (name, columns): (&str, &[Column]),
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<u64> {
    let select = format!(
        "COPY (SELECT {} FROM {}) TO STDOUT",
        quoted_list(stored.iter().map(|it| &it.0)),
        table.source
    );
    let load = Load { table: name, columns, key: &[], unit: "row" };
    load.run(target, progress, |hopper| {
        let mut count = 0;
        source.copy_out(&select, &mut |row| {
            let line = str::from_utf8(row.strip_suffix(b"\n").unwrap_or(row))
                .map_err(|error| Error::new(ErrorKind::Format, format!("PostgreSQL: {error}")))?;
            count += 1;
            for (cell, (name, kind)) in line.split('\t').zip(stored) {
                hopper.push(
                    value(cell, *kind)
                        .map_err(|why| Error::invalid(why).with_detail(Inexact(name.clone())))?,
                );
            }
            hopper.end_row(count, count)
        })
    })
}

/// An id that PostgreSQL has handed out is not used again, even if its row is gone.
pub(crate) fn continue_ids(target: &mut Connection, table: &Table) -> Result<()> {
    if let Some(key) = generated_key(target, &table.name)?
        && let Some(last) =
            table.columns.iter().find(|it| it.name == key).and_then(|it| it.sequence)
    {
        let params = || vec![Value::from(table.name.as_str()), last.into()];
        if target
            .execute("UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1", params())?
            .changed
            == Some(0)
        {
            target.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", params())?;
        }
    }
    Ok(())
}

fn generated_key(target: &mut Connection, table: &str) -> Result<Option<String>> {
    let select = "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?";
    let found = target.execute(select, [table])?.rows.concat();
    let [Value::Text(sql)] = &found[..] else { return Ok(None) };
    let definition = TableDefinition::read(sql).unwrap_or_default();
    Ok(definition
        .primary_key()
        .filter(|key| key.is_autoincrement)
        .and_then(|key| key.columns.first().cloned()))
}

/// From a cell of `COPY`'s text format.
fn value(cell: &str, kind: Type) -> Result<Value, String> {
    if cell == "\\N" {
        return Ok(Value::Null);
    }
    if !cell.contains('\\') {
        return values::read(cell, kind);
    }
    let (mut text, mut rest) = (String::new(), cell);
    while let Some((before, after)) = rest.split_once('\\') {
        let mut chars = after.chars();
        let escapes =
            [('b', '\u{8}'), ('f', '\u{c}'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('v', '\u{b}')];
        text.push_str(before);
        text.extend(chars.next().map(|c| escapes.iter().find(|it| it.0 == c).map_or(c, |it| it.1)));
        rest = chars.as_str();
    }
    text.push_str(rest);
    values::read(&text, kind)
}
