//! Limits for SQL that a model wrote.

use std::time::Duration;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::deferred_table::{DEFERRED_TABLE, is_deferred_table};
use crate::sql::compiler::{Footprint, Plan};
use crate::sql::syntax::{Command, StatementKind};
use crate::sql::value::{Rows, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    /// `INSERT`, `UPDATE` and `DELETE`.
    Rows,
    /// Those, and `CREATE`, `ALTER` and `DROP`.
    Schema,
    /// Whatever a dialect has made of a statement that it has judged itself.
    #[doc(hidden)]
    Translated,
}

/// A confined statement cannot fork, merge, discard, grant or defer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub access: Access,
    /// Whether it may read `agent.*` and `system.*` beside the user's tables.
    pub reads_built_in: bool,
    /// Reading stops at the first row that goes beyond this or `max_bytes`, and includes it.
    pub max_rows: usize,
    pub max_bytes: usize,
    /// A statement that changes more rows is undone.
    pub max_changes: u64,
    pub timeout: Duration,
}

impl Confinement {
    pub(in crate::sql) fn refusal(&self, plan: &Plan) -> Option<&'static str> {
        let Footprint { reads, writes } = &*plan.footprint;
        let takes_its_name = plan.kind == StatementKind::Define
            && matches!(plan.command(), Command::RenameTable { new } if is_deferred_table(new));
        let is_hidden = !self.reads_built_in && reads.contains_key(DEFERRED_TABLE);
        match (self.access, plan.kind) {
            _ if writes.contains(DEFERRED_TABLE) || takes_its_name || is_hidden => {
                Some("the table of deferred effects cannot be used here")
            }
            (Access::Read, _) => {
                plan.writes.then_some("only a query can run here, and this statement writes")
            }
            (_, StatementKind::Insert | StatementKind::Modify)
            | (Access::Schema, StatementKind::Define)
            | (Access::Translated, _) => None,
            (Access::Rows, _) => Some("only INSERT, UPDATE and DELETE can run here"),
            (Access::Schema, _) => {
                Some("only INSERT, UPDATE, DELETE, CREATE, ALTER and DROP can run here")
            }
        }
    }

    #[doc(hidden)]
    pub fn require_few_changes(&self, result: &Rows) -> Result<()> {
        match result.changed {
            Some(count) if count > self.max_changes => Err(Error::limit(format!(
                "the statement would change {count} rows, and the limit is {}",
                self.max_changes
            ))),
            _ => Ok(()),
        }
    }

    /// `bytes` counts the rows before the last, and is brought up to date.
    #[doc(hidden)]
    pub fn is_passed_by(&self, result: &Rows, bytes: &mut usize) -> bool {
        let size = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::Blob(blob) => blob.len(),
            _ => 1,
        };
        *bytes += result.rows.last().into_iter().flatten().map(size).sum::<usize>();
        result.rows.len() > self.max_rows || *bytes > self.max_bytes
    }
}
