//! The SQL that replaces a table's definition, or its rows.

use anabranch::dialect::{ONLY_TEXT, TableDefinition};
use anabranch::{Connection, Result, Value, quote_identifier as quote};

use super::layout::Table;
use crate::import::postgres::catalog;
use crate::import::postgres::schema::Object;
use crate::loading::{columns_of, quoted_list};

pub(super) fn run(connection: &mut Connection, sql: &str) -> Result<u64> {
    Ok(connection.execute(sql, ())?.changed.unwrap_or(0))
}

/// What follows the name in a table's definition.
pub(super) fn body(sql: &str) -> &str {
    let mut is_quoted = false;
    let start = sql.find(|c| {
        is_quoted ^= c == '"';
        c == '(' && !is_quoted
    });
    &sql[start.unwrap_or(0)..]
}

/// A table's definition in which these text columns refuse a number. Decimals also compare as numbers.
pub(super) fn holding_quantities(sql: &str, columns: &[&catalog::Column]) -> String {
    let (definition, mut guarded) =
        (TableDefinition::read(sql).unwrap_or_default(), sql.to_owned());
    for own in definition.columns.iter().rev() {
        let Some(column) = columns.iter().find(|it| it.name == own.name) else { continue };
        let start = own.type_name.as_ptr().addr().wrapping_sub(sql.as_ptr().addr());
        let is_decimal = column.base.starts_with("numeric") && !column.base.ends_with("[]");
        let order = if is_decimal { " COLLATE pg_numeric" } else { "" };
        if start < sql.len() {
            let rules = format!(" CONSTRAINT {ONLY_TEXT} NULL{order}");
            guarded.insert_str(start + own.type_name.len(), &rules);
        }
    }
    guarded
}

/// Its key, unless a part of that is computed.
pub(super) fn stored_key<'a>(db: &mut Connection, table: &'a Table) -> Result<&'a [String]> {
    let columns = columns_of(db, &table.name)?;
    let is_stored = table.key.iter().all(|name| columns.iter().any(|it| it.name == *name));
    Ok(if is_stored { &table.key } else { &[] })
}

/// Makes an empty table. One that replaces another takes the steps of a migration tool, after which
/// a diff and a merge know it as the same table.
pub(super) fn create(
    db: &mut Connection,
    wanted: &Object,
    existing: Option<&Object>,
) -> Result<()> {
    const NEW: &str = "anabranch_new";
    let Some(existing) = existing.filter(|it| it.kind == "table") else {
        return run(db, &wanted.sql).map(drop);
    };
    run(db, &format!("CREATE TABLE {NEW} {}", body(&wanted.sql)))?;
    let (old, mut shared) = (columns_of(db, &existing.name)?, columns_of(db, NEW)?);
    shared.retain(|new| old.iter().any(|it| it.name == new.name));
    let (name, list) = (quote(&wanted.name), quoted_list(shared.iter().map(|it| &it.name)));
    if !shared.is_empty() {
        run(db, &format!("INSERT INTO {NEW} ({list}) SELECT {list} FROM {name} WHERE 0"))?;
    }
    // Without the pragma, a view of the table would fail the rename.
    db.run_script(&format!(
        "DROP TABLE {name}; PRAGMA legacy_alter_table = ON;
        ALTER TABLE {NEW} RENAME TO {name}; PRAGMA legacy_alter_table = OFF"
    ))
}

/// Makes a table equal to `incoming`, and gives the number of rows that differed.
pub(super) fn compare(db: &mut Connection, table: &Table, incoming: &str) -> Result<u64> {
    let all: Vec<_> = columns_of(db, &table.name)?.into_iter().map(|it| it.name).collect();
    let (own, list, key) =
        (format!("main.{}", quote(&table.name)), quoted_list(&all), stored_key(db, table)?);
    let insert = format!("INSERT INTO {own} ({list}) SELECT {list} FROM {incoming} this");
    if key.is_empty() {
        let differing = format!(
            "SELECT sum(n) FROM (SELECT abs(sum(anabranch_side)) n FROM (SELECT {list}, 1 anabranch_side FROM {own}
                UNION ALL SELECT {list}, -1 FROM {incoming}) GROUP BY {list})"
        );
        let [Value::Integer(rows @ 1..)] = db.execute(&differing, ())?.rows.concat()[..] else {
            return Ok(0);
        };
        return db.run_script(&format!("DELETE FROM {own}; {insert}")).map(|()| rows as u64);
    }
    let lacks_twin = |other: &str, columns: &[String]| {
        let [twin, this] = ["twin", "this"].map(|row| {
            columns.iter().map(|it| format!("{row}.{}", quote(it))).collect::<Vec<_>>().join(", ")
        });
        format!("WHERE NOT EXISTS (SELECT 1 FROM {other} twin WHERE ({twin}) IS ({this}))")
    };
    // A changed row goes and comes back, since two may have swapped a unique value.
    let gone = run(db, &format!("DELETE FROM {own} AS this {}", lacks_twin(incoming, key)))?;
    run(db, &format!("DELETE FROM {own} AS this {}", lacks_twin(incoming, &all)))?;
    Ok(gone + run(db, &format!("{insert} {}", lacks_twin(&own, key)))?)
}
