//! Calls that run many statements: a script, or one statement for many rows.

use anabranch_store::budget::{self, Held};
use anabranch_store::{Error, ErrorKind, Result, interrupt};

use super::{Mode, Session};
use crate::sql::syntax::{StatementKind, Summary, calls_branch_function, split};
use crate::sql::value::{Params, ROW_OVERHEAD_BYTES, Rows, Value};

/// Rows are taken this many at a time, since a run may have to be repeated.
const ROWS_PER_RUN: usize = 2048;
const BYTES_PER_RUN: usize = 4 << 20;

/// Frees each old row as its successor is made, which an allocator does much faster than in bulk.
/// False if `rows` has ended.
fn refill(runs: &mut Vec<Params>, rows: &mut impl Iterator<Item = Result<Params>>) -> Result<bool> {
    let (mut count, mut bytes) = (0, 0);
    let has_more = loop {
        let Some(row) = rows.next().transpose()? else { break false };
        bytes += row.bytes();
        match runs.get_mut(count) {
            Some(old) => *old = row,
            None => runs.push(row),
        }
        count += 1;
        if count == ROWS_PER_RUN || bytes >= BYTES_PER_RUN {
            break true;
        }
    };
    runs.truncate(count);
    Ok(has_more)
}

/// Whether the script's own transaction must be committed before the statement.
fn must_run_alone(sql: &str, kind: StatementKind) -> bool {
    match kind {
        StatementKind::Begin | StatementKind::Administration => true,
        StatementKind::Pragma => {
            Summary::of(sql).ok().and_then(|it| it.pragma()?.sets_foreign_keys()).is_some()
        }
        StatementKind::Query | StatementKind::Explain => calls_branch_function(sql),
        _ => false,
    }
}

impl Session {
    /// Runs `sql` for every row or for none.
    pub fn execute_many(
        &mut self,
        sql: &str,
        mut rows: impl Iterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        if !StatementKind::of(sql).changes_rows() {
            return Err(Error::new(
                ErrorKind::Sql,
                "only INSERT, UPDATE and DELETE can run for many rows",
            ));
        }
        self.all_or_nothing(|session| {
            let mut total = Rows { changed: Some(0), ..Rows::default() };
            let (mut runs, mut returned, mut returned_bytes) = (Vec::new(), Held::default(), 0);
            loop {
                let has_more = refill(&mut runs, &mut rows)?;
                let Rows { columns, rows, changed, last_rowid, .. } =
                    session.execute_each(sql, &runs)?;
                total.columns = columns;
                returned_bytes += rows.iter().flatten().map(Value::bytes).sum::<usize>();
                total.rows.extend(rows);
                let bytes = 2 * (returned_bytes + total.rows.len() * ROW_OVERHEAD_BYTES);
                budget::request(session.engine.budget, || returned.grow_to(bytes))?;
                total.changed = total.changed.map(|sum| sum + changed.unwrap_or(0));
                total.last_rowid = last_rowid.or(total.last_rowid);
                if !has_more {
                    return Ok(total);
                }
                interrupt::check()?;
            }
        })
    }

    /// [`Self::execute_many`], for an `INSERT` of rows that the caller keeps.
    pub fn insert_all(&mut self, sql: &str, rows: &[Params]) -> Result<Rows> {
        self.all_or_nothing(|session| session.execute_each(sql, rows))
    }

    fn all_or_nothing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let nested = self.in_transaction() || self.mode == Mode::Managed;
        if nested {
            self.execute("SAVEPOINT anabranch_call", &().into())?;
        } else {
            // Deferred, because rows for a temporary table need no write access.
            self.execute("BEGIN", &().into())?;
        }
        let mut result = work(self);
        if nested && self.in_transaction() {
            let ended = interrupt::shielded(|| {
                if result.is_err() {
                    self.execute("ROLLBACK TO anabranch_call", &().into())?;
                }
                self.execute("RELEASE anabranch_call", &().into())
            });
            // Otherwise some of the rows could still be committed.
            ended.inspect_err(|_| self.rollback())?;
        } else if !nested {
            if self.mode != Mode::Implicit {
                result = result.and_then(|value| self.commit().map(|()| value));
            }
            if result.is_err() {
                self.rollback();
            }
        }
        result
    }

    /// Runs a script, handing each statement's result to `report`, if there is one.
    ///
    /// Inside a transaction it simply joins in. Otherwise it is one transaction of its own, which
    /// ends early only where the script says so: at its own `BEGIN` or `COMMIT`, or to change
    /// `foreign_keys`, which SQLite would silently ignore inside one.
    pub fn execute_script(
        &mut self,
        script: &str,
        mut report: Option<&mut dyn FnMut(Rows) -> Result<()>>,
    ) -> Result<()> {
        let mode = self.mode;
        self.hides_results = report.is_none();
        let joins = self.in_transaction() || mode == Mode::Managed;
        let mut ours = !joins;
        if !joins {
            self.mode = Mode::Script;
        }
        let mut result = split(script).try_for_each(|statement| {
            let (sql, kind) = (statement.text, StatementKind::of(statement.text));
            let mut run = || {
                interrupt::check()?;
                if ours && must_run_alone(sql, kind) {
                    self.commit()?;
                }
                let rows = self.execute(sql, &().into())?;
                report.as_mut().map_or(Ok(()), |report| report(rows))
            };
            run().map_err(|error| {
                let line = 1 + script[..statement.start].matches('\n').count();
                error.context(format_args!("line {line}"))
            })?;
            ours = (ours && kind != StatementKind::Begin) || (!joins && kind == StatementKind::End);
            Ok(())
        });
        if result.is_ok() && ours {
            result = self.commit();
        } else if result.is_ok() && mode == Mode::Single {
            result = Err(Error::new(
                ErrorKind::Sql,
                "the script ended before its COMMIT, so that transaction was rolled back",
            ));
        }
        if result.is_err() && !joins {
            self.rollback();
        }
        (self.mode, self.hides_results) = (mode, false);
        result
    }
}
