//! PostgreSQL's transactions on top of SQLite's.
//!
//! The engine's transaction begins as late as it can. At `READ COMMITTED` that is the first write, and
//! until then each statement reads the newest commit. At the higher levels it is the first statement.

use std::time::Duration;

use anabranch::dialect::Isolation;
use jiff::civil::DateTime;

use super::{Session, Status};
use crate::settings::Settings;
use crate::types::datetime;
use crate::{Error, Result};

const MAX_SAVEPOINTS: usize = 10_000;

pub(super) struct Transaction {
    /// `Idle` outside `BEGIN`.
    pub status: Status,
    pub started_at: DateTime,
    /// From then on its isolation level is fixed.
    pub has_queried: bool,
    settings_before: Settings,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    settings: Settings,
    advisory_locks: usize,
    /// Otherwise it is older than SQLite's transaction, and going back to it ends that.
    is_in_sqlite: bool,
}

/// For a transaction with a snapshot, that needs the whole branch.
fn explain_clash(error: anabranch::Error) -> Error {
    match Error::from(error) {
        error if error.code == "40001" => {
            Error::new(error.code, "could not serialize access due to concurrent update")
                .with_detail("The branch has changed since this transaction first read it.")
                .with_hint("Retry the transaction, or begin it with LOCK TABLE.")
        }
        error => error,
    }
}

impl Session {
    pub fn status(&self) -> Status {
        self.transaction.as_ref().map_or(Status::Idle, |transaction| transaction.status)
    }

    /// Call it after any error.
    pub fn fail(&mut self) {
        let Some(transaction) = &mut self.transaction else { return };
        if transaction.status == Status::Idle {
            return self.rollback();
        }
        transaction.status = Status::Failed;
        // Nothing after the last savepoint can be saved, so others need not wait for the client's ROLLBACK.
        match transaction.savepoints.len().checked_sub(1) {
            Some(depth) => _ = self.undo_to(depth),
            None => {
                self.end_in_sqlite();
                self.keep_advisory_locks(0);
            }
        }
    }

