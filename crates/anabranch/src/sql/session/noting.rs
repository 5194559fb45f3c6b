//! Running a statement while its changes are noted, and locking the rows that it turns out to need.

use std::cell::RefCell;
use std::sync::Arc;

use anabranch_store::budget::{self, Purpose};
use anabranch_store::{Error, ErrorKind, Result};

use super::Session;
use super::catching_up::head_of;
use super::concurrent::{Isolation, Next, clash};
use super::journal::Entry;
use super::rereading::Reread;
use crate::limits::MAX_VALUE_BYTES;
use crate::rights::Rights;
use crate::sql::changes::{ARE_REPORTED, Changes, RowChange};
use crate::sql::compiler::Plan;
use crate::sql::inputs::{self, GeneratedIds};
use crate::sql::locks::{Claim, Kept, LockMode, Role};
use crate::sql::script::Observer;
use crate::sql::syntax::{mentions, tokens};
use crate::sql::value::{Params, RowSink, Rows, Value};

/// What a dialect asks of its next statement, and then learns of it.
#[derive(Default)]
pub struct Noting {
    /// Whether it asks for locks on rows that it reads.
    pub locks_rows: bool,
    /// Whether it goes on from the statement before, and so should see the same snapshot.
    pub continues: bool,
    pub wants_changes: bool,
    pub finds_repeats: bool,
    pub changes: Vec<RowChange>,
    /// Whether it updated a row that it had already written.
    pub has_repeat: bool,
}

/// The arguments of [`Session::run_once`].
pub(super) struct Once<'a> {
    pub plan: &'a Arc<Plan>,
    pub rights: &'a Rights,
    pub runs: &'a [Params],
    pub observer: Option<&'a RefCell<Observer>>,
    pub ids: &'a mut Vec<GeneratedIds>,
}

/// It is recorded nowhere, since the statement runs again.
fn undone() -> Error {
    Error::busy("the statement was undone")
}

impl Session {
    pub(super) fn run_noting(
        &mut self,
        once: Once<'_>,
        sink: Option<&mut RowSink<'_>>,
    ) -> Result<Rows> {
        let Once { plan, rights, runs, observer, ids } = once;
        let (writes, Noting { wants_changes, finds_repeats, .. }) =
            (plan.kind.changes_rows(), &self.noting);
        let is_asked = writes && (*wants_changes || *finds_repeats);
        if is_asked && *wants_changes && !ARE_REPORTED {
            let message =
                "this statement needs a build with LIBSQLITE3_FLAGS=-DSQLITE_ENABLE_PREUPDATE_HOOK";
            return Err(Error::new(ErrorKind::Sql, message));
        }
        let state = self
            .concurrent
            .as_ref()
            .filter(|_| self.locks_rows() && !plan.kind.controls_transaction());
        let takes_locks = state.is_some() && (writes || self.noting.locks_rows);
        let rereads =
            state.is_some_and(|it| it.isolation == Isolation::Serializable && it.since.is_some());
        if !(is_asked || takes_locks || rereads) {
            return self.run_once(plan, rights, runs, sink, observer, ids);
        }
        let room = match state {
            _ if *wants_changes => MAX_VALUE_BYTES,
            Some(state) => state.journal.room(),
            None => 0,
        };
        let changes = Changes::up_to(room, *finds_repeats);
        let requests = match state.filter(|_| self.noting.locks_rows) {
            Some(state) => {
                let connection = self.connection.as_ref().expect("it is compiled");
                let tables =
                    plan.footprint.reads.keys().map(|it| state.shapes.get(connection, it, false));
                Some(
                    state
                        .locks
                        .requests(tables.collect::<Result<_>>()?, state.journal.room_for_locks()),
                )
            }
            None => None,
        };
        let mut digest = rereads.then(|| Reread::digest_for(plan));
        let mut sink = sink.map(|sink| {
            |row: Vec<Value>| {
                digest.iter_mut().for_each(|it| it.add(&row));
                sink(row)
            }
        });
        let (mut changes, mut requests) = (Some(changes), requests);
        let mut run = || {
            let mut run = || {
                let sink = sink.as_mut().map(|sink| sink as _);
                self.run_once_noting(&mut changes, |it| {
                    it.run_once(plan, rights, runs, sink, observer, ids)
                })
            };
            let Some(empty) = requests.take() else { return run() };
            let (result, noted) = empty.note(run);
            requests = Some(noted);
            result
        };
        let (result, inputs) =
            if rereads { inputs::noting(run) } else { (run(), Default::default()) };
        let changes = changes.unwrap_or_default();
        self.hand_over(&changes)?;
        if !(takes_locks || rereads) || !self.in_transaction() {
            return result;
        }
        let reread = digest.filter(|_| !plan.footprint.is_empty()).map(|mut digest| {
            result.iter().flat_map(|it| &it.rows).for_each(|row| digest.add(row));
            Box::new(Reread::new(plan, runs, inputs, digest, result.is_ok()))
        });
        let mut entry = Entry { reread, ..Entry::default() };
        let is_complete =
            !changes.is_incomplete && requests.as_ref().is_none_or(|it| !it.is_incomplete);
        let (next, result) = match result {
            _ if !takes_locks => (Next::Keep(entry), result),
            Ok(rows) if !is_complete || rows.changed > Some(changes.rows.len() as u64) => {
                return self.keep_under_whole_branch(rows);
            }
            Ok(rows) => {
                let (state, connection) =
                    self.concurrent.as_ref().zip(self.connection.as_ref()).expect("it is open");
                let locked = requests
                    .map(|it| state.locks.claims_of_requests(connection, it, &mut entry.claims));
                let locked = locked.transpose()?.unwrap_or_default();
                let is_kept = self.add_changes(&mut entry, changes.rows)?;
                entry.changes.extend(locked);
                if !is_kept {
                    return self.keep_under_whole_branch(rows);
                }
                match self.lock_rows(plan, entry) {
                    Ok(next @ Next::Keep(_)) => (next, Ok(rows)),
                    Ok(next) => (next, Err(undone())),
                    Err(error) => (Next::Fail, Err(error)),
                }
            }
            Err(error) => match self.after_failure(&error, plan, runs, changes.rows) {
                Ok(Some(next)) => (next, Err(undone())),
                outcome => {
                    self.state().journal.add(entry);
                    (Next::Fail, outcome.and(Err(error)))
                }
            },
        };
        self.state().next = Some(next);
        result
    }

