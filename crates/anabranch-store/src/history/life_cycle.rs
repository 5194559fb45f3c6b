//! Making and removing branches and tags, and what a fork remembers of where it came from.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::audited_record::Pending;
use super::batch::Batch;
use super::branch::{BranchRecord, BranchView, ForkPoint, Ref};
use super::commit::{CommitInfo, MergeParents};
use super::draft::Draft;
use super::names;
use super::objects::{Cacheable, Objects};
use super::point::Snapshot;
use crate::backend::ObjectId;
use crate::{Error, ErrorKind, Event, Result, Store, decode, encode, random_u64};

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

/// A branch that a fork descends from. It is remembered after it is discarded, because the rights
/// on it go on bounding those on the fork.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    pub name: String,
    pub id: u64,
    pub owner: Option<String>,
    /// The object that holds its own parent.
    pub(crate) parent: Option<ObjectId>,
}

impl Cacheable for Ancestor {
    fn heap_bytes(&self) -> usize {
        self.name.len()
    }
}

impl Objects {
    pub(crate) fn ancestor(&self, id: ObjectId) -> Result<Ancestor> {
        Ok(Ancestor::clone(&*self.load(id, |bytes| decode(bytes))?))
    }
}

impl BranchView {
    /// Its parent first.
    pub fn ancestors(&self) -> Result<Vec<Ancestor>> {
        let mut all = Vec::from_iter(self.record.fork.as_ref().map(|fork| fork.parent.clone()));
        while let Some(id) = all.last().and_then(|last| last.parent) {
            all.push(self.store.objects.ancestor(id)?);
        }
        Ok(all)
    }

    /// Returns the new branch's name.
    pub fn fork(&self, new: NewBranch<'_>, actor: &str, owner: Option<&str>) -> Result<String> {
        if new.ttl == Some(Duration::ZERO) {
            return Err(Error::invalid("a fork's ttl must be longer than zero"));
        }
        let name = new.name.map_or_else(|| format!("fork-{:012x}", new.id >> 16), str::to_owned);
        let (store, commit) = (&self.store, new.start.commit.id);
        let event = Event::new(actor, "fork").on(&name).about(&self.name);
        // Or each fork would fold the chain for itself, and have it counted against its quota.
        let folded = self.folded()?;
        let holds = vec![folded.hold, new.start.volume.hold.clone()];
        let mut pending = store.pending(Event { commit: Some(commit), ..event }, holds);
        let staged = new.agent.map(Draft::finish).transpose()?.flatten();
        let mut batch = Batch::new(store);
        let grandparent = self.record.fork.as_ref().map(|fork| batch.add(encode(&fork.parent)));
        let parent = Ancestor {
            name: self.name.clone(),
            id: self.record.id,
            owner: self.record.owner.clone(),
            parent: grandparent.transpose()?,
        };
        pending.batches.push(batch);
        let (now, fork) = (store.now(), ForkPoint { parent, commit, agent: folded.record.agent });
        let record = BranchRecord {
            id: new.id,
            created_at: now,
            expires_at: new.ttl.map(|ttl| now.plus(ttl)),
            owner: owner.map(str::to_owned),
            head: commit,
            agent: staged.map_or(fork.agent, |staged| staged.join(&mut pending)),
            fork: Some(fork),
            last_reset: None,
            restores: 0,
            source_positions: Vec::new(),
            prepared: None,
            completed: None,
        };
        store.create_ref(&name, &Ref::Branch(record), pending).map(|()| name)
    }

    /// Removes it for good, unless another branch has taken its name since.
    pub fn purge(&self, event: Event) -> Result<()> {
        self.store.note_lost_history();
        self.store.remove_copies_of(&self.record)?;
        self.end(event, |_| Ok(None))
    }

    pub fn purge_if_unchanged(&self, event: Event) -> Result<()> {
        self.store.note_lost_history();
        self.end(event, |record| if record == self.record { Ok(None) } else { Err(self.moved()) })
    }

    /// Swaps the branch for what `remains` makes of its present record.
    pub(super) fn end(
        &self,
        event: Event,
        remains: impl Fn(BranchRecord) -> Result<Option<Ref>>,
    ) -> Result<()> {
        let event = Event { commit: Some(self.record.head), ..event.on(&self.name) };
        let pending = self.store.pending(event, Vec::new());
        self.store.swap_ref(&self.name, pending, |found| remains(self.same_branch(found)?))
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
        let mut pending = self.pending(Event::new(&info.actor, "create").on(name), Vec::new());
        let mut main = finish(main)?;
        let commit = self.add_commit(
            &mut main.batch,
            (None, MergeParents::default()),
            main.id,
            (name, Default::default()),
            info,
            None,
        )?;
        main.join(&mut pending);
        let record = BranchRecord {
            id: random_u64(),
            created_at: commit.time,
            expires_at: None,
            owner: None,
            head: commit.id,
            agent: finish(agent)?.join(&mut pending),
            fork: None,
            last_reset: None,
            restores: 0,
            source_positions: Vec::new(),
            prepared: None,
            completed: None,
        };
        self.create_ref(name, &Ref::Branch(record), pending)
    }

    pub fn tag(&self, name: &str, snapshot: &Snapshot, actor: &str) -> Result<()> {
        let commit = snapshot.commit.id;
        let event = Event { commit: Some(commit), ..Event::new(actor, "tag").about(name) };
        let pending = self.pending(event, vec![snapshot.volume.hold.clone()]);
        self.create_ref(name, &Ref::Tag(commit), pending)
    }

    pub fn delete_tag(&self, name: &str, actor: &str) -> Result<()> {
        let pending = self.pending(Event::new(actor, "untag").about(name), Vec::new());
        self.swap_ref(name, pending, |found| match found {
            Some(Ref::Tag(_)) => Ok(None),
            _ => Err(Error::not_found(format!("there is no tag {name:?}"))),
        })
    }

    pub(super) fn create_ref(&self, name: &str, new: &Ref, pending: Pending) -> Result<()> {
        names::validate(name)?;
        self.swap_ref(name, pending, |found| {
            let taken_by = match found {
                Some(Ref::Branch(record)) if !self.has_expired(name, &record)? => "branch",
                Some(Ref::Tag(_)) => "tag",
                Some(Ref::Discarded(_)) => return self.set_aside(name).map(|()| Some(new.clone())),
                _ => return Ok(Some(new.clone())),
            };
            Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("a {taken_by} named {name:?} already exists"),
            ))
        })
    }
}
