//! Checking that the merged schema works. SQLite accepts a view, a trigger or a foreign key that
//! names something missing, and fails only the statements that come to use it.

use std::collections::HashSet;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::config::DbConfig;

use super::conflict::ConflictHandler;
use super::plan::{SOURCE, TARGET, TablePlan, schema_conflict};
use crate::diff::reading::VolumeReader;
use crate::diff::schema::all;
use crate::sql::quote_identifier as quote;

/// Compiles with triggers and foreign keys, and takes no quoted name for a string.
fn refusal(db: &VolumeReader, statement: &str) -> Result<Option<Error>> {
    let was_lenient = db.db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML)?;
    let configure = |strict: bool| {
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, strict)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, strict)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, was_lenient && !strict)
    };
    configure(true)?;
    let refusal = db.prepare(statement).err().map(|error| db.explain(error.into()));
    configure(false)?;
    match refusal {
        Some(error) if error.kind() != ErrorKind::Sql => Err(error),
        refusal => Ok(refusal),
    }
}

/// For a read, an insert, an update and a delete, why it does not compile.
fn refusals(db: &VolumeReader, name: &str) -> Result<Vec<Option<Error>>> {
    let table = format!("main.{}", quote(name));
    if let Some(error) = refusal(db, &format!("SELECT * FROM {table}"))? {
        return Ok(vec![Some(error); 4]);
    }
    let columns: Vec<(String,)> = all(db, "SELECT name FROM pragma_table_info(?, 'main')", [name])?;
    let cells: Vec<_> = columns.iter().map(|(column,)| format!("{} = ?", quote(column))).collect();
    Ok(vec![
        None,
        refusal(db, &format!("INSERT INTO {table} DEFAULT VALUES"))?,
        refusal(db, &format!("UPDATE {table} SET {}", cells.join(", ")))?,
        refusal(db, &format!("DELETE FROM {table}"))?,
    ])
}

/// Stops at each table and view that refuses a statement which both sides accept.
pub(super) fn check(
    work: &VolumeReader,
    sides: [&VolumeReader; 3],
    plans: &[TablePlan],
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    let select = "SELECT name FROM pragma_table_list
        WHERE schema = 'main' AND type IN ('table', 'view') AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'";
    // One fault, such as a foreign key, can break several tables.
    let mut reported = HashSet::new();
    for (name,) in all::<(String,)>(work, select, [])? {
        let mut broken = refusals(work, &name)?;
        if broken.iter().all(Option::is_none) {
            continue;
        }
        let plan = plans.iter().find(|plan| plan.kept() && plan.name == name);
        let found = |version: usize| match plan {
            Some(plan) => plan.versions[version].as_ref().map(|table| (&table.name, &table.sql)),
            None => {
                let mut objects = sides[version].schema.objects.iter();
                let view = objects.find(|object| object.kind == "view" && object.name == name)?;
                Some((&view.name, &view.sql))
            }
        };
        for version in [SOURCE, TARGET] {
            let Some((own_name, _)) = found(version) else { continue };
            for (now, before) in broken.iter_mut().zip(refusals(sides[version], own_name)?) {
                now.take_if(|_| before.is_some());
            }
        }
        if let Some(refusal) =
            broken.iter().flatten().find(|refusal| reported.insert(refusal.to_string()))
        {
            let what = format!(
                "A view, trigger or foreign key does not fit the other side's changes: {refusal}"
            );
            let definitions = std::array::from_fn(|version| Some(found(version)?.1.as_str()));
            handler.stop(schema_conflict(&name, &what, definitions));
        }
    }
    Ok(())
}
