//! Making a replayed insert add the rows that it added before, with the same ids.
//!
//! SQLite never generates an id below the table's largest. So where the table has gained a larger one,
//! each insert into it, those of triggers too, is rewritten to ask a function for its ids.

use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use super::Replay;
use super::columns::insertable_columns;
use crate::rights::Rights;
use crate::sql::compiler::Plan;
use crate::sql::inputs::{self, GeneratedIds};
use crate::sql::syntax::{Insert, quote_identifier, rewrite_inserts};
use crate::sql::value::Value;

const FUNCTION: &str = "anabranch_recorded_id";

pub(super) fn register(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
    Ok(db.create_scalar_function(FUNCTION, 2, flags, |call| {
        let (table, given) = (call.get_raw(0).as_str()?, call.get_raw(1));
        Ok(match given {
            ValueRef::Null => inputs::next_id(table, None).into(),
            _ => {
                given.as_i64().map(|id| inputs::next_id(table, Some(id))).ok();
                Value::from_sqlite(given).unwrap_or(Value::Null)
            }
        })
    })?)
}

/// A table whose inserts must be given their ids.
struct Overtaken {
    name: String,
    /// Under which its ids were recorded.
    counter: String,
    key: String,
    columns: Vec<String>,
}

impl Overtaken {
    fn rewrite(&self, insert: &Insert<'_>) -> Option<String> {
        let call = format!("{FUNCTION}('{}'", self.counter.replace('\'', "''"));
        let is_wanted =
            insert.table == self.name && !insert.source.is_some_and(|it| it.contains(&call));
        let columns = insert.columns.as_ref().unwrap_or(&self.columns);
        let key = (self.key.as_str(), self.name != self.counter);
        is_wanted.then(|| insert.with_key(columns, key, |given| format!("{call}, {given})")))
    }
}

impl Replay<'_> {
    /// Gives the plan to run in place of `plan`.
    pub(super) fn with_recorded_ids(
        &mut self,
        plan: Arc<Plan>,
        recorded: &[GeneratedIds],
        rights: &Rights,
    ) -> Result<Arc<Plan>> {
        let (connection, mut overtaken) = (self.connection(), Vec::new());
        for ids in recorded {
            let Some(table) =
                plan.id_tables.iter().find(|it| it.name.eq_ignore_ascii_case(&ids.table))
            else {
                continue;
            };
            match table.first_id_above(connection, ids.floor)? {
                None => table.set_sequence(connection, ids.floor)?,
                // A row has been given one of them by hand, or by an earlier attempt of the task.
                Some(taken) if taken <= ids.top => {}
                Some(_) => {
                    // A vector table takes its ids from a shadow table.
                    let vectors = ids
                        .table
                        .strip_suffix("_rowids")
                        .filter(|it| plan.footprint.writes.contains(*it));
                    let name = vectors.unwrap_or(&ids.table).to_owned();
                    let columns = insertable_columns(connection, &name)?;
                    let key = vectors.and(columns.first()).unwrap_or(&table.key).clone();
                    overtaken.push(Overtaken { name, counter: ids.table.clone(), key, columns });
                }
            }
        }
        if overtaken.is_empty() {
            return Ok(plan);
        }
        let rewrite = |sql: &str| {
            rewrite_inserts(sql, &mut |insert| overtaken.iter().find_map(|it| it.rewrite(insert)))
        };
        if plan
            .accesses
            .iter()
            .any(|it| it.is_nested && overtaken.iter().any(|table| table.name == it.table))
        {
            self.rewrite_triggers(&rewrite, rights)?;
        }
        self.plan(&rewrite(plan.sql.as_str()))
    }

    /// A table's triggers are all made anew, since the order in which they fire is that of their making.
    fn rewrite_triggers(
        &mut self,
        rewrite: &dyn Fn(&str) -> String,
        rights: &Rights,
    ) -> Result<()> {
        let definitions = self.connection().definitions()?;
        let new: Vec<_> =
            definitions.triggers.iter().map(|it| (it, rewrite(it.sql.as_str()))).collect();
        let is_changed =
            |table: &str| new.iter().any(|(it, sql)| it.table == table && it.sql.as_str() != sql);
        for (trigger, sql) in new.iter().filter(|(it, _)| is_changed(&it.table)) {
            self.run_sql(
                &format!("DROP TRIGGER main.{}", quote_identifier(&trigger.name)),
                rights,
            )?;
            self.run_sql(sql, rights)?;
        }
        Ok(())
    }
}
