//! Branches and tags. They share one namespace, so that a name is always one point.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::audited_record::{self, Pending};
use super::commit::{Commit, CommitId};
use super::discarded::DiscardedRecord;
use super::life_cycle::Ancestor;
use super::names;
use super::objects::{Cacheable, Objects};
use super::point::Snapshot;
use super::prepared::Prepared;
use super::volume::{Version, VersionId, Volume};
use crate::backend::{Lock, ObjectId};
use crate::gc::{Hold, Root};
use crate::time::TOLERATED_SKEW;
use crate::{Error, ErrorKind, Result, Store, Timestamp, decode};

pub(crate) const REF_PREFIX: &str = "ref/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ref {
    Branch(BranchRecord),
    Tag(CommitId),
    /// The name is free.
    Discarded(DiscardedRecord),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchRecord {
    /// Tells this branch from an earlier or later one of the same name.
    pub id: u64,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// The role that forked it, unless that was an admin.
    pub owner: Option<String>,
    pub head: CommitId,
    pub(crate) agent: VersionId,
    pub(crate) fork: Option<ForkPoint>,
    pub(crate) last_reset: Option<ObjectId>,
    /// How often it has been restored.
    #[serde(default)]
    pub(crate) restores: u32,
    #[serde(default)]
    pub(crate) source_positions: Vec<SourcePosition>,
    #[serde(default)]
    pub prepared: Option<Box<Prepared>>,
    /// The id of the last prepared update that took effect, and its commit. That may have expired.
    #[serde(default)]
    pub completed: Option<(u64, CommitId)>,
}

/// How much of another database's log a branch's head has. A reset forgets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourcePosition {
    /// The id of the job that follows that database.
    pub job: u64,
    /// The head has the transactions whose commits start before this place in the log.
    pub lsn: u64,
    /// Names the job's description of its tables.
    pub layout: u64,
    /// Whatever else the job keeps.
    pub detail: Vec<u8>,
    /// The place in the log from which its tables were last copied.
    #[serde(default)]
    pub snapshot: u64,
}

/// Where a branch left its parent. Both volumes are kept as they were then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ForkPoint {
    pub parent: Ancestor,
    pub commit: CommitId,
    pub agent: VersionId,
}

/// A reset leaves no commit behind, so each is noted in a list, for reads and retention by time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Reset {
    pub time: Timestamp,
    pub old_head: CommitId,
    pub previous: Option<ObjectId>,
}

impl Cacheable for Reset {}

impl Objects {
    pub(crate) fn reset(&self, id: ObjectId) -> Result<Reset> {
        Ok(*self.load(id, |bytes| decode(bytes))?)
    }
}

impl BranchRecord {
    pub fn source_position(&self, job: u64) -> Option<&SourcePosition> {
        self.source_positions.iter().find(|it| it.job == job)
    }

    /// The commit that it was forked from.
    pub fn fork_commit(&self) -> Option<CommitId> {
        self.fork.as_ref().map(|fork| fork.commit)
    }

    /// Takes the versions that have replaced those that it names.
    pub(super) fn follow_replacements(&mut self, objects: &Objects) -> Result<()> {
        let prepared = self.prepared.iter_mut().flat_map(|it| it.agents.iter_mut().flatten());
        let forked = self.fork.iter_mut().map(|it| &mut it.agent);
        for agent in forked.chain(prepared).chain([&mut self.agent]) {
            *agent = objects.current(*agent)?;
        }
        Ok(())
    }

    pub(crate) fn roots(&self) -> Vec<Root> {
        let history = Root::History { head: self.head, last_reset: self.last_reset };
        let mut roots = vec![Root::Commit(self.head), Root::Version(self.agent), history];
        if let Some(fork) = &self.fork {
            let of_fork = [Root::Commit(fork.commit), Root::Version(fork.agent)];
            roots.extend(of_fork.into_iter().chain(fork.parent.parent.map(Root::Ancestor)));
        }
        roots.extend(self.prepared.iter().flat_map(|it| it.roots()));
        roots
    }
}

impl Ref {
    /// With the versions that have replaced those that it names.
    fn current(mut self, objects: &Objects) -> Result<Self> {
        if let Self::Branch(branch) | Self::Discarded(DiscardedRecord { branch, .. }) = &mut self {
            branch.follow_replacements(objects)?;
        }
        Ok(self)
    }

    pub fn roots(&self) -> Vec<Root> {
        match self {
            Self::Tag(commit) => vec![Root::Commit(*commit)],
            Self::Branch(branch) | Self::Discarded(DiscardedRecord { branch, .. }) => {
                branch.roots()
            }
        }
    }
}

/// A branch has two heads, so that an open SQL transaction never delays a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    /// The user's tables, with a commit for each change.
    Main,
    /// Checkpoints. Its rows are their own history, so it has no commits.
    Agent,
}