    /// For a statement that is too large for the journal. It need not run again if it was alone.
    fn keep_under_whole_branch(&mut self, rows: Rows) -> Result<Rows> {
        if self.state().locks.try_branch(LockMode::Exclusive) {
            let lock = self.take_turn(None)?;
            let newest = self.head(Some(&lock))?;
            if head_of(&newest) == self.state().journal.base {
                return self.go_on_under(lock, newest).map(|()| rows);
            }
        }
        self.state().next = Some(Next::TakeBranch);
        Err(undone())
    }

    fn run_once_noting(
        &mut self,
        changes: &mut Option<Changes>,
        run: impl FnOnce(&mut Self) -> Result<Rows>,
    ) -> Result<Rows> {
        let scope = changes.take().unwrap_or_default().start(self.parts().0);
        let result = run(self);
        *changes = Some(scope.finish());
        result
    }

    fn hand_over(&mut self, changes: &Changes) -> Result<()> {
        self.noting.has_repeat = changes.has_repeat;
        if self.noting.wants_changes {
            if changes.is_incomplete {
                return Err(Error::limit("a write inside WITH can change at most 256 MiB of rows"));
            }
            budget::require(Purpose::Work, 2 * changes.bytes)?;
            self.noting.changes.clone_from(&changes.rows);
        }
        Ok(())
    }

    /// False if they cannot be kept in the journal.
    fn add_changes(&mut self, entry: &mut Entry, changes: Vec<RowChange>) -> Result<bool> {
        let (state, connection) =
            self.concurrent.as_ref().zip(self.connection.as_ref()).expect("it is open");
        for change in changes {
            let same = |last: &&Kept| {
                (&last.change.table, last.change.is_temporary)
                    == (&change.table, change.is_temporary)
            };
            let table = match entry.changes.last().filter(same) {
                Some(last) => last.table.clone(),
                None => state.shapes.get(connection, &change.table, change.is_temporary)?,
            };
            let rows = [change.old.as_deref(), change.new.as_deref()];
            if !rows.iter().flatten().all(|row| table.can_identify(row)) {
                return Ok(false);
            }
            state.locks.claims_of(connection, &table, rows, &mut entry.claims)?;
            entry.changes.push(Kept { table, change });
        }
        Ok(entry.bytes() <= state.journal.room()
            && entry.claims.len() <= state.journal.room_for_locks())
    }

