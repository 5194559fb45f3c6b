//! Putting many rows into a table. One thread reads the source while another inserts.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};

use anabranch::{Connection, Error, ErrorKind, Params, Result, Value, interrupt, quote_identifier};

use crate::columns::{Affinity, plain};
use crate::excerpt;
use crate::numbers::{Number, as_written, exact_float};

const BATCHES_AHEAD: usize = 4;
const BYTES_PER_BATCH: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    /// In upper case.
    pub declared: String,
}

#[derive(Default)]
struct Batch {
    /// Those beyond `places` are from the batch's last use. Freeing each as its successor is made
    /// is much cheaper than freeing them all on the other thread.
    rows: Vec<Params>,
    /// Where each row is in the source.
    places: Vec<u64>,
    bytes: usize,
    progress: u64,
}

/// What a source hands its rows to.
pub(crate) struct Hopper<'a> {
    load: &'a Load<'a>,
    /// Each column that could lose a value, with its affinity and whether it is in the key.
    watched: Vec<(usize, Affinity, bool)>,
    row: Vec<Value>,
    batch: Batch,
    full: SyncSender<Batch>,
    used: Receiver<Batch>,
}

impl Hopper<'_> {
    pub fn push(&mut self, value: Value) {
        self.batch.bytes += value.bytes();
        self.row.push(value);
    }

    pub fn end_row(&mut self, place: u64, progress: u64) -> Result<()> {
        let is_lost = |(at, affinity, is_key): &&_| is_lost(&self.row[*at], *affinity, *is_key);
        if let Some((at, ..)) = self.watched.iter().find(is_lost) {
            return Err(self.load.loss(*at, &self.row[*at], place));
        }
        let Batch { rows, places, .. } = &mut self.batch;
        match rows.get_mut(places.len()) {
            Some(Params::Positional(old)) => std::mem::swap(old, &mut self.row),
            _ => rows.push(Params::Positional(self.row.drain(..).collect())),
        }
        self.row.clear();
        places.push(place);
        self.batch.progress = progress;
        if self.batch.bytes >= BYTES_PER_BATCH { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let rows = self.used.try_recv().unwrap_or_default().rows;
        let mut batch = std::mem::replace(&mut self.batch, Batch { rows, ..Batch::default() });
        batch.rows.truncate(batch.places.len());
        self.full.send(batch).map_err(|_| Error::invalid("the load has ended"))
    }

    /// Rows that are numbered on from `count`, which is also their progress.
    pub fn push_columns(&mut self, columns: Vec<Vec<Value>>, count: &mut u64) -> Result<()> {
        let rows = columns.first().map_or(0, Vec::len);
        let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
        for _ in 0..rows {
            for column in &mut columns {
                self.push(column.next().unwrap_or(Value::Null));
            }
            *count += 1;
            self.end_row(*count, *count)?;
        }
        Ok(())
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
}

/// SQLite converts what it can to a column's type, whatever that loses.
fn is_lost(value: &Value, affinity: Affinity, is_key: bool) -> bool {
    match (value, affinity) {
        (Value::Null, _) => is_key,
        (_, Affinity::Text | Affinity::None) => false,
        (Value::Integer(number), Affinity::Real) => exact_float(*number).is_none(),
        (Value::Text(text), _) => {
            let looks_numeric =
                text.trim().parse::<f64>().is_ok() && text.contains(char::is_numeric);
            looks_numeric && as_written(text.trim(), '.').is_none_or(|it| it == Number::Inexact)
        }
        _ => false,
    }
}

impl Load<'_> {
    /// Inside a transaction. Gives the number of rows.
    pub fn run(
        &self,
        connection: &mut Connection,
        progress: &dyn Fn(u64) -> Result<()>,
        read: impl FnOnce(&mut Hopper<'_>) -> Result<()> + Send,
    ) -> Result<u64> {
        let (names, marks) =
            (self.columns.iter().map(|it| &it.name), vec!["?"; self.columns.len()]);
        let (table, names, marks) = (self.table, quoted_list(names), marks.join(","));
        let statement = format!("INSERT OR ABORT INTO {table} ({names}) VALUES ({marks})");
        std::thread::scope(|scope| {
            let ((full, batches), (recycle, used)) = (sync_channel(BATCHES_AHEAD), channel());
            let reader = scope.spawn(move || {
                let (watched, (row, batch)) = (self.watched(), Default::default());
                let mut hopper = Hopper { load: self, watched, row, batch, full, used };
                read(&mut hopper).and_then(|()| hopper.send())
            });
            let mut rows = 0;
            for batch in batches {
                interrupt::check()?;
                connection.insert_all(&statement, &batch.rows).map_err(|error| {
                    match error.kind() {
                        ErrorKind::Constraint => {
                            self.find_refused(connection, &statement, &batch).unwrap_or(error)
                        }
                        _ => error,
                    }
                })?;
                rows += batch.places.len() as u64;
                progress(batch.progress)?;
                // It fails once the reader has finished.
                let _ = recycle.send(batch);
            }
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| rows)
        })
    }

    fn watched(&self) -> Vec<(usize, Affinity, bool)> {
        let columns = self.columns.iter().enumerate();
        let all = columns.map(|(at, it)| (at, Affinity::of(&it.declared), self.key.contains(&at)));
        all.filter(|it| it.2 || !matches!(it.1, Affinity::Text | Affinity::None)).collect()
    }

    fn find_refused(
        &self,
        connection: &mut Connection,
        statement: &str,
        batch: &Batch,
    ) -> Option<Error> {
        batch.rows.iter().zip(&batch.places).find_map(|(params, place)| {
            let (Params::Positional(row), true) = (params, connection.in_transaction()) else {
                return None;
            };
            let error = connection.execute(statement, row.clone()).err()?;
            let key =
                self.key.iter().map(|at| format!(", {} = {}", self.columns[*at].name, row[*at]));
            Some(error.context(format_args!("{} {place}{}", self.unit, key.collect::<String>())))
        })
    }

    fn loss(&self, column: usize, value: &Value, place: u64) -> Error {
        let Column { name, declared } = &self.columns[column];
        let why = match value {
            Value::Null => format!("the key's column {name:?} is null"),
            _ => format!(
                "column {name:?} is {declared}, which would not keep {} as it is; make it TEXT",
                excerpt(&plain(value))
            ),
        };
        Error::new(ErrorKind::Constraint, format!("{} {place}: {why}", self.unit))
    }
}
