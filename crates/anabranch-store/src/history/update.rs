//! Changing branches. Every change is one write: its new objects, and one swap of one record.

use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::branch::{BranchRecord, BranchView, ForkPoint, Ref, Reset, record_name};
use super::commit::{CommitId, CommitInfo, Lineage, PartialMerge};
use super::draft::{Draft, Staged};
use super::names;
use super::point::Snapshot;
use super::records::{self, MAX_SWAP_ATTEMPTS};
use super::volume::{VersionId, Volume};
use crate::backend::{Object, Outcome, Write};
use crate::gc::{Hold, Root, lease_lost};
use crate::{Durability, Error, ErrorKind, Result, Store, encode, random_u64};

/// New objects on their way to the back end, and the holds on what they refer to.
#[derive(Default)]
struct Pending {
    batches: Vec<Batch>,
    holds: Vec<Hold>,
}

impl Pending {
    fn add(&mut self, staged: Staged) -> VersionId {
        self.batches.push(staged.batch);
        self.holds.push(staged.base.hold);
        staged.id
    }
}

/// A move of one or both heads of a branch, which takes effect at once or not at all.
pub struct Update {
    branch: BranchView,
    /// Each with the value that it replaces.
    head: Option<(CommitId, CommitId)>,
    agent: Option<(VersionId, VersionId)>,
    pending: Pending,
}

impl Update {
    pub fn new(branch: &BranchView) -> Self {
        let pending = Pending { batches: Vec::new(), holds: vec![branch.hold.clone()] };
        Self { branch: branch.clone(), head: None, agent: None, pending }
    }

    /// The commit that will be the branch's head.
    pub fn head(&self) -> CommitId {
        self.head.map_or(self.branch.record.head, |(_, new)| new)
    }

    /// Commits a draft of the branch's main volume. A draft that changes nothing makes no commit.
    pub fn commit(&mut self, draft: Draft, info: CommitInfo) -> Result<()> {
        let Some(mut staged) = draft.finish()? else { return Ok(()) };
        let BranchView { store, name, record, .. } = &self.branch;
        let explain = |error| staged.base.explain(error);
        let parent = store.commit(record.head).map_err(explain)?;
        assert_eq!(staged.base.id, Some(parent.version), "the draft is of another commit");
        let lineage = Lineage { parents: vec![parent.id], partial: Vec::new() };
        let commit = store.add_commit(&mut staged.batch, lineage, staged.id, name, info);
        let commit = commit.map_err(explain)?;
        self.head = Some((parent.id, commit.id));
        self.pending.add(staged);
        Ok(())
    }

    /// Commits a stored volume, which has taken in the `merged` commits whole and the `partial`
    /// ones in part. The caller holds those until the update is published.
    pub fn commit_volume(
        &mut self,
        volume: &Volume,
        merged: &[CommitId],
        partial: Vec<PartialMerge>,
        info: CommitInfo,
    ) -> Result<()> {
        let BranchView { store, name, record, .. } = &self.branch;
        let (mut batch, lineage) =
            (Batch::new(store), Lineage { parents: [&[record.head], merged].concat(), partial });
        let commit = store.add_commit(&mut batch, lineage, volume.stored_id(), name, info);
        self.head = Some((record.head, commit.map_err(|error| volume.explain(error))?.id));
        self.pending.batches.push(batch);
        self.pending.holds.push(volume.hold.clone());
        Ok(())
    }

    /// Replaces the view's agent volume by a stored one.
    pub fn set_agent_volume(&mut self, volume: &Volume) {
        let (old, new) = (self.branch.record.agent, volume.stored_id());
        self.agent = (old != new).then_some((old, new));
        self.pending.holds.push(volume.hold.clone());
    }

    /// Replaces the agent volume by a draft of it, which may be newer than the rest of the view.
    pub fn set_agent(&mut self, draft: Draft) -> Result<()> {
        let Some(staged) = draft.finish()? else { return Ok(()) };
        self.agent = staged.base.id.map(|old| (old, staged.id));
        self.pending.add(staged);
        Ok(())
    }

    /// The branch's id and its new commit, if there is one.
    pub(super) fn tip(&self) -> Option<(u64, CommitId)> {
        assert!(self.agent.is_none(), "only the main head is passed on");
        self.head.map(|(_, new)| (self.branch.record.id, new))
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.pending.batches.iter().flat_map(Batch::objects)
    }

