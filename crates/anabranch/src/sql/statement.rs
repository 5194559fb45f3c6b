//! Running one planned statement, with the catalog and the generated ids kept in step.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result, Volume, interrupt};

use super::catalog::{column_names, table_names};
use super::dialect::is_rebuilding;
use super::ids::{Draw, SpareIds, set_last_rowid};
use super::ledger::Ledger;
use super::lexer::{Word, words};
use super::plan::{Plan, UserConnection};
use super::verb::Verb;
use super::{Params, Rows};
use crate::rights::{Object, Rights};

/// A rerun has a block reserved for it, so only a statement that grows each time needs several.
const MAX_RUNS: usize = 8;

pub(super) struct Statement<'a> {
    pub plan: &'a Plan,
    pub runs: &'a [Params],
    pub connection: &'a UserConnection,
    pub volume: &'a Volume,
    pub spare_ids: &'a SpareIds,
    pub ledger: &'a mut Ledger,
    pub rights: &'a Rights,
}

/// What becomes of a statement's writes. `OR FAIL` keeps them with an error.
enum Outcome {
    Keep(Result<Rows>),
    Undo(Result<Rows>),
}

impl<'a> Statement<'a> {
    pub fn run(mut self) -> Result<Rows> {
        self.connection.pager().schema_touched |= self.plan.configures_search;
        match self.plan.verb {
            Verb::Define if self.plan.writes_branch => self.define(),
            verb if verb.controls_transaction() => interrupt::shielded(|| self.control()),
            _ => self.execute(),
        }
    }

    fn control(&mut self) -> Result<Rows> {
        let rows = self.connection.run_plan(self.plan, self.runs)?;
        match (self.plan.verb, &self.plan.savepoint) {
            (Verb::Savepoint, Some(name)) => self.ledger.savepoint(name),
            (Verb::Release, Some(name)) => self.ledger.release(name),
            (Verb::RollbackTo, Some(name)) => self.ledger.roll_back_to(name, self.spare_ids),
            _ => {}
        }
        Ok(rows)
    }

    fn define(&mut self) -> Result<Rows> {
        // Loaded first, so that it cannot fail once the schema has changed.
        self.ledger.catalog(self.volume)?;
        let before = table_names(self.connection)?;
        let (connection, altered) = (self.connection, self.plan.altered.as_deref());
        let columns = || altered.map(|table| column_names(connection, table)).transpose();
        let columns_before = columns()?;
        if let Some((table, columns)) = altered.zip(columns_before.as_ref()) {
            self.refuse_revealing_rename(table, columns)?;
        }
        let rows = self.execute()?;
        let (after, columns_after) =
            interrupt::shielded(|| Ok::<_, Error>((table_names(connection)?, columns()?)))?;
        let catalog = Arc::make_mut(self.ledger.catalog(self.volume)?);
        match (altered, columns_before, columns_after) {
            (Some(table), Some(old), Some(new)) if before == after => {
                catalog.follow_columns(table, &old, &new)
            }
            _ => catalog.follow(&before, &after),
        }
        for table in after.keys().filter(|name| !before.contains_key(*name)) {
            catalog.set_maker(table, self.rights.own_fork());
        }
        Ok(rows)
    }

    /// Grants go by name, so a new name could open a table or a column to a role.
    fn refuse_revealing_rename(&mut self, table: &str, columns: &[String]) -> Result<()> {
        let (all, rights) = (words(&self.plan.sql), self.rights);
        let catalog = self.ledger.catalog(self.volume)?;
        let gains = |old, new| rights.policy.who_gains(old, new);
        let is_column = |it: &Word| columns.contains(&it.name);
        let role = match &all[..] {
            _ if is_rebuilding(self.connection) => None,
            [.., rename, to, new] if rename.is("rename") && to.is("to") => {
                let of = |name, column| Object::column(name, column);
                let mut each = columns.iter().filter(|_| !catalog.has_had(&new.name));
                each.find_map(|column| gains(of(table, column), of(&new.name, column)))
            }
            [.., old, to, new] if to.is("to") && is_column(old) => {
                gains(Object::column(table, &old.name), Object::column(table, &new.name))
            }
            _ => None,
        };
        let Some(role) = role.filter(|_| !rights.is_own_table(catalog.maker(table))) else {
            return Ok(());
        };
        let message = format!(
            "under its new name, role {role:?} could read what it cannot read now; grant it that \
             first, or revoke its right on the new name"
        );
        Err(rights.caller.refuse(rights.caller.event("schema").about(table), message))
    }

