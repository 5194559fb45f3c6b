//! A diff as one transaction of SQL, which fails whole if a row no longer has its old values.
//! It is how a trial on a copy goes back to the database that it was copied from.

mod postgres;
mod sequences;
mod sqlite;
mod statements;
mod unique_swaps;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::sequences::{SEQUENCE_OF_COLUMN, SequenceAdvance};
use super::comparison::Comparison;
use super::difference::Diff;
use super::schema_changes::{SchemaChange, SchemaOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

struct Patch<'a> {
    diff: &'a Diff,
    comparison: &'a Comparison,
    write: &'a mut dyn FnMut(&str) -> Result<()>,
}

impl SchemaChange {
    fn is_of_table(&self) -> bool {
        matches!(self.kind.as_str(), "table" | "column")
    }
}

impl Diff {
    /// Hands the patch to `write` piece by piece. For PostgreSQL it carries rows only.
    pub fn write_patch(
        &self,
        dialect: Dialect,
        mut write: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (comparison, pairs) = self.compare_whole()?;
        let mut changes = self.schema_changes(&comparison, &pairs)?;
        changes.retain(|change| change.kind != "rule");
        let is_refused = |change: &&SchemaChange| {
            dialect == Dialect::Postgres || (change.op == SchemaOp::Alter && change.is_of_table())
        };
        if let Some(SchemaChange { op, kind, name, .. }) = changes.iter().find(is_refused) {
            return Err(Error::invalid(format!(
                "the patch cannot {} the {kind} {name:?}; make that change in both databases first, or leave its table out",
                op.as_str()
            )));
        }
        let mut patch = Patch { diff: self, comparison: &comparison, write: &mut write };
        match dialect {
            Dialect::Sqlite => patch.sqlite(&pairs, &changes),
            Dialect::Postgres => patch.postgres(pairs),
        }
    }
}
