//! Merges of a thread's own commits, on no branch: of parallel tasks, and with the branch's news.

use anabranch_store::{BranchView, CommitId, CommitInfo, Error, Result, Snapshot, Volume};
use serde::{Deserialize, Serialize};

use super::bases::MergeBases;
use super::check::{Checked, ReadCheck, seal};
use super::conflict::{ConflictHandler, ConflictPolicy, stopped_by};
use super::options::MergeOptions;
use crate::context::Context;
use crate::points::Points;
use crate::rights::Rights;
use crate::sql::script::{ParentOrder, Script};

/// What a join does with the reads of the work that it takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Joining {
    /// Of parallel tasks. Their reads are checked when they are published.
    Tasks,
    /// Of a branch's head and a thread's, as are the next two. With nothing unpublished, it drops them.
    Refresh,
    /// With nothing unpublished, it leaves them to be checked later.
    CatchUp,
    /// It checks them in any case. The first head may be a thread's too.
    Check,
}

pub(crate) struct Join<'a> {
    pub context: &'a Context,
    pub branch: &'a BranchView,
    pub viewer: &'a Rights,
    pub options: &'a MergeOptions,
    pub joining: Joining,
    /// Whether what is stale is accepted for good, whatever the options say.
    pub accepts: bool,
}

impl Join<'_> {
    /// Merges each of `heads` into those before it, as a commit that no branch names.
    pub fn run(&self, heads: &[Snapshot], info: CommitInfo) -> Result<Snapshot> {
        self.options.validate()?;
        match (self.joining, heads) {
            (Joining::Tasks, _) => self.join_tasks(heads, info),
            (_, [news, own]) => self.refresh(news, own, info),
            _ => Err(Error::invalid("a refresh takes the branch's data and the thread's")),
        }
    }

    fn join_tasks(&self, heads: &[Snapshot], info: CommitInfo) -> Result<Snapshot> {
        let ids = Points(self.context)
            .newest_of(&heads.iter().map(|head| head.commit.id).collect::<Vec<_>>())?;
        let mut heads = ids.iter().filter_map(|id| heads.iter().find(|head| head.commit.id == *id));
        let first = heads.next().ok_or_else(|| Error::invalid("there is nothing to merge"))?;
        let (mut volume, mut conflicts, mut sources) =
            (first.volume.clone(), Vec::new(), Vec::new());
        let mut script = Script { order: ParentOrder::Parallel, ..Script::default() };
        for (taken, source) in (1..).zip(heads) {
            let mut handler = self.handler(source.commit.info.origin.node.as_deref());
            let checked;
            (volume, checked) = self.take_in(source, &ids[..taken], &volume, &mut handler)?;
            checked.add_to(&mut script, Some(source.commit.id));
            conflicts.append(&mut handler.open);
            sources.push(checked);
        }
        match ids.len() {
            _ if !conflicts.is_empty() => Err(stopped_by(conflicts)),
            1 => Ok(first.clone()),
            _ => self.commit(ids, &volume, info, seal(script, sources.iter())),
        }
    }

    /// As in publishing, the thread is the source and the branch the target.
    fn refresh(&self, news: &Snapshot, own: &Snapshot, info: CommitInfo) -> Result<Snapshot> {
        let (store, ids) = (&self.context.store, vec![news.commit.id, own.commit.id]);
        let is_clean = store.holds_all(ids[0], &store.newest_writes(&ids[1..])?)?;
        if is_clean && (self.joining == Joining::Refresh || store.holds_all(ids[0], &ids[1..])?) {
            return Ok(news.clone());
        }
        let (mut volume, mut script) = (news.volume.clone(), Script::default());
        if !is_clean || self.joining == Joining::Check {
            let mut handler = self.handler(own.commit.info.origin.thread.as_deref());
            let checked;
            (volume, checked) = self.take_in(own, &ids[..1], &news.volume, &mut handler)?;
            if !handler.open.is_empty() {
                return Err(stopped_by(handler.open));
            }
            checked.add_to(&mut script, None);
            script = seal(script, [checked].iter());
        }
        let has_no_news = script.accepted.is_empty()
            && script.blocks.is_empty()
            && store.holds_all(ids[1], &ids[..1])?;
        if has_no_news || self.options.dry_run {
            return Ok(own.clone());
        }
        self.commit(ids, &volume, info, script)
    }

    fn handler<'h>(&'h self, name: Option<&'h str>) -> ConflictHandler<'h> {
        let policy = ConflictPolicy::User(&self.options.on_conflict);
        let mut handler = ConflictHandler::new(policy, name.unwrap_or("the thread"));
        handler.viewer = Some(self.viewer);
        handler
    }

    fn take_in(
        &self,
        source: &Snapshot,
        heads: &[CommitId],
        target: &Volume,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<(Volume, Checked)> {
        let Self { context, branch, .. } = *self;
        let base = &context.store.merge_base(&[source.commit.id], heads)?;
        let (only_writes, accepts) =
            (self.joining == Joining::Tasks, self.accepts || self.options.ignores_stale());
        let check = ReadCheck {
            context,
            source,
            unstored: &[],
            heads,
            written: &Default::default(),
            base,
            branch,
            only_writes,
            accepts,
        };
        check.merge(
            [&MergeBases(context).volume(base)?, &source.volume, target],
            None,
            true,
            handler,
        )
    }

    fn commit(
        &self,
        parents: Vec<CommitId>,
        volume: &Volume,
        info: CommitInfo,
        script: Script,
    ) -> Result<Snapshot> {
        self.context.store.commit_unnamed(parents, volume, info, Some(&script.encode()))
    }
}