    pub(super) fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            status: Status::Idle,
            started_at: datetime::now(),
            has_queried: false,
            settings_before: self.settings.clone(),
            savepoints: Vec::new(),
        })
    }

    pub(super) fn require_working(&self) -> Result<()> {
        if self.status() != Status::Failed {
            return Ok(());
        }
        let message =
            "current transaction is aborted, commands ignored until end of transaction block";
        Err(Error::new("25P02", message))
    }

    pub(super) fn require_block(&self, what: &str) -> Result<()> {
        if self.status() != Status::Idle {
            return Ok(());
        }
        Err(Error::new("25P01", format!("{what} can only be used in transaction blocks")))
    }

    /// For a write that commits by itself.
    pub(super) fn require_no_transaction(&mut self, what: &str) -> Result<()> {
        self.require_no_block(what).and_then(|()| self.allow_write(what))
    }

    pub(super) fn require_no_block(&self, what: &str) -> Result<()> {
        if self.status() == Status::Idle && !self.connection.in_transaction() {
            return Ok(());
        }
        Err(Error::new("25001", format!("{what} cannot run inside a transaction block")))
    }

    /// Refuses a write if the transaction is read-only, and otherwise bounds its wait for the lock.
    pub(super) fn allow_write(&mut self, what: &str) -> Result<()> {
        if self.settings.is_read_only() {
            let message = format!("cannot execute {what} in a read-only transaction");
            return Err(Error::new("25006", message));
        }
        Ok(self.connection.set_lock_timeout(self.lock_wait())?)
    }

    pub(super) fn lock_wait(&self) -> Duration {
        let most = self.db.lock_timeout();
        self.settings.timeout("lock_timeout").map_or(most, |wait| wait.min(most))
    }

    /// The first `count` of those that end with the transaction.
    fn keep_advisory_locks(&mut self, count: usize) {
        self.advisory.iter_mut().for_each(|locks| locks.of_transaction.truncate(count));
    }

    pub(super) fn begin_reading(&mut self) -> Result<()> {
        self.transaction().has_queried = true;
        if self.settings.keeps_snapshot() && !self.connection.in_transaction() {
            self.begin_concurrent()?;
        }
        Ok(())
    }

    /// For a statement that locks only the rows that it writes or asks for.
    pub(super) fn begin_writing_rows(&mut self, what: &str) -> Result<()> {
        self.allow_write(what)?;
        self.transaction().has_queried = true;
        if !self.connection.in_transaction() {
            self.begin_concurrent()?;
        }
        self.connection.prepare_to_lock_rows().map_err(explain_clash)
    }

    fn begin_concurrent(&mut self) -> Result<()> {
        let isolation = match self.settings.keeps_snapshot() {
            false => Isolation::ReadCommitted,
            true if self.settings.get("transaction_isolation")? == "serializable" => {
                Isolation::Serializable
            }
            true => Isolation::RepeatableRead,
        };
        self.connection.begin_concurrent(isolation, !self.settings.is_read_only())?;
        self.enter_savepoints()
    }

    /// Takes the whole branch until the transaction ends.
    pub(super) fn begin_writing(&mut self, what: &str) -> Result<()> {
        self.allow_write(what)?;
        self.transaction().has_queried = true;
        if !self.connection.in_transaction() {
            self.connection.execute("BEGIN IMMEDIATE", ())?;
            return self.enter_savepoints();
        }
        self.connection.lock().map_err(explain_clash)
    }

    fn enter_savepoints(&mut self) -> Result<()> {
        // The snapshot must outlast a return to any savepoint.
        if self.settings.keeps_snapshot() {
            for depth in 0..self.transaction().savepoints.len() {
                self.connection.execute(&format!("SAVEPOINT s{depth}"), ())?;
                self.transaction().savepoints[depth].is_in_sqlite = true;
            }
        }
        Ok(())
    }

    /// Rolls back whatever SQLite has not committed.
    fn end_in_sqlite(&mut self) {
        if self.connection.in_transaction() {
            self.connection.rollback();
        }
        self.connection.forget_reads();
        if std::mem::take(&mut self.schemas.has_uncommitted) {
            self.schemas.forget();
        }
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        if self.connection.in_transaction() {
            self.connection.commit().inspect_err(|_| self.rollback())?;
        }
        self.end_in_sqlite();
        self.keep_advisory_locks(0);
        self.transaction = None;
        self.settings.end_transaction();
        self.cursors.commit();
        Ok(())
    }

    pub(super) fn rollback(&mut self) {
        self.end_in_sqlite();
        self.keep_advisory_locks(0);
        if let Some(transaction) = self.transaction.take() {
            self.settings = transaction.settings_before;
        }
        self.cursors.roll_back_to(0);
    }

    pub(super) fn savepoint_depth(&mut self) -> usize {
        self.transaction().savepoints.len()
    }

    pub(super) fn savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("SAVEPOINT")?;
        let (depth, is_in_sqlite) = (self.savepoint_depth(), self.connection.in_transaction());
        if depth == MAX_SAVEPOINTS {
            let message =
                format!("a transaction can hold {MAX_SAVEPOINTS} savepoints; release some");
            return Err(Error::new("54000", message));
        }
        if is_in_sqlite {
            self.connection.execute(&format!("SAVEPOINT s{depth}"), ())?;
        }
        let advisory_locks = self.advisory.as_ref().map_or(0, |it| it.of_transaction.count());
        let savepoint = Savepoint {
            name: name.into(),
            settings: self.settings.clone(),
            advisory_locks,
            is_in_sqlite,
        };
        self.transaction().savepoints.push(savepoint);
        Ok(())
    }

    fn find_savepoint(&mut self, name: &str, command: &str) -> Result<usize> {
        self.require_block(command)?;
        let found = self.transaction().savepoints.iter().rposition(|it| it.name == name);
        found.ok_or_else(|| Error::new("3B001", format!("savepoint \"{name}\" does not exist")))
    }

    pub(super) fn release(&mut self, name: &str) -> Result<()> {
        let depth = self.find_savepoint(name, "RELEASE SAVEPOINT")?;
        let released = self.transaction().savepoints.split_off(depth);
        self.cursors.release(depth);
        if let Some(oldest) = released.iter().position(|savepoint| savepoint.is_in_sqlite) {
            self.connection.execute(&format!("RELEASE s{}", depth + oldest), ())?;
        }
        Ok(())
    }

    /// Undoes the writes since the savepoint, and frees their locks.
    fn undo_to(&mut self, depth: usize) -> Result<()> {
        let Savepoint { ref name, advisory_locks, is_in_sqlite, .. } =
            self.transaction().savepoints[depth];
        let name = name.clone();
        self.keep_advisory_locks(advisory_locks);
        if !is_in_sqlite {
            self.end_in_sqlite();
        } else if self.connection.in_transaction() {
            self.connection.execute(&format!("ROLLBACK TO s{depth}"), ())?;
        } else {
            let message = format!("savepoint \"{name}\" was lost with the rest of its transaction");
            return Err(Error::new("40000", message)
                .with_detail("A write that is cancelled, or a statement that runs out of memory or temporary disk space, rolls back its whole transaction."));
        }
        if self.schemas.has_uncommitted {
            self.schemas.forget();
        }
        Ok(())
    }

    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let depth = self.find_savepoint(name, "ROLLBACK TO SAVEPOINT")?;
        self.undo_to(depth)?;
        self.cursors.roll_back_to(depth + 1);
        let transaction = self.transaction();
        transaction.savepoints.truncate(depth + 1);
        transaction.status = Status::InTransaction;
        self.settings = transaction.savepoints[depth].settings.clone();
        Ok(())
    }
}
