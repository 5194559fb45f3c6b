//! Moving a transaction that locks rows to a later head: to see others' commits, to take the whole
//! branch, and to commit.

use std::sync::Arc;

use anabranch_store::{BranchView, Error, Result, Volume};
use foldhash::HashSet;

use super::Session;
use super::concurrent::{Concurrent, Isolation, clash};
use super::journal::{Head, Journal};
use super::transaction::{BEGIN_WRITING, OpenTransaction, WriteLock};
use crate::rights::Rights;
use crate::sql::compiler::{Plan, UserConnection};
use crate::sql::ids::set_last_rowid;
use crate::sql::locks::{LockFailure, LockMode, Role, Shapes, Since, reapply};
use crate::sql::syntax::{StatementKind, quote_identifier};

/// A transaction that has made so many changes again takes the whole branch, since each statement
/// would take longer than the last.
const MAX_REAPPLIED: usize = 500_000;
/// Beyond so many commits, any table counts as changed.
const MAX_COMMITS_READ: usize = 256;

type Version = (Option<BranchView>, Volume);

pub(super) fn head_of((view, volume): &Version) -> Head {
    (view.as_ref().map(|view| (view.record.id, view.record.head)), volume.id())
}

impl Session {
    pub(super) fn begin_on_draft(&mut self) -> Result<()> {
        let (connection, _) = self.parts();
        connection.allow_writes();
        connection.run(BEGIN_WRITING).map_err(|error| connection.explain(error))
    }

    /// At `READ COMMITTED`, on a head that has the last commit to each table that it uses.
    pub(super) fn compile_on_recent_head(&mut self, sql: &str) -> Result<(Arc<Plan>, Rights)> {
        let controls = StatementKind::of(sql).controls_transaction();
        let has_run = std::mem::replace(&mut self.state().journal.has_run, true);
        self.state().journal.may_move = !has_run;
        if self.state().isolation != Isolation::ReadCommitted
            || controls
            || !has_run
            || self.noting.continues
        {
            return self.compile(sql);
        }
        if !self.is_recording()
            && self.parts().0.known_plan(sql).is_some_and(|it| it.only_adds_rows())
        {
            return self.compile(sql);
        }
        let (since, newest) = (Since::now(&self.owner), self.head(None)?);
        if head_of(&newest) == self.state().journal.base {
            (self.state().since, self.parts().1.view) = (Some(since), newest.0);
            return self.compile(sql);
        }
        // A script says which commit each statement read.
        if !self.is_recording() && self.note_tables_changed(&newest)? {
            self.parts().1.view.clone_from(&newest.0);
            let compiled = self.compile(sql)?;
            let changed = &self.state().journal.seen.1;
            if compiled.0.only_adds_rows()
                || !compiled.0.footprint.tables().any(|it| changed.contains(it))
            {
                return Ok(compiled);
            }
        }
        if self.state().journal.reapplied > MAX_REAPPLIED {
            self.take_whole_branch()?;
        } else {
            self.state().since = Some(since);
            self.move_draft(newest, false)?;
        }
        self.compile(sql)
    }

    /// Brings the journal's `seen` up to this head. False if that cannot be done.
    fn note_tables_changed(&mut self, newest @ (view, volume): &Version) -> Result<bool> {
        let (store, base_schema) = (self.engine.store.clone(), self.parts().1.volume.schema_id());
        let Journal { base, seen, .. } = &mut self.state().journal;
        let (Some(view), Some((id, base_commit))) = (view, base.0) else { return Ok(false) };
        let (known, mut next) = (seen.0.unwrap_or(base_commit), view.record.head);
        let is_rewritten = next == base_commit && head_of(newest) != *base;
        if view.record.id != id || volume.schema_id() != base_schema || is_rewritten {
            return Ok(false);
        }
        for _ in 0..MAX_COMMITS_READ {
            if next == known {
                seen.0 = Some(view.record.head);
                return Ok(true);
            }
            let Ok(commit) = store.commit(next) else { break };
            let Some(parent) = commit.parents.first().filter(|_| !commit.info.writes.is_empty())
            else {
                break;
            };
            seen.1.extend(commit.info.writes.iter().map(|table| table.to_ascii_lowercase()));
            next = *parent;
        }
        Ok(false)
    }

    pub(super) fn is_behind(&mut self) -> Result<bool> {
        Ok(head_of(&self.head(None)?) != self.state().journal.base)
    }