    /// Both commits as one update, if `next` was built on this one.
    pub(super) fn followed_by(mut self, next: Self) -> Result<Self> {
        let heads = self.head.zip(next.head).filter(|((_, made), (base, _))| made == base);
        let ((old, _), (_, new)) = heads.ok_or_else(|| self.branch.moved())?;
        self.head = Some((old, new));
        self.pending.batches.extend(next.pending.batches);
        self.pending.holds.extend(next.pending.holds);
        Ok(self)
    }

    /// A swap that is lost only to the branch's other head is redone.
    pub fn publish(self) -> Result<()> {
        let is_history = self.agent.is_none() && self.branch.record.expires_at.is_none();
        let history_bytes = self.objects().filter(|_| is_history).map(|it| it.bytes.len()).sum();
        let Self { branch, head, agent, pending } = self;
        if head.is_none() && agent.is_none() {
            return Ok(());
        }
        let name = &branch.name;
        let mut seen = branch.record.clone();
        seen.agent = agent.map_or(seen.agent, |(old, _)| old);
        branch.store.swap_ref(name, Some(Ref::Branch(seen)), pending, |found| {
            let mut record = branch.same_branch(found)?;
            if head.is_some_and(|(old, _)| old != record.head)
                || agent.is_some_and(|(old, _)| old != record.agent)
            {
                return Err(branch.moved());
            }
            record.head = head.map_or(record.head, |(_, new)| new);
            record.agent = agent.map_or(record.agent, |(_, new)| new);
            Ok(Some(Ref::Branch(record)))
        })?;
        branch.store.note_history(history_bytes);
        Ok(())
    }
}

pub struct NewBranch<'a> {
    /// Default: a new one that starts with `fork-`.
    pub name: Option<&'a str>,
    /// Random. The caller picks it, to sign its changes to the agent volume.
    pub id: u64,
    pub start: &'a Snapshot,
    pub ttl: Option<Duration>,
    /// Changes to the parent's agent volume that the branch starts with.
    pub agent: Option<Draft>,
}

impl BranchView {
    fn same_branch(&self, found: Option<Ref>) -> Result<BranchRecord> {
        let record = self.store.live_branch(&self.name, found)?;
        if record.id == self.record.id { Ok(record) } else { Err(self.moved()) }
    }

    fn moved(&self) -> Error {
        Error::stale(format!(
            "branch {:?} moved during the write; nothing was changed, retry",
            self.name
        ))
    }

    /// Returns the new branch's name.
    pub fn fork(&self, new: NewBranch<'_>) -> Result<String> {
        if new.ttl == Some(Duration::ZERO) {
            return Err(Error::invalid("a fork's ttl must be longer than zero"));
        }
        let name = new.name.map_or_else(|| format!("fork-{:012x}", new.id >> 16), str::to_owned);
        let now = self.store.now();
        let holds = vec![self.hold.clone(), new.start.volume.hold.clone()];
        let mut pending = Pending { batches: Vec::new(), holds };
        let staged = new.agent.map(Draft::finish).transpose()?.flatten();
        let fork = ForkPoint {
            parent: self.name.clone(),
            parent_id: self.record.id,
            commit: new.start.commit.id,
            agent: self.record.agent,
        };
        let record = BranchRecord {
            id: new.id,
            created_at: now,
            expires_at: new.ttl.map(|ttl| now.plus(ttl)),
            head: fork.commit,
            agent: staged.map_or(fork.agent, |staged| pending.add(staged)),
            fork: Some(fork),
            last_reset: None,
        };
        self.store.create_ref(&name, &Ref::Branch(record), pending).map(|()| name)
    }

    /// Moves the main head to `target`. The caller holds that head's lock.
    pub fn reset(&self, target: &Snapshot) -> Result<()> {
        let BranchRecord { head: old_head, last_reset: previous, .. } = self.record;
        if target.commit.id == old_head {
            return Ok(());
        }
        // Whatever the clock does, the old head keeps a moment of its own and resets stay in order.
        let earliest = self.store.commit(old_head)?.time.plus(Duration::from_micros(1));
        let previous_time = self.earlier_heads().next().transpose()?.map(|(time, _)| time);
        let time = self.store.now().max(earliest).max(previous_time.unwrap_or_default());
        let mut batch = Batch::new(&self.store);
        let reset = batch.add(encode(&Reset { time, old_head, previous }))?;
        let holds = vec![self.hold.clone(), target.volume.hold.clone()];
        let seen = Some(Ref::Branch(self.record.clone()));
        self.store.swap_ref(&self.name, seen, Pending { batches: vec![batch], holds }, |found| {
            let record = self.same_branch(found)?;
            if (record.head, record.last_reset) != (old_head, previous) {
                return Err(self.moved());
            }
            let moved = BranchRecord { head: target.commit.id, last_reset: Some(reset), ..record };
            Ok(Some(Ref::Branch(moved)))
        })
    }
}

