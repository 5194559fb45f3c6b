//! Branches that have been discarded, and can be restored until the layers above remove them.
//!
//! A discard only changes the branch's own record, so it is one write. The next collection, or
//! whoever takes the name before that, *sets it aside* in a record of its own. It is copied before
//! it is removed, so a reader that lists the names first and the others second cannot miss it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::branch::{BranchRecord, BranchView, REF_PREFIX, Ref, record_name};
use super::update::Update;
use super::{audited_record, records};
use crate::random::{IdMap, IdSet};
use crate::{Error, Event, Result, Store, Timestamp, interrupt};

pub(crate) const DISCARDED_PREFIX: &str = "discarded/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discard {
    pub actor: String,
    pub time: Timestamp,
    pub is_by_owner: bool,
    /// The branch that it was forked from, if that existed then.
    pub parent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DiscardedRecord {
    pub discard: Discard,
    pub name: String,
    pub branch: BranchRecord,
}

pub struct DiscardedBranch {
    /// For reading only.
    pub view: BranchView,
    pub discard: Discard,
}

/// The name of the record in which this discard of the branch is set aside.
fn aside_name(branch: &BranchRecord) -> String {
    format!("{DISCARDED_PREFIX}{:016x}-{}", branch.id, branch.restores)
}

/// What the records say of discarded branches.
struct Listing {
    restorable: Vec<DiscardedRecord>,
    /// Those that are still under their names.
    in_place: Vec<DiscardedRecord>,
    /// Copies that a restore has not got round to removing.
    outdated: Vec<DiscardedRecord>,
}

impl BranchView {
    /// Unless another branch has taken its name since.
    pub fn discard(&self, event: Event, is_by_owner: bool) -> Result<()> {
        let (actor, parent) = (event.actor.clone(), self.parent()?.map(|parent| parent.name));
        let discard = Discard { actor, time: self.store.now(), is_by_owner, parent };
        self.end(event, |branch| {
            let (discard, name) = (discard.clone(), self.name.clone());
            Ok(Some(Ref::Discarded(DiscardedRecord { discard, name, branch })))
        })
    }
}

impl DiscardedBranch {
    /// Makes it a branch again, under `name`. It starts with the commit of `update`, if that has one.
    pub fn restore(&self, name: &str, update: Update, actor: &str) -> Result<()> {
        let BranchView { store, record, name: old_name, .. } = &self.view;
        // It keeps out a second restore, and a backup's listing, which could miss both records.
        let _alone = store.lock_sealing()?;
        let is_it = |it: &DiscardedRecord| aside_name(&it.branch) == aside_name(record);
        if !store.list_discarded()?.restorable.iter().any(is_it) {
            let message = format!("branch {old_name:?} has just been restored, or has expired");
            return Err(Error::not_found(message));
        }
        let event = Event::new(actor, "restore").on(name).about(old_name);
        let (head, mut pending) = (update.head(), update.into_pending());
        pending.events.push(Event { time: store.now(), commit: Some(head), ..event });
        let (restores, source_positions) = (record.restores + 1, Vec::new());
        let restored = BranchRecord { head, restores, source_positions, ..record.clone() };
        store.create_ref(name, &Ref::Branch(restored), pending)?;
        // What is left behind is outdated now, and goes at the next collection.
        let _ = interrupt::shielded(|| self.remove());
        Ok(())
    }

    /// The next collection frees what only it has kept.
    pub fn remove(&self) -> Result<()> {
        self.view.store.remove_discarded(&self.view.name, &self.view.record)
    }

    /// Takes it from its owner.
    pub fn disown(&self) -> Result<()> {
        let BranchView { store, name, record, .. } = &self.view;
        store.set_aside(name)?;
        let (backend, aside) = (store.backend(), aside_name(record));
        if let Some(old) = records::read::<DiscardedRecord>(backend, &aside)? {
            let mut new = old.clone();
            (new.branch.owner, new.discard.is_by_owner) = (None, false);
            if !records::replace(backend, &aside, Some(&old), Some(&new))? {
                return Err(records::contended(&aside));
            }
        }
        Ok(())
    }
}

