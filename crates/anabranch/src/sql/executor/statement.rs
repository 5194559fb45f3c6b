//! Running one planned statement, with the catalog and the generated ids kept in step.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result, Volume, interrupt};

use super::execution::Execution;
use super::transaction_metadata::TransactionMetadata;
use crate::rights::Rights;
use crate::sql::catalog::Counter;
use crate::sql::catalog::introspection::{TableNames, column_names, table_names};
use crate::sql::compiler::Action;
use crate::sql::ids::{IdAllocator, Reservation, restore_changes, set_last_rowid};
use crate::sql::inputs::GeneratedIds;
use crate::sql::permissions::permit_rename;
use crate::sql::syntax::{StatementKind, mentions};
use crate::sql::value::Rows;

/// A rerun has a block reserved for it, so only a statement that grows each time needs several.
const MAX_RUNS: usize = 8;

pub(crate) struct StatementRunner<'a> {
    pub execution: Execution<'a>,
    pub volume: &'a Volume,
    pub id_allocator: &'a IdAllocator,
    pub metadata: &'a mut TransactionMetadata,
    pub rights: &'a Rights,
    /// The ids to generate again, where the tables allow. Afterwards, those that were generated.
    /// `None` in a replay, which claims none.
    pub ids: Option<&'a mut Vec<GeneratedIds>>,
    /// The branch that it writes, and whether in a private fork of that. `None` in a replay.
    pub branch: Option<(&'a str, bool)>,
}

/// What becomes of a statement's writes. `OR FAIL` keeps them with an error.
enum Outcome {
    Keep(Result<Rows>),
    Undo(Result<Rows>),
}

impl<'a> StatementRunner<'a> {
    pub fn run(mut self) -> Result<Rows> {
        let Execution { connection, plan, .. } = self.execution;
        connection.pager().schema_touched |= plan.configures_search;
        if let Some(copy) = &plan.copied {
            let (catalog, rebuilds) = self.metadata.catalog_and_rebuilds(self.volume)?;
            rebuilds.note_copy(copy, catalog);
        }
        match plan.kind {
            StatementKind::Define if plan.writes_branch => self.define(),
            kind if kind.controls_transaction() => interrupt::shielded(|| self.control()),
            _ => self.execute(),
        }
    }

    fn control(&mut self) -> Result<Rows> {
        let (plan, rows) = (self.execution.plan, self.execution.run(None)?);
        match (plan.kind, &plan.savepoint) {
            (StatementKind::Savepoint, Some(name)) => self.metadata.savepoint(name),
            (StatementKind::Release, Some(name)) => self.metadata.release(name),
            (StatementKind::RollbackTo, Some(name)) => {
                self.metadata.roll_back_to(name, self.id_allocator)
            }
            _ => {}
        }
        Ok(rows)
    }

    fn define(&mut self) -> Result<Rows> {
        // Loaded first, so that it cannot fail once the schema has changed.
        self.metadata.catalog(self.volume)?;
        let Execution { connection, plan, .. } = self.execution;
        let (before, altered) = (table_names(connection)?, plan.altered.as_deref());
        let columns = || altered.map(|table| column_names(connection, table)).transpose();
        let columns_before = columns()?;
        if let Some((table, columns)) = altered.zip(columns_before.as_ref())
            && !connection.is_rebuilding()
        {
            let catalog = self.metadata.catalog(self.volume)?;
            permit_rename(plan.command(), table, columns, catalog, self.rights)?;
        }
        let new_counter = self.counter_for_new_table(&before)?;
        let dropped_columns = plan.dropped.as_ref().map(|table| column_names(connection, table));
        let leaving = dropped_columns.transpose()?.or(columns_before.clone()).unwrap_or_default();
        let rows = match plan.dropped.as_ref().filter(|_| plan.drops_parent) {
            Some(table) => {
                self.metadata.rebuilds.note_dropped_parent(connection, table)?;
                connection.without_keys(|| self.execute())?
            }
            None => self.execute()?,
        };
        let (after, columns_after) =
            interrupt::shielded(|| Ok::<_, Error>((table_names(connection)?, columns()?)))?;
        let (catalog, rebuilds) = self.metadata.catalog_and_rebuilds(self.volume)?;
        let catalog = Arc::make_mut(catalog);
        match (altered, columns_before, columns_after) {
            (Some(table), Some(old), Some(new)) if before == after => {
                catalog.follow_columns(table, &old, &new)
            }
            _ => catalog.follow(&before, &after),
        }
        for table in before.keys().filter(|name| !after.contains_key(*name)) {
            catalog.vacancies.leave(table, &leaving);
        }
        for table in after.keys().filter(|name| !before.contains_key(*name)) {
            let columns = interrupt::shielded(|| column_names(connection, table))?;
            catalog.vacancies.arrive(table, &columns);
            catalog.set_maker(table, self.rights.own_fork());
        }
        if let Some((table, counter)) = new_counter.filter(|it| after.contains_key(&it.0)) {
            catalog.set_counter(&table, counter);
        }
        rebuilds.follow(catalog);
        Ok(rows)
    }

