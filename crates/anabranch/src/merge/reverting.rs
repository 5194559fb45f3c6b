//! Undoing work that a branch has taken in, and knowing what has been undone already. Under the rule
//! `sum`, a second revert would subtract twice.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{
    BranchView, Commit, CommitId, Result, RevertedWork, Store, Timestamp, Volume, interrupt,
};

use super::conflict::{ConflictHandler, ConflictPolicy};
use super::three_way::three_way;
use crate::agent::Published;
use crate::context::Context;
use crate::deferred_table::DEFERRED_TABLE;
use crate::diff::reading::Readers;

/// Work in a branch's history: a commit, or one thread's share of a commit.
#[derive(Clone, Copy)]
pub(crate) struct Landed {
    pub work: RevertedWork,
    /// The commits whose difference undoes it.
    pub way_back: [CommitId; 2],
}

impl Landed {
    pub fn whole(commit: CommitId, before: CommitId) -> Self {
        Self { work: RevertedWork { commit, share: None }, way_back: [commit, before] }
    }

    pub fn of(published: &Published) -> Self {
        let Published { commit, source, before, base, .. } = *published;
        base.map_or(Self::whole(commit, before), |base| Self {
            work: RevertedWork { commit, share: Some(source) },
            way_back: [source, base],
        })
    }
}

/// What a thread has published to a branch, and committed to it in steps, newest first.
pub(crate) fn landed_by(context: &Context, view: &BranchView, thread: &str) -> Result<Vec<Landed>> {
    let (store, mut all) = (&context.store, Vec::new());
    let (named, deleted_at) = context.agents.read(view, |tables| {
        tables.publications(thread, |published| {
            all.push(Landed::of(&published));
            Ok(true)
        })?;
        Ok((tables.data_commits(thread)?, tables.deleted_at(thread)?))
    })?;
    let published: HashSet<_> = all.iter().map(|it| it.work.commit).collect();
    for id in named.into_iter().filter(|id| !published.contains(id)) {
        let commit = store.commit(id)?;
        let is_step = !commit.branch.is_empty() && commit.info.origin.thread.is_some();
        all.extend(commit.parents.first().filter(|_| is_step).map(|it| Landed::whole(id, *it)));
    }
    let recorded: HashSet<_> = all.iter().map(|it| it.work.commit).collect();
    for commit in commits_of_merged_forks(store, view.record.head)? {
        if !recorded.contains(&commit.id) && deleted_at.is_none_or(|time| time < commit.time) {
            all.extend(work_in(store, &commit, thread)?);
        }
    }
    let (mut history, mut own) = (store.reachable(&[view.record.head])?, Vec::new());
    for landed in all {
        let commit = store.commit(landed.work.commit)?;
        // A copy of a thread has the records of the original too.
        let is_own = commit.info.origin.thread.as_ref().is_none_or(|it| it == thread);
        own.extend((is_own && history.contains(commit.id)?).then_some((commit.time, landed)));
    }
    own.sort_by_key(|it| std::cmp::Reverse(it.0));
    Ok(own.into_iter().map(|it| it.1).collect())
}

/// A thread that works on a fork, and has its checkpoints elsewhere, leaves no record in a merge.
fn commits_of_merged_forks(store: &Store, head: CommitId) -> Result<Vec<Arc<Commit>>> {
    let (mut next, mut seen, mut ahead) = (Some(head), HashSet::new(), Vec::new());
    while let Some(commit) = next.map(|id| store.find_commit(id)).transpose()?.flatten() {
        interrupt::check()?;
        seen.insert(commit.id);
        next = commit.parents.first().copied();
        ahead.extend(commit.parents.iter().skip(1).copied());
    }
    let mut found = Vec::new();
    while let Some(id) = ahead.pop() {
        interrupt::check()?;
        let commit = seen.insert(id).then(|| store.find_commit(id)).transpose()?.flatten();
        if let Some(commit) = commit.filter(|it| !it.branch.is_empty()) {
            ahead.extend(&commit.parents);
            found.push(commit);
        }
    }
    Ok(found)
}

/// The thread's step or publication, or its share in a publication of several.
fn work_in(store: &Store, commit: &Commit, thread: &str) -> Result<Option<Landed>> {
    let is_its = |commit: &Commit| commit.info.origin.thread.as_deref() == Some(thread);
    let Some((&before, sources)) = commit.parents.split_first() else { return Ok(None) };
    if is_its(commit) {
        let is_revert = sources.is_empty() && Reverts::made_by(commit).next().is_some();
        return Ok((!is_revert).then(|| Landed::whole(commit.id, before)));
    }
    for &source in sources {
        if store.find_commit(source)?.is_some_and(|it| it.branch.is_empty() && is_its(&it)) {
            let base = store.merge_base(&[source], &[before])?.commits.first().copied();
            let work = RevertedWork { commit: commit.id, share: Some(source) };
            return Ok(base.map(|base| Landed { work, way_back: [source, base] }));
        }
    }
    Ok(None)
}

struct Revert {
    by: CommitId,
    work: RevertedWork,
    /// In lower case. Empty if it undid them all.
    tables: Vec<String>,
}

