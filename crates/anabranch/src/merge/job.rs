//! Carrying a merge through to its branch, while others write to it.
//!
//! The work is done without a lock, on a snapshot. If the target has moved by the end, its few new
//! changes are merged on top of the result, which costs what they changed and not what the merge
//! did. Only if that keeps failing is the lock held throughout, so neither side starves.

use std::collections::{HashMap, HashSet};

use anabranch_store::{CommitId, CommitInfo, Error, Head, MergeParents, Result, Snapshot, Update};

use super::merged::Merged;
use super::merger::Check;
use super::options::{MergeOptions, MergeResult, OnConflict};
use super::permission::{require_changes, require_same_database, require_synced_tables_kept};
use super::row_locking::MergeLocks;
use super::source::Source;
use super::write_back::Landing;
use crate::agent::{Published, Tables, Writer};
use crate::context::Context;
use crate::rights::{CHECKPOINTS, Object, Privilege, Rights};
use crate::sql::script::{Script, Unstored};
use crate::sql::{Footprint, Recorder};

const ATTEMPTS_WITHOUT_LOCK: usize = 3;
/// Checkpoints wait for a merge only after they have made it start again under the first lock too.
const ATTEMPTS_WITHOUT_AGENT_LOCK: usize = 5;
const MAX_ATTEMPTS: usize = 10;

pub(crate) struct MergeJob<'a> {
    pub context: &'a Context,
    pub sources: Vec<Source>,
    pub options: &'a MergeOptions,
}

