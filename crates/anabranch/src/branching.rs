//! Forks, discards and points in time under a caller's rights, for the operations layer and for
//! SQL's `anabranch_*` functions alike.

use std::time::Duration;

use anabranch_store::{BranchView, Commit, CommitId, NewBranch, Snapshot};

use crate::diff::{Diff, Viewer};
use crate::merge::Merger;
use crate::merge::revision::revision;
use crate::rights::{Ground, Object, Privilege, Rights};
use crate::{Error, ErrorKind, Point, Result};

const QUOTA_WAIT: Duration = Duration::from_secs(60);

/// Data, and whose rights apply to it.
pub(crate) type Grounded = (Snapshot, Ground);

impl Merger {
    pub fn present(&self, view: &BranchView) -> Result<Grounded> {
        self.grounded(view, view.main()?, true)
    }

    /// A time refers to `view`.
    pub fn resolve(&self, view: &BranchView, point: &Point) -> Result<Grounded> {
        if self.caller.role().is_some()
            && let Point::Name(name) = point
            && let Ok(other) = self.store.branch(name)
        {
            return self.present(&other);
        }
        self.grounded(view, view.resolve(point)?, false)
    }

    fn grounded(&self, view: &BranchView, data: Snapshot, is_at_hand: bool) -> Result<Grounded> {
        let rights = self.caller.on(view)?;
        let ground = self.ground_of(view, &rights, &data.commit, is_at_hand)?;
        Ok((Snapshot { commit: rights.shown(data.commit), ..data }, ground))
    }

    /// For a workspace, to which the data that its threads stand on is not the past. `savers` are
    /// other branches that those threads may be on.
    pub fn resolve_for_work(
        &self,
        view: &BranchView,
        point: &Point,
        savers: &[String],
    ) -> Result<Grounded> {
        let (snapshot, ground) = match point {
            Point::Commit(id) => {
                let snapshot = self.store.snapshot(*id)?;
                let is_at_hand =
                    self.caller.has_worked_on(*id) || self.is_threads_data(view, savers, *id)?;
                let found = self.grounded(view, snapshot, is_at_hand)?;
                if !is_at_hand && *id != view.record.head {
                    return Ok(found);
                }
                found
            }
            Point::Name(name) if *name == view.name => self.resolve(view, point)?,
            _ => return self.resolve(view, point),
        };
        self.caller.note_work_on(snapshot.commit.id);
        Ok((snapshot, ground))
    }

