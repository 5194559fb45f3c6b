//! Carrying a merge through to its branch, while others write to it.
//!
//! The work is done without a lock, on a snapshot. If the target has moved by the end, its few new
//! changes are merged on top of the result, which costs what they changed and not what the merge
//! did. Only if that keeps failing is the lock held throughout, so neither side starves.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{
    BranchView, CommitId, CommitInfo, Event, Head, MergeBase, PartialMerge, Snapshot, Store,
    Update, Volume,
};

use super::conflict::{Judge, Policy, stopped_by};
use super::options::{MergeOptions, MergeResult, Skipped};
use super::permission::Transfer;
use super::publish::Publishing;
use super::revision::{has_same_data, moved, revision};
use super::three_way::three_way;
use crate::agent::{Agents, Published, Tables, Writer};
use crate::diff::reading::Readers;
use crate::diff::{Diff, require_tables};
use crate::rights::{Caller, Ground, Object, Privilege, Rights};
use crate::{Error, ErrorKind, Result};

const ATTEMPTS_WITHOUT_LOCK: usize = 3;
/// Checkpoints wait for a merge only after they have made it start again under the first lock too.
const ATTEMPTS_WITHOUT_AGENT_LOCK: usize = 5;
const MAX_ATTEMPTS: usize = 10;

/// Reads the merged data before it is committed, and stops the merge by failing.
pub(crate) type Check<'a> = &'a dyn Fn(Snapshot) -> Result<()>;

/// The layers up to this one, working for one caller.
#[derive(Clone)]
pub(crate) struct Merger {
    pub store: Store,
    pub readers: Arc<Readers>,
    pub agents: Arc<Agents>,
    pub lock_timeout: Duration,
    pub caller: Caller,
}

pub(super) enum Source {
    Branch(BranchView),
    /// A commit's first parent, the commit, and whose rights apply to that parent.
    Revert(Snapshot, Snapshot, Ground),
    Publication(Box<Publishing>),
}

pub(super) struct Job<'a> {
    pub merger: &'a Merger,
    pub sources: Vec<Source>,
    pub options: &'a MergeOptions,
}

/// The merge as worked out against one view of the target.
struct Merged {
    target: BranchView,
    main: Volume,
    agent: Volume,
    /// The heads that it takes in, with their bases in the target.
    heads: Vec<(CommitId, MergeBase)>,
    /// What it takes of each head, if not everything.
    partial: Vec<PartialMerge>,
    /// The threads whose publications it takes in, each with its merge base.
    published: Vec<(String, Option<CommitId>)>,
    /// See [`Judge::hides_changes`].
    hides_changes: bool,
    result: MergeResult,
}

impl Merger {
    /// A branch on which the caller has some right.
    pub fn open(&self, name: &str) -> Result<(BranchView, Rights)> {
        let view = self.store.branch(name)?;
        let rights = self.caller.on(&view)?;
        Ok((view, rights))
    }

    pub fn merge(
        &self,
        target: &str,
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
            match self.store.branch(name) {
                Err(error) if options.skip_failures && error.kind() == ErrorKind::NotFound => {
                    skipped.push(Skipped { fork: (*name).to_owned(), error })
                }
                view => views.push(Source::Branch(view?)),
            }
        }
        let mut result = Job { merger: self, sources: views, options }.run(target, check, &info)?;
        result.skipped.splice(..0, skipped);
        Ok(result)
    }

    /// Merges the way back from a commit to its first parent.
    pub fn revert(
        &self,
        target: &str,
        commit: Snapshot,
        ground: Ground,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let id = commit.commit.id;
        if !self.store.is_in_history(id, &[self.store.branch(target)?.record.head])? {
            return Err(Error::invalid(format!(
                "commit {id} is not in the history of branch {target:?}"
            )));
        }
        let parent = commit
            .commit
            .parents
            .first()
            .ok_or_else(|| Error::invalid("the first commit cannot be reverted"))?;
        let source = Source::Revert(self.store.snapshot(*parent)?, commit, ground);
        info.message.get_or_insert_with(|| format!("revert {id}"));
        Job { merger: self, sources: vec![source], options }.run(target, check, &info)
    }

    /// Where a branch is merged if nothing else is said.
    pub fn parent_of(&self, branch: &BranchView) -> Result<String> {
        let orphaned = || {
            Error::invalid(format!(
                "branch {:?} has no parent, or it is gone; name the branch to merge into",
                branch.name
            ))
        };
        Ok(branch.parent()?.ok_or_else(orphaned)?.name)
    }
}

