//! What one source adds to a merge: a branch, a parent's news, a thread's publication or a revert.

use anabranch_store::{
    BranchView, CommitId, CommitInfo, Error, MergeBase, PartialMerge, Result, RevertedWork,
    Snapshot, Volume,
};

use super::bases::MergeBases;
use super::check::{Checked, ReadCheck};
use super::conflict::{ConflictHandler, ConflictPolicy};
use super::job::MergeJob;
use super::merged::{Merged, Progress};
use super::options::OnConflict;
use super::permission::Transfer;
use super::reverting::{Landed, Left, Reverts, landed_by, undo};
use super::revision::{has_same_data, moved, revision};
use super::source::{Publishing, Source};
use super::threads::merge_threads;
use super::three_way::three_way;
use crate::context::Context;
use crate::points::Points;
use crate::rights::{CHECKPOINTS, Object, Privilege, Rights, STORE};
use crate::sql::script::{Block, ParentOrder, Unstored};

pub(super) struct Intake {
    pub main: Volume,
    pub agent: Volume,
    pub threads: u64,
    /// The source's commit with its base in the target, unless it adds nothing.
    pub head: Option<(CommitId, MergeBase)>,
    pub published: Option<(String, Option<CommitId>)>,
    pub checked: Option<Checked>,
    pub unstored: Unstored,
    pub order: ParentOrder,
    /// Whether it has reverted rival publications.
    pub has_undone: bool,
    pub reverted: Option<PartialMerge>,
    pub reverted_work: Vec<RevertedWork>,
    pub note: Option<String>,
}

/// When a source's reads are checked.
#[derive(Clone, Copy, PartialEq)]
enum Reads {
    /// A branch without a parent keeps no scripts.
    Never,
    /// If it has run a write. One that changed nothing might change something now.
    WithWrites,
    /// They may have led to its threads and items.
    Always,
}

struct Taking<'a, 'h> {
    job: &'a MergeJob<'a>,
    merged: &'a Merged,
    progress: &'a mut Progress,
    handler: &'a mut ConflictHandler<'h>,
    intake: Intake,
}

impl MergeJob<'_> {
    pub(super) fn intake(
        &self,
        source: &Source,
        rights: &Rights,
        (merged, progress): (&Merged, &mut Progress),
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Intake> {
        let caller = &self.context.caller;
        let admit = |data: &Snapshot, on_source: Rights| {
            Points(self.context)
                .require_nothing_revealed((&on_source, &data.volume), (rights, &merged.main))
                .map(|()| on_source)
        };
        let intake = Intake {
            main: merged.main.clone(),
            agent: merged.agent.clone(),
            threads: 0,
            head: None,
            published: None,
            checked: None,
            unstored: Unstored::default(),
            order: ParentOrder::InTurn,
            has_undone: false,
            reverted: None,
            reverted_work: Vec::new(),
            note: None,
        };
        let mut taking = Taking { job: self, merged, progress, handler, intake };
        match source {
            Source::Branch(view) | Source::Parent(view) => {
                let data = &view.main()?;
                let transfer = Transfer { source: &admit(data, caller.on(view)?)?, target: rights };
                match source {
                    Source::Branch(_) => taking.branch(view, data, transfer),
                    _ => taking.parent(view, data, transfer),
                }
            }
            Source::Revert(parent, commit, rights_source) => {
                admit(parent, caller.rights_from(rights_source)?)?;
                taking.revert(parent, commit)
            }
            Source::ThreadRevert(thread) => {
                let all = landed_by(self.context, &merged.target, thread)?;
                for Landed { way_back: [_, before], .. } in &all {
                    let (data, rights_source) =
                        Points(self.context).resolve(&merged.target, &(*before).into())?;
                    admit(&data, caller.rights_from(&rights_source)?)?;
                }
                taking.thread_revert(thread, &all)
            }
            Source::Publication(it) => {
                admit(&it.request.head, caller.rights_from(&it.request.rights_source)?)?;
                taking.publication(it)
            }
        }?;
        Ok(taking.intake)
    }
}

impl Taking<'_, '_> {
    fn branch(&mut self, view: &BranchView, data: &Snapshot, transfer: Transfer<'_>) -> Result<()> {
        let MergeJob { context, options, .. } = self.job;
        let takes_threads = options.agent.unwrap_or(options.tables.is_none());
        if let Some(reviewed) = &options.revision {
            let base =
                context.store.merge_base(&[data.commit.id], &[self.merged.target.record.head])?;
            let now = revision(view, &base)?;
            if !has_same_data(reviewed, &now) || (takes_threads && *reviewed != now) {
                return Err(moved(&view.name).context("nothing was merged"));
            }
        }
        let brings_threads = takes_threads && !view.has_only_the_threads_of(&self.merged.target);
        let reads = match view.record.fork_commit() {
            None => Reads::Never,
            Some(_) if brings_threads => Reads::Always,
            Some(_) => Reads::WithWrites,
        };
        self.intake.unstored = context.watches.unstored(view.record.id, &context.store);
        self.commit(data, None, reads)?;
        if brings_threads { self.threads(view, transfer) } else { Ok(()) }
    }

