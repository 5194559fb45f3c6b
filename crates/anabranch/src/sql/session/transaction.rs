//! A session's transaction: its snapshot, its write lock, and the commit that it becomes.

use anabranch_store::backend::Lock;
use anabranch_store::{BranchView, Error, ErrorKind, Result, Turn, Update, Volume, interrupt};
use rusqlite::TransactionState;

use super::concurrent::Concurrent;
use super::{Mode, Session};
use crate::rights::Holding;
use crate::sql::compiler::UserConnection;
use crate::sql::ids::set_last_rowid;
use crate::sql::locks::{LockMode, RowLocks};
use crate::sql::permissions::permit_rename;
use crate::sql::syntax::Command;

pub(super) const BEGIN_WRITING: &str = "BEGIN IMMEDIATE";

/// The transaction in progress.
pub(super) struct OpenTransaction {
    /// `None` when reading the past, and on a private fork.
    pub view: Option<BranchView>,
    pub volume: Volume,
    pub lock: Option<WriteLock>,
}

pub(super) enum WriteLock {
    /// With what keeps those who lock rows away, unless the transaction is one of them.
    Branch(Turn, Holding, Option<RowLocks>),
    PrivateVolume(Lock),
}

impl Session {
    /// Begins a transaction that holds the write lock.
    pub fn begin(&mut self) -> Result<()> {
        self.begin_by(BEGIN_WRITING)
    }

    /// Begins a transaction that takes no lock unless it writes.
    pub fn begin_reading(&mut self) -> Result<()> {
        self.begin_by("BEGIN")
    }

    pub(super) fn begin_by(&mut self, sql: &str) -> Result<()> {
        let mode = std::mem::replace(&mut self.mode, Mode::Autocommit);
        let begun = self.execute(sql, &().into());
        self.mode = mode;
        begun.map(drop)
    }