    /// Whether a checkpoint that the caller may load names it.
    fn is_threads_data(
        &self,
        view: &BranchView,
        savers: &[String],
        commit: CommitId,
    ) -> Result<bool> {
        let others = savers
            .iter()
            .filter(|name| **name != view.name)
            .filter_map(|name| self.store.branch(name).ok());
        for branch in [view.clone()].into_iter().chain(others) {
            let Some(rights) = self.caller.try_on(&branch)? else { continue };
            let is_open = rights.is_full()
                || self.agents.read(&branch, |tables| {
                    for thread in tables.threads_naming(commit)? {
                        let may = |privilege| rights.allows(privilege, Object::thread(&thread));
                        if may(Privilege::Read)
                            && (may(Privilege::TimeTravel) || tables.stands_on(&thread, commit)?)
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
    fn ground_of(
        &self,
        view: &BranchView,
        rights: &Rights,
        commit: &Commit,
        is_at_hand: bool,
    ) -> Result<Ground> {
        if rights.is_full() || commit.id == view.record.head {
            return Ok(self.caller.ground(view, false));
        }
        if let Some(thread) =
            commit.info.origin.thread.as_ref().filter(|_| commit.branch.is_empty() && !is_at_hand)
            && !rights.allows(Privilege::Read, Object::thread(thread))
        {
            rights.require(Privilege::Read, Object::table(crate::rights::CHECKPOINTS))?;
        }
        let mut line = self.store.line(commit.id);
        let named = line.find(|it| !it.as_ref().is_ok_and(|it| it.branch.is_empty()));
        let named = named.expect("the first commit was made on a branch")?;
        let home = self.home_of(view, rights, &named)?.ok_or_else(|| {
            let message = format!("commit {} is on no branch that the role may read", commit.id);
            self.caller.refuse(self.caller.event("read").on(&view.name), message)
        })?;
        let rights = self.caller.on(&home)?;
        let is_own = rights.is_owner()
            && (Some(commit.id) == home.record.fork_commit()
                || (commit.branch == home.name && commit.time >= home.record.created_at));
        let is_past = !(is_at_hand || is_own || commit.id == home.record.head);
        is_past.then(|| rights.require(Privilege::TimeTravel, Object::Anything)).transpose()?;
        Ok(self.caller.ground(&home, is_past))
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
        match self.store.branch(&commit.branch) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.and_then(|other| Ok(self.has_had(&other, commit.id)?.then_some(other))),
        }
    }

    /// Whether the commit is in the branch's history, or was before a reset.
    fn has_had(&self, view: &BranchView, commit: CommitId) -> Result<bool> {
        let earlier = view.earlier_heads().map(|earlier| Ok(earlier?.1));
        let heads =
            [Ok(view.record.head)].into_iter().chain(earlier).collect::<Result<Vec<_>>>()?;
        self.store.is_in_history(commit, &heads)
    }

    /// Those in the history of a branch that the caller may read.
    pub fn tags(&self) -> Result<Vec<(String, CommitId)>> {
        if self.caller.is_admin()? {
            return self.store.tags();
        }
        let heads: Vec<_> =
            self.caller.readable_branches()?.iter().map(|it| it.record.head).collect();
        let shown =
            |tag: (String, CommitId)| Ok(self.store.is_in_history(tag.1, &heads)?.then_some(tag));
        self.store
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
        (data, ground): (&Snapshot, &Ground),
    ) -> Result<()> {
        if rights.is_full() {
            return Ok(());
        }
        let source = self.caller.on_ground(ground)?;
        self.require_nothing_revealed((&source, &data.volume), (rights, &view.main()?.volume))
    }

    /// Returns the new branch's name.
    pub fn fork(&self, view: &BranchView, new: NewBranch<'_>, ground: &Ground) -> Result<String> {
        let (caller, rights) = (&self.caller, self.caller.on(view)?);
        rights.require(Privilege::Fork, Object::Anything)?;
        self.admit(view, &rights, (new.start, ground))?;
        let Some(role) = caller.role().filter(|_| !rights.is_full()) else {
            return view.fork(new, caller.actor(), None);
        };
        let quota = rights.policy.role(role)?.quota.forks;
        let _counting =
            quota.map(|_| self.store.lock(&format!("forks/{role}"), QUOTA_WAIT)).transpose()?;
        if let Some(most) = quota
            && caller.guard.list_forks_of(role)?.len() as u64 >= most
        {
            self.store.record(caller.event("fork").about(&view.name).refused());
            return Err(Error::limit(format!(
                "role {role:?} has used its quota of {most} forks; discard one, or have the quota raised"
            )));
        }
        view.fork(new, caller.actor(), Some(role)).inspect(|_| caller.guard.note_fork_of(role))
    }

    pub fn discard(&self, name: &str) -> Result<()> {
        let (view, rights) = self.open(name)?;
        let event = self.caller.event("discard").on(name);
        let event = if rights.is_owner() { event } else { self.caller.require_admin(event)? };
        rights.require_unprotected(name, "discard")?;
        rights.require_no_hold(self.hold_on_branch(&rights.policy, &view)?, || event.clone())?;
        view.discard(event)
    }

    pub fn compare(&self, branch: &str, (from, older): Grounded, (to, newer): Grounded) -> Diff {
        let viewer = Viewer {
            caller: self.caller.clone(),
            branch: branch.to_owned(),
            grounds: [older, newer],
        };
        Diff::new(&self.readers, from.volume, to.volume).seen_by(viewer)
    }

    /// From `against`, or else from the merge base with the branch's parent.
    pub fn diff(&self, branch: &BranchView, against: Option<&Point>) -> Result<Diff> {
        self.caller.on(branch)?.require(Privilege::Read, Object::Anything)?;
        let (head, ground) = self.present(branch)?;
        let mut named = None;
        let volume = match (against, branch.parent()?, branch.record.fork_commit()) {
            (Some(point), ..) => {
                return Ok(self.compare(
                    &branch.name,
                    self.resolve(branch, point)?,
                    (head, ground),
                ));
            }
            (None, Some(parent), _) => {
                let base = self.store.merge_base(&[branch.record.head], &[parent.record.head])?;
                named = Some(revision(branch, &base)?);
                self.base_volume(&base)?
            }
            (None, None, Some(start)) => self.store.snapshot(start)?.volume,
            (None, None, None) => {
                return Err(Error::invalid(format!(
                    "branch {:?} is no fork; name a point to compare it with",
                    branch.name
                )));
            }
        };
        let base = (Snapshot { volume, ..head.clone() }, ground.clone());
        let mut diff = self.compare(&branch.name, base, (head, ground));
        diff.revision = named;
        Ok(diff)
    }

    /// What `data` has that the branch lacks.
    pub fn unpublished(&self, branch: &BranchView, (data, ground): Grounded) -> Result<Diff> {
        let base = self.store.merge_base(&[data.commit.id], &[branch.record.head])?;
        let base = Snapshot { volume: self.base_volume(&base)?, ..data.clone() };
        Ok(self.compare(&branch.name, (base, ground.clone()), (data, ground)))
    }
}
