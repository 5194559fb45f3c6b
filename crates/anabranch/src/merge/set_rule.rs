//! Setting a column's merge rule. It is a commit, so rules fork and merge with the schema.

use anabranch_store::{CommitInfo, Draft, Error, Head, Result, Update};

use crate::context::Context;
use crate::diff::schema::Affinity;
use crate::sql::MergeRule;

pub(crate) fn set_rule(
    context: &Context,
    branch: &str,
    table: &str,
    column: &str,
    rule: Option<MergeRule>,
    info: CommitInfo,
) -> Result<()> {
    let taken = context.store.lock_head(branch, Head::Main, context.lock_timeout);
    let _lock = context.caller.hold(branch, taken)?;
    let view = context.store.branch(branch)?;
    let volume = view.main()?.volume;
    let schema = context.readers.open(&volume)?.schema.clone();
    let found = schema
        .table(table)
        .ok_or_else(|| Error::not_found(format!("there is no table {table:?}")))?;
    let index = found
        .column(column)
        .ok_or_else(|| Error::not_found(format!("table {table:?} has no column {column:?}")))?;
    let own = &found.columns[index];
    let refusal = match rule {
        _ if own.rule == rule => return Ok(()),
        Some(_) if found.key.is_empty() => {
            Some("the table has no primary key, so its rows merge whole")
        }
        Some(_) if found.key.iter().any(|key| key.0 == index) => {
            Some("it is part of the primary key")
        }
        Some(_) if own.generated => Some("it is generated"),
        Some(MergeRule::Sum) if own.affinity() == Affinity::Text => {
            Some("it is declared as text, and sum needs numbers")
        }
        _ => None,
    };
    if let Some(why) = refusal {
        return Err(Error::invalid(format!("{table}.{column} cannot have that merge rule: {why}")));
    }
    let mut catalog = schema.catalog.clone();
    catalog.set_rule(&table.to_ascii_lowercase(), &column.to_ascii_lowercase(), rule);
    let (mut draft, mut update) = (Draft::new(volume), Update::new(&view));
    draft.set_schema_notes(catalog.to_notes());
    update.commit(draft, info, None)?;
    update.record(context.caller.event("write").about(table));
    update.publish()
}
