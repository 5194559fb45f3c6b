//! Putting many rows into a table. One thread reads the source while another inserts.

use std::sync::mpsc::sync_channel;

use anabranch::{Connection, Error, ErrorKind, Params, Result, Value, interrupt, quote_identifier};

use crate::columns::{Affinity, plain};
use crate::excerpt;
use crate::numbers::{Number, as_written, exact_float};

const BATCHES_AHEAD: usize = 2;
const VALUES_PER_BATCH: usize = 64 << 10;
const BYTES_PER_BATCH: usize = 4 << 20;
/// A statement that inserts several rows costs about half as much for each.
const VALUES_PER_STATEMENT: usize = 256;

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    /// In upper case.
    pub declared: String,
}

/// Rows, one after the other.
#[derive(Default)]
struct Batch {
    values: Vec<Value>,
    /// Where each row is in the source.
    places: Vec<u64>,
    bytes: usize,
    progress: u64,
}

/// What a source hands its rows to.
pub(crate) struct Hopper<'a> {
    batch: Batch,
    send: &'a mut dyn FnMut(Batch) -> Result<()>,
}

impl Hopper<'_> {
    pub fn push(&mut self, value: Value) {
        self.batch.bytes += value.bytes();
        self.batch.values.push(value);
    }

    pub fn end_row(&mut self, place: u64, progress: u64) -> Result<()> {
        self.batch.places.push(place);
        self.batch.progress = progress;
        let is_full =
            self.batch.values.len() >= VALUES_PER_BATCH || self.batch.bytes >= BYTES_PER_BATCH;
        if is_full { (self.send)(std::mem::take(&mut self.batch)) } else { Ok(()) }
    }

    /// Rows that are numbered on from `count`, which is also their progress.
    pub fn push_columns(&mut self, columns: Vec<Vec<Value>>, count: &mut u64) -> Result<()> {
        let rows = columns.first().map_or(0, Vec::len);
        let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
        (0..rows).try_for_each(|_| {
            columns.iter_mut().flat_map(Iterator::next).for_each(|value| self.push(value));
            *count += 1;
            self.end_row(*count, *count)
        })
    }
}

pub(crate) fn quoted_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

/// The columns that take values. Empty if there is no such table.
pub(crate) fn columns_of(connection: &mut Connection, table: &str) -> Result<Vec<Column>> {
    let sql = format!("PRAGMA main.table_info({})", quote_identifier(table));
    let column = |row: Vec<Value>| Column {
        name: plain(&row[1]).into_owned(),
        declared: plain(&row[2]).to_ascii_uppercase(),
    };
    Ok(connection.execute(&sql, ())?.rows.into_iter().map(column).collect())
}

/// `table` is SQL.
pub(crate) fn create_table(table: &str, columns: &[Column], key: &[String]) -> String {
    let column = |it: &Column| {
        let is_key = key.iter().any(|name| name.eq_ignore_ascii_case(&it.name));
        let rule = match key {
            [_] if is_key => " NOT NULL PRIMARY KEY",
            _ if is_key => " NOT NULL",
            _ => "",
        };
        format!("{} {}{rule}", quote_identifier(&it.name), it.declared).trim_end().to_owned()
    };
    let mut parts: Vec<_> = columns.iter().map(column).collect();
    parts.extend((key.len() > 1).then(|| format!("PRIMARY KEY ({})", quoted_list(key))));
    format!("CREATE TABLE {table} ({})", parts.join(", "))
}

/// The places of a key's columns.
pub(crate) fn find_key(columns: &[Column], key: &[String]) -> Result<Vec<usize>> {
    let find = |name: &String| {
        columns.iter().position(|it| it.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let all = quoted_list(columns.iter().map(|it| &it.name));
            Error::not_found(format!("the key's column {name:?} is none of {all}"))
        })
    };
    key.iter().map(find).collect()
}

pub(crate) struct Load<'a> {
    /// SQL.
    pub table: &'a str,
    pub columns: &'a [Column],
    /// The columns that must not be NULL, though SQLite might make up an id.
    pub key: &'a [usize],
    /// What the source's places count, such as "line".
    pub unit: &'a str,
    /// Whether the table may refuse a row for more than its key.
    pub has_rules: bool,
}

