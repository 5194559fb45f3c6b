//! What a transaction that locks rows has done so far, so that it can be done again on a later head.

use anabranch_store::{CommitId, VersionId};
use foldhash::HashSet;

use super::rereading::Reread;
use super::transaction::OpenTransaction;
use crate::sql::compiler::Plan;
use crate::sql::locks::{Claim, Kept, RowLocks};
use crate::sql::syntax::StatementKind;

/// A transaction that passes one of these takes the whole branch.
const MAX_BYTES: usize = 32 << 20;
const MAX_LOCKS: usize = 100_000;

/// One statement.
#[derive(Default)]
pub(super) struct Entry {
    pub changes: Vec<Kept>,
    pub claims: Vec<Claim>,
    /// A statement that made or dropped a temporary object.
    pub definition: Option<String>,
    /// Only in a serializable transaction.
    pub reread: Option<Box<Reread>>,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        let changes = self.changes.iter().map(|it| it.change.bytes()).sum::<usize>();
        changes
            + self.definition.as_ref().map_or(0, String::len)
            + self.reread.as_deref().map_or(0, Reread::bytes)
    }
}

pub(super) struct Savepoint {
    pub name: String,
    /// How many there were of each.
    pub entries: usize,
    locks: usize,
}

/// A branch's id, its head, and the version of its tables, which an erasure replaces.
pub(super) type Head = (Option<(u64, CommitId)>, Option<VersionId>);

pub(super) struct Journal {
    pub entries: Vec<Entry>,
    pub savepoints: Vec<Savepoint>,
    /// What the draft is made on.
    pub base: Head,
    /// A later commit that has been looked at, with the tables written between the two.
    pub seen: (Option<CommitId>, HashSet<String>),
    /// The tables of reads that cannot be made again. They must not change.
    pub read_for_good: HashSet<String>,
    /// The tables that it has changed.
    pub written: HashSet<String>,
    /// How many changes have been made again.
    pub reapplied: usize,
    pub has_run: bool,
    /// Whether the present statement is its first, so that its snapshot is still unseen.
    pub may_move: bool,
    pub locks_before_statement: usize,
    bytes: usize,
    claims: usize,
}

impl OpenTransaction {
    pub(super) fn head(&self) -> Head {
        (self.view.as_ref().map(|view| (view.record.id, view.record.head)), self.volume.id())
    }
}

impl Journal {
    pub fn on(open: &OpenTransaction) -> Self {
        Self {
            entries: Vec::new(),
            savepoints: Vec::new(),
            base: open.head(),
            seen: Default::default(),
            read_for_good: HashSet::default(),
            written: HashSet::default(),
            reapplied: 0,
            has_run: false,
            may_move: true,
            locks_before_statement: 0,
            bytes: 0,
            claims: 0,
        }
    }

    pub fn room(&self) -> usize {
        MAX_BYTES.saturating_sub(self.bytes)
    }

    pub fn room_for_locks(&self) -> usize {
        MAX_LOCKS.saturating_sub(self.claims)
    }

    pub fn add(&mut self, mut entry: Entry) {
        let has_room = entry.bytes() <= self.room();
        if let Some(reread) = entry.reread.take_if(|it| !has_room || !it.is_repeatable()) {
            self.read_for_good.extend(reread.tables().cloned());
        }
        for kept in entry.changes.iter().filter(|it| it.is_change()) {
            if !self.written.contains(&kept.change.table) {
                self.written.insert(kept.change.table.clone());
            }
        }
        if entry.bytes() > 0 || !entry.claims.is_empty() {
            (self.bytes, self.claims) =
                (self.bytes + entry.bytes(), self.claims + entry.claims.len());
            self.entries.push(entry);
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.entries.iter().flat_map(|entry| &entry.claims)
    }

    pub fn has_changes(&self) -> bool {
        self.entries.iter().flat_map(|entry| &entry.changes).any(Kept::is_change)
    }

    /// For a statement that names a savepoint, once it has run.
    pub fn follow_savepoint(&mut self, plan: &Plan, locks: &mut RowLocks) {
        let name = plan.savepoint.clone().unwrap_or_default();
        match (plan.kind, self.savepoints.iter().rposition(|it| it.name == name)) {
            (StatementKind::Release, Some(place)) => self.savepoints.truncate(place),
            (StatementKind::RollbackTo, Some(place)) => {
                self.savepoints.truncate(place + 1);
                locks.truncate(self.savepoints[place].locks);
                // The client has seen what was read meanwhile.
                for entry in self.entries.split_off(self.savepoints[place].entries) {
                    (self.bytes, self.claims) =
                        (self.bytes - entry.bytes(), self.claims - entry.claims.len());
                    self.read_for_good
                        .extend(entry.reread.iter().flat_map(|it| it.tables()).cloned());
                }
            }
            _ => {
                let (entries, locks) = (self.entries.len(), locks.count());
                self.savepoints.push(Savepoint { name, entries, locks });
            }
        }
    }
}
