//! Changing branches. Every change is one write: its new objects, and one swap of one record.

use std::time::Duration;

use super::audited_record::Pending;
use super::batch::Batch;
use super::branch::{BranchRecord, BranchView, Ref, Reset, SourcePosition};
use super::commit::{CommitId, CommitInfo, MergeParents};
use super::deferred::Deferred;
use super::draft::Draft;
use super::point::Snapshot;
use super::prepared::{Prepared, Terms};
use super::volume::{Version, VersionId, Volume};
use crate::backend::Object;
use crate::gc::Root;
use crate::{Error, Event, Result, Store, Timestamp, encode};

/// A move of one or both heads of a branch, which takes effect at once or not at all.
pub struct Update {
    branch: BranchView,
    /// Each with the value that it replaces.
    head: Option<(CommitId, CommitId)>,
    agent: Option<(VersionId, VersionId)>,
    source_position: Option<SourcePosition>,
    /// The id of the prepared update that it stands for.
    completes: Option<u64>,
    pending: Pending,
}

impl Update {
    pub fn new(branch: &BranchView) -> Self {
        let pending = Pending { holds: vec![branch.hold.clone()], ..Pending::default() };
        Self {
            branch: branch.clone(),
            head: None,
            agent: None,
            source_position: None,
            completes: None,
            pending,
        }
    }

    /// The commit that will be the branch's head.
    pub fn head(&self) -> CommitId {
        self.head.map_or(self.branch.record.head, |(_, new)| new)
    }

    /// The version that will be the branch's agent volume.
    pub fn agent_id(&self) -> VersionId {
        self.agent.map_or(self.branch.record.agent, |(_, new)| new)
    }

    /// Adds an audit event, after the commit that it is about. An update needs at least one.
    pub fn record(&mut self, event: Event) {
        let (time, commit) = (self.branch.store.now(), self.head.map(|(_, new)| new));
        self.pending.events.push(Event { time, commit, ..event.on(&self.branch.name) });
    }

    /// Commits a draft of the branch's main volume. A draft that changes nothing makes no commit.
    pub fn commit(&mut self, draft: Draft, info: CommitInfo, script: Option<&[u8]>) -> Result<()> {
        let Some(mut staged) = draft.finish()? else { return Ok(()) };
        self.branch.require_unreserved(&info.writes)?;
        let BranchView { store, record, .. } = &self.branch;
        let explain = |error| staged.base.explain(error);
        let parent = store.commit(record.head).map_err(explain)?;
        if staged.base.id != Some(store.objects.current(parent.version).map_err(explain)?) {
            store.require_current(&staged.base.hold)?;
            panic!("the draft is of another commit");
        }
        let lineage = (Some(parent.id), MergeParents::default());
        let place = self.branch.next_place().map_err(explain)?;
        let commit = store.add_commit(&mut staged.batch, lineage, staged.id, place, info, script);
        let commit = commit.map_err(explain)?;
        self.head = Some((parent.id, commit.id));
        staged.join(&mut self.pending);
        Ok(())
    }

    /// Commits a stored volume. The caller holds the `intake` until the update is published.
    pub fn commit_volume(
        &mut self,
        volume: &Volume,
        intake: MergeParents,
        info: CommitInfo,
        script: Option<&[u8]>,
    ) -> Result<()> {
        if self.completes.is_none() {
            self.branch.require_unreserved(&info.writes)?;
        }
        let (BranchView { store, record, .. }, place) = (&self.branch, self.branch.next_place()?);
        let (mut batch, lineage) = (Batch::new(store), (Some(record.head), intake));
        let commit = store.add_commit(&mut batch, lineage, volume.stored_id(), place, info, script);
        self.head = Some((record.head, commit.map_err(|error| volume.explain(error))?.id));
        self.pending.batches.push(batch);
        self.pending.holds.push(volume.hold.clone());
        Ok(())
    }

    /// The caller holds the lock of the main head.
    pub fn set_source_position(&mut self, position: SourcePosition) {
        self.source_position = Some(position);
    }