/// The turn to write one head. It only makes writers queue: the swap is what keeps them safe.
pub struct HeadLock {
    _lock: Lock,
}

/// A branch as it was at one moment, safe from collection for as long as this lives.
#[derive(Clone)]
pub struct BranchView {
    pub(super) store: Store,
    pub name: String,
    pub record: BranchRecord,
    pub(super) hold: Hold,
}

impl BranchView {
    pub fn main(&self) -> Result<Snapshot> {
        Snapshot::load(&self.store, self.record.head, &self.hold)
    }

    pub fn agent(&self) -> Result<Volume> {
        Volume::load(&self.store, self.record.agent, &self.hold)
    }

    /// Cheaper than loading the volume to ask for its id.
    pub fn agent_id(&self) -> VersionId {
        self.record.agent
    }

    /// Without the writes of its chain.
    pub(super) fn stored_agent(&self) -> Result<Volume> {
        Volume::load_stored(&self.store, self.record.agent, &self.hold)
    }

    /// Whether its agent volume is that of `other`, or still the one that it was forked from it with.
    pub fn has_only_the_threads_of(&self, other: &Self) -> bool {
        let fork = self.record.fork.as_ref();
        self.record.agent == other.record.agent
            || fork.is_some_and(|fork| {
                (fork.parent.id, fork.agent) == (other.record.id, self.record.agent)
            })
    }

    /// The branch that this one was forked from, if it still exists.
    pub fn parent(&self) -> Result<Option<Self>> {
        let Some(fork) = &self.record.fork else { return Ok(None) };
        match self.store.branch(&fork.parent.name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?).filter(|parent| parent.record.id == fork.parent.id)),
        }
    }

    /// Roughly the stored size of the pages written since the fork, without their history.
    pub fn own_bytes(&self) -> Result<u64> {
        let objects = &self.store.objects;
        let (main, agent) = match &self.record.fork {
            Some(fork) => (
                objects.version(objects.current(self.store.commit(fork.commit)?.version)?)?,
                objects.version(fork.agent)?,
            ),
            None => (Version::default(), Version::default()),
        };
        let own_agent = self.stored_agent()?;
        let deferred = own_agent.version.chain.map_or(0, |chain| u64::from(chain.size.bytes));
        Ok(self.main()?.volume.bytes_beyond(main)? + own_agent.bytes_beyond(agent)? + deferred)
    }

    /// The heads that this branch had before each of its resets, newest first.
    pub fn earlier_heads(&self) -> impl Iterator<Item = Result<(Timestamp, CommitId)>> {
        let mut next = self.record.last_reset;
        std::iter::from_fn(move || {
            let reset = self.store.objects.reset(next.take()?);
            next = reset.as_ref().ok().and_then(|reset| reset.previous);
            Some(reset.map(|reset| (reset.time, reset.old_head)))
        })
    }

    pub(super) fn same_branch(&self, found: Option<Ref>) -> Result<BranchRecord> {
        let record = self.store.live_branch(&self.name, found)?;
        if record.id == self.record.id { Ok(record) } else { Err(self.moved()) }
    }

    pub(super) fn moved(&self) -> Error {
        Error::stale(format!(
            "branch {:?} moved during the write; nothing was changed, retry",
            self.name
        ))
    }

    /// The commit that was this branch's head at `time`, or before the fork, its parent's.
    pub(super) fn commit_at(&self, time: Timestamp) -> Result<Option<Arc<Commit>>> {
        let found = self.commit_stamped_by(time)?;
        let last_reset = self.earlier_heads().next().transpose()?.map(|it| it.0);
        let newest = self.store.commit(self.record.head)?.time.max(last_reset.unwrap_or_default());
        let horizon = self.store.now().plus(TOLERATED_SKEW).max(time);
        // What is dated in the future has really happened at any time since the commit before it.
        if newest > horizon
            && let Some(found) = found.as_ref().filter(|it| it.time != time)
            && self.commit_stamped_by(horizon)?.is_some_and(|it| it.id == found.id)
        {
            return Err(Error::invalid(format!(
                "cannot tell what branch {:?} held at {time}: its later changes are dated in the \
                 future, up to {newest}, so a clock was or is wrong. Give a commit id or a tag",
                self.name
            )));
        }
        Ok(found)
    }

    fn commit_stamped_by(&self, time: Timestamp) -> Result<Option<Arc<Commit>>> {
        let mut head = self.record.head;
        for earlier in self.earlier_heads() {
            let (reset_at, old_head) = earlier?;
            if reset_at <= time {
                break;
            }
            head = old_head;
        }
        self.store.newest_where(head, |commit| commit.time <= time)
    }
}

pub(super) fn record_name(name: &str) -> String {
    [REF_PREFIX, name].concat()
}

impl Store {
    pub(super) fn read_ref(&self, name: &str) -> Result<Option<Ref>> {
        names::check_length(name)?;
        let found: Option<Ref> = audited_record::read(self.backend(), &record_name(name))?;
        found.map(|found| found.current(&self.objects)).transpose()
    }

