//! `json_patch`, which searches an object once for each key of the patch.
//!
//! SQLite's own does the work, on a connection where we have not replaced it. We only refuse a call
//! that would take long.

use std::cell::OnceCell;

use anabranch_store::budget::{self, Purpose};
use anabranch_store::{Error, Result, Unpoisoned, interrupt};
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags, SubType};

use crate::sql::value::Value;
use crate::sql::vfs::SharedPager;

/// Comparisons of keys. This many take a few seconds.
const MAX_COMPARISONS: usize = 500_000_000;
/// By which SQLite's other functions know their argument for JSON.
const JSON_SUBTYPE: SubType = Some(b'J' as _);
/// The keys of all objects, and of the widest.
const KEYS: &str = "SELECT coalesce(sum(n), 0), coalesce(max(n), 0) FROM
    (SELECT count(*) AS n FROM json_tree(?) WHERE typeof(key) = 'text' GROUP BY parent)";

fn patch(stock: &Connection, sql: &str, arguments: &[Value; 2]) -> Result<Value> {
    let [target_bytes, patch_bytes] = arguments.each_ref().map(Value::bytes);
    // A key and its value take two bytes at least.
    if (target_bytes + patch_bytes).saturating_mul(patch_bytes) / 4 > MAX_COMPARISONS {
        let keys = |json: &Value| {
            let read = |row: &rusqlite::Row<'_>| Ok([row.get::<_, u32>(0)?, row.get(1)?]);
            stock.query_row(KEYS, [json], read).map(|counts| counts.map(|it| it as usize))
        };
        let ([_, widest], [count, widest_in_patch]) = (keys(&arguments[0])?, keys(&arguments[1])?);
        if count.saturating_mul(widest + widest_in_patch / 2) > MAX_COMPARISONS {
            return Err(Error::limit(format!(
                "json_patch would take too long for {count} keys in such large objects; patch fewer \
                 at a time"
            )));
        }
    }
    interrupt::spend((target_bytes + patch_bytes).saturating_mul(patch_bytes) / 64)?;
    let mut statement = stock.prepare_cached(sql)?;
    let mut rows = statement.query((&arguments[0], &arguments[1]))?;
    let Some(row) = rows.next()? else { return Ok(Value::Null) };
    budget::exempt(|| Value::from_sqlite(row.get_ref(0)?))
}

fn arguments(call: &Context<'_>) -> Result<[Value; 2]> {
    let values = budget::exempt(|| [0, 1].map(|index| call.get_raw(index)));
    budget::require(Purpose::Work, 2 * values.into_iter().map(Value::bytes_of).sum::<usize>())?;
    Ok([Value::from_sqlite(values[0])?, Value::from_sqlite(values[1])?])
}

pub(super) fn register(db: &Connection, pager: &SharedPager) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS
        | FunctionFlags::SQLITE_RESULT_SUBTYPE;
    for (name, sql) in
        [("json_patch", "SELECT json_patch(?, ?)"), ("jsonb_patch", "SELECT jsonb_patch(?, ?)")]
    {
        let (stock, pager) = (OnceCell::new(), pager.clone());
        db.create_scalar_function(name, 2, flags, move |call| {
            let run = || {
                if stock.get().is_none() {
                    let _ = stock.set(Connection::open_in_memory()?);
                }
                patch(stock.get().expect("set above"), sql, &arguments(call)?)
            };
            let result = run().map_err(|error| {
                let message = error.to_string();
                pager.lock().unpoisoned().failure.get_or_insert(error);
                rusqlite::Error::ModuleError(message)
            })?;
            let subtype = JSON_SUBTYPE.filter(|_| matches!(result, Value::Text(_)));
            Ok((result, subtype))
        })?;
    }
    Ok(())
}