    /// Stores it with the branch, whose heads stay where they are. It must have a commit.
    pub fn prepare(self, terms: Terms) -> Result<()> {
        let Self { branch, head, agent, mut pending, .. } = self;
        let (before, commit) = head.expect("a prepared update has a commit");
        let (agents, events) = (agent.map(Into::into), std::mem::take(&mut pending.events));
        let prepared = Box::new(Prepared { terms, before, commit, agents, events });
        branch.store.swap_ref(&branch.name, Pending { keeps_contents: true, ..pending }, |found| {
            let mut record = branch.same_branch(found)?;
            match record.prepared.replace(prepared.clone()) {
                None => Ok(Some(Ref::Branch(record))),
                Some(_) => Err(branch.moved()),
            }
        })
    }

    /// Makes the commit of the branch's prepared update on the present head, with other data.
    pub fn complete(
        &mut self,
        prepared: &Prepared,
        volume: &Volume,
        writes: Vec<String>,
    ) -> Result<()> {
        let store = self.branch.store.clone();
        let planned = store.commit(prepared.commit)?;
        let intake = MergeParents {
            whole: planned.parents[1..].to_vec(),
            partial: planned.partial.clone(),
            bases: vec![prepared.before],
            reverted: planned.reverted.clone(),
            reverted_work: planned.reverted_work.clone(),
        };
        let triggered =
            writes.iter().filter(|it| !planned.info.writes.contains(it)).cloned().collect();
        let info = CommitInfo { writes, triggered, ..planned.info.clone() };
        let script = store.script(&planned)?;
        self.completes = Some(prepared.terms.id);
        self.commit_volume(volume, intake, info, script.as_deref())?;
        prepared.events.iter().for_each(|event| self.record(event.clone()));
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
        staged.join(&mut self.pending);
        Ok(())
    }

    /// Adds writes to the chain of the view's agent volume. They must be sure to apply.
    pub fn defer(&mut self, writes: Deferred) -> Result<()> {
        let (store, base) = (&self.branch.store, self.branch.stored_agent()?);
        let mut batch = Batch::new(store);
        let chain = store.objects.extend_chain(&mut batch, base.version.chain, writes);
        let chain = chain.map_err(|error| base.explain(error))?;
        let version = Version { chain: Some(chain), ..base.version }.changed();
        self.agent = Some((base.stored_id(), store.objects.add_version(&mut batch, version)?));
        self.pending.batches.push(batch);
        Ok(())
    }

    pub(super) fn into_pending(self) -> Pending {
        self.pending
    }

    /// The branch's id and its new commit, if there is one.
    pub(super) fn tip(&self) -> Option<(u64, CommitId)> {
        assert!(
            self.agent.is_none() && self.source_position.is_none(),
            "only the main head is passed on"
        );
        self.head.map(|(_, new)| (self.branch.record.id, new))
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.pending.objects()
    }

    /// Both commits as one update, if `next` was built on this one.
    pub(super) fn followed_by(mut self, next: Self) -> Result<Self> {
        let heads = self.head.zip(next.head).filter(|((_, made), (base, _))| made == base);
        let ((old, _), (_, new)) = heads.ok_or_else(|| self.branch.moved())?;
        self.head = Some((old, new));
        self.pending.batches.extend(next.pending.batches);
        self.pending.holds.extend(next.pending.holds);
        self.pending.events.extend(next.pending.events);
        Ok(self)
    }

    /// A swap that is lost only to the branch's other head is redone.
    pub fn publish(self) -> Result<()> {
        let is_history = self.agent.is_none() && self.branch.record.expires_at.is_none();
        let history_bytes = self.objects().filter(|_| is_history).map(|it| it.bytes.len()).sum();
        if self.head.is_none() && self.agent.is_none() && self.source_position.is_none() {
            return Ok(());
        }
        self.require_room()?;
        let Self { branch, head, agent, source_position, completes, pending } = self;
        branch.store.swap_ref(&branch.name, pending, |found| {
            let mut record = branch.same_branch(found)?;
            if head.is_some_and(|(old, _)| old != record.head)
                || agent.is_some_and(|(old, _)| old != record.agent)
                || completes.is_some_and(|id| !record.has_prepared(id))
            {
                return Err(branch.moved());
            }
            record.head = head.map_or(record.head, |(_, new)| new);
            record.agent = agent.map_or(record.agent, |(_, new)| new);
            if let Some(position) = &source_position {
                record.source_positions.retain(|it| it.job != position.job);
                record.source_positions.push(position.clone());
            }
            if let Some(id) = completes {
                (record.prepared, record.completed) = (None, Some((id, record.head)));
            }
            Ok(Some(Ref::Branch(record)))
        })?;
        branch.store.note_history(history_bytes);
        Ok(())
    }

