//! A thread's private commits: merging them with each other, and publishing them to a branch.

use std::collections::HashSet;
use std::time::Duration;

use anabranch_store::{BranchView, CommitId, CommitInfo, Snapshot, Volume};

use super::conflict::{Judge, Policy, stopped_by};
use super::job::{Job, Source};
use super::merger::{Check, Merger};
use super::options::{MergeOptions, MergeResult, OnConflict, Skipped};
use super::three_way::three_way;
use crate::agent::{Outline, PublishCall, Published};
use crate::rights::{Ground, Object, Privilege, Rights};
use crate::{Error, ErrorKind, Result};

/// Other publications of the thread hold the lock while their checks run.
const THREAD_WAIT: Duration = Duration::from_secs(120);

pub(crate) struct Offer {
    pub thread: String,
    pub head: Snapshot,
    pub ground: Ground,
    pub call: Option<PublishCall>,
    /// Whether the call's step has been completed before, so that this is no recovery from a crash.
    pub is_replay: bool,
    /// Whether to revert the thread's rival publications.
    pub replace: bool,
}

/// An offer that has been checked against the thread's earlier publications.
pub(super) struct Publishing {
    pub offer: Offer,
    /// How many of those there were.
    pub seen: i64,
    /// For each rival, newest first, the versions that lead back from it.
    pub undo: Vec<[Volume; 2]>,
    /// The branch's head before the oldest rival.
    pub before_rivals: Option<CommitId>,
}

enum Standing {
    /// By an earlier run of the same task, as this commit.
    Done(CommitId),
    New(Box<Publishing>),
}

impl Merger {
    /// The heads that no other one descends from, in order.
    fn newest_of(&self, heads: &[CommitId]) -> Result<Vec<CommitId>> {
        let mut newest = Vec::<CommitId>::new();
        for (index, &head) in heads.iter().enumerate() {
            let others = [&newest, &heads[index + 1..]].concat();
            if others.is_empty() || !self.store.is_in_history(head, &others)? {
                newest.push(head);
            }
        }
        Ok(newest)
    }

    /// The commit that goes with a checkpoint. Parallel tasks leave several, and then it has none.
    pub fn data_commit(&self, outline: &Outline) -> Result<Option<CommitId>> {
        let Some(data) = &outline.data else { return Ok(outline.data_commit) };
        Ok(<[_; 1]>::try_from(self.newest_of(&data.heads)?).ok().map(|[only]| only))
    }

    /// Merges each of `heads` into those before it, as a commit that no branch names.
    pub fn join(
        &self,
        heads: &[Snapshot],
        on_conflict: &OnConflict,
        info: CommitInfo,
        viewer: &Rights,
    ) -> Result<Snapshot> {
        let ids = self.newest_of(&heads.iter().map(|head| head.commit.id).collect::<Vec<_>>())?;
        let mut heads = ids.iter().filter_map(|id| heads.iter().find(|head| head.commit.id == *id));
        let first = heads.next().ok_or_else(|| Error::invalid("there is nothing to merge"))?;
        let (mut volume, mut conflicts) = (first.volume.clone(), Vec::new());
        for (taken, source) in (1..).zip(heads) {
            let base =
                self.base_volume(&self.store.merge_base(&[source.commit.id], &ids[..taken])?)?;
            let name = source.commit.info.origin.node.as_deref().unwrap_or("the thread");
            let mut judge = Judge::new(Policy::User(on_conflict), name);
            judge.viewer = Some(viewer);
            volume = three_way(&self.readers, [&base, &source.volume, &volume], None, &mut judge)?;
            conflicts.append(&mut judge.open);
        }
        match ids.len() {
            _ if !conflicts.is_empty() => Err(stopped_by(conflicts)),
            1 => Ok(first.clone()),
            _ => self.store.commit_unnamed(ids, &volume, info),
        }
    }

