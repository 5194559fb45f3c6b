//! Finding every object that a set of roots keeps alive.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::headers::{self, Header};
use super::merge_bases::merge_bases_among;
use super::scripts::Scripts;
use crate::audit::{LOG_RECORD, Log};
use crate::backend::ObjectId;
use crate::history::audited_record::{AuditedRecord, is_audited};
use crate::history::{
    CURSOR_PREFIX, Cursor, DISCARDED_PREFIX, DiscardedRecord, Entry, Objects, REF_PREFIX,
    REPLACEMENTS_RECORD, Reachable, Ref, Replacements, Reset, Tree, records,
};
use crate::random::{IdMap, IdSet};
use crate::{BranchRecord, Commit, CommitId, Result, Timestamp, VersionId, interrupt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Root {
    /// A commit's data, and the headers of all its ancestors.
    Commit(CommitId),
    /// A version's pages and the commits that it pins.
    Version(VersionId),
    /// The data of every commit that was a branch's head inside the history window.
    History { head: CommitId, last_reset: Option<ObjectId> },
    /// Objects that a writer has not published yet.
    Batch(u64),
    /// A fork's note of a branch that it descends from, and the notes of that one's ancestors.
    Ancestor(ObjectId),
    /// A tree and its values, which refer to nothing.
    Index(Tree),
}

pub(super) struct Marker<'a> {
    objects: &'a Arc<Objects>,
    /// The start of the history window.
    horizon: Timestamp,
    /// Objects whose references have been followed.
    marked: IdSet<ObjectId>,
    batches: IdSet<u64>,
    /// The marked commits.
    headers: Vec<Header>,
    /// Commits from which the history window has been walked.
    walked: IdSet<CommitId>,
    /// Each version as it was named, and what that stands for.
    versions: IdMap<VersionId, VersionId>,
    /// Commits, versions and scripts that are known to be stored, in ascending order.
    stored: Vec<ObjectId>,
    scripts: Scripts,
}

impl<'a> Marker<'a> {
    pub fn new(objects: &'a Arc<Objects>, horizon: Timestamp) -> Self {
        let (marked, batches, headers, walked, versions, stored, scripts) = Default::default();
        Self { objects, horizon, marked, batches, headers, walked, versions, stored, scripts }
    }

    /// Spares the storage a question about each commit. `stored` ascends.
    pub fn knowing(self, stored: &[ObjectId]) -> Self {
        let is_asked_for =
            |id: &ObjectId| id.is_commit() || id.is_script() || VersionId::of_object(*id).is_some();
        Self { stored: stored.iter().copied().filter(is_asked_for).collect(), ..self }
    }

    pub fn versions(&self) -> &IdMap<VersionId, VersionId> {
        &self.versions
    }

    pub fn keeps(&self, id: ObjectId) -> bool {
        self.marked.contains(&id) || self.scripts.keeps(id) || self.batches.contains(&id.batch())
    }

    /// Once all is marked, the stored headers from before `time` that nothing can need, and the time
    /// before which commits may lose a parent by that.
    pub fn expired_headers(mut self, time: Timestamp) -> Result<(Vec<ObjectId>, Timestamp)> {
        let mut all = take(&mut self.headers);
        // A process may still take a hold on any commit whose version stays.
        let is_needed = |it: &Header| {
            Ok(it.time >= time || self.keeps(self.objects.current(it.version)?.object()))
        };
        let (root_time, expired) =
            headers::expired(self.objects, &mut all, &is_needed)?.unwrap_or_default();
        let ids = expired.iter().map(|it| it.id.object());
        Ok((ids.filter(|id| self.stored.binary_search(id).is_ok()).collect(), root_time))
    }

    pub fn into_sorted(self) -> Vec<ObjectId> {
        let mut ids: Vec<_> = self.marked.into_iter().chain(self.scripts.into_kept()).collect();
        ids.sort_unstable();
        ids
    }

