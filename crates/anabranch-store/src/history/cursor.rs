//! Places in a branch's life, and cursors: stored places, from which on nothing is collected.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::batch::Batch;
use super::branch::{BranchRecord, BranchView};
use super::objects::Objects;
use super::volume::{Version, VersionId};
use super::{CommitId, names, records};
use crate::backend::ObjectId;
use crate::gc::Root;
use crate::random::IdSet;
use crate::{Error, ErrorKind, Result, Store, Timestamp, fixed, interrupt};

pub(crate) const CURSOR_PREFIX: &str = "cursor/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub commit: CommitId,
    /// The last reset before it, since a branch can be at one commit more than once.
    reset: Option<ObjectId>,
    /// These two are `None` for a reader that does not follow them.
    pub agent: Option<VersionId>,
    pub audit: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) branch_id: u64,
    /// The role that made it, unless that was an admin.
    pub owner: Option<String>,
    /// `None` until something has been read.
    pub position: Option<Position>,
    /// Where its reader has promised to stop next.
    pub goal: Option<Position>,
    /// Whatever its reader must store together with those.
    pub note: Vec<u8>,
}

impl Position {
    /// The same in every release, since it is stored outside the database.
    pub fn fingerprint(&self) -> u64 {
        xxh3_64(&fixed::encode(&(self.commit, self.reset, self.agent, self.audit)))
    }

    /// When the branch got there.
    pub(crate) fn time(&self, objects: &Objects) -> Result<Timestamp> {
        let reset = self.reset.map(|id| objects.reset(id)).transpose()?;
        let made = objects.commit_at(self.commit.object())?.time;
        Ok(reset.map_or(made, |reset| made.max(reset.time)))
    }

    fn roots(&self) -> impl Iterator<Item = Root> + use<> {
        [Root::Commit(self.commit)].into_iter().chain(self.agent.map(Root::Version))
    }
}

impl Cursor {
    pub(crate) fn roots(&self) -> impl Iterator<Item = Root> {
        self.position.iter().chain(&self.goal).flat_map(Position::roots)
    }

    /// The time from which on it keeps its branch's history.
    pub(crate) fn horizon(&self, objects: &Objects) -> Result<Timestamp> {
        self.position.or(self.goal).map_or(Ok(Timestamp::default()), |it| it.time(objects))
    }
}

impl BranchView {
    pub fn position(&self) -> Position {
        let BranchRecord { head: commit, last_reset: reset, agent, .. } = self.record;
        Position { commit, reset, agent: Some(agent), audit: None }
    }

    pub fn time_at(&self, position: &Position) -> Result<Timestamp> {
        position.time(&self.store.objects)
    }

    /// Each run of commits between two resets, newest first, as its last position.
    fn stretches(&self) -> impl Iterator<Item = Result<Position>> {
        let mut next = Some(Ok(Position { agent: None, ..self.position() }));
        std::iter::from_fn(move || {
            let this = next.take()?;
            next = this.as_ref().ok().and_then(|end| {
                let reset = self.store.objects.reset(end.reset?);
                Some(reset.map(|it| Position { commit: it.old_head, reset: it.previous, ..*end }))
            });
            Some(this)
        })
    }

    /// Its head, and those that its resets have left behind and that are still in the log.
    pub fn all_heads(&self) -> Result<Vec<CommitId>> {
        let mut heads = vec![self.record.head];
        for earlier in self.earlier_heads() {
            heads.extend(self.store.objects.old_head(earlier?.1)?.map(|it| it.id));
        }
        Ok(heads)
    }

    /// The last time that the branch was at `commit`, or behind a head that it was reset to.
    pub fn position_of(&self, commit: CommitId) -> Result<Position> {
        let time = self.store.commit(commit)?.time;
        for end in self.stretches() {
            let end = end?;
            let found = self.store.newest_where(end.commit, |it| it.time <= time)?;
            if found.is_some_and(|found| found.id == commit) {
                return Ok(Position { commit, ..end });
            }
        }
        Err(self.never_at(commit))
    }

    fn never_at(&self, commit: CommitId) -> Error {
        Error::not_found(format!("commit {commit} was never the head of branch {:?}", self.name))
    }

    /// The oldest commit from which on the head's line still has its data.
    pub fn oldest_position(&self) -> Result<Position> {
        let mut oldest = Position { agent: None, ..self.position() };
        for commit in self.store.line(self.record.head) {
            interrupt::check()?;
            match self.store.snapshot(commit?.id) {
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                snapshot => oldest.commit = snapshot?.commit.id,
            }
        }
        Ok(oldest)
    }

