//! Which column becomes which, if the copy that a statement makes turns out to be a rebuild.

use anabranch_store::Result;
use rusqlite::Connection;

use crate::sql::catalog::introspection::{column_names, lower, pragma};
use crate::sql::syntax::{CopiedValue, TableCopy};

/// All names are in lower case.
pub(crate) struct CopiedTable {
    pub from: String,
    pub into: String,
    /// Each column of `into`, with its name in `from` unless it is new. It counts as renamed only if
    /// neither table has both names.
    pub columns: Vec<(String, Option<String>)>,
}

impl CopiedTable {
    pub(super) fn of(db: &Connection, sql: &str) -> Result<Option<Self>> {
        let copy = TableCopy::read(sql).filter(|it| it.from != it.into);
        let Some(TableCopy { from, into, columns, values }) = copy else { return Ok(None) };
        let (before, after) = (column_names(db, &from)?, column_names(db, &into)?);
        // Unlike `table_xinfo`, it leaves out the generated ones, as an insert does.
        let stored =
            || pragma(db, "main.table_info", &into, |row| Ok(lower(row, 1)?.unwrap_or_default()));
        let sources = values.into_iter().flat_map(|value| match value {
            CopiedValue::AllColumns => before.iter().cloned().map(Some).collect(),
            CopiedValue::Column(name) => vec![Some(name)],
            CopiedValue::Other => vec![None],
        });
        let pairs = sources.zip(columns.map_or_else(stored, Ok)?);
        let pairs: Vec<_> = pairs.filter_map(|(old, new)| Some((old?, new))).collect();
        let old_name = |new: &String| {
            if before.contains(new) {
                return Some(new.clone());
            }
            let (old, _) = pairs.iter().find(|pair| pair.1 == *new)?;
            // One that is split in two becomes neither.
            let is_whole = pairs.iter().filter(|pair| pair.0 == *old).count() == 1;
            (is_whole && before.contains(old) && !after.contains(old)).then(|| old.clone())
        };
        let columns = after.iter().map(|new| (new.clone(), old_name(new))).collect();
        Ok(Some(Self { from, into, columns }))
    }
}
