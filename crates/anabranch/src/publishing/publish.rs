//! Publishing threads' private commits to a branch.

use std::collections::HashSet;
use std::time::Duration;

use anabranch_store::{BranchView, CommitId, CommitInfo, Error, ErrorKind, Reachable, Result};

use super::effects::effects_beyond;
use crate::agent::Published;
use crate::context::Context;
use crate::merge::{
    Check, Landed, Landing, Left, MergeJob, MergeOptions, MergeResult, PublishRequest, Publishing,
    Reverts, Skipped, Source,
};
use crate::rights::{Object, Privilege};

/// Other publications of the thread hold the lock while their checks run.
const THREAD_WAIT: Duration = Duration::from_secs(120);
/// Locks only make publications of a thread queue instead of failing as `Busy`. Each costs more the
/// more are held, so a larger batch takes none.
const MAX_LOCKED_THREADS: usize = 64;

enum Checked {
    /// By an earlier run of the same task, as this commit.
    Done(CommitId),
    New(Box<Publishing>),
}

/// Publishes for one caller.
pub(crate) struct Publisher<'a>(pub &'a Context);

impl Publisher<'_> {
    /// Merges the requests as one commit, in one swap with a record for each thread.
    pub fn publish(
        &self,
        target: &str,
        requests: Vec<PublishRequest>,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let (_, rights) = self.0.open(target)?;
        rights.require(Privilege::Merge, Object::Anything)?;
        requests
            .iter()
            .try_for_each(|it| rights.require(Privilege::Write, Object::thread(&it.thread)))?;
        let mut threads = HashSet::new();
        if let Some(twice) = requests.iter().find(|request| !threads.insert(request.thread.clone()))
        {
            return Err(Error::invalid(format!(
                "thread {:?} is given twice; publish one history of each thread",
                twice.thread
            )));
        }
        let mut threads = Vec::from_iter(threads);
        threads.sort_unstable();
        let lock = |thread: &String| {
            let lock = self.0.store.lock(&format!("publish/{target}/{thread}"), THREAD_WAIT)?;
            lock.ok_or_else(|| Error::busy(format!("thread {thread:?} is being published; retry")))
        };
        let locked = threads.iter().filter(|_| threads.len() <= MAX_LOCKED_THREADS);
        let _locks = locked.map(lock).collect::<Result<Vec<_>>>()?;
        info.message.get_or_insert_with(|| match &threads[..] {
            [one] => format!("publish {one}"),
            many => format!("publish {} threads", many.len()),
        });

        // A process that died may have left this very publication in PostgreSQL.
        if !options.dry_run {
            Landing { context: self.0, branch: target }.settle()?;
        }
        let (view, mut sources, mut skipped) =
            (self.0.store.branch(target)?, Vec::new(), Vec::new());
        let mut history = self.0.store.reachable(&[view.record.head])?;
        for request in requests {
            let fork = request.thread.clone();
            match self.check_against_earlier((&view, &mut history), request) {
                Ok(Checked::Done(commit)) => {
                    return Ok(MergeResult { commit: Some(commit), ..MergeResult::default() });
                }
                Ok(Checked::New(publishing)) => sources.push(Source::Publication(publishing)),
                Err(error)
                    if options.skip_failures && error.kind() == ErrorKind::AlreadyPublished =>
                {
                    skipped.push(Skipped { fork, error })
                }
                Err(error) => return Err(error),
            }
        }
        let mut result =
            MergeJob { context: self.0, sources, options }.run(target, check, &info)?;
        result.skipped.splice(..0, skipped);
        Ok(result)
    }

    fn check_against_earlier(
        &self,
        (branch, history): (&BranchView, &mut Reachable),
        request: PublishRequest,
    ) -> Result<Checked> {
        let has = |head: CommitId, commit| self.0.store.is_in_history(commit, &[head]);
        let (head, call) =
            (request.head.commit.id, request.call.as_ref().filter(|_| !request.is_replay));
        let (mut rivals, mut done) = (Vec::<Published>::new(), None);
        let seen = self.0.agents.read(branch, |tables| {
            tables.publications(&request.thread, |earlier| {
                // The branch has been reset to before it.
                if !history.contains(earlier.commit)? {
                    return Ok(true);
                }
                let calls = call.zip(earlier.call.as_ref());
                if calls.is_some_and(|(a, b)| a.is_same_as(b)) {
                    done = Some(earlier.commit);
                    return Ok(false);
                }
                // The same heads may have been joined twice, by two processes.
                if self.0.store.holds_all(head, &self.0.store.newest_writes(&[earlier.source])?)? {
                    // After a refresh, a rerun holds what its step published after this very call.
                    if calls.is_some_and(|(a, b)| a.shares_step(b)) {
                        return Ok(true);
                    }
                    // It was checked against those before it, though not against those beside it.
                    return Ok(earlier.call.is_some() && !has(head, earlier.commit)?);
                }
                // A rerun that has skipped one of its task's calls is no other history.
                if !calls.is_some_and(|(a, b)| a.is_parallel_to(b) || a.path == b.path) {
                    rivals.push(earlier);
                }
                Ok(true)
            })?;
            tables.publication_count(&request.thread)
        })?;
        if let Some(commit) = done {
            return Ok(Checked::Done(commit));
        }
        let undo: Vec<_> = rivals.iter().map(Landed::of).collect();
        let reverts = Reverts::before_undoing(&self.0.store, branch.record.head, &undo)?;
        for rival in undo.iter().map(|it| it.work).filter(|_| !request.replace) {
            if matches!(reverts.left_of(rival)?, Left::Nothing(_)) {
                continue;
            }
            return Err(Error::new(
                ErrorKind::AlreadyPublished,
                format!(
                    "thread {:?} has published another history to branch {:?}, as commit {}; publish \
                     with replace=True to revert that one, or refresh to build on it",
                    request.thread, branch.name, rival.commit
                ),
            ));
        }
        let before_rivals = rivals.last().map(|rival| rival.before);
        let effects = match before_rivals {
            Some(head) => {
                effects_beyond(&self.0.store, &request, &mut self.0.store.reachable(&[head])?)
            }
            None => effects_beyond(&self.0.store, &request, history),
        }?;
        Ok(Checked::New(Box::new(Publishing { request, seen, undo, before_rivals, effects })))
    }
}
