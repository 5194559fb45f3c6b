//! The functions with which a default or a key draws from a sequence, in any dialect.

use anabranch_store::Result;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::virtual_table::guarded;
use crate::sql::ids::{DRAWN_KEY, NEXT_VALUE, Numbers, drawn_key, next_value};
use crate::sql::inputs;
use crate::sql::value::Value;
use crate::sql::vfs::SharedPager;

pub(super) fn register(db: &Connection, pager: &SharedPager) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
    for count in [1, 2] {
        let pager = pager.clone();
        db.create_scalar_function(NEXT_VALUE, count, flags, move |call| {
            guarded(&pager, || {
                let name: String = call.get(0)?;
                let largest = if count == 2 { call.get(1)? } else { i64::MAX };
                let next = || next_value(Numbers::OfSequence(&name), largest).map(Value::from);
                inputs::volatile(next)
            })
        })?;
    }
    let pager = pager.clone();
    Ok(db.create_scalar_function(DRAWN_KEY, 1, flags, move |call| {
        guarded(&pager, || drawn_key(&call.get::<String>(0)?).map(Value::from))
    })?)
}