/// How much of some work is still in force.
pub(crate) enum Left {
    All,
    Tables(Vec<String>),
    /// This commit has undone a thread's share of it.
    OtherShares(CommitId),
    /// This commit has undone it.
    Nothing(CommitId),
}

/// The reverts in a history that have not been reverted themselves.
pub(crate) struct Reverts(Store, Vec<Revert>);

impl Reverts {
    /// Those that were made after `time`, other than by the commits in `ignored`.
    pub fn since(
        store: &Store,
        head: CommitId,
        time: Timestamp,
        ignored: &HashSet<CommitId>,
    ) -> Result<Self> {
        let (mut ahead, mut seen, mut commits) = (vec![head], HashSet::new(), Vec::new());
        while let Some(id) = ahead.pop() {
            interrupt::check()?;
            let Some(later) = store.find_commit(id)? else { continue };
            if later.time > time && seen.insert(id) {
                ahead.extend(&later.parents);
                let is_revert = later.reverted.is_some() || !later.reverted_work.is_empty();
                commits.extend((is_revert && !ignored.contains(&id)).then_some(later));
            }
        }
        commits.sort_by_key(|it| std::cmp::Reverse(it.time));
        let mut in_force = Self(store.clone(), Vec::new());
        for commit in commits {
            let whole = RevertedWork { commit: commit.id, share: None };
            if !matches!(in_force.left_of(whole)?, Left::Nothing(_)) {
                in_force.1.extend(Self::made_by(&commit));
            }
        }
        Ok(in_force)
    }

    /// For work that is about to be undone, newest first. What it has itself undone, by replacing
    /// it, comes back on the way, and so does not count.
    pub fn before_undoing(store: &Store, head: CommitId, all: &[Landed]) -> Result<Self> {
        let Some(oldest) = all.last() else { return Ok(Self(store.clone(), Vec::new())) };
        let own = all.iter().map(|it| it.work.commit).collect();
        Self::since(store, head, store.commit(oldest.work.commit)?.time, &own)
    }

    fn made_by(commit: &Commit) -> impl Iterator<Item = Revert> {
        let by = commit.id;
        let plain = commit.reverted.iter().map(move |it| Revert {
            by,
            work: RevertedWork { commit: it.commit, share: None },
            tables: it.tables.clone(),
        });
        let of_threads = commit.reverted_work.iter();
        plain.chain(of_threads.map(move |&work| Revert { by, work, tables: Vec::new() }))
    }

    /// Reverting a merge undoes the commits that it brought in.
    fn includes(&self, reverted: RevertedWork, commit: &Commit) -> Result<bool> {
        if reverted.commit == commit.id {
            return Ok(true);
        }
        let merge = self.0.find_commit(reverted.commit)?.filter(|_| reverted.share.is_none());
        let Some(merge) = merge.filter(|it| it.parents.len() > 1 && it.time > commit.time) else {
            return Ok(false);
        };
        let (first, others) = merge.parents.split_at(1);
        Ok(self.0.is_in_history(commit.id, others)? && !self.0.is_in_history(commit.id, first)?)
    }

    pub fn left_of(&self, work: RevertedWork) -> Result<Left> {
        let (commit, mut left) = (self.0.commit(work.commit)?, Left::All);
        for Revert { by, work: reverted, tables } in &self.1 {
            if !self.includes(*reverted, &commit)? {
                continue;
            }
            left = match (reverted.share, work.share, left) {
                (Some(_), None, _) => Left::OtherShares(*by),
                (Some(theirs), Some(own), left) if theirs != own => left,
                _ if tables.is_empty() => return Ok(Left::Nothing(*by)),
                (_, _, left @ Left::OtherShares(_)) => left,
                (_, _, left) => {
                    let mut rest = if let Left::Tables(rest) = left {
                        rest
                    } else {
                        commit.info.writes.clone()
                    };
                    rest.retain(|table| !tables.contains(&table.to_ascii_lowercase()));
                    if rest.is_empty() {
                        return Ok(Left::Nothing(*by));
                    }
                    Left::Tables(rest)
                }
            };
        }
        Ok(left)
    }
}

/// Merges the way from one version back to an earlier one into `target`.
pub(super) fn undo(
    readers: &Arc<Readers>,
    [from, to, target]: [&Volume; 3],
    only: Option<&[String]>,
    handler: &mut ConflictHandler<'_>,
) -> Result<Volume> {
    let has_queues =
        |volume| readers.open(volume).map(|it| it.schema.table(DEFERRED_TABLE).is_some());
    if !has_queues(from)? || has_queues(to)? {
        return three_way(readers, [from, to, target], only, handler);
    }
    // Whoever deferred first has made the table, but it belongs to all.
    let (table, mut none) =
        ([DEFERRED_TABLE.to_owned()], ConflictHandler::new(ConflictPolicy::Symmetric, ""));
    let work =
        readers.open_writable(&three_way(readers, [to, from, to], Some(&table), &mut none)?)?;
    work.execute(&format!("DELETE FROM main.{DEFERRED_TABLE}"), [])
        .map_err(|error| work.explain(error.into()))?;
    three_way(readers, [from, &work.commit(None)?.save()?, target], only, handler)
}