impl MergeJob<'_> {
    pub fn run(
        &self,
        name: &str,
        check: Option<Check<'_>>,
        info: &CommitInfo,
    ) -> Result<MergeResult> {
        info.validate().and(self.options.validate())?;
        if self.is_revert() && matches!(self.options.on_conflict, OnConflict::Replay) {
            return Err(Error::invalid(
                "a revert has no statements to replay; for a counter, give its column the rule sum",
            ));
        }
        let policy = self.context.caller.policies.policy()?;
        match policy.syncs.values().any(|job| job.branch == name && job.writes_back()) {
            true => self.write_back(name, check, info),
            false => self.run_here(name, None, check, info),
        }
    }

    fn is_revert(&self) -> bool {
        matches!(self.sources[..], [Source::Revert(..) | Source::ThreadRevert(_)])
    }

    /// The merge on the branch's present head, if the caller may make it. Only one that is `written_back`
    /// may change the tables that follow PostgreSQL.
    pub(super) fn work_out_on_head(
        &self,
        name: &str,
        previous: Option<Merged>,
        written_back: bool,
    ) -> Result<(Merged, Rights)> {
        let ((target, rights), is_revert) = (self.context.open(name)?, self.is_revert());
        match is_revert {
            true => rights
                .require_open_to_writes(name)
                .and_then(|()| rights.require(Privilege::Write, Object::Anything))?,
            false => rights.require(Privilege::Merge, Object::Anything)?,
        }
        let caught_up =
            previous.map(|merged| self.catch_up(merged, target.clone())).transpose()?.flatten();
        let merged = caught_up.map_or_else(|| self.work_out(target, &rights), Ok)?;
        let volumes = [&merged.target.main()?.volume, &merged.main];
        if self.sources.iter().any(|it| matches!(it, Source::Branch(_))) {
            require_same_database(self.context, volumes)?;
        }
        require_changes(self.context, &rights, volumes, !is_revert)?;
        require_synced_tables_kept(self.context, &rights, name, volumes, written_back)?;
        Ok((merged, rights))
    }

    /// Commits it to the branch alone. `previous` is the merge as it has been worked out already.
    pub(super) fn run_here(
        &self,
        name: &str,
        mut previous: Option<Merged>,
        check: Option<Check<'_>>,
        info: &CommitInfo,
    ) -> Result<MergeResult> {
        let Context { store, agents, lock_timeout, caller, .. } = self.context;
        let lock = || caller.hold(name, store.lock_head(name, Head::Main, *lock_timeout));
        let mut row_locks = MergeLocks::new(self.context, name);
        for attempt in 0..MAX_ATTEMPTS {
            // What it has waited for, it keeps. But the caller's own functions can take any time.
            if !row_locks.has_waited || !self.is_brief(check.is_some()) {
                row_locks.release();
            }
            let [locks_tables, locks_threads] = self.early_locks(name, attempt, check.is_some())?;
            let held = locks_tables.then(lock).transpose()?;
            let agent_held = locks_threads.then(|| agents.lock(name)).transpose()?;
            let (mut merged, _) = self.work_out_on_head(name, previous.take(), false)?;
            let before = merged.target.main()?;
            if let Some(check) = check.filter(|_| merged.result.conflicts.is_empty()) {
                let data = Snapshot { commit: before.commit.clone(), volume: merged.main.clone() };
                check(data, Recorder::None)?;
            }
            merged.count_rows(self.context)?;
            if self.options.dry_run {
                return Ok(merged.result);
            }

            if !row_locks.try_take([&before.volume, &merged.main])? {
                drop((held, agent_held));
                row_locks.wait()?;
                previous = Some(merged);
                continue;
            }
            let main_lock = held.map_or_else(lock, Ok)?;
            let has_threads =
                merged.agent.id() != merged.target.agent()?.id() || !merged.published.is_empty();
            let agent_lock =
                (has_threads && agent_held.is_none()).then(|| agents.lock(name)).transpose()?;
            let now = store.branch(name)?;
            if now.record.prepared.as_ref().is_some_and(|it| !it.terms.reserved.is_empty()) {
                drop((main_lock, agent_lock, agent_held));
                row_locks.release();
                Landing { context: self.context, branch: name }.settle()?;
                previous = Some(merged);
                continue;
            }
            if (now.record.id, now.record.head)
                != (merged.target.record.id, merged.target.record.head)
            {
                previous = Some(merged);
                continue;
            }
            let Some(caught_up) = self.catch_up(merged, now)? else { continue };
            let head = self.publish(&caught_up, info)?;
            row_locks.note_commit();
            caught_up.unstored.iter().for_each(Unstored::forget);
            // Or reverting the result would undo somebody else's commit.
            let commit = Some(head).filter(|head| *head != caught_up.target.record.head);
            return Ok(MergeResult { commit, ..caught_up.result });
        }
        Err(Error::busy(format!(
            "branch {name:?} kept changing what the merge changes; nothing was merged, retry"
        )))
    }

    /// Whether this attempt holds the lock of the tables throughout, and that of the threads. The
    /// caller's own functions can take any time, so they run only under locks on what it may write.
    fn early_locks(&self, name: &str, attempt: usize, has_check: bool) -> Result<[bool; 2]> {
        if attempt < ATTEMPTS_WITHOUT_LOCK {
            return Ok([false; 2]);
        }
        let rights = self.context.caller.on_named(name)?;
        let is_brief = self.is_brief(has_check);
        let tables = is_brief || rights.may_change_tables();
        let threads = is_brief || rights.allows(Privilege::Write, Object::table(CHECKPOINTS));
        Ok([tables, tables && threads && attempt >= ATTEMPTS_WITHOUT_AGENT_LOCK])
    }

    fn is_brief(&self, has_check: bool) -> bool {
        !has_check && !matches!(self.options.on_conflict, OnConflict::With(_))
    }

    fn action(&self) -> &'static str {
        match self.sources.first() {
            Some(Source::Revert(..) | Source::ThreadRevert(_)) => "revert",
            Some(Source::Publication(_)) => "publish",
            _ => "merge",
        }
    }

    fn publish(&self, merged: &Merged, info: &CommitInfo) -> Result<CommitId> {
        let mut update = self.update_for(merged, info)?;
        let head = update.head();
        if !merged.published.is_empty() && head != merged.target.record.head {
            let record = |tables: &Tables<'_>| {
                let all = self.publications(tables, merged, head)?;
                all.iter().try_for_each(|(thread, it)| tables.add_publication(thread, it))
            };
            let ((), draft) = self.context.agents.edit(
                merged.agent.clone(),
                Writer::of(&merged.target),
                record,
            )?;
            draft.map(|draft| update.set_agent(draft)).transpose()?;
        }
        update.publish().map(|()| head)
    }

    /// All but the records of its publications.
    pub(super) fn update_for(&self, merged: &Merged, info: &CommitInfo) -> Result<Update> {
        let event = self.context.caller.event(self.action());
        let writes: Vec<_> = merged.result.counts.iter().map(|it| it.table.clone()).collect();
        let (tables, mut info) = (writes.join(", "), CommitInfo { writes, ..info.clone() });
        let script = merged.script();
        let mut read = Footprint::default();
        script.iter().flat_map(Script::footprints).for_each(|it| read.add(it));
        info.reads = read.added_to(&CommitInfo::default()).reads;
        let mut update = Update::new(&merged.target);
        let whole =
            merged.heads.iter().map(|(head, _)| *head).filter(|_| self.options.tables.is_none());
        let (whole, partial) = (whole.collect::<Vec<_>>(), merged.partial.clone());
        if !whole.is_empty()
            || !partial.is_empty()
            || merged.main.id() != merged.target.main()?.volume.id()
        {
            let bases = merged.heads.iter().flat_map(|(_, base)| base.commits.clone()).collect();
            let (reverted, reverted_work) = (merged.reverted.clone(), merged.reverted_work.clone());
            let parents = MergeParents { whole, partial, bases, reverted, reverted_work };
            update.commit_volume(
                &merged.main,
                parents,
                info,
                script.map(|it| it.encode()).as_deref(),
            )?;
        }
        update.set_agent_volume(&merged.agent);
        let skipped: HashSet<_> = merged.result.skipped.iter().map(|it| &it.fork).collect();
        let is_taken = |name: &String| !skipped.contains(name);
        for source in &self.sources {
            update.record(match source {
                Source::Branch(view) | Source::Parent(view) if is_taken(&view.name) => event
                    .clone()
                    .about(format!("{}: {tables}", view.name).trim_end_matches([':', ' '])),
                Source::Publication(it) if is_taken(&it.request.thread) => {
                    event.clone().about(&tables).in_thread(Some(&it.request.thread))
                }
                Source::Revert(..) => event.clone().about(&tables),
                Source::ThreadRevert(thread) => {
                    event.clone().about(&tables).in_thread(Some(thread))
                }
                _ => continue,
            });
        }
        Ok(update)
    }

    /// By thread. It fails if `tables` have gained one since they were checked.
    pub(super) fn publications(
        &self,
        tables: &Tables<'_>,
        merged: &Merged,
        commit: CommitId,
    ) -> Result<Vec<(String, Published)>> {
        let mut all = Vec::new();
        let bases: HashMap<_, _> =
            merged.published.iter().map(|(name, base)| (name, base)).collect();
        for source in &self.sources {
            let Source::Publication(publishing) = source else { continue };
            let (request, before) = (&publishing.request, merged.target.record.head);
            let Some((thread, base)) = bases.get_key_value(&request.thread) else {
                continue;
            };
            if tables.publication_count(thread)? != publishing.seen {
                return Err(Error::busy(format!(
                    "thread {thread:?} was published meanwhile; retry"
                )));
            }
            let (source, base) =
                (request.head.commit.id, base.filter(|_| merged.published.len() > 1));
            let (call, effects) = (request.call.clone(), publishing.effects.clone());
            let published = Published { call, source, commit, before, base, effects };
            all.push((request.thread.clone(), published));
        }
        Ok(all)
    }
}
