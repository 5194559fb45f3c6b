//! Points in time under a caller's rights: the data that a name, a commit or a time stands for, and
//! whose rights apply to that data.

use anabranch_store::{BranchView, Commit, CommitId, ErrorKind, Point, Result, Snapshot, Volume};

use crate::agent::Outline;
use crate::context::Context;
use crate::rights::{Object, Privilege, Rights, RightsSource};

/// Data, and whose rights apply to it.
pub(crate) type SnapshotWithRights = (Snapshot, RightsSource);

/// Finds the data at a point, if the caller may see it.
pub(crate) struct Points<'a>(pub &'a Context);

impl Points<'_> {
    pub fn present(&self, view: &BranchView) -> Result<SnapshotWithRights> {
        self.with_rights(view, view.main()?, true)
    }

    /// A time refers to `view`.
    pub fn resolve(&self, view: &BranchView, point: &Point) -> Result<SnapshotWithRights> {
        if self.0.caller.role().is_some()
            && let Point::Name(name) = point
            && let Ok(other) = self.0.store.branch(name)
        {
            return self.present(&other);
        }
        self.with_rights(view, view.resolve(point)?, false)
    }

    fn with_rights(
        &self,
        view: &BranchView,
        data: Snapshot,
        is_at_hand: bool,
    ) -> Result<SnapshotWithRights> {
        let rights = self.0.caller.on(view)?;
        let rights_source = self.rights_source_of(view, &rights, &data.commit, is_at_hand)?;
        Ok((Snapshot { commit: rights.shown(data.commit), ..data }, rights_source))
    }

    /// For a workspace, to which the data that its threads stand on is not the past. `savers` are
    /// other branches that those threads may be on.
    pub fn resolve_for_work(
        &self,
        view: &BranchView,
        point: &Point,
        savers: &[String],
    ) -> Result<SnapshotWithRights> {
        let (snapshot, rights_source) = match point {
            Point::Commit(id) => {
                let snapshot = self.0.store.snapshot(*id)?;
                let is_at_hand =
                    self.0.caller.has_worked_on(*id) || self.is_threads_data(view, savers, *id)?;
                let found = self.with_rights(view, snapshot, is_at_hand)?;
                if !is_at_hand && *id != view.record.head {
                    return Ok(found);
                }
                found
            }
            Point::Name(name) if *name == view.name => self.resolve(view, point)?,
            _ => return self.resolve(view, point),
        };
        self.0.caller.note_work_on(snapshot.commit.id);
        Ok((snapshot, rights_source))
    }

    /// Whether a checkpoint that the caller may load names it.
    fn is_threads_data(
        &self,
        view: &BranchView,
        savers: &[String],
        commit: CommitId,
    ) -> Result<bool> {
        if self.0.caller.is_before_its_token(view, commit)? {
            return Ok(false);
        }
        let others = savers
            .iter()
            .filter(|name| **name != view.name)
            .filter_map(|name| self.0.store.branch(name).ok());
        for branch in [view.clone()].into_iter().chain(others) {
            let Some(rights) = self.0.caller.try_on(&branch)? else { continue };
            let is_open = rights.is_full()
                || self.0.agents.read(&branch, |tables| {
                    for thread in tables.threads_naming(commit)? {
                        let may = |privilege| rights.allows(privilege, Object::thread(&thread));
                        if may(Privilege::Read)
                            && (may(Privilege::TimeTravel) || tables.depends_on(&thread, commit)?)
                        {
                            return Ok(true);
                        }
                    }
                    Ok(false)
                })?;
            if is_open {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A commit goes by the rights on the branch that it was made on, or on a fork that inherited it.
    fn rights_source_of(
        &self,
        view: &BranchView,
        rights: &Rights,
        commit: &Commit,
        is_at_hand: bool,
    ) -> Result<RightsSource> {
        if rights.is_full() || commit.id == view.record.head {
            return Ok(self.0.caller.rights_source(view, false));
        }
        if let Some(thread) =
            commit.info.origin.thread.as_ref().filter(|_| commit.branch.is_empty() && !is_at_hand)
            && !rights.allows(Privilege::Read, Object::thread(thread))
        {
            rights.require(Privilege::Read, Object::table(crate::rights::CHECKPOINTS))?;
        }
        let mut line = self.0.store.line(commit.id);
        let named = line.find(|it| !it.as_ref().is_ok_and(|it| it.branch.is_empty()));
        let named = named.expect("the first commit was made on a branch")?;
        let home = self.home_of(view, rights, &named)?.ok_or_else(|| {
            let message = format!("commit {} is on no branch that the role may read", commit.id);
            self.0.caller.refuse(self.0.caller.event("read").on(&view.name), message)
        })?;
        let rights = self.0.caller.on(&home)?;
        let is_own = rights.is_owner()
            && (Some(commit.id) == home.record.fork_commit()
                || (commit.branch == home.name && commit.time >= home.record.created_at));
        let is_past = !(is_at_hand || is_own || commit.id == home.record.head);
        is_past.then(|| rights.require(Privilege::TimeTravel, Object::Anything)).transpose()?;
        Ok(self.0.caller.rights_source(&home, is_past))
    }

    fn home_of(
        &self,
        view: &BranchView,
        rights: &Rights,
        commit: &Commit,
    ) -> Result<Option<BranchView>> {
        let is_inherited = commit.branch == view.name
            || Some(commit.id) == view.record.fork_commit()
            || view.ancestors()?.iter().any(|ancestor| ancestor.name == commit.branch)
            || (!rights.is_owner() && rights.allows(Privilege::Read, Object::Everything));
        if is_inherited && self.has_had(view, commit.id)? {
            return Ok(Some(view.clone()));
        }
        match self.0.store.branch(&commit.branch) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.and_then(|other| Ok(self.has_had(&other, commit.id)?.then_some(other))),
        }
    }

    /// Whether the commit is in the branch's history, or was before a reset.
    fn has_had(&self, view: &BranchView, commit: CommitId) -> Result<bool> {
        self.0.store.is_in_history(commit, &view.all_heads()?)
    }

    /// Those in the history of a branch that the caller may read.
    pub fn tags(&self) -> Result<Vec<(String, CommitId)>> {
        if self.0.caller.is_admin()? {
            return self.0.store.tags();
        }
        let heads: Vec<_> =
            self.0.caller.readable_branches()?.iter().map(|it| it.record.head).collect();
        let mut readable = self.0.store.reachable(&heads)?;
        let shown = |tag: (String, CommitId)| Ok(readable.contains(tag.1)?.then_some(tag));
        self.0
            .store
            .tags()?
            .into_iter()
            .filter(|_| !heads.is_empty())
            .map(shown)
            .filter_map(Result::transpose)
            .collect()
    }

    /// For data that comes under the rights on `view`, as that of a fork, a reset or a workspace.
    pub fn admit(
        &self,
        view: &BranchView,
        rights: &Rights,
        (data, rights_source): (&Snapshot, &RightsSource),
    ) -> Result<()> {
        if rights.is_full() {
            return Ok(());
        }
        let source = self.0.caller.rights_from(rights_source)?;
        self.require_nothing_revealed((&source, &data.volume), (rights, &view.main()?.volume))
    }

    /// For data that goes from under `source` to under `target`, whose own data is `present`.
    /// Whatever the caller could read afterwards, it must be able to read in the source already.
    pub fn require_nothing_revealed(
        &self,
        (source, data): (&Rights, &Volume),
        (target, present): (&Rights, &Volume),
    ) -> Result<()> {
        if source.is_full() || source.fingerprint() == target.fingerprint() {
            return Ok(());
        }
        let (theirs, ours) = (
            self.0.readers.open(data)?.schema.clone(),
            self.0.readers.open(present)?.schema.clone(),
        );
        for table in theirs.tables.iter().filter(|table| !theirs.is_own(source, table)) {
            for column in table.names.iter() {
                if theirs.is_readable(target, table, column) || ours.is_own(target, table) {
                    source.require(Privilege::Read, table.object(column))?;
                }
            }
        }
        Ok(())
    }

    /// The heads that no other one descends from, in order.
    pub fn newest_of(&self, heads: &[CommitId]) -> Result<Vec<CommitId>> {
        let mut newest = Vec::<CommitId>::new();
        for (index, &head) in heads.iter().enumerate() {
            let others = [&newest, &heads[index + 1..]].concat();
            if others.is_empty() || !self.0.store.is_in_history(head, &others)? {
                newest.push(head);
            }
        }
        Ok(newest)
    }

    /// The commit that goes with a checkpoint. Parallel tasks leave several, and then it has none.
    pub fn data_commit(&self, outline: &Outline) -> Result<Option<CommitId>> {
        let Some(data) = &outline.data else { return Ok(outline.data_commit) };
        let mut heads = self.newest_of(&data.heads)?;
        if heads.len() > 1 {
            heads = self.newest_of(&self.0.store.newest_writes(&heads)?)?;
        }
        Ok(<[_; 1]>::try_from(heads).ok().map(|[only]| only))
    }
}