impl Job<'_> {
    pub fn run(
        &self,
        name: &str,
        check: Option<Check<'_>>,
        info: &CommitInfo,
    ) -> Result<MergeResult> {
        info.validate()?;
        let Merger { store, readers, agents, lock_timeout, caller } = self.merger;
        let is_revert = matches!(self.sources[..], [Source::Revert(..)]);
        let lock = || store.lock_head(name, Head::Main, *lock_timeout);
        let mut previous = None;
        for attempt in 0..MAX_ATTEMPTS {
            let held = (attempt >= ATTEMPTS_WITHOUT_LOCK).then(lock).transpose()?;
            let agent_held =
                (attempt >= ATTEMPTS_WITHOUT_AGENT_LOCK).then(|| agents.lock(name)).transpose()?;
            let (target, rights) = self.merger.open(name)?;
            match is_revert {
                true => rights
                    .require_open_to_writes(name)
                    .and_then(|()| rights.require(Privilege::Write, Object::Anything))?,
                false => rights.require(Privilege::Merge, Object::Anything)?,
            }
            let caught_up = previous
                .take()
                .map(|merged| self.catch_up(merged, target.clone()))
                .transpose()?
                .flatten();
            let mut merged = caught_up.map_or_else(|| self.work_out(target, &rights), Ok)?;
            let before = merged.target.main()?;
            self.merger.require_changes(&rights, [&before.volume, &merged.main], !is_revert)?;
            self.merger.require_synced_tables_kept(
                &rights,
                name,
                [&before.volume, &merged.main],
            )?;
            if let Some(check) = check.filter(|_| merged.result.conflicts.is_empty()) {
                check(Snapshot { commit: before.commit.clone(), volume: merged.main.clone() })?;
            }
            // Counted now, since nothing may fail once the merge is committed.
            merged.result.counts =
                Diff::new(readers, before.volume, merged.main.clone()).counts()?;
            if self.options.dry_run {
                return Ok(merged.result);
            }

            let _main_lock = held.map_or_else(lock, Ok)?;
            let has_threads =
                merged.agent.id() != merged.target.agent()?.id() || !merged.published.is_empty();
            let _agent_lock =
                (has_threads && agent_held.is_none()).then(|| agents.lock(name)).transpose()?;
            let now = store.branch(name)?;
            if (now.record.id, now.record.head)
                != (merged.target.record.id, merged.target.record.head)
            {
                previous = Some(merged);
                continue;
            }
            let Some(caught_up) = self.catch_up(merged, now)? else { continue };
            let head = self.publish(&caught_up, info, caller.event(self.action()))?;
            // Or reverting the result would undo somebody else's commit.
            let commit = Some(head).filter(|head| *head != caught_up.target.record.head);
            return Ok(MergeResult { commit, ..caught_up.result });
        }
        Err(Error::busy(format!(
            "branch {name:?} kept changing what the merge changes; nothing was merged, retry"
        )))
    }

    fn action(&self) -> &'static str {
        match self.sources.first() {
            Some(Source::Revert(..)) => "revert",
            Some(Source::Publication(_)) => "publish",
            _ => "merge",
        }
    }

    fn publish(&self, merged: &Merged, info: &CommitInfo, event: Event) -> Result<CommitId> {
        let writes: Vec<_> = merged.result.counts.iter().map(|it| it.table.clone()).collect();
        let (tables, info) = (writes.join(", "), CommitInfo { writes, ..info.clone() });
        let mut update = Update::new(&merged.target);
        let whole =
            merged.heads.iter().map(|(head, _)| *head).filter(|_| self.options.tables.is_none());
        let (whole, partial) = (whole.collect::<Vec<_>>(), merged.partial.clone());
        if !whole.is_empty()
            || !partial.is_empty()
            || merged.main.id() != merged.target.main()?.volume.id()
        {
            update.commit_volume(&merged.main, &whole, partial, info)?;
        }
        update.set_agent_volume(&merged.agent);
        let head = update.head();
        if !merged.published.is_empty() && head != merged.target.record.head {
            let record = |tables: &Tables<'_>| self.record_publications(tables, merged, head);
            let ((), draft) = self.merger.agents.edit(
                merged.agent.clone(),
                Writer::of(&merged.target),
                record,
            )?;
            draft.map(|draft| update.set_agent(draft)).transpose()?;
        }
        let is_taken = |name: &String| merged.result.skipped.iter().all(|it| it.fork != *name);
        for source in &self.sources {
            update.record(match source {
                Source::Branch(view) if is_taken(&view.name) => event
                    .clone()
                    .about(format!("{}: {tables}", view.name).trim_end_matches([':', ' '])),
                Source::Publication(it) if is_taken(&it.offer.thread) => {
                    event.clone().about(&tables).in_thread(Some(&it.offer.thread))
                }
                Source::Revert(..) => event.clone().about(&tables),
                _ => continue,
            });
        }
        update.publish().map(|()| head)
    }

    fn record_publications(
        &self,
        tables: &Tables<'_>,
        merged: &Merged,
        commit: CommitId,
    ) -> Result<()> {
        for source in &self.sources {
            let Source::Publication(publishing) = source else { continue };
            let (offer, before) = (&publishing.offer, merged.target.record.head);
            let Some((thread, base)) = merged.published.iter().find(|it| it.0 == offer.thread)
            else {
                continue;
            };
            if tables.publication_count(thread)? != publishing.seen {
                return Err(Error::busy(format!(
                    "thread {thread:?} was published meanwhile; retry"
                )));
            }
            let (source, base) =
                (offer.head.commit.id, base.filter(|_| merged.published.len() > 1));
            tables.add_publication(
                thread,
                &Published { call: offer.call.clone(), source, commit, before, base },
            )?;
        }
        Ok(())
    }

    fn work_out(&self, target: BranchView, rights: &Rights) -> Result<Merged> {
        let (main, agent) = (target.main()?.volume, target.agent()?);
        if let Some(tables) = &self.options.tables {
            self.require(tables, &main)?;
        }
        let mut merged = Merged {
            target,
            main,
            agent,
            heads: Vec::new(),
            partial: Vec::new(),
            published: Vec::new(),
            hides_changes: false,
            result: MergeResult::default(),
        };
        for source in &self.sources {
            let name = match source {
                Source::Branch(view) => view.name.clone(),
                Source::Revert(_, commit, _) => format!("before {}", commit.commit.id),
                Source::Publication(publishing) => publishing.offer.thread.clone(),
            };
            let mut judge = Judge::new(Policy::User(&self.options.on_conflict), &name);
            judge.viewer = Some(rights);
            let skips = self.options.skip_failures;
            let error = match self.take_in(source, rights, &mut merged, &mut judge) {
                Ok(()) if skips && !judge.open.is_empty() => stopped_by(judge.open),
                Ok(()) => {
                    let is_clean = judge.open.is_empty();
                    merged.result.conflicts.append(&mut judge.open);
                    merged.result.resolved.extend(
                        judge.settled.into_iter().filter(|_| is_clean || self.options.dry_run),
                    );
                    continue;
                }
                Err(error)
                    if skips
                        && matches!(
                            error.kind(),
                            ErrorKind::NotFound
                                | ErrorKind::InvalidInput
                                | ErrorKind::LimitExceeded
                                | ErrorKind::Sql
                        ) =>
                {
                    error
                }
                Err(error) if self.sources.len() > 1 => {
                    return Err(error.context(format_args!("merging {name:?}")));
                }
                Err(error) => return Err(error),
            };
            merged.result.skipped.push(Skipped { fork: name, error });
        }
        if !self.options.dry_run && !merged.result.conflicts.is_empty() {
            return Err(stopped_by(merged.result.conflicts));
        }
        Ok(merged)
    }

    fn require(&self, tables: &[String], target: &Volume) -> Result<()> {
        let readers = &self.merger.readers;
        let mut schemas = vec![readers.open(target)?.schema.clone()];
        for source in &self.sources {
            let snapshot = match source {
                Source::Branch(view) => &view.main()?,
                Source::Revert(parent, ..) => parent,
                Source::Publication(publishing) => &publishing.offer.head,
            };
            schemas.push(readers.open(&snapshot.volume)?.schema.clone());
        }
        require_tables(tables, &schemas)
    }

    /// A source with conflicts goes in too, unless it is skipped, so that the conflicts of later
    /// sources with its other changes are reported.
    fn take_in(
        &self,
        source: &Source,
        rights: &Rights,
        merged: &mut Merged,
        judge: &mut Judge<'_>,
    ) -> Result<()> {
        let caller = &self.merger.caller;
        let (data, on_source) = match source {
            Source::Branch(view) => (&view.main()?, caller.on(view)?),
            Source::Revert(parent, _, ground) => (parent, caller.on_ground(ground)?),
            Source::Publication(it) => (&it.offer.head, caller.on_ground(&it.offer.ground)?),
        };
        self.merger.require_nothing_revealed((&on_source, &data.volume), (rights, &merged.main))?;
        let (readers, only) = (&self.merger.readers, self.options.tables.as_deref());
        let (target_head, mut published) = (merged.target.record.head, None);
        let (mut main, mut agent, mut head) =
            (merged.main.clone(), (merged.agent.clone(), 0), None);
        match source {
            Source::Revert(parent, commit, _) => {
                main = three_way(readers, [&commit.volume, &parent.volume, &main], only, judge)?
            }
            Source::Publication(publishing) => {
                let Publishing { offer, undo, before_rivals, .. } = &**publishing;
                for [from, to] in undo {
                    main = three_way(readers, [from, to, &main], only, judge)?;
                }
                head = self.take_commit(&offer.head, *before_rivals, merged, &mut main, judge)?;
                let base = head.as_ref().and_then(|(_, base)| base.commits.first().copied());
                published =
                    (head.is_some() || !undo.is_empty()).then(|| (offer.thread.clone(), base));
            }
            Source::Branch(view) => {
                let takes_threads = self.options.agent.unwrap_or(only.is_none());
                if let Some(reviewed) = &self.options.revision {
                    let base = self.merger.store.merge_base(&[data.commit.id], &[target_head])?;
                    let now = revision(view, &base)?;
                    if !has_same_data(reviewed, &now) || (takes_threads && *reviewed != now) {
                        return Err(moved(&view.name).context("nothing was merged"));
                    }
                }
                head = self.take_commit(data, None, merged, &mut main, judge)?;
                let own_agent = view.agent()?;
                let has_nothing_new =
                    own_agent.id() == agent.0.id() || view.has_only_the_threads_of(&merged.target);
                if takes_threads && !has_nothing_new {
                    let transfer = Some(Transfer { source: &on_source, target: rights });
                    agent = self.merger.merge_threads(
                        &own_agent,
                        &agent.0,
                        target_head,
                        judge,
                        transfer,
                    )?;
                }
            }
        }
        if judge.open.is_empty() || !self.options.skip_failures {
            (merged.main, merged.agent) = (main, agent.0);
            merged.result.threads += agent.1;
            merged.published.extend(published);
            merged.hides_changes |= judge.hides_changes;
            if let Some((commit, base)) = head {
                let tables = std::mem::take(&mut judge.tables);
                merged
                    .partial
                    .extend((!tables.is_empty()).then_some(PartialMerge { commit, tables }));
                merged.heads.push((commit, base));
            }
        }
        Ok(())
    }

    /// Merges what `source` adds to the target, or to its earlier head `since`, into `main`.
    /// Gives the commit with its base in the target, unless it adds nothing.
    fn take_commit(
        &self,
        source: &Snapshot,
        since: Option<CommitId>,
        merged: &Merged,
        main: &mut Volume,
        judge: &mut Judge<'_>,
    ) -> Result<Option<(CommitId, MergeBase)>> {
        let Merger { store, readers, .. } = self.merger;
        let (own, target_head) = (source.commit.id, merged.target.record.head);
        let heads: Vec<_> = merged
            .heads
            .iter()
            .map(|(head, _)| *head)
            .chain([since.unwrap_or(target_head)])
            .collect();
        let base = store.merge_base(&[own], &heads)?;
        if base.commits == [own] {
            return Ok(None);
        }
        let volumes = [&self.merger.base_volume(&base)?, &source.volume, &*main];
        *main = three_way(readers, volumes, self.options.tables.as_deref(), judge)?;
        Ok(Some((
            own,
            if heads == [target_head] { base } else { store.merge_base(&[own], &[target_head])? },
        )))
    }

    /// Adds what the target has gained since. `None` if the merge must be worked out again.
    fn catch_up(&self, mut merged: Merged, now: BranchView) -> Result<Option<Merged>> {
        let (old, mut judge) = (&merged.target, Judge::new(Policy::Impartial, ""));
        if old.record.id != now.record.id {
            return Ok(None);
        }
        if old.record.head != now.record.head {
            let store = &self.merger.store;
            // After a reset, or if someone else has merged a source meanwhile, all is different.
            if !store.is_in_history(old.record.head, &[now.record.head])? {
                return Ok(None);
            }
            for (head, base) in &merged.heads {
                if store.merge_base(&[*head], &[now.record.head])? != *base {
                    return Ok(None);
                }
            }
            // A decision was made about the values of then, and a rule applies to those of now.
            if merged.hides_changes
                || old.main()?.volume.schema_id() != now.main()?.volume.schema_id()
            {
                return Ok(None);
            }
            let volumes = [&old.main()?.volume, &now.main()?.volume, &merged.main];
            merged.main = three_way(&self.merger.readers, volumes, None, &mut judge)?;
            if judge.depends_on_order {
                return Ok(None);
            }
            merged.hides_changes = judge.hides_changes;
        }
        let (old_agent, new_agent) = (old.agent()?, now.agent()?);
        if merged.agent.id() == old_agent.id() {
            merged.agent = new_agent;
        } else if new_agent.id() != old_agent.id() {
            merged.agent = self
                .merger
                .merge_threads(&new_agent, &merged.agent, now.record.head, &mut judge, None)?
                .0;
        }
        Ok(judge.open.is_empty().then_some(Merged { target: now, ..merged }))
    }
}
