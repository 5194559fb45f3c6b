//! Many runs of a plain `INSERT` as a few with several rows each, which takes half the time.

use anabranch_store::Result;
use rusqlite::types::Assign;
use rusqlite::{Connection, ToSql, ffi};

use crate::sql::compiler::{Action, Plan, Rounding, TableAccess};
use crate::sql::syntax::{Command, tokens};
use crate::sql::value::{Params, Rows, Value};

const VALUES_PER_STATEMENT: usize = 256;

/// A statement that ends in `VALUES (?, ...)`.
pub(super) struct MultiRowInsert<'a> {
    /// The text before that row.
    head: &'a str,
    table: &'a str,
    schema: &'static str,
    width: usize,
    /// How many go into one statement.
    rows: usize,
    rounding: Option<&'a Rounding>,
}

impl<'a> MultiRowInsert<'a> {
    /// `None` if there are too few runs to gain by it, or if the statement does more than add rows to
    /// one table, as with a trigger.
    pub fn of(plan: &'a Plan, runs: usize) -> Option<Self> {
        let width = plan.parameter_count;
        let rows = VALUES_PER_STATEMENT.checked_div(width).filter(|it| (2..runs).contains(it))?;
        let TableAccess { table, is_temporary, .. } =
            plan.accesses.iter().find(|it| it.action == Action::Insert)?;
        let is_harmless = |it: &TableAccess| {
            !it.is_nested
                && it.action == if it.table == *table { Action::Insert } else { Action::Read }
        };
        if !plan.is_cacheable
            || !plan.accesses.iter().all(is_harmless)
            || *plan.command() != Command::InsertParameters
        {
            return None;
        }
        let sql = plan.sql.as_str();
        let row = tokens(sql).filter(|token| token.is("(")).last()?;
        let schema = if *is_temporary { "temp" } else { "main" };
        Some(Self {
            head: &sql[..row.start],
            table,
            schema,
            width,
            rows,
            rounding: plan.rounding.as_ref(),
        })
    }

    /// SQLite counts the foreign keys that a whole statement breaks and mends. So rows must not be
    /// able to mend any: by being a parent, or by replacing an earlier row.
    fn could_change_the_outcome(&self, db: &Connection) -> Result<bool> {
        let schema = self.schema;
        let select = format!(
            "SELECT 1 FROM {schema}.sqlite_schema s WHERE type = 'table' AND (
                (name = ?1 COLLATE NOCASE AND instr(lower(sql), 'conflict'))
                OR (instr(lower(sql), 'references') AND EXISTS (
                    SELECT 1 FROM pragma_foreign_key_list(s.name, '{schema}')
                    WHERE \"table\" = ?1 COLLATE NOCASE)))"
        );
        Ok(db.prepare_cached(&select)?.exists([self.table])?)
    }

    /// Gives the runs that are left. The last always is, so that `changes()` tells of it alone.
    pub fn run<'r>(
        &self,
        db: &Connection,
        mut runs: &'r [Params],
        result: &mut Rows,
    ) -> Result<&'r [Params]> {
        if self.could_change_the_outcome(db)? {
            return Ok(runs);
        }
        let row = format!("({})", vec!["?"; self.width].join(","));
        let sql = [self.head, &vec![row; self.rows].join(",")].concat();
        let sql = self.rounding.map(|it| it.rewrite(&sql)).unwrap_or(sql);
        let mut statement = db.prepare_cached(&sql)?;
        let fits = |params: &Params| params.positional().is_some_and(|it| it.len() == self.width);
        while let Some((group, rest)) = runs.split_at_checked(self.rows)
            && !rest.is_empty()
            && group.iter().all(fits)
        {
            for (value, at) in group.iter().filter_map(Params::positional).flatten().zip(1..) {
                statement.raw_bind_parameter(at, Uncopied(value))?;
            }
            *result.changed.get_or_insert(0) += statement.raw_execute()? as u64;
            runs = rest;
        }
        Ok(runs)
    }
}

/// Only for a cached statement that is dropped before the value, which clears its parameters.
struct Uncopied<'a>(&'a Value);

#[allow(unsafe_code)]
impl ToSql for Uncopied<'_> {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        match self.0 {
            // SAFETY: the text outlives its binding, as above.
            Value::Text(text) => unsafe { target.assign_text(text, ffi::SQLITE_STATIC()) },
            other => other.to_sql(target),
        }
    }
}