    fn lock_rows(&mut self, plan: &Plan, entry: Entry) -> Result<Next> {
        let state = self.state();
        let claims =
            || entry.claims.iter().filter(|it| it.role != Role::Parent { is_deferred: true });
        let blocked = state.locks.try_all(claims());
        let count = state.journal.locks_before_statement;
        let since =
            state.since.as_ref().ok_or_else(|| Error::invalid("the transaction is read-only"))?;
        let is_outdated =
            |claim: &&Claim| !state.locks.had(claim, count) && claim.is_outdated(since);
        let is_free = |claim: &&Claim| blocked.is_none_or(|it| !std::ptr::eq(it, *claim));
        let resolves_conflicts = || mentions(plan.sql.as_str(), &["conflict", "replace", "ignore"]);
        // A row that has changed is not waited for either, except by an upsert.
        let awaited = blocked
            .filter(|it| matches!(it.role, Role::Changed | Role::Locked) && !resolves_conflicts());
        let outdated = claims().take_while(is_free).chain(awaited).find(is_outdated);
        if state.isolation == Isolation::ReadCommitted {
            return Ok(match blocked {
                Some(claim) => Next::WaitFor(claim.clone()),
                None if outdated.is_some() || since.is_forgotten() => Next::CatchUp,
                None => Next::Keep(entry),
            });
        }
        match (outdated, blocked) {
            (Some(Claim { role: Role::Added(key), .. }), _) if !resolves_conflicts() => {
                Err(Error::new(ErrorKind::Constraint, format!("UNIQUE constraint failed: {key}")))
            }
            (Some(claim), _) => Err(clash(&claim.table.table)),
            (None, Some(claim)) => Ok(Next::WaitFor(claim.clone())),
            (None, None) => Ok(Next::Keep(entry)),
        }
    }

    /// A constraint may have failed on an old snapshot, or on a row that another transaction is
    /// changing. `None` if the failure stands.
    fn after_failure(
        &mut self,
        error: &Error,
        plan: &Plan,
        runs: &[Params],
        changes: Vec<RowChange>,
    ) -> Result<Option<Next>> {
        let is_on_children = error.message().starts_with("FOREIGN KEY");
        if error.kind() != ErrorKind::Constraint
            || !(is_on_children || error.message().starts_with("UNIQUE"))
        {
            return Ok(None);
        }
        let (mut entry, wait) = (Entry::default(), self.lock_timeout);
        self.add_changes(&mut entry, changes)?;
        let claims = entry.claims.iter().filter(|it| it.role == Role::Changed).cloned().collect();
        match self.lock_rows(plan, Entry { claims, ..Entry::default() })? {
            Next::Keep(_) if self.state().isolation != Isolation::ReadCommitted => return Ok(None),
            Next::Keep(_) if self.is_behind()? => return Ok(Some(Next::CatchUp)),
            Next::Keep(_) if !self.state().locks.has_company() => return Ok(None),
            Next::Keep(_) => {}
            next => return Ok(Some(next)),
        }
        if !is_on_children {
            let in_the_way = self.rows_in_the_way(plan, runs);
            entry = Entry::default();
            self.add_changes(&mut entry, in_the_way)?;
        }
        let has_waited =
            self.state().locks.wait_for_leaving(&entry.claims, is_on_children, wait)?;
        Ok(has_waited.then_some(Next::CatchUp))
    }

    /// SQLite does not say which row has the key. But `OR REPLACE` deletes it, and that is reported.
    fn rows_in_the_way(&mut self, plan: &Plan, runs: &[Params]) -> Vec<RowChange> {
        let (sql, mut depth, room) = (plan.sql.as_str(), 0, self.state().journal.room());
        let verb = tokens(sql).find(|token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0 && token.is_any(&["insert", "update"])
        });
        let Some((head, rest)) = verb.map(|verb| sql.split_at(verb.end())) else {
            return Vec::new();
        };
        let connection = &*self.parts().0;
        let (_, changes) = Changes::up_to(room, false).note(connection, || {
            let mut statement = connection.prepare(&format!("{head} OR REPLACE {rest}"))?;
            runs.iter()
                .try_for_each(|params| {
                    params.bind(&mut statement)?;
                    Ok(statement.raw_query().next().map(drop)?)
                })
                .map_err(|error| connection.explain(error))
        });
        changes.rows.into_iter().filter(|change| change.new.is_none()).collect()
    }
}
