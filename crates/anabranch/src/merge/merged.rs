//! Working a merge out on snapshots, and adding what its target has gained meanwhile.

use anabranch_store::{
    BranchView, CommitId, ErrorKind, MergeBase, PartialMerge, Result, Snapshot, Volume,
};

use super::bases::MergeBases;
use super::conflict::{ConflictHandler, ConflictPolicy, stopped_by};
use super::job::MergeJob;
use super::options::{MergeResult, Skipped};
use super::permission::Transfer;
use super::revision::{has_same_data, moved, revision};
use super::source::{Publishing, Source};
use super::threads::merge_threads;
use super::three_way::three_way;
use crate::context::Context;
use crate::diff::require_tables;
use crate::points::Points;
use crate::rights::Rights;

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
}

impl MergeJob<'_> {
    pub(super) fn work_out(&self, target: BranchView, rights: &Rights) -> Result<Merged> {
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
                Source::Publication(publishing) => publishing.request.thread.clone(),
            };
            let mut handler =
                ConflictHandler::new(ConflictPolicy::User(&self.options.on_conflict), &name);
            handler.viewer = Some(rights);
            let skips = self.options.skip_failures;
            let error = match self.take_in(source, rights, &mut merged, &mut handler) {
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
                Source::Branch(view) => &view.main()?,
                Source::Revert(parent, ..) => parent,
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
        merged: &mut Merged,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let caller = &self.context.caller;
        let (data, on_source) = match source {
            Source::Branch(view) => (&view.main()?, caller.on(view)?),
            Source::Revert(parent, _, rights_source) => {
                (parent, caller.rights_from(rights_source)?)
            }
            Source::Publication(it) => {
                (&it.request.head, caller.rights_from(&it.request.rights_source)?)
            }
        };
        Points(self.context)
            .require_nothing_revealed((&on_source, &data.volume), (rights, &merged.main))?;
        let (readers, only) = (&self.context.readers, self.options.tables.as_deref());
        let (target_head, mut published) = (merged.target.record.head, None);
        let (mut main, mut agent, mut head) =
            (merged.main.clone(), (merged.agent.clone(), 0), None);
        match source {
            Source::Revert(parent, commit, _) => {
                main = three_way(readers, [&commit.volume, &parent.volume, &main], only, handler)?
            }
            Source::Publication(publishing) => {
                let Publishing { request, undo, before_rivals, .. } = &**publishing;
                for [from, to] in undo {
                    main = three_way(readers, [from, to, &main], only, handler)?;
                }
                head =
                    self.take_commit(&request.head, *before_rivals, merged, &mut main, handler)?;
                let base = head.as_ref().and_then(|(_, base)| base.commits.first().copied());
                published =
                    (head.is_some() || !undo.is_empty()).then(|| (request.thread.clone(), base));
            }
            Source::Branch(view) => {
                let takes_threads = self.options.agent.unwrap_or(only.is_none());
                if let Some(reviewed) = &self.options.revision {
                    let base = self.context.store.merge_base(&[data.commit.id], &[target_head])?;
                    let now = revision(view, &base)?;
                    if !has_same_data(reviewed, &now) || (takes_threads && *reviewed != now) {
                        return Err(moved(&view.name).context("nothing was merged"));
                    }
                }
                head = self.take_commit(data, None, merged, &mut main, handler)?;
                let own_agent = view.agent()?;
                let has_nothing_new =
                    own_agent.id() == agent.0.id() || view.has_only_the_threads_of(&merged.target);
                if takes_threads && !has_nothing_new {
                    let transfer = Some(Transfer { source: &on_source, target: rights });
                    agent = merge_threads(
                        self.context,
                        &own_agent,
                        &agent.0,
                        target_head,
                        handler,
                        transfer,
                    )?;
                }
            }
        }
        if handler.open.is_empty() || !self.options.skip_failures {
            (merged.main, merged.agent) = (main, agent.0);
            merged.result.threads += agent.1;
            merged.published.extend(published);
            merged.hides_changes |= handler.hides_changes;
            if let Some((commit, base)) = head {
                let tables = std::mem::take(&mut handler.tables);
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
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Option<(CommitId, MergeBase)>> {
        let Context { store, readers, .. } = self.context;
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
        let volumes = [&MergeBases(self.context).volume(&base)?, &source.volume, &*main];
        *main = three_way(readers, volumes, self.options.tables.as_deref(), handler)?;
        Ok(Some((
            own,
            if heads == [target_head] { base } else { store.merge_base(&[own], &[target_head])? },
        )))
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