    /// A fork may not grow beyond what its owner's quota leaves for it.
    fn require_room(&self) -> Result<()> {
        let BranchView { store, name, record, .. } = &self.branch;
        let Some((owner, hooks)) = record.owner.as_ref().zip(store.hooks.get()) else {
            return Ok(());
        };
        let Some(room) = hooks.room_for(&self.branch)? else { return Ok(()) };
        let mut after = self.branch.clone();
        after.record.head = self.head();
        after.record.agent = self.agent_id();
        let previewed = store.objects.preview(self.objects());
        let bytes = after.own_bytes();
        store.objects.end_preview(&previewed);
        let bytes = bytes?;
        // A commit has a script, so one that frees nothing takes more.
        if bytes <= room || bytes + u64::from(self.head.is_some()) <= self.branch.own_bytes()? {
            return Ok(());
        }
        for event in &self.pending.events {
            store.record(Event {
                time: Default::default(),
                commit: None,
                ..event.clone().refused()
            });
        }
        Err(Error::limit(format!(
            "fork {name:?} would take {bytes} bytes, and the quota of role {owner:?} leaves {room} \
             for it; discard a fork, or have the quota raised"
        )))
    }
}

impl BranchView {
    /// The branch's name, and the earliest time that its next commit can have. Only their times tell
    /// the commits that came after a reset from those that it went back to.
    fn next_place(&self) -> Result<(&str, Timestamp)> {
        let last_reset = self.earlier_heads().next().transpose()?;
        let after = last_reset.map(|(time, _)| time.plus(Duration::from_micros(1)));
        Ok((&self.name, after.unwrap_or_default()))
    }

    /// Moves the main head to `target`. The caller holds that head's lock.
    pub fn reset(&self, target: &Snapshot, actor: &str) -> Result<()> {
        let BranchRecord { head: old_head, last_reset: previous, .. } = self.record;
        if target.commit.id == old_head {
            return Ok(());
        }
        // Whatever the clock does, the old head keeps a moment of its own and resets stay in order.
        let earliest = self.store.commit(old_head)?.time.plus(Duration::from_micros(1));
        let previous_time = self.earlier_heads().next().transpose()?.map(|(time, _)| time);
        let time = self.store.now().max(earliest).max(previous_time.unwrap_or_default());
        let time = time.max(target.commit.time);
        let mut batch = Batch::new(&self.store);
        let reset = batch.add(encode(&Reset { time, old_head, previous }))?;
        let holds = vec![self.hold.clone(), target.volume.hold.clone()];
        let event = Event::new(actor, "reset").on(&self.name);
        let pending = self.store.pending(Event { commit: Some(target.commit.id), ..event }, holds);
        self.store.swap_ref(&self.name, Pending { batches: vec![batch], ..pending }, |found| {
            let record = self.same_branch(found)?;
            if (record.head, record.last_reset) != (old_head, previous) {
                return Err(self.moved());
            }
            let (head, source_positions) = (target.commit.id, Vec::new());
            let moved = BranchRecord { head, last_reset: Some(reset), source_positions, ..record };
            Ok(Some(Ref::Branch(moved)))
        })
    }
}

impl Store {
    /// Stores a commit that no branch names, with an empty branch name. It lasts as long as the
    /// result is held, unless something pins it, and is durable once any later commit is.
    /// The caller holds `parents`.
    pub fn commit_unnamed(
        &self,
        parents: Vec<CommitId>,
        volume: &Volume,
        info: CommitInfo,
        script: Option<&[u8]>,
    ) -> Result<Snapshot> {
        let (mut batch, mut whole) = (Batch::new(self), parents.into_iter());
        let first = whole.next();
        let bases = first.into_iter().collect();
        let lineage = (first, MergeParents { whole: whole.collect(), bases, ..Default::default() });
        let place = ("", Timestamp::default());
        let commit = self.add_commit(&mut batch, lineage, volume.stored_id(), place, info, script);
        let commit = commit.map_err(|error| volume.explain(error))?;
        batch.flush()?;
        let hold = self.lease.hold_derived(&volume.hold, vec![Root::Commit(commit.id)]);
        self.require_current(&hold)?;
        Ok(Snapshot { commit, volume: Volume { hold, ..volume.clone() } })
    }
}
