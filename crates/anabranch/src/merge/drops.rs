//! Tables and columns that one side has dropped, and what the other side wrote to them.

use anabranch_store::Result;

use super::conflict::{Conflict, ConflictHandler};
use super::plan::{BASE, ColumnPlan, SOURCE, TablePlan, schema_conflict};
use crate::diff::Comparison;
use crate::diff::reading::Record;
use crate::diff::rows::RowChange;
use crate::diff::schema::Content;
use crate::sql::{Value, is_same_sql};

/// What a message calls the other side, and `version`.
pub(super) fn sides_of(version: usize) -> (&'static str, &'static str) {
    if version == SOURCE { ("target", "source") } else { ("source", "target") }
}

pub(super) fn about_row(
    conflict: Conflict,
    plan: &TablePlan,
    version: usize,
    change: &RowChange,
) -> Conflict {
    let key = |version: usize, record: &Option<Record>| {
        plan.versions[version].as_ref()?.key_row(&record.as_ref()?.values)
    };
    Conflict { key: key(version, &change.after).or(key(BASE, &change.before)), ..conflict }
}

/// The first row in which `version` has given the column a value that `counts`. That is also told
/// whether the row is new.
pub(super) fn first_write(
    plan: &TablePlan,
    column: &ColumnPlan,
    version: usize,
    changes: &Comparison,
    counts: impl Fn(&Value, bool) -> bool,
) -> Result<Option<RowChange>> {
    let (Some(old), Some(own), Some(pair)) =
        (column.base, column.index(version), plan.pair(version))
    else {
        return Ok(None);
    };
    for change in changes.rows(pair)? {
        let change = change?;
        let Some(value) = change.after.as_ref().map(|after| &after.values[own]) else { continue };
        let before = change.before.as_ref().map(|before| &before.values[old]);
        if before.is_none_or(|before| !before.is_same(value)) && counts(value, before.is_none()) {
            return Ok(Some(change));
        }
    }
    Ok(None)
}

/// Stops where `version` has changed a table or a column that the other side has dropped.
pub(super) fn check<'a>(
    plan: &TablePlan,
    version: usize,
    changes: impl Fn() -> Result<&'a Comparison>,
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    let (Some(base), Some(table), Some(pair)) =
        (&plan.versions[BASE], &plan.versions[version], plan.pair(version))
    else {
        return Ok(());
    };
    let (dropper, writer) = sides_of(version);
    if !plan.kept() {
        let what =
            format!("The {dropper} dropped or replaced the table, and the {writer} changed it");
        let conflict = schema_conflict(&plan.name, &what, plan.definitions());
        let unreadable =
            table.content() == Some(&Content::Unreadable) && changes()?.may_differ(pair);
        match changes()?.rows(pair)?.next().transpose()? {
            Some(change) => handler.stop(about_row(conflict, plan, version, &change)),
            None if unreadable || table.name != base.name || table.names != base.names => {
                handler.stop(conflict)
            }
            None if table.references == base.references && !is_same_sql(&table.sql, &base.sql) => {
                handler.stop(conflict)
            }
            None => {}
        }
        return Ok(());
    }
    for column in plan.columns.iter().filter(|column| !column.kept && !column.generated) {
        let Some(own) = plan.column(column, version).filter(|_| column.base.is_some()) else {
            continue;
        };
        let default = own.default_value()?;
        let counts = |value: &Value, is_new: bool| {
            !is_new || (*value != Value::Null && !value.is_same(&default))
        };
        if let Some(change) = first_write(plan, column, version, changes()?, counts)? {
            let definitions = plan.column_definitions(column);
            let what = format!("The {dropper} dropped the column, and the {writer} wrote to it");
            let conflict = schema_conflict(&plan.name, &what, definitions).in_column(&column.name);
            handler.stop(about_row(conflict, plan, version, &change));
        }
    }
    Ok(())
}