impl Load<'_> {
    /// Inside a transaction. Gives the number of rows.
    pub fn run(
        &self,
        connection: &mut Connection,
        progress: &dyn Fn(u64) -> Result<()>,
        read: impl FnOnce(&mut Hopper<'_>) -> Result<()> + Send,
    ) -> Result<u64> {
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(BATCHES_AHEAD);
            let reader = scope.spawn(move || {
                let mut send = |batch: Batch| {
                    self.require_kept(&batch)?;
                    let spare = self.spare(&batch.values);
                    sender.send((batch, spare)).map_err(|_| Error::invalid("the load has ended"))
                };
                let mut hopper = Hopper { batch: Batch::default(), send: &mut send };
                read(&mut hopper)?;
                (hopper.send)(hopper.batch)
            });
            let mut rows = 0;
            for (Batch { values, places, progress: done, .. }, spare) in batches {
                interrupt::check()?;
                match (self.insert(connection, values), spare) {
                    (Err((error, from)), Some(spare)) if error.kind() == ErrorKind::Constraint => {
                        return Err(self
                            .find_refused(connection, spare, &places, from)
                            .unwrap_or(error));
                    }
                    (inserted, _) => inserted.map_err(|failure| failure.0)?,
                }
                rows += places.len() as u64;
                progress(done)?;
            }
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| rows)
        })
    }

    /// As much of the rows as it takes to find one that the table has refused.
    fn spare(&self, values: &[Value]) -> Option<Vec<Value>> {
        let is_judged = (0..self.columns.len()).map(|at| self.has_rules || self.key.contains(&at));
        let is_judged: Vec<_> = is_judged.collect();
        let cells = values.iter().zip(is_judged.iter().cycle());
        let kept =
            cells.map(|(value, is_judged)| if *is_judged { value.clone() } else { Value::Null });
        is_judged.contains(&true).then(|| kept.collect())
    }

    fn statement(&self, rows: usize) -> String {
        let (names, marks) =
            (self.columns.iter().map(|it| &it.name), vec!["?"; self.columns.len()]);
        let rows = vec![format!("({})", marks.join(",")); rows].join(",");
        format!("INSERT OR ABORT INTO {} ({}) VALUES {rows}", self.table, quoted_list(names))
    }

    /// It fails with the first row that is not in the table.
    fn insert(
        &self,
        connection: &mut Connection,
        values: Vec<Value>,
    ) -> Result<(), (Error, usize)> {
        let width = self.columns.len();
        let (rows, group) = (values.len() / width, (VALUES_PER_STATEMENT / width).max(1));
        let (mut values, mut done) = (values.into_iter(), 0);
        for (count, group) in [(rows / group, group), (rows % group, 1)] {
            let params = |_| Ok(Params::Positional(values.by_ref().take(group * width).collect()));
            if count > 0 {
                let inserted =
                    connection.execute_many(&self.statement(group), (0..count).map(params));
                inserted.map_err(|error| (error, done))?;
            }
            done += count * group;
        }
        Ok(())
    }

    fn find_refused(
        &self,
        connection: &mut Connection,
        values: Vec<Value>,
        places: &[u64],
        from: usize,
    ) -> Option<Error> {
        let statement = self.statement(1);
        let mut rows = values.chunks(self.columns.len()).zip(places).skip(from);
        rows.find_map(|(row, place)| {
            if !connection.in_transaction() {
                return None;
            }
            let error = connection.execute(&statement, row.to_vec()).err()?;
            let key =
                self.key.iter().map(|at| format!(", {} = {}", self.columns[*at].name, row[*at]));
            Some(error.context(format_args!("{} {place}{}", self.unit, key.collect::<String>())))
        })
    }

    /// SQLite converts what it can to a column's type, whatever that loses.
    fn require_kept(&self, batch: &Batch) -> Result<()> {
        for (at, column) in self.columns.iter().enumerate() {
            let (affinity, is_key) = (Affinity::of(&column.declared), self.key.contains(&at));
            let is_lost = |value: &Value| match (value, affinity) {
                (Value::Null, _) => is_key,
                (_, Affinity::Text | Affinity::None) => false,
                (Value::Integer(number), Affinity::Real) => exact_float(*number).is_none(),
                (Value::Text(text), _) => {
                    let looks_numeric =
                        text.trim().parse::<f64>().is_ok() && text.contains(char::is_numeric);
                    looks_numeric
                        && as_written(text.trim(), '.').is_none_or(|it| it == Number::Inexact)
                }
                _ => false,
            };
            let mut cells =
                batch.values.iter().skip(at).step_by(self.columns.len()).zip(&batch.places);
            let Some((value, place)) = cells.find(|cell| is_lost(cell.0)) else { continue };
            let Column { name, declared } = column;
            let why = match value {
                Value::Null => format!("the key's column {name:?} is null"),
                _ => format!(
                    "column {name:?} is {declared}, which would not keep {} as it is; make it TEXT",
                    excerpt(&plain(value))
                ),
            };
            return Err(Error::new(ErrorKind::Constraint, format!("{} {place}: {why}", self.unit)));
        }
        Ok(())
    }
}