    fn threads(&mut self, view: &BranchView, transfer: Transfer<'_>) -> Result<()> {
        let Self { job, merged, handler, intake, .. } = self;
        let head = merged.target.record.head;
        (intake.agent, intake.threads) = merge_threads(
            job.context,
            &view.agent()?,
            &intake.agent,
            head,
            handler,
            Some(transfer),
        )?;
        Ok(())
    }

    /// The fork's own work is checked against the parent, as a merge into that would check it.
    fn parent(
        &mut self,
        parent: &BranchView,
        news: &Snapshot,
        transfer: Transfer<'_>,
    ) -> Result<()> {
        let (MergeJob { context, options, .. }, fork) = (self.job, &self.merged.target);
        let (source, heads) = (&fork.main()?, &[news.commit.id]);
        let base = context.store.merge_base(heads, &[source.commit.id])?;
        let volumes = [&MergeBases(context).volume(&base)?, &source.volume, &news.volume];
        let intake = &mut self.intake;
        intake.unstored = context.watches.unstored(fork.record.id, &context.store);
        (intake.main, intake.order) = (news.volume.clone(), ParentOrder::LastOnly);
        if source.volume.id() != volumes[0].id() {
            let (unstored, accepts) = (&intake.unstored.blocks[..], options.ignores_stale());
            let check = ReadCheck {
                context,
                source,
                unstored,
                heads,
                written: &self.progress.written,
                base: &base,
                branch: parent,
                only_writes: false,
                accepts,
            };
            let (main, checked) = check.merge(volumes, None, true, self.handler)?;
            (intake.main, intake.checked, intake.order) =
                (main, Some(checked), ParentOrder::Reversed);
        }
        // The sides have changed places, so catching up with the fork's writers would not do.
        self.handler.hides_changes = true;
        let has_accepted = intake.checked.as_ref().is_some_and(Checked::has_accepted);
        if base.commits != heads || has_accepted {
            intake.head = Some((news.commit.id, base));
        } else if intake.checked.is_some() {
            // No commit will store them.
            intake.unstored = Unstored::default();
        }
        // Or one hidden thread would keep a role from ever taking in the tables.
        let may_read = |table| transfer.source.allows(Privilege::Read, Object::table(table));
        let takes_threads = options.agent.unwrap_or(may_read(CHECKPOINTS) && may_read(STORE));
        if !takes_threads || parent.has_only_the_threads_of(fork) {
            return Ok(());
        }
        self.handler.policy = match &options.on_conflict {
            OnConflict::Source => ConflictPolicy::User(&OnConflict::Target),
            OnConflict::Target => ConflictPolicy::User(&OnConflict::Source),
            _ => self.handler.policy,
        };
        self.threads(parent, transfer)
    }

    fn revert(&mut self, parent: &Snapshot, commit: &Snapshot) -> Result<()> {
        let (MergeJob { context, options, .. }, id) = (self.job, commit.commit.id);
        let (landed, head) = (Landed::whole(id, parent.commit.id), self.merged.target.record.head);
        let reverts = Reverts::before_undoing(&context.store, head, &[landed])?;
        let only = match reverts.left_of(landed.work)? {
            Left::All => options.tables.clone(),
            Left::Tables(mut left) => {
                let is_asked = |table: &String| {
                    let asked = options.tables.as_ref();
                    asked.is_none_or(|all| all.iter().any(|it| it.eq_ignore_ascii_case(table)))
                };
                left.retain(is_asked);
                if left.is_empty() {
                    let note = format!("those tables of commit {id} have been reverted already");
                    self.intake.note = Some(note);
                    return Ok(());
                }
                Some(left)
            }
            Left::OtherShares(by) => {
                return Err(Error::invalid(format!(
                    "commit {id} has published several threads, and commit {by} has reverted one \
                     of them; revert the others with revert_thread"
                )));
            }
            Left::Nothing(by) => {
                self.intake.note =
                    Some(format!("commit {id} has been reverted already, by commit {by}"));
                return Ok(());
            }
        };
        let only = self.without_triggered(&commit.commit.info, only);
        let volumes = [&commit.volume, &parent.volume, &self.intake.main];
        self.intake.main = undo(&context.readers, volumes, only.as_deref(), self.handler)?;
        let tables = options.tables.iter().flatten().map(|it| it.to_ascii_lowercase()).collect();
        self.intake.reverted = Some(PartialMerge { commit: id, tables });
        // The commit that gets in first may be a revert of the same.
        self.handler.hides_changes = true;
        Ok(())
    }

    /// PostgreSQL's triggers will react to the revert too, so undoing their work would undo it twice.
    fn without_triggered(
        &mut self,
        info: &CommitInfo,
        only: Option<Vec<String>>,
    ) -> Option<Vec<String>> {
        if info.triggered.is_empty() {
            return only;
        }
        let tables = info.triggered.join(", ");
        self.intake.note =
            Some(format!("what PostgreSQL's triggers wrote to {tables} is left to them"));
        let mut only = only.unwrap_or_else(|| info.writes.clone());
        only.retain(|table| !info.triggered.iter().any(|it| it.eq_ignore_ascii_case(table)));
        Some(only)
    }