    /// Uses a savepoint where we may have to undo what SQLite has finished: ids can turn out to
    /// be another branch's, and a `RETURNING` row can be unreadable.
    fn execute(&mut self) -> Result<Rows> {
        let Self { plan, connection, spare_ids, .. } = *self;
        let returning = plan.writes && plan.verb.changes_rows() && plan.returns_rows;
        if plan.id_tables.is_empty() && !returning {
            return connection.run_plan(plan, self.runs);
        }
        let outermost = connection.is_autocommit();
        connection.run("SAVEPOINT anabranch_statement")?;
        let mut draws = Vec::new();
        let (keep, result) = match self.run_with_ids(&mut draws) {
            Ok(Outcome::Keep(result)) => (true, result),
            Ok(Outcome::Undo(result)) => (false, result),
            Err(error) => (false, Err(error)),
        };
        for draw in &draws {
            if keep {
                spare_ids.settle(draw, |counter, ids| self.ledger.note_used(counter, ids));
            } else {
                spare_ids.cancel(draw);
            }
        }
        self.end_savepoint(keep, outermost).and(result)
    }

    fn end_savepoint(&self, keep: bool, outermost: bool) -> Result<()> {
        let connection = self.connection;
        let release = || connection.run("RELEASE anabranch_statement");
        let ended = match (keep, outermost) {
            _ if connection.is_autocommit() => return Ok(()),
            // As the outermost savepoint it commits, which a deferred foreign key can refuse.
            (true, _) => release(),
            (false, true) => connection.run("ROLLBACK"),
            (false, false) => self.undo().and_then(|()| release()),
        };
        if ended.is_err() && !connection.is_autocommit() {
            connection.run("ROLLBACK")?;
        }
        ended
    }

    fn undo(&self) -> Result<()> {
        self.connection.run("ROLLBACK TO anabranch_statement")
    }

    /// Runs the statement, again if it turns out to have used another branch's ids.
    fn run_with_ids(&mut self, draws: &mut Vec<Draw<'a>>) -> Result<Outcome> {
        let Self { plan, connection, spare_ids, .. } = *self;
        for table in &plan.id_tables {
            let counter = self.ledger.catalog(self.volume)?.counter_name(&table.name);
            draws.push(spare_ids.draw(connection, table, counter)?);
        }
        let last_rowid = connection.last_insert_rowid();
        for _ in 0..MAX_RUNS {
            draws.iter().try_for_each(|draw| draw.aim(connection))?;
            let changes_before = connection.total_changes();
            let result = connection.run_plan(plan, self.runs);
            let changes = connection.total_changes() - changes_before;
            let lost =
                |error: &Error| error.kind() != ErrorKind::Constraint || connection.is_autocommit();
            // A statement that changed no row must not leave a moved sequence behind as a commit.
            if result.as_ref().is_err_and(lost) || (changes == 0 && plan.verb.changes_rows()) {
                return Ok(Outcome::Undo(result.map_err(|error| explain_exhaustion(error, draws))));
            }
            let mut won = true;
            for draw in draws.iter_mut() {
                won &= spare_ids.claim(connection, draw, changes)?;
            }
            if won {
                return Ok(Outcome::Keep(result));
            }
            self.undo()?;
            set_last_rowid(connection, last_rowid);
        }
        Err(Error::busy("other branches kept taking the same ids; retry"))
    }
}

/// SQLite reports the end of a table's ids as a full disk.
fn explain_exhaustion(error: Error, draws: &[Draw<'_>]) -> Error {
    match draws.iter().find(|draw| draw.is_exhausted()) {
        Some(draw) if error.message() == "database or disk is full" => Error::limit(format!(
            "table {:?} has used the largest id, so no more can be generated",
            draw.table.name
        )),
        _ => error,
    }
}
