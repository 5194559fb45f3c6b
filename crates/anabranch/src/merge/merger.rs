//! Where merges and reverts begin.

use anabranch_store::{BranchView, CommitInfo, Error, ErrorKind, Point, Result, Snapshot};

use super::job::MergeJob;
use super::options::{MergeOptions, MergeResult, Skipped};
use super::source::Source;
use crate::context::Context;
use crate::points::Points;
use crate::sql::Recorder;
use crate::sql::script::{Block, Watcher};

/// Reads the merged data before it is committed, and stops the merge by failing. Its queries go to
/// the recorder.
pub(crate) type Check<'a> = &'a dyn Fn(Snapshot, Recorder) -> Result<()>;

/// Merges and reverts for one caller.
pub(crate) struct Merger<'a>(pub &'a Context);

impl Merger<'_> {
    /// `watcher` is the caller on the target.
    pub fn merge(
        &self,
        (target, watcher): (&str, Option<&Watcher>),
        sources: &[&str],
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        if sources.contains(&target) {
            return Err(Error::invalid(format!("branch {target:?} cannot be merged into itself")));
        }
        info.message.get_or_insert_with(|| match sources {
            [one] => format!("merge {one}"),
            many => format!("merge {} branches", many.len()),
        });
        let (mut views, mut skipped) = (Vec::new(), Vec::new());
        for name in sources {
            match self.0.store.branch(name) {
                Err(error) if options.skip_failures && error.kind() == ErrorKind::NotFound => {
                    skipped.push(Skipped { fork: (*name).to_owned(), error })
                }
                view => views.push(Source::Branch(view?)),
            }
        }
        let fork = watcher.filter(|_| !options.dry_run).and_then(|watcher| {
            let fork = self.0.store.branch(target).ok()?.record;
            fork.fork_commit().map(|_| (watcher, fork))
        });
        let mut idle = Vec::new();
        for source in views.iter().filter(|_| fork.is_some() && !options.ignores_stale()) {
            let Source::Branch(view) = source else { continue };
            let blocks = self.0.watches.unstored(view.record.id, &self.0.store).blocks;
            idle.extend(blocks.iter().any(Block::writes).then(|| (view.name.clone(), blocks)));
        }
        let mut result =
            MergeJob { context: self.0, sources: views, options }.run(target, check, &info)?;
        // The caller has now written to the fork. Writes that made no commit wait for its next one.
        idle.retain(|it| result.commit.is_none() && result.skipped.iter().all(|s| s.fork != it.0));
        if let Some((watcher, fork)) = fork.filter(|_| result.commit.is_some() || !idle.is_empty())
        {
            let blocks = idle.into_iter().flat_map(|it| it.1);
            self.0.watches.with(watcher, fork.id, true, |log| {
                blocks.for_each(|block| log.add(Block { after: Some(fork.head), ..block }));
            });
        }
        result.skipped.splice(..0, skipped);
        Ok(result)
    }

    /// Merges a fork's parent into it. For conflicts the fork is the source, as when it is merged.
    pub fn refresh(
        &self,
        fork: &str,
        watcher: Option<&Watcher>,
        options: &MergeOptions,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let view = self.0.open(fork)?.0;
        let orphaned =
            || Error::invalid(format!("branch {fork:?} has no parent to refresh it from"));
        let parent = view.parent()?.ok_or_else(orphaned)?;
        if options.tables.is_some() {
            return Err(Error::invalid("a refresh takes in all tables"));
        }
        info.message.get_or_insert_with(|| format!("refresh from {}", parent.name));
        let news = parent.main()?.volume.id();
        let reads = watcher.map(|it| self.0.watches.marked(it, view.record.id)).unwrap_or_default();
        let result = MergeJob { context: self.0, sources: vec![Source::Parent(parent)], options }
            .run(fork, None, &info)?;
        // The merge knows only the reads of callers that have written, and this one may be about to.
        let head = result.commit.unwrap_or(view.record.head);
        if !options.dry_run && self.0.store.snapshot(head).is_ok_and(|it| it.volume.id() == news) {
            reads.forget();
        }
        Ok(result)
    }

    /// Merges the way back from a commit to its first parent.
    pub fn revert(
        &self,
        target: &str,
        commit: &Point,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let (points, view) = (Points(self.0), self.0.store.branch(target)?);
        let (commit, _) = points.resolve(&view, commit)?;
        let undone = commit.commit.parents.first().map(|it| points.resolve(&view, &(*it).into()));
        let rights_source = undone.transpose()?.map(|(_, source)| source).unwrap_or_default();
        let id = commit.commit.id;
        if !self.0.store.is_in_history(id, &[view.record.head])? {
            return Err(Error::invalid(format!(
                "commit {id} is not in the history of branch {target:?}"
            )));
        }
        let parent = commit
            .commit
            .parents
            .first()
            .ok_or_else(|| Error::invalid("the first commit cannot be reverted"))?;
        let source = Source::Revert(self.0.store.snapshot(*parent)?.into(), commit, rights_source);
        info.message.get_or_insert_with(|| format!("revert {id}"));
        MergeJob { context: self.0, sources: vec![source], options }.run(target, check, &info)
    }

    /// Merges the ways back from all that a thread has brought to `target`, newest first.
    pub fn revert_thread(
        &self,
        target: &str,
        thread: &str,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        if options.tables.is_some() || options.agent.is_some() {
            return Err(Error::invalid("the revert of a thread takes neither tables nor agent"));
        }
        let is_known = self
            .0
            .agents
            .read(&self.0.store.branch(target)?, |tables| tables.has_rows_of(thread))?;
        if !is_known {
            return Err(Error::not_found(format!(
                "branch {target:?} has no thread {thread:?}, and no record of what one has published"
            )));
        }
        info.message.get_or_insert_with(|| format!("revert thread {thread}"));
        let sources = vec![Source::ThreadRevert(thread.to_owned())];
        MergeJob { context: self.0, sources, options }.run(target, check, &info)
    }
}

/// Where a branch is merged if nothing else is said.
pub(crate) fn parent_of(branch: &BranchView) -> Result<String> {
    let orphaned = || {
        Error::invalid(format!(
            "branch {:?} has no parent, or it is gone; name the branch to merge into",
            branch.name
        ))
    };
    Ok(branch.parent()?.ok_or_else(orphaned)?.name)
}