    /// Marks what these records keep. Anything missing is damage.
    pub fn mark_records(&mut self, all: &[(String, Vec<u8>)]) -> Result<()> {
        let (mut refs, mut cursors) = (Vec::new(), IdMap::<u64, Vec<Cursor>>::default());
        for (name, bytes) in all {
            if name == LOG_RECORD {
                self.mark(Root::Index(records::from_bytes::<Log>(name, bytes)?.segments))?;
            } else if name == REPLACEMENTS_RECORD {
                // A successor lives only for as long as something names what it replaced.
                self.new_values(records::from_bytes::<Replacements>(name, bytes)?.tree)?;
            } else if name.starts_with(CURSOR_PREFIX) {
                let cursor: Cursor = records::from_bytes(name, bytes)?;
                cursors.entry(cursor.branch_id).or_default().push(cursor);
            } else if name.starts_with(DISCARDED_PREFIX) {
                let found: DiscardedRecord = records::from_bytes(name, bytes)?;
                refs.push((found.name.clone(), Ref::Discarded(found)));
            } else if is_audited(name) {
                let record = AuditedRecord::parse(name, bytes)?;
                let trail = record.trail()?.map(|trail| trail.objects(self.objects)).transpose()?;
                self.marked.extend(trail.into_iter().flatten());
                let Some(label) = name.strip_prefix(REF_PREFIX) else { continue };
                refs.extend(record.value::<Ref>()?.map(|found| (label.to_owned(), found)));
            }
        }
        // The trunk first, so that forks find its window walked.
        refs.sort_by_key(|(_, found)| !matches!(found, Ref::Branch(it) if it.fork.is_none()));
        let mut branches = Vec::new();
        for (label, found) in &refs {
            let marked = found.roots().into_iter().try_for_each(|root| self.mark(root));
            marked.map_err(|error| error.context(format_args!("in {label:?}")))?;
            if let Ref::Branch(branch) | Ref::Discarded(DiscardedRecord { branch, .. }) = found {
                branches.push(branch);
            }
        }
        for branch in &branches {
            cursors
                .get(&branch.id)
                .into_iter()
                .flatten()
                .try_for_each(|it| self.cursor(it, branch))?;
        }
        self.mark_merge_bases(&branches)
    }

    /// A cursor gives its branch a history window of its own.
    fn cursor(&mut self, cursor: &Cursor, branch: &BranchRecord) -> Result<()> {
        cursor.roots().try_for_each(|root| self.mark(root))?;
        let horizon = cursor.horizon(self.objects)?.minus(Duration::from_micros(1));
        if horizon >= self.horizon {
            return Ok(());
        }
        let usual = (replace(&mut self.horizon, horizon), take(&mut self.walked));
        let (mut head, mut last_reset) = (Some(branch.head), branch.last_reset);
        while let Some(end) = head {
            self.window(end)?;
            let reset = last_reset.map(|id| self.objects.reset(id)).transpose()?;
            last_reset = reset.and_then(|it| it.previous);
            head = reset.filter(|it| it.time > horizon).map(|it| it.old_head);
        }
        (self.horizon, self.walked) = usual;
        Ok(())
    }

    fn mark(&mut self, root: Root) -> Result<()> {
        match root {
            Root::Commit(id) => self.commit(id.object()),
            Root::Version(id) => self.version(id),
            Root::History { head, last_reset } => self.history(head, last_reset),
            Root::Batch(number) => {
                self.batches.insert(number);
                Ok(())
            }
            Root::Ancestor(id) => {
                let mut next = Some(id);
                while let Some(id) = next
                    && self.enter(id)?
                {
                    next = self.objects.ancestor(id)?.parent;
                }
                Ok(())
            }
            Root::Index(tree) => {
                let values = self.new_values(tree)?;
                self.marked.extend(values.iter().map(|entry| entry.object));
                Ok(())
            }
        }
    }

    /// Marks what a process holds. It may hold what has already gone, only to find that out.
    pub fn mark_held(&mut self, root: Root) -> Result<()> {
        let present = match root {
            Root::Commit(id) => self.has_data(id)?,
            Root::Version(id) => self.has_version(id)?,
            Root::History { head, last_reset } => {
                self.has_data(head)? && last_reset.map_or(Ok(true), |id| self.exists(id))?
            }
            Root::Batch(_) => true,
            Root::Ancestor(id) => self.exists(id)?,
            Root::Index(tree) => tree.root.map_or(Ok(false), |id| self.exists(id))?,
        };
        if present { self.mark(root) } else { Ok(()) }
    }

    /// Keeps what any two of the branches need to merge.
    fn mark_merge_bases(&mut self, branches: &[&BranchRecord]) -> Result<()> {
        // A fork that has lost its parent may still be merged into another branch.
        let root = branches.iter().find(|branch| branch.fork.is_none());
        self.scripts.release_ancestors_of(self.objects, root.map(|it| it.head))?;
        let heads = branches.iter().map(|branch| branch.head).collect();
        let bases = merge_bases_among(self.objects, heads)?;
        bases.into_iter().try_for_each(|commit| self.mark_held(Root::Commit(commit)))
    }

    fn has_data(&self, commit: CommitId) -> Result<bool> {
        let header = commit.object();
        Ok(self.exists(header)? && self.has_version(self.objects.commit_at(header)?.version)?)
    }

    fn has_version(&self, named: VersionId) -> Result<bool> {
        self.exists(self.objects.current(named)?.object())
    }

    fn exists(&self, id: ObjectId) -> Result<bool> {
        if self.marked.contains(&id) || self.stored.binary_search(&id).is_ok() {
            return Ok(true);
        }
        self.objects.exists(id)
    }

    /// True the first time that it is given `id`.
    fn enter(&mut self, id: ObjectId) -> Result<bool> {
        interrupt::check()?;
        Ok(self.marked.insert(id))
    }