impl Store {
    /// Creates a branch with no parent from drafts of the empty volume.
    pub(crate) fn create_root(
        &self,
        name: &str,
        main: Draft,
        agent: Draft,
        info: CommitInfo,
    ) -> Result<()> {
        let finish =
            |draft: Draft| draft.finish().map(|s| s.expect("a first version is always new"));
        let (mut main, mut pending) = (finish(main)?, Pending::default());
        let commit = self.add_commit(&mut main.batch, Lineage::default(), main.id, name, info)?;
        pending.add(main);
        let record = BranchRecord {
            id: random_u64(),
            created_at: commit.time,
            expires_at: None,
            head: commit.id,
            agent: pending.add(finish(agent)?),
            fork: None,
            last_reset: None,
        };
        self.create_ref(name, &Ref::Branch(record), pending)
    }

    /// Stores a commit that no branch names, with an empty branch name. It lasts as long as the
    /// result is held, unless something pins it, and is durable once any later commit is.
    /// The caller holds `parents`.
    pub fn commit_unnamed(
        &self,
        parents: Vec<CommitId>,
        volume: &Volume,
        info: CommitInfo,
    ) -> Result<Snapshot> {
        let (mut batch, lineage) = (Batch::new(self), Lineage { parents, partial: Vec::new() });
        let commit = self.add_commit(&mut batch, lineage, volume.stored_id(), "", info);
        let commit = commit.map_err(|error| volume.explain(error))?;
        batch.flush()?;
        let hold = self.lease.hold_derived(&volume.hold, vec![Root::Commit(commit.id)]);
        Ok(Snapshot { commit, volume: Volume { hold, ..volume.clone() } })
    }

    pub fn discard(&self, name: &str) -> Result<()> {
        self.note_lost_history();
        self.swap_ref(name, self.read_ref(name)?, Pending::default(), |found| {
            self.live_branch(name, found).map(|_| None)
        })
    }

    pub fn tag(&self, name: &str, snapshot: &Snapshot) -> Result<()> {
        let pending = Pending { batches: Vec::new(), holds: vec![snapshot.volume.hold.clone()] };
        self.create_ref(name, &Ref::Tag(snapshot.commit.id), pending)
    }

    pub fn delete_tag(&self, name: &str) -> Result<()> {
        self.swap_ref(name, self.read_ref(name)?, Pending::default(), |found| match found {
            Some(Ref::Tag(_)) => Ok(None),
            _ => Err(Error::not_found(format!("there is no tag {name:?}"))),
        })
    }

    fn create_ref(&self, name: &str, new: &Ref, pending: Pending) -> Result<()> {
        names::validate(name)?;
        self.swap_ref(name, None, pending, |found| {
            let taken_by = match found {
                Some(Ref::Branch(record)) if !record.has_expired(self.now()) => "branch",
                Some(Ref::Tag(_)) => "tag",
                _ => return Ok(Some(new.clone())),
            };
            Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("a {taken_by} named {name:?} already exists"),
            ))
        })
    }

    /// Swaps in what `change` makes of the record, starting from a guess at its value.
    fn swap_ref(
        &self,
        name: &str,
        mut found: Option<Ref>,
        mut pending: Pending,
        change: impl Fn(Option<Ref>) -> Result<Option<Ref>>,
    ) -> Result<()> {
        let record = record_name(name);
        // If any hold is from a revoked lease, the oldest is.
        let fence: Option<Arc<str>> = Hold::oldest_lease(&pending.holds);
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let new = change(found.clone())?;
            let outcome = self.backend().write(Write {
                objects: pending.batches.iter_mut().flat_map(Batch::take).collect(),
                swap: Some(records::swap(&record, found.as_ref(), new.as_ref())),
                fence: fence.clone(),
                durable: self.options.durability == Durability::Full,
            })?;
            match outcome {
                Outcome::Done => {
                    self.note_write();
                    return Ok(());
                }
                Outcome::Lost => found = self.read_ref(name)?,
                Outcome::Fenced => {
                    self.lease.renew()?;
                    return Err(lease_lost());
                }
            }
        }
        Err(records::contended(name))
    }
}
