//! Working a merge out on snapshots, and adding what its target has gained meanwhile.

use std::collections::BTreeSet;

use anabranch_store::{
    BranchView, CommitId, ErrorKind, MergeBase, PartialMerge, Reachable, Result, RevertedWork,
    Volume,
};

use super::check::{Checked, has_touched, seal};
use super::conflict::{ConflictHandler, ConflictPolicy, stopped_by};
use super::job::MergeJob;
use super::options::{MergeResult, Skipped};
use super::source::Source;
use super::threads::merge_threads;
use super::three_way::three_way;
use crate::context::Context;
use crate::diff::{Diff, require_tables};
use crate::rights::Rights;
use crate::sql::script::{ParentOrder, Script, Step, Unstored};

/// The merge as worked out against one view of the target.
pub(super) struct Merged {
    pub target: BranchView,
    pub main: Volume,
    pub agent: Volume,
    /// The heads that it takes in, with their bases in the target.
    pub heads: Vec<(CommitId, MergeBase)>,
    /// What it takes of each head, if not everything.
    pub partial: Vec<PartialMerge>,
    /// The threads whose publications it takes in, each with its merge base.
    pub published: Vec<(String, Option<CommitId>)>,
    /// See [`ConflictHandler::hides_changes`].
    pub hides_changes: bool,
    pub result: MergeResult,
    /// See [`anabranch_store::Commit::reverted`].
    pub reverted: Option<PartialMerge>,
    pub reverted_work: Vec<RevertedWork>,
    /// The reads that it has checked, which no commit had stored.
    pub unstored: Vec<Unstored>,
    checked: Vec<Checked>,
    script: Script,
}

/// What a merge learns about its target while it takes its sources in.
pub(super) struct Progress {
    /// The target's history, and the same with the sources so far.
    pub in_target: Reachable,
    pub in_result: Reachable,
    /// The tables that those sources have written to, as far as their checks have seen.
    pub written: BTreeSet<String>,
}

impl Merged {
    /// For its commit, through which a fork's work is replayed when that fork is merged in turn.
    pub fn script(&self) -> Option<Script> {
        let has_statements = self.checked.iter().any(|it| !it.tables.is_empty());
        let is_needed = has_statements || self.script.order != ParentOrder::InTurn;
        (is_needed && self.is_into_a_fork()).then(|| seal(self.script.clone(), self.checked.iter()))
    }

    /// The statements that it has checked. They are kept only for a target that writes back.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.checked.iter().flat_map(|it| &it.steps)
    }

    /// Done early, since nothing may fail once the merge is committed.
    pub fn count_rows(&mut self, context: &Context) -> Result<()> {
        let diff = Diff::new(&context.readers, self.target.main()?.volume, self.main.clone());
        diff.counts().map(|counts| self.result.counts = counts)
    }

    pub(super) fn is_into_a_fork(&self) -> bool {
        self.target.record.fork_commit().is_some()
    }
}