    fn commit(&mut self, header: ObjectId) -> Result<()> {
        let commit = self.objects.commit_at(header)?;
        self.headers(commit.clone())?;
        self.version(commit.version)
    }

    fn headers(&mut self, head: Arc<Commit>) -> Result<()> {
        let mut pending = vec![head];
        while let Some(commit) = pending.pop() {
            if !self.enter(commit.id.object())? {
                continue;
            }
            let Commit { time, id, version, .. } = *commit;
            self.headers.push(Header { time, id, version });
            for id in commit.sources().filter(|id| !self.marked.contains(&id.object())) {
                pending.extend(self.objects.source_of(&commit, id)?);
            }
            if let Some(script) = commit.script_object()
                && (self.stored.binary_search(&script).is_ok()
                    || (self.stored.is_empty() && self.objects.exists(script)?))
            {
                self.scripts.keep(script, time);
            }
        }
        Ok(())
    }

    fn version(&mut self, named: VersionId) -> Result<()> {
        let id = self.objects.current(named)?;
        self.versions.insert(named, id);
        if !self.enter(id.object())? {
            return Ok(());
        }
        let version = self.objects.version(id)?;
        self.marked.extend(version.schema);
        let mut next = version.chain.map(|chain| chain.newest);
        while let Some(id) = next
            && self.enter(id)?
        {
            next = self.objects.chain_entry(id)?.previous;
        }
        for entry in self.new_values(version.pages)? {
            self.marked.insert(entry.object);
            self.marked.extend(entry.base);
        }
        for pin in self.new_values(version.pins)? {
            self.commit(pin.object)?;
            self.scripts.pin(self.objects, pin.object)?;
        }
        Ok(())
    }

    /// Marks a tree's nodes, and returns the values under those that were not marked yet.
    fn new_values(&mut self, tree: Tree) -> Result<Vec<Entry>> {
        let objects = self.objects;
        let mut state = (self, Vec::new());
        tree.walk(objects, &mut state, &|state, id| state.0.enter(id), &|state, entry| {
            state.1.push(entry)
        })?;
        Ok(state.1)
    }

    fn history(&mut self, head: CommitId, mut last_reset: Option<ObjectId>) -> Result<()> {
        self.headers(self.objects.commit_at(head.object())?)?;
        self.window(head)?;
        while let Some(id) = last_reset
            && self.enter(id)?
        {
            let Reset { time, old_head, previous } = self.objects.reset(id)?;
            self.objects.old_head(old_head)?.map(|it| self.headers(it)).transpose()?;
            if time > self.horizon {
                self.window(old_head)?;
            }
            last_reset = previous;
        }
        Ok(())
    }

    /// Keeps the data from `head` back to the commit that was current when the window began.
    fn window(&mut self, head: CommitId) -> Result<()> {
        let (mut next, mut merges) = (self.objects.old_head(head)?, Vec::new());
        let mut start = head;
        while let Some(commit) = next.take() {
            start = commit.id;
            if !self.walked.insert(commit.id) {
                break;
            }
            self.data_if_stored(&commit)?;
            if let Some(first) = commit.parents.first().filter(|_| commit.time > self.horizon) {
                next = self.objects.source_of(&commit, *first)?;
                merges.extend(commit.sources().nth(1).map(|_| commit.id));
            }
        }
        if merges.is_empty() { Ok(()) } else { self.merged_by(merges, start) }
    }

    /// The window may have been shorter, or the commit unreachable, at an earlier collection.
    fn data_if_stored(&mut self, commit: &Commit) -> Result<()> {
        if self.has_version(commit.version)? { self.version(commit.version) } else { Ok(()) }
    }

    /// Keeps the data of the commits that merges have taken in since `start`, which tells who wrote
    /// each row.
    fn merged_by(&mut self, merges: Vec<CommitId>, start: CommitId) -> Result<()> {
        let mut earlier = Reachable::new(self.objects, &[start])?;
        let mut seen: IdSet<_> = merges.iter().copied().collect();
        let mut pending: Vec<_> = merges.into_iter().map(|id| (id, false)).collect();
        while let Some((id, is_walked)) = pending.pop() {
            interrupt::check()?;
            let commit = self.objects.commit_at(id.object())?;
            self.data_if_stored(&commit)?;
            // Many forks may have taken in the same stretch of their parent's window.
            let jump = is_walked.then(|| self.objects.jump_within(&commit, Some(self.horizon)));
            let next: Vec<_> = match jump.transpose()?.flatten() {
                Some(jump) => vec![jump.id],
                None => commit.sources().collect(),
            };
            for id in next.into_iter().filter(|id| seen.insert(*id)) {
                if self.objects.source_of(&commit, id)?.is_some() && !earlier.contains(id)? {
                    pending.push((id, self.walked.contains(&id)));
                }
            }
        }
        Ok(())
    }
}
