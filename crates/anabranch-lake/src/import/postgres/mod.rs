//! Copying tables from a live PostgreSQL database, as of one snapshot.

mod catalog;
mod schema;

use anabranch::dialect::TableDefinition;
use anabranch::{Branch, Connection, Error, ErrorKind, Result, Value, quote_identifier};
use anabranch_backends::PostgresSource;
use anabranch_pgsql::Type;

use self::catalog::Table;
use self::schema::AsText;
use super::{ImportReport, Progress};
use crate::columns::Inexact;
use crate::excerpt;
use crate::loading::{Column, Load, columns_of, quoted_list};
use crate::numbers::exact_decimal;

/// With row security on, rows that a policy hides would be left out in silence.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = 'UTC';
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;
    SET LOCAL row_security = off; SET LOCAL statement_timeout = 0";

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
    source.run_script(BEGIN)?;
    let (mut notes, mut as_text) = (Vec::new(), AsText::new());
    let tables = catalog::read(&mut source, wanted, &mut notes)?;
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
    schema.tables.iter().try_for_each(|sql| run(target, sql))?;
    let (total, mut done, mut counts) =
        (tables.iter().map(|it| it.estimated_rows).sum::<u64>(), 0, Vec::new());
    for (table, stored) in tables.iter().zip(&schema.stored) {
        let report = |rows| progress(done + rows, total.max(done + rows));
        let rows =
            copy(source, target, table, stored, &report).map_err(|error| (Some(table), error))?;
        counts.push((table.name.clone(), rows));
        done += rows;
    }
    for sql in &schema.indexes {
        // An earlier import can have brought the same enum.
        let found = target.execute("SELECT 1 FROM sqlite_schema WHERE sql = ?", [sql.as_str()]);
        if found.map_err(|error| (None, error))?.rows.is_empty() {
            run(target, sql)?;
        }
    }
    target.commit().map_err(|error| (None, error))?;
    Ok(ImportReport { tables: counts, notes: schema.notes })
}

fn copy(
    source: &mut PostgresSource,
    target: &mut Connection,
    table: &Table,
    stored: &[(String, Type)],
    progress: &dyn Fn(u64) -> Result<()>,
) -> Result<u64> {
    let mut columns: Vec<Column> = columns_of(target, &table.name)?;
    columns.retain(|column| stored.iter().any(|it| it.0 == column.name));
    let name = quote_identifier(&table.name);
    let select = format!(
        "COPY (SELECT {} FROM {}) TO STDOUT",
        quoted_list(stored.iter().map(|it| &it.0)),
        table.source
    );
    let load = Load { table: &name, columns: &columns, key: &[], unit: "row" };
    let rows = load.run(target, progress, |hopper| {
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
    })?;
    // An id that PostgreSQL has handed out is not used again, even if its row is gone.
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
    Ok(rows)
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
    match kind {
        Type::Text | Type::Varchar => Ok(text.into()),
        Type::Numeric => exact_decimal(&text)
            .ok_or_else(|| format!("a number here cannot hold {}", excerpt(&text))),
        _ => kind
            .parse_text(&text)
            .map_err(|_| format!("the type here cannot hold {}", excerpt(&text))),
    }
}
