//! The two functions through which a schema computes an expression of PostgreSQL's dialect.
//!
//! A call holds the expression as text. The installed [`Extension`] turns that into a query, which runs on
//! a scratch connection. So a table behaves alike whichever dialect writes to it, and in a merge.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, Volume};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::extension::{Extension, arguments};
use super::virtual_table::guarded;
use crate::sql::connection::{CACHED_STATEMENTS, VolumeConnection, open_scratch};
use crate::sql::inputs;
use crate::sql::value::Value;
use crate::sql::vfs::SharedPager;

/// The second is for a default that reads the clock or draws a random number.
pub const EXPRESSION_FUNCTIONS: [&str; 2] = ["pg_expression", "pg_expression_volatile"];

/// [`VolumeConnection::open_for_users`], with what their schema may need of a dialect.
pub(crate) fn open_for_users(volume: Volume) -> Result<VolumeConnection> {
    let connection = VolumeConnection::open_for_users(volume)?;
    super::next_value::register(&connection, &connection.shared_pager)?;
    register(&connection, &connection.shared_pager).map(|()| connection)
}

/// Adds the functions, and the dialect's collations, which a unique key can name.
fn register(db: &Connection, pager: &SharedPager) -> Result<()> {
    for (name, is_volatile) in EXPRESSION_FUNCTIONS.into_iter().zip([false, true]) {
        let mut flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
        flags.set(FunctionFlags::SQLITE_DETERMINISTIC, !is_volatile);
        let (pager, scratch) = (pager.clone(), AssertUnwindSafe(RefCell::new(None::<Scratch>)));
        db.create_scalar_function(name, -1, flags, move |call| {
            let compute = || {
                let mut slot = AssertUnwindSafe::deref(&scratch).borrow_mut();
                let scratch = slot.take().map_or_else(Scratch::open, Ok)?;
                slot.insert(scratch).compute(&arguments(call)?)
            };
            guarded(&pager, || if is_volatile { inputs::volatile(compute) } else { compute() })
        })?;
    }
    Ok(db.collation_needed(|db, wanted| {
        let collations = Extension::installed().map_or(&[][..], |it| &it.collations);
        let found = collations.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map_or(Ok(()), |&(name, compare)| db.create_collation(name, compare))
    })?)
}

struct Scratch {
    extension: &'static Extension,
    db: Connection,
    /// Only for the error of a function that fails.
    pager: SharedPager,
    /// By the texts that open a call, with a NUL between them.
    queries: HashMap<String, String>,
}

impl Scratch {
    fn open() -> Result<Self> {
        let extension = Extension::installed().ok_or_else(|| {
            let message = "this table has an expression in PostgreSQL's dialect; call \
                anabranch_pgsql::install() before using it";
            Error::new(ErrorKind::Sql, message)
        })?;
        let pager = SharedPager::default();
        let db = open_scratch(&pager)?;
        extension.register(&db, &pager)?;
        Ok(Self { extension, db, pager, queries: HashMap::new() })
    }

    fn compute(&mut self, values: &[Value]) -> Result<Value> {
        let [Value::Text(text), Value::Text(result), Value::Text(types), columns @ ..] = values
        else {
            return Err(Error::new(
                ErrorKind::Sql,
                "pg_expression() takes three texts and then columns",
            ));
        };
        let head = [text, result, types].map(String::as_str);
        let key = head.join("\0");
        if !self.queries.contains_key(&key) {
            if self.queries.len() >= CACHED_STATEMENTS {
                self.queries.clear();
            }
            self.queries.insert(key.clone(), (self.extension.stored_query)(head)?);
        }
        let run = || {
            let mut statement = self.db.prepare_cached(&self.queries[&key])?;
            let used = columns.iter().take(statement.parameter_count());
            statement.query_row(rusqlite::params_from_iter(used), |row| {
                Ok(Value::from_sqlite(row.get_ref(0)?))
            })?
        };
        // What the query draws is no input of the statement: only its result is.
        inputs::with(&mut inputs::Inputs::default(), run)
            .map_err(|error| self.pager.lock().unpoisoned().failure.take().unwrap_or(error))
    }
}
