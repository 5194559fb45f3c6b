//! Which column becomes which, if the copy that a statement makes turns out to be a rebuild.

use anabranch_store::Result;
use rusqlite::Connection;

use crate::sql::catalog::introspection::{column_names, lower, pragma};
use crate::sql::syntax::{CopiedValue, TableCopy};

const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

/// All names are in lower case.
pub(crate) struct CopiedTable {
    pub from: String,
    pub into: String,
    /// Each column of `into`, with its name in `from` unless it is new. It counts as renamed only if
    /// neither table has both names.
    pub columns: Vec<(String, Option<String>)>,
    /// The new ones whose names `from` has too. The copy takes nothing from their namesakes.
    pub replaced: Vec<String>,
}

impl CopiedTable {
    pub(super) fn of(db: &Connection, sql: &str) -> Result<Option<Self>> {
        let copy = TableCopy::read(sql).filter(|it| it.from != it.into);
        let Some(TableCopy { from, into, columns, values }) = copy else { return Ok(None) };
        let (before, after) = (column_names(db, &from)?, column_names(db, &into)?);
        // Unlike `table_xinfo`, it leaves out the generated ones, as an insert does.
        let stored =
            pragma(db, "main.table_info", &into, |row| Ok(lower(row, 1)?.unwrap_or_default()))?;
        let sources = values.into_iter().flat_map(|value| match value {
            CopiedValue::AllColumns => before.iter().cloned().map(CopiedValue::Column).collect(),
            value => vec![value],
        });
        let filled: Vec<_> = sources.zip(columns.unwrap_or_else(|| stored.clone())).collect();
        let keeps_values = |name: &String| {
            filled.iter().filter(|it| it.1 == *name).any(|(value, _)| match value {
                CopiedValue::Column(old) => old == name || ROWID_NAMES.contains(&old.as_str()),
                CopiedValue::Constant => false,
                _ => true,
            })
        };
        let replaced: Vec<_> =
            stored.into_iter().filter(|it| before.contains(it) && !keeps_values(it)).collect();
        let pair = |(value, new)| match value {
            CopiedValue::Column(old) => Some((old, new)),
            _ => None,
        };
        let pairs: Vec<_> = filled.into_iter().filter_map(pair).collect();
        let old_name = |new: &String| {
            if before.contains(new) {
                return (!replaced.contains(new)).then(|| new.clone());
            }
            let (old, _) = pairs.iter().find(|pair| pair.1 == *new)?;
            // One that is split in two becomes neither.
            let is_whole = pairs.iter().filter(|pair| pair.0 == *old).count() == 1;
            (is_whole && before.contains(old) && !after.contains(old)).then(|| old.clone())
        };
        let columns = after.iter().map(|new| (new.clone(), old_name(new))).collect();
        Ok(Some(Self { from, into, columns, replaced }))
    }
}