    fn thread_revert(&mut self, thread: &str, all: &[Landed]) -> Result<()> {
        self.undo_all(all)?;
        let why =
            if all.is_empty() { "has published nothing here" } else { "has been reverted already" };
        if self.intake.reverted_work.is_empty() {
            self.intake.note = Some(format!("thread {thread:?} {why}"));
        }
        Ok(())
    }

    /// Undoes what is still in force of a thread's work, which is given newest first.
    fn undo_all(&mut self, all: &[Landed]) -> Result<()> {
        let Context { store, readers, .. } = self.job.context;
        let reverts = Reverts::before_undoing(store, self.merged.target.record.head, all)?;
        for &Landed { work, way_back: [from, to] } in all {
            let only = match reverts.left_of(work)? {
                Left::Nothing(_) => continue,
                Left::Tables(left) => Some(left),
                Left::All | Left::OtherShares(_) => None,
            };
            let only = self.without_triggered(&store.commit(work.commit)?.info, only);
            let volumes =
                [&store.snapshot(from)?.volume, &store.snapshot(to)?.volume, &self.intake.main];
            self.intake.main = undo(readers, volumes, only.as_deref(), self.handler)?;
            self.intake.reverted_work.push(work);
            // The commit that gets in first may be a revert of the same.
            self.handler.hides_changes = true;
        }
        Ok(())
    }

    fn publication(
        &mut self,
        Publishing { request, undo, before_rivals, .. }: &Publishing,
    ) -> Result<()> {
        let writes = self.job.context.store.newest_writes(&[request.head.commit.id])?;
        if undo.is_empty() && self.progress.in_target.contains_all(&writes)? {
            self.commit(&request.head, None, Reads::WithWrites)?;
            (self.intake.main, self.intake.head) = (self.merged.main.clone(), None);
            return Ok(());
        }
        self.undo_all(undo)?;
        self.intake.has_undone = !undo.is_empty();
        self.commit(&request.head, *before_rivals, Reads::WithWrites)?;
        let head = &self.intake.head;
        let base = head.as_ref().and_then(|(_, base)| base.commits.first().copied());
        self.intake.published =
            (head.is_some() || !undo.is_empty()).then(|| (request.thread.clone(), base));
        Ok(())
    }

    /// Merges what `source` adds to the target, or to its earlier head `since`.
    fn commit(&mut self, source: &Snapshot, since: Option<CommitId>, reads: Reads) -> Result<()> {
        let (MergeJob { context, options, .. }, merged) = (self.job, self.merged);
        let (own, target_head) = (source.commit.id, merged.target.record.head);
        let earlier = merged.heads.iter().map(|(head, _)| *head);
        let (base, heads) = match since {
            Some(since) => {
                let heads: Vec<_> = earlier.chain([since]).collect();
                (context.store.merge_base(&[own], &heads)?, heads)
            }
            None => {
                let Progress { in_target, in_result, .. } = &mut self.progress;
                let history = if merged.heads.is_empty() { in_target } else { in_result };
                let (base, mut heads) = history.merge_base(own)?;
                // The check asks the last one what it has written.
                heads.extend((heads != [target_head]).then_some(target_head));
                (base, heads)
            }
        };
        let adds_nothing = base.commits == [own];
        let has_idle_writes = self.intake.unstored.blocks.iter().any(Block::writes);
        if adds_nothing && reads != Reads::Always && !has_idle_writes {
            return Ok(());
        }
        let (intake, only) = (&mut self.intake, options.tables.as_deref());
        let volumes = [&MergeBases(context).volume(&base)?, &source.volume, &intake.main];
        let (accepts, keeps_script) = (options.ignores_stale(), merged.is_into_a_fork());
        let (unstored, branch) = (&intake.unstored.blocks[..], &merged.target);
        let check = ReadCheck {
            context,
            source,
            unstored,
            heads: &heads,
            written: &self.progress.written,
            base: &base,
            branch,
            only_writes: false,
            accepts,
        };
        let is_checked = (keeps_script || !accepts)
            && match reads {
                Reads::Never => false,
                Reads::WithWrites => volumes[0].id() != volumes[1].id() || check.has_writes()?,
                Reads::Always => true,
            };
        if is_checked {
            let (main, checked) = check.merge(volumes, only, keeps_script, self.handler)?;
            (intake.main, intake.checked) = (main, Some(checked));
        } else {
            intake.main = three_way(&context.readers, volumes, only, self.handler)?;
        }
        if !adds_nothing {
            let base = if merged.heads.is_empty() && since.is_none() {
                base
            } else {
                self.progress.in_target.merge_base(own)?.0
            };
            intake.head = Some((own, base));
        }
        Ok(())
    }
}
