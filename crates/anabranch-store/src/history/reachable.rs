//! Many questions about one history.
//!
//! A walk for each question is quick on a straight line, but has to pass every parent of a merge of
//! many forks, and every merge of an old one. A list of the history answers at once, but cannot
//! jump. So the list grows, newest first, by as many steps as the walks have cost. Together they
//! take at most twice as long as the better of the two.

use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use super::commit::{Commit, CommitId};
use super::merge_base::MergeBase;
use super::objects::Objects;
use crate::random::IdSet;
use crate::{Result, Store, Timestamp, Unpoisoned, interrupt};

/// A list is kept for the next merge if it stands for this many steps, and takes only a few MB.
const WORTH_KEEPING: RangeInclusive<usize> = 64..=200_000;

/// The list of the last merge's target. Many old forks may be merged into it, one after the other.
#[derive(Default)]
pub(crate) struct LastTarget(Mutex<Option<Reachable>>);

/// Some heads and their ancestors. The caller holds the heads.
pub struct Reachable {
    objects: Arc<Objects>,
    heads: Vec<CommitId>,
    listed: IdSet<CommitId>,
    /// The listed commits whose parents may not be listed yet.
    frontier: BinaryHeap<(Timestamp, CommitId)>,
    /// The listed commits that have merged some tables of another.
    partial_merges: Vec<CommitId>,
    /// The steps that walks have taken, and that the list has not used up.
    credit: usize,
}

impl Store {
    pub fn reachable(&self, heads: &[CommitId]) -> Result<Reachable> {
        Reachable::new(&self.objects, heads)
    }

    /// It starts with the list that [`Self::keep_target`] was last given, if that is part of it.
    pub fn reachable_from_target(&self, head: CommitId) -> Result<Reachable> {
        let last = self.last_target.0.lock().unpoisoned().take();
        // Nothing has held its heads, so they may be gone.
        let is_part = |it: &Reachable| self.holds_all(head, &it.heads).unwrap_or(false);
        let Some(mut last) = last.filter(is_part) else { return self.reachable(&[head]) };
        last.heads.clear();
        last.add(head).map(|()| last)
    }

    pub fn keep_target(&self, target: Reachable) {
        // A collection may free an old partial merge, which every question would name.
        if target.partial_merges.is_empty()
            && WORTH_KEEPING.contains(&(target.listed.len() + target.credit))
        {
            *self.last_target.0.lock().unpoisoned() = Some(target);
        }
    }
}

impl Reachable {
    pub(crate) fn new(objects: &Arc<Objects>, heads: &[CommitId]) -> Result<Self> {
        let mut new = Self {
            objects: objects.clone(),
            heads: Vec::new(),
            listed: IdSet::default(),
            frontier: BinaryHeap::new(),
            partial_merges: Vec::new(),
            credit: 0,
        };
        heads.iter().try_for_each(|head| new.add(*head))?;
        Ok(new)
    }

    pub fn add(&mut self, head: CommitId) -> Result<()> {
        let commit = self.objects.commit_at(head.object())?;
        self.list(&commit);
        self.heads.push(head);
        Ok(())
    }

    fn list(&mut self, commit: &Commit) {
        if self.listed.insert(commit.id) {
            self.frontier.push((commit.time, commit.id));
            self.partial_merges.extend((!commit.partial.is_empty()).then_some(commit.id));
        }
    }

    /// `None` if the list cannot be made long enough yet.
    fn look_up(&mut self, commit: &Commit) -> Result<Option<bool>> {
        while !self.listed.contains(&commit.id)
            && let Some(&(time, id)) = self.frontier.peek()
            && time > commit.time
        {
            if self.credit == 0 {
                return Ok(None);
            }
            interrupt::check()?;
            let child = self.objects.commit_at(id.object())?;
            for parent in &child.parents {
                if let Some(parent) = self.objects.source_of(&child, *parent)? {
                    self.list(&parent);
                }
            }
            // Only now, so that an error loses nothing. Its parents are older, so it is still on top.
            self.frontier.pop();
            self.credit = self.credit.saturating_sub(child.parents.len());
        }
        Ok(Some(self.listed.contains(&commit.id)))
    }

    pub fn contains(&mut self, id: CommitId) -> Result<bool> {
        let commit = self.objects.commit_at(id.object())?;
        match self.look_up(&commit)? {
            Some(answer) => Ok(answer),
            None => self.objects.holds_all(&[id], &self.heads, &mut self.credit),
        }
    }

    pub fn contains_all(&mut self, commits: &[CommitId]) -> Result<bool> {
        for id in commits {
            if !self.contains(*id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The commits at which the history of `source` enters this one, if the list can tell.
    fn entries_of(&mut self, source: CommitId) -> Result<Option<Vec<CommitId>>> {
        let mut pending = vec![self.objects.commit_at(source.object())?];
        let (mut seen, mut entries) = (IdSet::default(), Vec::new());
        while let Some(commit) = pending.pop() {
            match self.look_up(&commit)? {
                Some(true) => entries.push(commit.id),
                Some(false) if self.credit > 0 => {
                    self.credit -= 1;
                    for id in commit.sources().filter(|id| seen.insert(*id)) {
                        pending.extend(self.objects.source_of(&commit, id)?);
                    }
                }
                _ => return Ok(None),
            }
        }
        Ok(Some([&entries[..], &self.partial_merges].concat()))
    }

    /// The base of `source`, and commits of this history that can stand for its heads in any
    /// question about the bases of `source` and its ancestors.
    pub fn merge_base(&mut self, source: CommitId) -> Result<(MergeBase, Vec<CommitId>)> {
        let heads = self.entries_of(source)?.unwrap_or_else(|| self.heads.clone());
        Ok((self.objects.merge_base(&[source], &heads, &mut self.credit)?, heads))
    }
}
