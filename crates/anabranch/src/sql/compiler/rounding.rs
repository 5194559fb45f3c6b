//! What runs in place of a statement that writes `numeric` or `decimal` columns: the same statement,
//! with each value for such a column passed through the function of `scale.rs`.
//!
//! A stored trigger cannot be rewritten for one statement. So if one writes a column with a scale,
//! the stored triggers are turned off while the statement runs, and temporary copies stand in. A
//! temporary trigger cannot be turned off, so its copy replaces it for that time.
//!
//! The keys of `drawn_keys.rs` are written into the same texts.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::{Connection, OptionalExtension};

use super::authorizer::{Action, TableAccess};
use super::definitions::{Definition, Definitions};
use super::drawn_keys::{DrawnKey, with_drawn_keys};
use super::scale::{
    FUNCTION, KEEPS_PRECISION, ONLY_TEXT, declared_precision, declared_scale, is_decimal,
};
use super::scaled_definition::may_exceed;
use super::user_connection::UserConnection;
use crate::sql::catalog::introspection::{lower, pragma};
use crate::sql::syntax::{
    ConstraintKind, TableDefinition, Wrapper, mentions, trigger_after_name, wrap_assigned_values,
};

/// Those of a table that has any. Names are in lower case.
pub(super) struct DecimalColumns {
    /// The table's columns, without the generated ones.
    all: Vec<String>,
    scales: HashMap<String, Option<i16>>,
    /// Only those that are enforced.
    precisions: HashMap<String, i16>,
    /// Those that hold quantities as text, and so take no number.
    only_text: Vec<String>,
    /// The defaults that can have more decimals than their columns, each after its column.
    defaults: Vec<(String, String)>,
}

impl DecimalColumns {
    pub fn of(db: &Connection, table: &str, is_temporary: bool) -> Result<Option<Arc<Self>>> {
        let listing = if is_temporary { "temp.table_info" } else { "main.table_info" };
        let columns = pragma(db, listing, table, |row| {
            Ok((lower(row, 1)?.unwrap_or_default(), lower(row, 2)?.unwrap_or_default()))
        })?;
        let decimals = columns.iter().filter(|(_, kind)| is_decimal(kind));
        let scales: HashMap<_, _> =
            decimals.map(|(name, kind)| (name.clone(), declared_scale(kind))).collect();
        let has_text = columns.iter().any(|(_, kind)| kind == "text");
        let all = columns.into_iter().map(|(name, _)| name).collect();
        let (precisions, only_text, defaults) = Default::default();
        let mut found = Self { all, scales, precisions, only_text, defaults };
        if has_text || found.scales.values().any(Option::is_some) {
            found.read_definition(db, table, if is_temporary { "temp" } else { "main" })?;
        }
        Ok((!found.scales.is_empty() || !found.only_text.is_empty()).then(|| Arc::new(found)))
    }