    pub fn has_lock(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.lock.is_some())
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.can_commit_in_group() && self.commit_in_group().inspect_err(|_| self.rollback())? {
            return Ok(());
        }
        self.commit_by(Turn::publish)
    }

    /// Commits, and lets `publish` add to the update. A refused `COMMIT` leaves the transaction open.
    pub fn commit_with(&mut self, publish: impl FnOnce(Update) -> Result<()>) -> Result<()> {
        self.commit_by(|turn, update| turn.alone(|| publish(update)))
    }

    fn commit_by(&mut self, publish: impl FnOnce(Turn, Update) -> Result<()>) -> Result<()> {
        if self.locks_rows() && self.in_transaction() {
            self.prepare_to_commit().inspect_err(|_| self.rollback())?;
        }
        let Some(connection) = self.connection.as_ref().filter(|_| self.in_transaction()) else {
            self.footprints.clear();
            return if self.mode == Mode::Managed { Err(rolled_back()) } else { Ok(()) };
        };
        match connection.run("COMMIT").map_err(|error| connection.explain(error)) {
            Ok(()) => {
                let concurrent = self.concurrent.take();
                self.finish(publish).map(|()| concurrent.into_iter().for_each(Concurrent::end))
            }
            Err(error) if self.in_transaction() => {
                self.recording.add_refused_commit(&error);
                Err(error)
            }
            Err(error) => {
                self.rollback();
                Err(error)
            }
        }
    }

    pub fn rollback(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.pager().committed = false;
            connection.forget_plans();
        }
        // With nothing committed there is nothing to publish, and so nothing to fail.
        let _ = interrupt::shielded(|| self.finish(|_, _| Ok(())));
        self.footprints.clear();
    }

    /// True if the transaction has moved to the head, which it can do until it has read.
    pub fn take_lock(&mut self) -> Result<bool> {
        if self.has_lock() {
            return Ok(false);
        }
        if self.locks_rows() {
            let journal = &mut self.state().journal;
            journal.may_move = !journal.has_run;
            return self.take_whole_branch().map(|()| true);
        }
        if self.target.past.is_none() {
            self.require_writer()?;
        }
        let lock = self.lock()?;
        if !self.has_snapshot() {
            return self.start(Some(lock)).map(|()| true);
        }
        let ((view, volume), name) = (self.head(Some(&lock))?, self.target.branch.clone());
        let (connection, open) = self.parts();
        let identity = |view: &BranchView| (view.record.id, view.record.head);
        if (open.view.as_ref().map(identity), open.volume.id())
            != (view.as_ref().map(identity), volume.id())
        {
            return Err(Error::busy(format!(
                "branch {name:?} has changed since this transaction first read it; roll back and \
                 retry, or start with BEGIN IMMEDIATE"
            )));
        }
        open.lock = Some(lock);
        connection.allow_writes();
        Ok(false)
    }

    /// Whether the transaction has read or written the branch, and so must stay on its snapshot.
    pub(super) fn has_snapshot(&self) -> bool {
        let state =
            self.connection.as_ref().map(|connection| connection.transaction_state(Some(c"main")));
        !matches!(state, None | Some(Ok(TransactionState::None)))
    }

    pub(super) fn lock(&mut self) -> Result<WriteLock> {
        if let Some(past) = &self.target.past {
            let commit = past.commit.id;
            let message = format!("the snapshot at {commit} is read-only; fork it to write");
            return Err(Error::new(ErrorKind::PermissionDenied, message));
        }
        let wait = self.lock_timeout;
        Ok(match &self.target.private_fork {
            Some(fork) => WriteLock::PrivateVolume(Box::new(fork.lock(wait)?)),
            None => {
                let branch =
                    self.reserved_turn.take().map_or_else(|| self.wait_for_row_writers(), Ok)?;
                self.take_turn(Some(branch))?
            }
        })
    }

    fn wait_for_row_writers(&self) -> Result<RowLocks> {
        let mut locks = RowLocks::new(&self.owner, &self.target.branch);
        // A dialect's transaction may go on to wait for other locks, so it must be seen to hold this.
        let mode = if self.extension.is_some() { LockMode::Exclusive } else { LockMode::Turn };
        let taken = locks.take_branch(mode, self.lock_timeout);
        self.caller.waited(&self.target.branch, taken).map(|()| locks)
    }

    pub(super) fn take_turn(&self, branch: Option<RowLocks>) -> Result<WriteLock> {
        let taken = self.engine.store.take_turn(&self.target.branch, self.lock_timeout);
        let (turn, holding) = self.caller.hold(&self.target.branch, taken)?;
        Ok(WriteLock::Branch(turn, holding, branch))
    }

    pub(super) fn head(&self, lock: Option<&WriteLock>) -> Result<(Option<BranchView>, Volume)> {
        Ok(match (&self.target.past, &self.target.private_fork) {
            (Some(past), _) => (None, past.volume.refreshed()?),
            (None, Some(fork)) => (None, fork.volume()?),
            (None, None) => {
                let view = match lock {
                    Some(WriteLock::Branch(turn, ..)) => turn.branch()?,
                    _ => self.engine.store.branch(&self.target.branch)?,
                };
                let volume = view.main()?.volume;
                (Some(view), volume)
            }
        })
    }

    /// Points the connection at the branch as it is now.
    pub(super) fn start(&mut self, lock: Option<WriteLock>) -> Result<()> {
        let (view, volume) = self.head(lock.as_ref())?;
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.engine.connection(&volume, self.extension)?,
        };
        let connection = self.connection.insert(connection);
        if let Err(error) = connection.point_at(volume.clone()) {
            // SQLite may have begun to read a snapshot that `open` does not describe.
            self.rollback();
            return Err(error);
        }
        set_last_rowid(connection, self.last_rowid);
        if lock.is_some() {
            connection.allow_writes();
        }
        self.open = Some(OpenTransaction { view, volume, lock });
        self.metadata.forget_catalog();
        Ok(())
    }

    pub(super) fn parts(&mut self) -> (&mut UserConnection, &mut OpenTransaction) {
        self.connection.as_mut().zip(self.open.as_mut()).expect("a transaction has been started")
    }

    /// What SQLite has not checked of a transaction that it has committed.
    fn check_rebuilds(&mut self) -> Result<()> {
        let is_due =
            |it: &&UserConnection| !self.metadata.rebuilds.is_empty() && it.pager().committed;
        let Some((connection, open)) =
            self.connection.as_ref().filter(is_due).zip(self.open.as_ref())
        else {
            return Ok(());
        };
        let rights = self.rights()?;
        let (catalog, rebuilds) = self.metadata.catalog_and_rebuilds(&open.volume)?;
        for (table, [old, new]) in &rebuilds.renamed {
            let command = Command::RenameColumn { old: old.clone(), new: new.clone() };
            permit_rename(&command, table, std::slice::from_ref(old), catalog, &rights)?;
        }
        rebuilds.require_parents(connection).map_err(|error| connection.explain(error))
    }

    /// Ends the transaction. If SQLite committed it, the caller publishes the update.
    pub(super) fn finish(
        &mut self,
        publish: impl FnOnce(Turn, Update) -> Result<()>,
    ) -> Result<()> {
        self.concurrent = None;
        if let Err(error) = self.check_rebuilds() {
            self.recording.add_undone_commit();
            self.rollback();
            return Err(error);
        }
        let (open, mut metadata) = (self.open.take(), std::mem::take(&mut self.metadata));
        let Some(connection) = &self.connection else { return Ok(()) };
        let mut draft = connection.release();
        let (committed, schema_changed) = {
            let mut pager = connection.pager();
            (std::mem::take(&mut pager.committed), pager.schema_changed())
        };
        if !committed {
            metadata.roll_back(&self.engine.id_allocator);
        }
        let Some(mut open) = open else { return Ok(()) };
        let block = self.take_block(&open.volume, committed);
        if let Some(draft) = draft.as_mut().filter(|_| schema_changed && open.lock.is_some()) {
            draft.set_schema_notes(metadata.catalog(&open.volume)?.to_notes());
        }
        match (open.lock.take(), self.target.private_fork.as_ref(), draft) {
            (Some(WriteLock::Branch(turn, _holding, _branch)), _, draft) => {
                self.commit_to_branch(&open, turn, draft, block, publish)
            }
            (Some(WriteLock::PrivateVolume(_held)), Some(fork), Some(draft)) => {
                fork.advance(&open.volume, draft.save()?, block)
            }
            _ => {
                block.into_iter().for_each(|block| self.keep_for_later(&open, block));
                Ok(())
            }
        }
    }
}

pub(super) fn rolled_back() -> Error {
    Error::new(ErrorKind::Sql, "the transaction has ended: an earlier error rolled it back")
}