    /// Merges the offers as one commit, in one swap with a record for each thread.
    pub fn publish(
        &self,
        target: &str,
        offers: Vec<Offer>,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let (_, rights) = self.open(target)?;
        rights.require(Privilege::Merge, Object::Anything)?;
        offers
            .iter()
            .try_for_each(|it| rights.require(Privilege::Write, Object::thread(&it.thread)))?;
        let mut threads = HashSet::new();
        if let Some(twice) = offers.iter().find(|offer| !threads.insert(offer.thread.clone())) {
            return Err(Error::invalid(format!(
                "thread {:?} is given twice; publish one history of each thread",
                twice.thread
            )));
        }
        let mut threads = Vec::from_iter(threads);
        threads.sort_unstable();
        let lock = |thread: &String| {
            let lock = self.store.lock(&format!("publish/{target}/{thread}"), THREAD_WAIT)?;
            lock.ok_or_else(|| Error::busy(format!("thread {thread:?} is being published; retry")))
        };
        let _locks = threads.iter().map(lock).collect::<Result<Vec<_>>>()?;
        info.message.get_or_insert_with(|| match &threads[..] {
            [one] => format!("publish {one}"),
            many => format!("publish {} threads", many.len()),
        });

        let (view, mut sources, mut skipped) = (self.store.branch(target)?, Vec::new(), Vec::new());
        for offer in offers {
            let fork = offer.thread.clone();
            match self.standing(&view, offer) {
                Ok(Standing::Done(commit)) => {
                    return Ok(MergeResult { commit: Some(commit), ..MergeResult::default() });
                }
                Ok(Standing::New(publishing)) => sources.push(Source::Publication(publishing)),
                Err(error)
                    if options.skip_failures && error.kind() == ErrorKind::AlreadyPublished =>
                {
                    skipped.push(Skipped { fork, error })
                }
                Err(error) => return Err(error),
            }
        }
        let mut result = Job { merger: self, sources, options }.run(target, check, &info)?;
        result.skipped.splice(..0, skipped);
        Ok(result)
    }

    fn standing(&self, branch: &BranchView, offer: Offer) -> Result<Standing> {
        let has = |head: CommitId, commit| self.store.is_in_history(commit, &[head]);
        let (head, call) = (offer.head.commit.id, offer.call.as_ref().filter(|_| !offer.is_replay));
        let (mut rivals, mut done) = (Vec::<Published>::new(), None);
        let seen = self.agents.read(branch, |tables| {
            tables.publications(&offer.thread, |earlier| {
                // The branch has been reset to before it.
                if !has(branch.record.head, earlier.commit)? {
                    return Ok(true);
                }
                if call.is_some() && earlier.call.as_ref() == call {
                    done = Some(earlier.commit);
                    return Ok(false);
                }
                // The same heads may have been joined twice, by two processes.
                let source = self.store.commit(earlier.source)?;
                let is_join = source.branch.is_empty() && source.parents.len() > 1;
                let parts = if is_join { &source.parents[..] } else { &[source.id] };
                let calls = call.zip(earlier.call.as_ref());
                if self.store.holds_all(head, parts)? {
                    // After a refresh, a rerun holds what its step published after this very call.
                    if calls.is_some_and(|(a, b)| a.shares_step(b)) {
                        return Ok(true);
                    }
                    // It was checked against those before it, though not against those beside it.
                    return Ok(earlier.call.is_some() && !has(head, earlier.commit)?);
                }
                if !calls.is_some_and(|(a, b)| a.is_beside(b)) {
                    rivals.push(earlier);
                }
                Ok(true)
            })?;
            tables.publication_count(&offer.thread)
        })?;
        if let Some(commit) = done {
            return Ok(Standing::Done(commit));
        }
        if let Some(rival) = rivals.first().filter(|_| !offer.replace) {
            return Err(Error::new(
                ErrorKind::AlreadyPublished,
                format!(
                    "thread {:?} has published another history to branch {:?}, as commit {}; publish \
                     with replace=True to revert that one, or refresh to build on it",
                    offer.thread, branch.name, rival.commit
                ),
            ));
        }
        let way_back = |rival: &Published| {
            let [from, to] =
                rival.base.map_or([rival.commit, rival.before], |base| [rival.source, base]);
            Ok([self.store.snapshot(from)?.volume, self.store.snapshot(to)?.volume])
        };
        let undo = rivals.iter().map(way_back).collect::<Result<_>>()?;
        let before_rivals = rivals.last().map(|rival| rival.before);
        Ok(Standing::New(Box::new(Publishing { offer, seen, undo, before_rivals })))
    }
}