    fn read_definition(&mut self, db: &Connection, table: &str, schema: &str) -> Result<()> {
        let mut select = db.prepare_cached(&format!(
            "SELECT sql FROM {schema}.sqlite_schema WHERE name = ? COLLATE NOCASE AND type = 'table'"
        ))?;
        let sql: Option<String> = select.query_row([table], |row| row.get(0)).optional()?;
        let sql = sql.filter(|it| !self.scales.is_empty() || it.contains(ONLY_TEXT));
        for column in sql.as_deref().and_then(TableDefinition::read).unwrap_or_default().columns {
            let name = column.name.to_ascii_lowercase();
            if column.constraints.iter().any(|it| it.name.as_deref() == Some(ONLY_TEXT)) {
                self.only_text.push(name.clone());
            }
            let Some(&Some(scale)) = self.scales.get(&name) else { continue };
            for constraint in column.constraints {
                match constraint.kind {
                    ConstraintKind::Default(default) if may_exceed(&default, scale) => {
                        self.defaults.push((name.clone(), default));
                    }
                    _ if constraint.name.as_deref() == Some(KEEPS_PRECISION) => {
                        let precision = declared_precision(column.type_name);
                        self.precisions.extend(precision.map(|it| (name.clone(), it)));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn is_scaled_by(&self, write: &TableAccess) -> bool {
        let is_written = |column: &str| write.action == Action::Insert || write.column == column;
        self.scales.iter().any(|(column, scale)| scale.is_some() && is_written(column))
            || self.only_text.iter().any(|column| is_written(column))
    }
}

#[derive(Default)]
struct Tables {
    decimals: HashMap<String, Arc<DecimalColumns>>,
    keys: Vec<DrawnKey>,
}

impl Tables {
    fn rewrite(&self, sql: &str) -> String {
        let sql = wrap_assigned_values(sql, self);
        if self.keys.is_empty() { sql } else { with_drawn_keys(&sql, &self.keys) }
    }
}

impl Wrapper for Tables {
    fn columns(&self, table: &str) -> Option<&[String]> {
        Some(&self.decimals.get(table)?.all)
    }

    fn wrap(&self, table: &str, column: &str, value: &str) -> Option<String> {
        let columns = self.decimals.get(table)?;
        let name = || format!("{table}.{column}").replace('\'', "''");
        if columns.only_text.iter().any(|it| it == column) {
            return Some(format!("{ONLY_TEXT}({value}, '{}')", name()));
        }
        let scale = columns.scales.get(column)?;
        let scale = scale.map_or_else(|| "NULL".to_owned(), |scale| scale.to_string());
        let limit =
            columns.precisions.get(column).map(|precision| format!(", {precision}, '{}'", name()));
        Some(format!("{FUNCTION}({value}, {scale}{})", limit.unwrap_or_default()))
    }

    fn defaults(&self, table: &str) -> &[(String, String)] {
        self.decimals.get(table).map_or(&[], |columns| &columns.defaults)
    }
}

/// What runs in place of the triggers that a statement could fire.
#[derive(Default)]
pub(crate) struct StandIns {
    /// The statements that make those for the stored ones. See [`stand_in_name`].
    pub(super) stored: Vec<String>,
    pub(super) temporary: Vec<Replacement>,
}

/// A temporary trigger, with both its definitions as SQLite's schema has them.
pub(super) struct Replacement {
    pub name: String,
    pub own: String,
    pub rounding: String,
}

pub(crate) struct Rounding {
    /// Those that the statement itself writes.
    tables: Tables,
    pub sql: String,
    pub triggers: Option<StandIns>,
}

impl Rounding {
    pub(super) fn of(
        connection: &UserConnection,
        sql: &str,
        accesses: &[TableAccess],
        keys: &[DrawnKey],
    ) -> Result<Option<Self>> {
        let (mut own, mut nested, mut needs_triggers) =
            (Tables::default(), Tables::default(), false);
        for write in
            accesses.iter().filter(|it| matches!(it.action, Action::Insert | Action::Update))
        {
            if write.action == Action::Insert && !write.is_temporary {
                let key = keys.iter().find(|it| it.table == write.table).cloned();
                needs_triggers |= write.is_nested && key.is_some();
                let tables = if write.is_nested { &mut nested } else { &mut own };
                tables.keys.extend(key);
            }
            let columns =
                connection.tables.decimals(connection, &write.table, write.is_temporary)?;
            let Some(columns) = columns else { continue };
            if !write.is_nested {
                own.decimals.entry(write.table.clone()).or_insert(columns);
            } else {
                needs_triggers |= columns.is_scaled_by(write);
                nested.decimals.insert(write.table.clone(), columns);
            }
        }
        if own.decimals.is_empty() && own.keys.is_empty() && !needs_triggers {
            return Ok(None);
        }
        let triggers = needs_triggers.then(|| stand_ins(connection, accesses, &nested));
        let triggers = triggers.transpose()?;
        Ok(Some(Self { sql: own.rewrite(sql), tables: own, triggers }))
    }

    /// For another text of the same statement.
    pub fn rewrite(&self, sql: &str) -> String {
        self.tables.rewrite(sql)
    }
}

pub(super) fn stand_in_name(index: usize) -> String {
    format!("anabranch_stand_in_{index}")
}

fn stand_ins(
    connection: &UserConnection,
    accesses: &[TableAccess],
    tables: &Tables,
) -> Result<StandIns> {
    let definitions = Definitions::read(connection, connection.has_session_state())?;
    let is_written =
        |table: &str| accesses.iter().any(|it| it.action != Action::Read && it.table == table);
    let fired = definitions.triggers.iter().filter(|it| is_written(&it.table));
    let (temporary, mut stored): (Vec<_>, Vec<_>) = fired.partition(|it| it.is_temporary);
    // SQLite fires the newest first.
    stored.reverse();
    let mut made = vec![String::new(); stored.len()];
    for (trigger, index) in stored.iter().zip(firing_order(stored.len())?) {
        let sql = trigger.sql.as_str();
        let hides = |name: &&str| definitions.get(false, name).is_some() && mentions(sql, &[name]);
        if let Some(name) = definitions.temporary_names().find(hides) {
            let message = format!(
                "the temporary table or view {name:?} hides one that the trigger {:?} uses, so the \
                 numbers that triggers write could not be rounded or generated; give it another name",
                trigger.name
            );
            return Err(Error::new(ErrorKind::Sql, message));
        }
        let rest = tables.rewrite(trigger_after_name(sql));
        made[index] = format!("CREATE TEMP TRIGGER {} {rest}", stand_in_name(index));
    }
    let replacement = |trigger: &Definition| {
        let (own, name) = (trigger.sql.as_str().to_owned(), trigger.name.clone());
        Replacement { name, rounding: tables.rewrite(&own), own }
    };
    Ok(StandIns { stored: made, temporary: temporary.into_iter().map(replacement).collect() })
}

/// The order in which so many stand-ins fire. It is that of a hash table of their names, so it is
/// found by trying.
fn firing_order(count: usize) -> Result<Vec<usize>> {
    if count < 2 {
        return Ok((0..count).collect());
    }
    let db = Connection::open_in_memory()?;
    db.execute_batch("PRAGMA temp_store = MEMORY; CREATE TABLE t (a); CREATE TABLE fired (n)")?;
    for index in 0..count {
        db.execute_batch(&format!(
            "CREATE TEMP TRIGGER {} AFTER INSERT ON t BEGIN INSERT INTO fired VALUES ({index}); END",
            stand_in_name(index)
        ))?;
    }
    db.execute_batch("INSERT INTO t VALUES (1)")?;
    let mut fired = db.prepare("SELECT n FROM fired ORDER BY rowid")?;
    let order = fired.query_map([], |row| Ok(row.get::<_, u32>(0)? as usize))?;
    Ok(order.collect::<Result<_, _>>()?)
}