    pub(crate) fn swap_ref(
        &self,
        name: &str,
        pending: Pending,
        change: impl Fn(Option<Ref>) -> Result<Option<Ref>>,
    ) -> Result<()> {
        names::check_length(name)?;
        self.swap_audited(&record_name(name), pending, |found: Option<Ref>| {
            change(found.map(|found| found.current(&self.objects)).transpose()?)
        })
    }

    pub(super) fn hold_ref(&self, name: &str) -> Result<(Option<Ref>, Hold)> {
        self.lease.hold_what_is_read(|| {
            let found = self.read_ref(name)?;
            let roots = found.as_ref().map(Ref::roots).unwrap_or_default();
            Ok((found, roots))
        })
    }

    /// The branch that `found` is, or why it is none.
    pub(super) fn live_branch(&self, name: &str, found: Option<Ref>) -> Result<BranchRecord> {
        match found {
            Some(Ref::Branch(record)) => match record.expires_at {
                Some(time) if self.has_expired(name, &record)? => {
                    Err(Error::not_found(format!("branch {name:?} expired at {time}")))
                }
                _ => Ok(record),
            },
            Some(Ref::Tag(_)) => Err(Error::not_found(format!("{name:?} is a tag, not a branch"))),
            Some(Ref::Discarded(_)) | None => {
                Err(Error::not_found(format!("there is no branch {name:?}")))
            }
        }
    }

    /// Whether its `ttl` is over, and the layers above have no reason to keep it.
    pub(crate) fn has_expired(&self, name: &str, record: &BranchRecord) -> Result<bool> {
        if record.expires_at.is_none_or(|time| time > self.now()) {
            return Ok(false);
        }
        let Some(hooks) = self.hooks.get() else { return Ok(true) };
        let (name, hold) = (name.to_owned(), self.lease.hold(record.roots()));
        let view = BranchView { store: self.clone(), name, record: record.clone(), hold };
        Ok(!hooks.outlasts_ttl(&view)?)
    }

    pub fn branch(&self, name: &str) -> Result<BranchView> {
        let (found, hold) = self.hold_ref(name)?;
        let record = self.live_branch(name, found)?;
        Ok(BranchView { store: self.clone(), name: name.to_owned(), record, hold })
    }

    /// Every branch that has not expired, in order of name.
    pub fn branches(&self) -> Result<Vec<BranchView>> {
        let (refs, hold) = self.hold_refs()?;
        let mut views = Vec::new();
        for (name, found) in refs {
            if let Ref::Branch(record) = found
                && !self.has_expired(&name, &record)?
            {
                views.push(BranchView { store: self.clone(), name, record, hold: hold.clone() });
            }
        }
        Ok(views)
    }

    pub fn tags(&self) -> Result<Vec<(String, CommitId)>> {
        let tag =
            |(name, found)| if let Ref::Tag(commit) = found { Some((name, commit)) } else { None };
        Ok(audited_record::list(self.backend(), REF_PREFIX)?.into_iter().filter_map(tag).collect())
    }

    fn hold_refs(&self) -> Result<(Vec<(String, Ref)>, Hold)> {
        self.lease.hold_what_is_read(|| {
            let current = |(name, found): (_, Ref)| Ok((name, found.current(&self.objects)?));
            let refs = audited_record::list(self.backend(), REF_PREFIX)?.into_iter().map(current);
            let refs = refs.collect::<Result<Vec<_>>>()?;
            let roots = refs.iter().flat_map(|(_, found)| found.roots()).collect();
            Ok((refs, roots))
        })
    }

    pub fn lock_head(&self, branch: &str, head: Head, wait: Duration) -> Result<HeadLock> {
        let left = wait.saturating_sub(crate::interrupt::time_queued());
        self.try_lock_head(branch, head, left)?
            .ok_or_else(|| self.lock_is_taken(branch, head, wait))
    }

    pub(super) fn try_lock_head(
        &self,
        branch: &str,
        head: Head,
        wait: Duration,
    ) -> Result<Option<HeadLock>> {
        self.lease.require_membership()?;
        let lock = self.backend().lock(&lock_name(branch, head), wait)?;
        Ok(lock.map(|lock| HeadLock { _lock: lock }))
    }

    pub(super) fn lock_is_taken(&self, branch: &str, head: Head, wait: Duration) -> Error {
        let holder = self.backend().holder(&lock_name(branch, head));
        let place = holder.map(|holder| format!(", in {holder},")).unwrap_or_default();
        Error::busy(format!(
            "another transaction{place} has been writing to branch {branch:?} for over {wait:?}; \
             finish it, retry later, or work on a fork"
        ))
    }
}

fn lock_name(branch: &str, head: Head) -> String {
    let kind = match head {
        Head::Main => "main",
        Head::Agent => "agent",
    };
    format!("head/{kind}/{branch}")
}
