//! Replacing every live version by a clean one, and then removing the old bytes.
//!
//! Most of the cleaning is done beside writers. For the last few versions they pause: each process
//! takes a new lease, which fences the writes that it had begun, and publishes nothing until it has
//! read the replacements and taken another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::collect::enforce_fences;
use super::lease::{Hold, Phase, announcement, lease_lost};
use super::mark::Marker;
use crate::backend::ObjectId;
use crate::history::{Cleaner, Cleaning, Entry, REPLACEMENTS_RECORD, Replacements, Tree, records};
use crate::random::{IdMap, IdSet};
use crate::{Error, Result, Store, VersionId, interrupt};

const PASSES_BESIDE_WRITERS: usize = 4;
/// Once a pass finds no more than this, the next is short enough for writers to wait for.
const FEW_VERSIONS: usize = 200;

struct Purge<'a> {
    store: &'a Store,
    marker: Marker<'a>,
    cleaning: Cleaning<'a>,
    successors: IdMap<VersionId, VersionId>,
    seen_scripts: IdSet<ObjectId>,
    round: u64,
}

impl Purge<'_> {
    /// Says how many versions were new.
    fn catch_up(&mut self) -> Result<usize> {
        self.store.mark_records(&mut self.marker)?;
        let mut new: Vec<_> = self.marker.versions().values().copied().collect();
        new.retain(|id| !self.successors.contains_key(id));
        new.sort_unstable();
        new.dedup();
        for &id in &new {
            interrupt::check()?;
            self.successors.insert(id, self.cleaning.clean(id)?);
        }
        Ok(new.len())
    }

    /// Drops the scripts among `stored` that may hold what must go.
    fn drop_scripts(&mut self, stored: &[ObjectId]) -> Result<()> {
        let mut unclean = Vec::new();
        for &id in stored.iter().filter(|id| id.is_script() && self.seen_scripts.insert(**id)) {
            interrupt::check()?;
            let objects = &self.store.objects;
            // One without its commit is garbage, which goes when the remains are removed.
            if objects.exists(id.commit_of_script())?
                && let Some(script) = objects.script(id)?
                && !self
                    .cleaning
                    .cleaner
                    .keeps_script(&*objects.commit_at(id.commit_of_script())?, &script)?
            {
                unclean.push(id);
            }
        }
        self.store.backend().drop_objects(&unclean)
    }

    fn finish_while_paused(&mut self) -> Result<()> {
        let store = self.store;
        self.drop_scripts(&store.backend().list_objects()?)?;
        store.mark_holds(&mut self.marker, Phase::Pause, &mut self.round)?;
        enforce_fences(store.backend())?;
        self.catch_up()?;
        // An open volume goes by the id that it was loaded under, so both ids lead on.
        let mut table = BTreeMap::new();
        for (named, current) in self.marker.versions() {
            let successor = self.successors[current];
            let replaced = [named, current].into_iter().filter(|id| **id != successor);
            table.extend(replaced.map(|id| (id.0, Some(Entry::whole(successor.object())))));
        }
        let (batch, changes) = (&mut self.cleaning.batch, Vec::from_iter(table));
        let tree = Tree::default().update(&store.objects, batch, &changes)?;
        let new = Replacements { tree, highest: changes.last().map_or(0, |last| last.0) };
        let old: Option<Replacements> = records::read(store.backend(), REPLACEMENTS_RECORD)?;
        let (values, hold) = ([old.as_ref(), Some(&new)], || store.lease.hold(Vec::new()));
        let is_paused = announcement(store.backend())?.round == self.round;
        if !is_paused || !store.swap_durably(REPLACEMENTS_RECORD, values, batch, &hold())? {
            return Err(records::contended(REPLACEMENTS_RECORD));
        }
        // Or a fork from a commit that nothing keeps would bring its data back.
        let mut others = store.backend().list_objects()?;
        self.drop_scripts(&others)?;
        let clean: IdSet<_> = self.successors.values().collect();
        others.retain(|id| VersionId::of_object(*id).is_some_and(|id| !clean.contains(&id)));
        store.drop_garbage(&others, &mut self.round)
    }
}

impl Store {
    /// When it returns, no version that can be read has what `cleaner` removes.
    pub fn clean_versions(&self, cleaner: &mut dyn Cleaner) -> Result<()> {
        let _collector = self.stop_collection()?;
        // An earlier attempt may have left its pause, and its replacements.
        let round = self.take_over()?;
        self.lease.renew()?;
        let mut purge = Purge {
            round,
            store: self,
            marker: Marker::new(&self.objects, self.horizon()?),
            cleaning: Cleaning::new(self, cleaner),
            successors: IdMap::default(),
            seen_scripts: IdSet::default(),
        };
        for _ in 0..PASSES_BESIDE_WRITERS {
            if purge.catch_up().map_err(|it| self.explain_takeover(it, round))? <= FEW_VERSIONS {
                break;
            }
        }
        let finished =
            purge.finish_while_paused().map_err(|it| self.explain_takeover(it, purge.round));
        finished.and(interrupt::shielded(|| self.end_round(purge.round)).map(drop))
    }

    /// When it returns, the storage holds no byte of what nothing refers to.
    pub fn remove_remains(&self) -> Result<()> {
        let _collector = self.stop_collection()?;
        self.sweep(false)?;
        self.backend().scrub()
    }

    /// Fails if what `hold` holds may have been replaced or collected.
    pub(crate) fn require_current(&self, hold: &Hold) -> Result<()> {
        self.lease.require_membership()?;
        self.wait_out_pause()?;
        if hold.is_outdated() { Err(lease_lost()) } else { Ok(()) }
    }

    pub(crate) fn wait_out_pause(&self) -> Result<()> {
        let mut started = None;
        while self.lease.is_paused() {
            if started.get_or_insert_with(Instant::now).elapsed() > self.options.timeout {
                return Err(Error::busy(
                    "an erasure is holding up writes; nothing was changed, retry",
                ));
            }
            // With the lock free, the process that asked for the pause has died.
            if let Some(_collector) = self.try_stop_collection(Duration::ZERO)?
                && announcement(self.backend())?.phase == Phase::Pause
            {
                self.take_over()?;
            }
            interrupt::check()?;
            std::thread::sleep(self.backend().timings().poll);
            self.lease.renew()?;
        }
        Ok(())
    }
}