    /// Undoes the statement that has just run. At `READ COMMITTED` it also moves to the newest head.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if self.state().isolation != Isolation::ReadCommitted {
            return self.undo_statement();
        }
        self.state().since = Some(Since::now(&self.owner));
        let newest = self.head(None).inspect_err(|_| self.rollback())?;
        self.move_draft(newest, false)
    }

    /// Whether a deferred foreign key would refuse a commit.
    pub fn has_broken_keys(&mut self) -> Result<bool> {
        if self.locks_rows() && self.is_behind()? {
            self.catch_up()?;
        }
        Ok(self.connection.as_ref().is_some_and(|it| it.has_broken_keys()))
    }

    pub(super) fn undo_statement(&mut self) -> Result<()> {
        let OpenTransaction { view, volume, .. } = self.parts().1;
        let (same, base) = ((view.clone(), volume.clone()), self.state().journal.base);
        self.move_draft(same, false).map(|()| self.state().journal.base = base)
    }

    /// Starts SQLite's transaction again on `version`, with the journal's changes and savepoints. If
    /// that fails, the transaction is rolled back.
    fn move_draft(&mut self, version: Version, rereads: bool) -> Result<()> {
        self.try_move_draft(version, rereads).inspect_err(|_| self.rollback())
    }

    fn try_move_draft(&mut self, version: Version, rereads: bool) -> Result<()> {
        let is_known = rereads && self.note_tables_changed(&version)?;
        let (head, last_rowid, shapes) =
            (head_of(&version), self.last_rowid, Shapes::of(&self.owner, &version.1));
        if head.0.map(|it| it.0) != self.state().journal.base.0.map(|it| it.0) {
            return Err(
                LockFailure::Serialization.error("the branch was replaced during this transaction")
            );
        }
        let (connection, open) = self.parts();
        let has_new_schema = open.volume.schema_id() != version.1.schema_id();
        connection.abandon();
        connection.point_at(version.1.clone())?;
        (open.view, open.volume) = version;
        self.metadata.forget_catalog();
        self.begin_on_draft()?;
        let (state, connection) =
            self.concurrent.as_mut().zip(self.connection.as_ref()).expect("it is open");
        let changed = std::mem::take(&mut state.journal.seen).1;
        (state.journal.base, state.shapes) = (head, shapes);
        if has_new_schema {
            state.require_same_tables(connection)?;
        }
        let has_changed = |table: &String| rereads && (!is_known || changed.contains(table));
        if let Some(table) = state.journal.read_for_good.iter().find(|it| has_changed(it)) {
            return Err(outdated_read(table));
        }
        redo(&mut state.journal, connection, has_changed)?;
        set_last_rowid(connection, last_rowid);
        Ok(())
    }

    /// From here on the transaction is the branch's only writer.
    pub(super) fn take_whole_branch(&mut self) -> Result<()> {
        self.prepare_to_lock_rows()?;
        let wait = self.lock_timeout;
        let taken = self.state().locks.take_branch(LockMode::Exclusive, wait);
        self.caller.waited(&self.target.branch, taken)?;
        let lock = self.take_turn(None)?;
        let newest = self.head(Some(&lock))?;
        let Concurrent { isolation, journal, .. } = self.state();
        if *isolation == Isolation::RepeatableRead
            && !journal.may_move
            && head_of(&newest) != journal.base
        {
            return Err(Error::busy(
                "the branch has changed since this transaction first read it, and this statement \
                 needs all of it; roll back and retry",
            ));
        }
        self.go_on_under(lock, newest)
    }

    pub(super) fn go_on_under(&mut self, lock: WriteLock, newest: Version) -> Result<()> {
        if head_of(&newest) == self.state().journal.base {
            self.parts().1.view = newest.0;
        } else {
            let rereads = self.state().isolation == Isolation::Serializable;
            self.move_draft(newest, rereads)?;
        }
        self.parts().1.lock = Some(lock);
        Ok(())
    }

    /// Puts a transaction that has changed rows on the newest head, with the branch's lock.
    pub(super) fn prepare_to_commit(&mut self) -> Result<()> {
        if !self.state().journal.has_changes() {
            return Ok(());
        }
        self.require_right_to_commit()?;
        let lock = self.take_turn(None)?;
        let newest = self.head(Some(&lock))?;
        self.go_on_under(lock, newest)
    }

    /// Locks the parents of its deferred keys, and checks its role.
    pub(super) fn require_right_to_commit(&mut self) -> Result<()> {
        let wait = self.lock_timeout;
        let Concurrent { locks, journal, .. } = self.state();
        let parents =
            || journal.claims().filter(|it| it.role == Role::Parent { is_deferred: true });
        while let Some(claim) = locks.try_all(parents()) {
            locks.wait_for(claim, wait)?;
        }
        // Its role may have been dropped since it began, or the branch protected.
        self.require_writer()
    }
}

impl Concurrent {
    fn require_same_tables(&self, connection: &UserConnection) -> Result<()> {
        let mut seen = HashSet::default();
        for table in self.journal.entries.iter().flat_map(|it| &it.changes).map(|it| &it.table) {
            if !table.is_temporary
                && seen.insert(&table.table)
                && self.shapes.get(connection, &table.table, false)?.sql != table.sql
            {
                return Err(clash(&table.table));
            }
        }
        Ok(())
    }
}

fn outdated_read(table: &str) -> Error {
    LockFailure::Serialization.error(format!(
        "could not serialize access, since what this transaction read of table {table:?} has \
         changed; roll back and retry"
    ))
}

/// The statements that used a table which `has_changed` are first run again, and compared.
fn redo(
    journal: &mut Journal,
    connection: &UserConnection,
    has_changed: impl Fn(&String) -> bool,
) -> Result<()> {
    let mut savepoints = journal.savepoints.iter().peekable();
    for place in 0..=journal.entries.len() {
        while let Some(savepoint) = savepoints.next_if(|it| it.entries == place) {
            connection.run(&format!("SAVEPOINT {}", quote_identifier(&savepoint.name)))?;
        }
        let Some(entry) = journal.entries.get(place) else { break };
        if let Some(sql) = &entry.definition {
            connection.without_keys(|| Ok(connection.execute_batch(sql)?))?;
        }
        if let Some(reread) = &entry.reread
            && let Some(table) = reread.tables().find(|it| has_changed(it))
            && !reread.gives_the_same(connection, &entry.changes)?
        {
            return Err(outdated_read(table));
        }
        if let Some(table) = reapply(connection, &entry.changes)? {
            return Err(clash(table));
        }
        journal.reapplied += entry.changes.len();
    }
    Ok(())
}