    /// Every head that the branch has had since `start`, oldest first. A reset is one move.
    pub fn positions_after(&self, start: &Position) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        for end in self.stretches() {
            let end = end?;
            let began = end.reset.map(|id| self.store.objects.reset(id)).transpose()?;
            if self.store.objects.old_head(end.commit)?.is_none() {
                return Err(Error::not_found(format!("commit {} has expired", end.commit)));
            }
            for commit in self.store.line(end.commit) {
                let commit = commit?;
                interrupt::check()?;
                if (end.reset, commit.id) == (start.reset, start.commit) {
                    positions.reverse();
                    return Ok(positions);
                }
                positions.push(Position { commit: commit.id, reset: end.reset, ..*start });
                if end.reset != start.reset && began.is_some_and(|it| commit.time <= it.time) {
                    break;
                }
            }
        }
        Err(self.never_at(start.commit))
    }

    /// The branch as it was then, for reading.
    pub fn as_at(&self, position: &Position) -> Result<Self> {
        let _data = self.store.snapshot(position.commit)?;
        let agent = position.agent.unwrap_or(self.record.agent);
        let ancestors = self.record.fork.as_ref().and_then(|it| it.parent.parent);
        let roots = position.roots().chain([Root::Version(agent)]);
        let roots = roots.chain(ancestors.map(Root::Ancestor)).collect();
        let gone = || Error::not_found("those checkpoints have been collected; use a cursor");
        let hold = self.store.hold_if_stored(agent, roots)?.ok_or_else(gone)?;
        let record = BranchRecord { head: position.commit, agent, ..self.record.clone() };
        Ok(Self { record, hold, ..self.clone() })
    }

    /// Roughly the stored size of the pages that have been replaced since `start`.
    pub fn bytes_replaced_since(&self, start: &Position) -> Result<u64> {
        let objects = &self.store.objects;
        let version = |id| -> Result<Version> { objects.version(objects.current(id)?) };
        let then = self.as_at(start)?;
        let mut bytes = then.stored_agent()?.bytes_beyond(version(self.record.agent)?)?;
        let mut older = then.main()?.volume;
        for position in self.positions_after(start)? {
            let newer = self.store.snapshot(position.commit)?.volume;
            bytes += older.bytes_beyond(newer.version)?;
            older = newer;
        }
        Ok(bytes)
    }

    fn cursor_record(&self, name: &str) -> String {
        format!("{CURSOR_PREFIX}{:016x}/{name}", self.record.id)
    }

    pub fn new_cursor(&self, owner: Option<&str>, position: Option<Position>) -> Cursor {
        let (branch_id, owner) = (self.record.id, owner.map(str::to_owned));
        Cursor { branch_id, owner, position, goal: None, note: Vec::new() }
    }

    pub fn cursor(&self, name: &str) -> Result<Option<Cursor>> {
        names::check_length(name)?;
        records::read(self.store.backend(), &self.cursor_record(name))
    }

    pub fn cursors(&self) -> Result<Vec<(String, Cursor)>> {
        records::list(self.store.backend(), &self.cursor_record(""))
    }

    /// Durable when it returns. It fails as `Busy` unless the cursor is `old`.
    pub fn move_cursor(
        &self,
        name: &str,
        old: Option<&Cursor>,
        new: Option<&Cursor>,
    ) -> Result<()> {
        names::check_length(name)?;
        let places = new.iter().flat_map(|new| new.position.iter().chain(&new.goal));
        let held = places.map(|place| self.as_at(place)).collect::<Result<Vec<_>>>()?;
        let fence = held.first().map_or(&self.hold, |view| &view.hold);
        let mut batch = Batch::new(&self.store);
        match self.store.swap_durably(&self.cursor_record(name), [old, new], &mut batch, fence)? {
            true => Ok(()),
            false => Err(Error::busy(format!(
                "another reader has moved or dropped cursor {name:?}; give each reader its own"
            ))),
        }
    }
}

impl Store {
    /// Those of branches that are gone keep nothing, so this is only tidying up.
    pub(crate) fn remove_stray_cursors(&self) -> Result<()> {
        let cursors = records::list::<Cursor>(self.backend(), CURSOR_PREFIX)?;
        let branches = if cursors.is_empty() { Vec::new() } else { self.branches_and_discarded()? };
        let branches: IdSet<_> = branches.iter().map(|view| view.record.id).collect();
        for (name, cursor) in cursors {
            if !branches.contains(&cursor.branch_id) {
                let record = [CURSOR_PREFIX, &name].concat();
                records::replace(self.backend(), &record, Some(&cursor), None)?;
            }
        }
        Ok(())
    }

    /// The last audit entry that every cursor on the trail has passed.
    pub(crate) fn audit_read_by_all(&self) -> Result<u64> {
        let cursors = records::list::<Cursor>(self.backend(), CURSOR_PREFIX)?;
        let passed = cursors.iter().filter_map(|(_, cursor)| cursor.position?.audit);
        Ok(passed.min().unwrap_or(u64::MAX))
    }
}