impl MergeJob<'_> {
    pub(super) fn work_out(&self, target: BranchView, rights: &Rights) -> Result<Merged> {
        let (main, agent) = (target.main()?.volume, target.agent()?);
        if let Some(tables) = &self.options.tables {
            self.require(tables, &main)?;
        }
        let (store, head) = (&self.context.store, target.record.head);
        let mut progress = Progress {
            in_target: store.reachable_from_target(head)?,
            in_result: store.reachable(&[head])?,
            written: BTreeSet::new(),
        };
        let mut merged = Merged {
            target,
            main,
            agent,
            heads: Vec::new(),
            partial: Vec::new(),
            published: Vec::new(),
            hides_changes: false,
            result: MergeResult::default(),
            reverted: None,
            reverted_work: Vec::new(),
            unstored: Vec::new(),
            checked: Vec::new(),
            script: Script::default(),
        };
        for source in &self.sources {
            let name = source.name(&merged.target.name);
            let mut handler =
                ConflictHandler::new(ConflictPolicy::User(&self.options.on_conflict), &name);
            handler.viewer = Some(rights);
            let skips = self.options.skip_failures;
            let taken = self.take_in(source, rights, (&mut merged, &mut progress), &mut handler);
            let error = match taken {
                Ok(()) if skips && !handler.open.is_empty() => stopped_by(handler.open),
                Ok(()) => {
                    let is_clean = handler.open.is_empty();
                    merged.result.conflicts.append(&mut handler.open);
                    merged.result.resolved.extend(
                        handler.settled.into_iter().filter(|_| is_clean || self.options.dry_run),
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
        store.keep_target(progress.in_target);
        if !self.options.dry_run && !merged.result.conflicts.is_empty() {
            return Err(stopped_by(merged.result.conflicts));
        }
        Ok(merged)
    }

    fn require(&self, tables: &[String], target: &Volume) -> Result<()> {
        let readers = &self.context.readers;
        let mut schemas = vec![readers.open(target)?.schema.clone()];
        for source in &self.sources {
            let snapshot = match source {
                Source::Branch(view) | Source::Parent(view) => &view.main()?,
                Source::Revert(parent, ..) => parent,
                Source::ThreadRevert(_) => continue,
                Source::Publication(publishing) => &publishing.request.head,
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
        (merged, progress): (&mut Merged, &mut Progress),
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let intake = self.intake(source, rights, (merged, progress), handler)?;
        if !handler.open.is_empty() && self.options.skip_failures {
            return Ok(());
        }
        (merged.main, merged.agent) = (intake.main, intake.agent);
        merged.result.threads += intake.threads;
        merged.result.note = intake.note;
        merged.published.extend(intake.published);
        merged.hides_changes |= handler.hides_changes;
        merged.reverted = intake.reverted;
        merged.reverted_work.extend(intake.reverted_work);

        let script = &mut merged.script;
        script.order = intake.order;
        script.is_incomplete |= intake.has_undone || self.options.tables.is_some();
        script.has_decisions |= intake.order == ParentOrder::InTurn && !handler.settled.is_empty();
        if let Some(checked) = intake.checked {
            script.blocks.extend(intake.unstored.blocks.iter().cloned());
            checked.add_to(
                script,
                intake.head.as_ref().map(|it| it.0).filter(|_| self.sources.len() > 1),
            );
            progress.written.extend(checked.written.iter().cloned());
            merged.checked.push(checked);
        }
        // The reads may have led to the tables that are left out.
        merged.unstored.extend(self.options.tables.is_none().then_some(intake.unstored));
        if let Some((commit, base)) = intake.head {
            let tables = std::mem::take(&mut handler.tables);
            merged.partial.extend((!tables.is_empty()).then_some(PartialMerge { commit, tables }));
            merged.heads.push((commit, base));
            progress.in_result.add(commit)?;
        }
        Ok(())
    }

    /// Adds what the target has gained since. `None` if the merge must be worked out again.
    pub(super) fn catch_up(&self, mut merged: Merged, now: BranchView) -> Result<Option<Merged>> {
        let (old, mut handler) =
            (&merged.target, ConflictHandler::new(ConflictPolicy::Symmetric, ""));
        if old.record.id != now.record.id {
            return Ok(None);
        }
        if old.record.head != now.record.head {
            let store = &self.context.store;
            // After a reset, or if someone else has merged a source meanwhile, all is different.
            if !store.is_in_history(old.record.head, &[now.record.head])? {
                return Ok(None);
            }
            let mut history = store.reachable(&[now.record.head])?;
            for (head, base) in &merged.heads {
                if history.merge_base(*head)?.0 != *base {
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
            let read = merged.checked.iter().flat_map(|it| it.tables.iter().cloned()).collect();
            if has_touched(
                &self.context.readers,
                [volumes[0], volumes[1]],
                &read,
                Some(volumes[2]),
            )? {
                return Ok(None);
            }
            merged.main = three_way(&self.context.readers, volumes, None, &mut handler)?;
            if handler.depends_on_order {
                return Ok(None);
            }
            merged.hides_changes = handler.hides_changes;
        }
        let (old_agent, new_agent) = (old.agent()?, now.agent()?);
        if merged.agent.id() == old_agent.id() {
            merged.agent = new_agent;
        } else if new_agent.id() != old_agent.id() {
            merged.agent = merge_threads(
                self.context,
                &new_agent,
                &merged.agent,
                now.record.head,
                &mut handler,
                None,
            )?
            .0;
        }
        Ok(handler.open.is_empty().then_some(Merged { target: now, ..merged }))
    }
}