impl Store {
    /// In order of name, and the last to be discarded first.
    pub fn discarded(&self) -> Result<Vec<DiscardedBranch>> {
        let (mut all, hold) = self.lease.hold_what_is_read(|| {
            let mut all = self.list_discarded()?.restorable;
            all.iter_mut().try_for_each(|it| it.branch.follow_replacements(&self.objects))?;
            let roots = all.iter().flat_map(|it| it.branch.roots()).collect();
            Ok((all, roots))
        })?;
        all.sort_by_cached_key(|it| (it.name.clone(), Reverse(it.discard.time)));
        let held = |DiscardedRecord { discard, name, branch: record }| DiscardedBranch {
            view: BranchView { store: self.clone(), name, record, hold: hold.clone() },
            discard,
        };
        Ok(all.into_iter().map(held).collect())
    }

    /// The branches, and those that a restore can bring back.
    pub fn branches_and_discarded(&self) -> Result<Vec<BranchView>> {
        // One that is discarded or restored in between is in one of the three lists.
        let (before, mut all) = (self.discarded()?, self.branches()?);
        all.extend(self.discarded()?.into_iter().chain(before).map(|it| it.view));
        let mut seen = IdSet::default();
        all.retain(|view| seen.insert(view.record.id));
        Ok(all)
    }

    fn list_discarded(&self) -> Result<Listing> {
        let (mut restores, mut in_place) = (IdMap::<u64, u32>::default(), Vec::new());
        for (_, found) in audited_record::list(self.backend(), REF_PREFIX)? {
            match found {
                Ref::Branch(branch) => _ = restores.insert(branch.id, branch.restores),
                Ref::Discarded(discarded) => in_place.push(discarded),
                Ref::Tag(_) => {}
            }
        }
        let aside = records::list::<DiscardedRecord>(self.backend(), DISCARDED_PREFIX)?;
        let all = in_place.iter().cloned().chain(aside.into_iter().map(|(_, it)| it));
        // Of two copies, the one that was set aside counts, since only that can be disowned.
        let all: IdMap<_, _> = all.map(|it| ((it.branch.id, it.branch.restores), it)).collect();
        for &(id, count) in all.keys() {
            restores.entry(id).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
        let (restorable, outdated) =
            all.into_values().partition(|it| restores[&it.branch.id] == it.branch.restores);
        Ok(Listing { restorable, in_place, outdated })
    }

    /// Copies the discarded branch that is under this name, if one is, to a record of its own.
    pub(super) fn set_aside(&self, name: &str) -> Result<()> {
        let (Some(Ref::Discarded(found)), hold) = self.hold_ref(name)? else { return Ok(()) };
        self.create_fenced(&aside_name(&found.branch), &found, &hold)
    }

    fn free_name(&self, name: &str, branch: &BranchRecord) -> Result<()> {
        audited_record::clear_value_if(
            self.backend(),
            &record_name(name),
            |found| matches!(found, Ref::Discarded(it) if aside_name(&it.branch) == aside_name(branch)),
        )
    }

    fn remove_discarded(&self, name: &str, branch: &BranchRecord) -> Result<()> {
        self.note_lost_history();
        self.free_name(name, branch)?;
        let aside = aside_name(branch);
        let Some(stored) = self.backend().read_record(&aside)? else { return Ok(()) };
        records::swap_bytes(self.backend(), &aside, Some(stored), None, false).map(drop)
    }

    /// So that listing the branches does not cost more for each one that has been discarded.
    pub(crate) fn set_discarded_aside(&self) -> Result<()> {
        let Listing { in_place, outdated, .. } = self.list_discarded()?;
        for DiscardedRecord { name, branch, .. } in in_place {
            interrupt::check()?;
            self.set_aside(&name)?;
            self.free_name(&name, &branch)?;
        }
        self.remove_all(&outdated)
    }

    /// For a branch that is about to be purged, whose older copies could then be restored.
    pub(super) fn remove_copies_of(&self, branch: &BranchRecord) -> Result<()> {
        if branch.restores == 0 {
            return Ok(());
        }
        self.remove_all(&self.list_discarded()?.outdated)
    }

    fn remove_all(&self, copies: &[DiscardedRecord]) -> Result<()> {
        copies.iter().try_for_each(|it| self.remove_discarded(&it.name, &it.branch))
    }
}