    /// The table with generated ids that the statement is about to create, if any, with its counter.
    fn counter_for_new_table(&mut self, tables: &TableNames) -> Result<Option<(String, Counter)>> {
        let plan = self.execution.plan;
        let says = |word| mentions(plan.sql.as_str(), &[word]);
        let created = plan.accesses.iter().find_map(|it| match it.action {
            _ if it.is_temporary || it.table.starts_with("sqlite_") => None,
            Action::Create if says("autoincrement") => Some(it.table.clone()),
            // A vector table takes its ids from this shadow table.
            Action::CreateVirtual if says("vec0") => Some(format!("{}_rowids", it.table)),
            _ => None,
        });
        let Some(table) = created.filter(|it| !tables.contains_key(it)) else { return Ok(None) };
        let Some(usual) = self.metadata.catalog(self.volume)?.next_counter(&table) else {
            return Ok(None);
        };
        let counters = self.id_allocator.counters();
        let counter = match self.branch {
            Some((branch, is_private)) => counters.choose(usual, branch, is_private)?,
            None => counters.current(usual)?,
        };
        Ok(Some((table, counter)))
    }

    /// Uses a savepoint where we may have to undo what SQLite has finished: ids can turn out to
    /// be another branch's, and a `RETURNING` row can be unreadable.
    fn execute(&mut self) -> Result<Rows> {
        let Self { execution: Execution { plan, connection, .. }, id_allocator, .. } = *self;
        let returning = plan.writes && plan.kind.changes_rows() && plan.returns_rows;
        if self.ids.is_none() || (plan.id_tables.is_empty() && !returning) {
            return self.execution.run(None);
        }
        let outermost = connection.is_autocommit();
        connection.run("SAVEPOINT anabranch_statement")?;
        let mut reservations = Vec::new();
        let (keep, result) = match self.run_with_ids(&mut reservations) {
            Ok(Outcome::Keep(result)) => (true, result),
            Ok(Outcome::Undo(result)) => (false, result),
            Err(error) => (false, Err(error)),
        };
        if let Some(ids) = &mut self.ids {
            **ids =
                reservations.iter().filter(|_| keep).filter_map(Reservation::generated).collect();
        }
        // A replay needs a recorded statement's ids even if it is rolled back, so nobody else gets them.
        let may_give_back = self.execution.observer.is_none();
        for reservation in &reservations {
            if keep {
                id_allocator.settle(reservation, |counter, ids| {
                    if may_give_back {
                        self.metadata.note_used(counter, ids)
                    }
                });
            } else {
                id_allocator.cancel(reservation);
            }
        }
        self.end_savepoint(keep, outermost).and(result)
    }

    fn end_savepoint(&self, keep: bool, outermost: bool) -> Result<()> {
        let connection = self.execution.connection;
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
        self.execution.connection.run("ROLLBACK TO anabranch_statement")
    }

    /// Runs the statement, again if it turns out to have used another branch's ids.
    fn run_with_ids(&mut self, reservations: &mut Vec<Reservation<'a>>) -> Result<Outcome> {
        let Self { execution: Execution { plan, connection, .. }, id_allocator, .. } = *self;
        for table in &plan.id_tables {
            let counter = self.metadata.catalog(self.volume)?.counter_name(&table.name);
            let mut earlier = self.ids.iter().flat_map(|ids| ids.iter());
            let again = earlier.find(|ids| ids.table.eq_ignore_ascii_case(&table.name));
            let again = again
                .map(|ids| Reservation::again(connection, table, &counter, ids))
                .transpose()?;
            reservations.push(
                again
                    .flatten()
                    .map_or_else(|| id_allocator.reserve(connection, table, counter), Ok)?,
            );
        }
        let (last_rowid, last_changes) = (connection.last_insert_rowid(), connection.changes());
        for _ in 0..MAX_RUNS {
            reservations.iter().try_for_each(|reservation| reservation.apply(connection))?;
            restore_changes(connection, plan.sql.as_str(), last_changes)?;
            let changes_before = connection.total_changes();
            let result = self.execution.run(None);
            let changes = connection.total_changes() - changes_before;
            let lost =
                |error: &Error| error.kind() != ErrorKind::Constraint || connection.is_autocommit();
            // A statement that changed no row must not leave a moved sequence behind as a commit.
            if result.as_ref().is_err_and(lost) || (changes == 0 && plan.kind.changes_rows()) {
                return Ok(Outcome::Undo(
                    result.map_err(|error| explain_exhaustion(error, reservations)),
                ));
            }
            let mut won = true;
            for reservation in reservations.iter_mut() {
                won &= id_allocator.claim(connection, reservation, changes)?;
            }
            if won {
                return Ok(Outcome::Keep(result));
            }
            self.undo()?;
            crate::sql::changes::rewind();
            set_last_rowid(connection, last_rowid);
        }
        Err(Error::busy("other branches kept taking the same ids; retry"))
    }
}

/// SQLite reports the end of a table's ids as a full disk.
fn explain_exhaustion(error: Error, reservations: &[Reservation<'_>]) -> Error {
    match reservations.iter().find(|reservation| reservation.is_exhausted()) {
        Some(reservation) if error.message() == "database or disk is full" => {
            Error::limit(format!(
                "table {:?} has used the largest id, so no more can be generated",
                reservation.table.name
            ))
        }
        _ => error,
    }
}
