//! The workspace: data that belongs to a thread, and reaches a branch only when it is published.
//!
//! It knows no framework. An adapter keeps a [`Ref`] in the thread's state, begins an [`Attempt`] on it
//! for each task, and stores the ref that the attempt ends with. All of this is made of operations, so it
//! works through a server too.

mod attempt;
mod recovery;
mod reference;
mod steps;
mod subgraphs;

use std::sync::{Arc, Mutex};

use anabranch_store::process::Process;
use anabranch_store::{CommitId, Error, ErrorKind, Origin, Point, Result, Unpoisoned};
use quick_cache::sync::Cache;

pub use self::attempt::{Attempt, Published};
pub use self::reference::Ref;
pub use self::steps::WorkspaceStep;
use super::{Branch, Diff, MergeCheck, Publication, Snapshot};
use crate::merge::{Joining, MergeOptions, MergeResult, OnConflict, Skipped};

const REMEMBERED_JOINS: usize = 64;

/// By heads and thread.
type Joins = Cache<(Vec<CommitId>, Option<String>), Snapshot>;

#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    branch: Branch,
    /// Its `on_conflict` and `stale` stand in for those that a call leaves out.
    defaults: MergeOptions,
    /// The branches that keep its threads' checkpoints.
    savers: Mutex<Vec<String>>,
    joins: Mutex<(Process, Arc<Joins>)>,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Workspace, message)
}

fn new_joins() -> (Process, Arc<Joins>) {
    (Process::current(), Arc::new(Cache::new(REMEMBERED_JOINS)))
}

impl Workspace {
    /// Threads start from `branch` and publish to it, unless a run names another.
    pub fn new(branch: &Branch, defaults: &MergeOptions) -> Result<Self> {
        defaults.validate()?;
        let (branch, defaults, joins) = (branch.clone(), defaults.clone(), Mutex::new(new_joins()));
        Ok(Self(Arc::new(Shared { branch, defaults, savers: Mutex::default(), joins })))
    }

    pub fn branch(&self) -> &Branch {
        &self.0.branch
    }

    /// Says that threads' checkpoints are on this branch too. Their data is not the past to them.
    pub fn add_saver(&self, branch: &str) {
        let mut savers = self.0.savers.lock().unpoisoned();
        if !savers.iter().any(|it| it == branch) {
            savers.push(branch.to_owned());
        }
    }

    fn options(&self, given: &MergeOptions, message: Option<&str>) -> Result<MergeOptions> {
        if given.tables.is_some() || given.agent.is_some() {
            return Err(Error::invalid("a workspace's merges take neither tables nor agent"));
        }
        let (mut options, defaults) = (given.clone(), &self.0.defaults);
        if matches!(given.on_conflict, OnConflict::Usual) {
            options.on_conflict = defaults.on_conflict.clone();
        }
        options.stale = given.stale.or(defaults.stale);
        options.message = options.message.or(message.map(str::to_owned));
        Ok(options.replaying())
    }

    /// The branch that it is published to.
    pub fn branch_of(&self, data: &Ref) -> Result<Branch> {
        if data.name.is_named {
            self.0.branch.db.branch(&data.name.branch)
        } else {
            Ok(self.0.branch.clone())
        }
    }

    /// Whose rights apply to its data, which outlives a branch that its run named.
    fn home_of(&self, data: &Ref) -> Result<Branch> {
        match self.branch_of(data) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.0.branch.clone()),
            found => found,
        }
    }

    fn at(&self, branch: &Branch, point: Point) -> Result<Snapshot> {
        let savers = self.0.savers.lock().unpoisoned().clone();
        branch.data_for_work(point, &savers)
    }

    fn head_of(&self, branch: &Branch) -> Result<Snapshot> {
        self.at(branch, Point::Name(branch.named()))
    }

    /// The current data of the branch that the run names, or else that the thread is on.
    pub fn fresh(&self, named: Option<&str>, last: Option<&Ref>) -> Result<Ref> {
        let name = named.or(last.filter(|it| it.name.is_named).map(|it| it.name.branch.as_str()));
        let branch =
            name.map_or_else(|| Ok(self.0.branch.clone()), |name| self.0.branch.db.branch(name))?;
        Ok(Ref::on_branch(self.head_of(&branch)?, branch.name(), name.is_some()))
    }

    /// Where a new run starts: where the last one ended, unless it is told to change branch. With
    /// nothing unpublished, what that run read is no longer watched.
    pub fn continued(&self, named: Option<&str>, last: Option<&Ref>, thread: &str) -> Result<Ref> {
        let Some(last) = last else { return self.fresh(named, None) };
        if !self.is_published(last)? {
            return self.require_branch(named, last).map(|()| last.cleaned());
        }
        if self.is_elsewhere(named, last)? {
            return self.fresh(named, Some(last));
        }
        let origin = Origin { thread: Some(thread.to_owned()), ..Origin::default() };
        let head = self.head(last, &origin)?;
        if !head.commit().branch.is_empty() {
            return Ok(last.cleaned());
        }
        Ok(last.moved(self.home_of(last)?.without_reads(&head, origin)?, false))
    }

    fn is_elsewhere(&self, named: Option<&str>, data: &Ref) -> Result<bool> {
        named.map_or(Ok(false), |name| {
            Ok(self.0.branch.db.branch(name)?.name() != self.branch_of(data)?.name())
        })
    }

    pub fn require_branch(&self, named: Option<&str>, data: &Ref) -> Result<()> {
        if !self.is_elsewhere(named, data)? {
            return Ok(());
        }
        Err(refused(format!(
            "the config names branch {:?}, and this thread works on {:?}; it can change only with new \
             input, and with nothing unpublished",
            named.unwrap_or_default(),
            self.branch_of(data)?.name()
        )))
    }

    /// Whether the branch has all that it has written.
    pub fn is_published(&self, data: &Ref) -> Result<bool> {
        self.heads(data)?;
        Ok(self.branch_of(data)?.standing(&data.name.heads)?.is_published)
    }

    fn heads(&self, data: &Ref) -> Result<Vec<Snapshot>> {
        let home = self.home_of(data)?;
        let explain = |error: Error| match error.kind() {
            ErrorKind::NotFound => refused(format!(
                "the thread's data is not in this database ({error}); reset starts it again from the branch"
            )),
            _ => error,
        };
        data.name.heads.iter().map(|head| self.at(&home, (*head).into()).map_err(explain)).collect()
    }

    /// The one commit of a ref. Parallel tasks that join the same heads share the result.
    pub fn head(&self, data: &Ref, origin: &Origin) -> Result<Snapshot> {
        if data.name.heads.len() == 1 {
            return Ok(self.heads(data)?.swap_remove(0));
        }
        let mut joins = self.0.joins.lock().unpoisoned();
        if !joins.0.is_current() {
            // After `fork()`, a vanished thread may be in the middle of one.
            std::mem::forget(std::mem::replace(&mut *joins, new_joins()));
        }
        let (known, key) = (joins.1.clone(), (data.name.heads.clone(), origin.thread.clone()));
        drop(joins);
        known.get_or_insert_with(&key, || {
            self.join(data, &self.heads(data)?, origin, &MergeOptions::default(), false)
        })
    }

    fn join(
        &self,
        data: &Ref,
        heads: &[Snapshot],
        origin: &Origin,
        options: &MergeOptions,
        accepts: bool,
    ) -> Result<Snapshot> {
        let options = self.options(options, Some("merge parallel work"))?;
        self.home_of(data)?.join(heads, &options, origin.clone(), Joining::Tasks, accepts)
    }

    /// The work of a tool call that has paused, as if it had run after `earlier`, which went on
    /// without it. It fails if the call would have read something else there.
    pub fn in_turn(&self, earlier: &Ref, later: &Ref, origin: &Origin) -> Result<Ref> {
        let heads = [self.head(earlier, origin)?, self.head(later, origin)?];
        let is_dirty = earlier.name.is_dirty || later.name.is_dirty;
        let joined = later.moved(self.join_in_turn(later, heads, origin)?, is_dirty);
        Ok(Ref { bases: [&earlier.bases[..], &later.bases].concat(), ..joined })
    }

    fn join_in_turn(&self, data: &Ref, heads: [Snapshot; 2], origin: &Origin) -> Result<Snapshot> {
        let (home, [earlier, later]) =
            (self.home_of(data)?, heads.each_ref().map(|it| it.commit().id));
        // If only one has written, there is an order in which each has read what it should.
        let have_both_written =
            !home.has_writes_of(later, &[earlier])? && !home.has_writes_of(earlier, &[later])?;
        let joining = if have_both_written { Joining::Check } else { Joining::Tasks };
        let options = self.options(&MergeOptions::default(), Some("merge a paused tool call"))?;
        home.join(&heads, &options, origin.clone(), joining, false)
    }

    /// With what the branch has gained. As in publishing, the thread is the source.
    fn refreshed(
        &self,
        data: &Ref,
        origin: &Origin,
        options: &MergeOptions,
        (joining, accepts): (Joining, bool),
    ) -> Result<Ref> {
        let branch = self.branch_of(data)?;
        let heads = [self.head_of(&branch)?, self.head(data, origin)?];
        let merged = branch.join(
            &heads,
            &self.options(options, Some("refresh"))?,
            origin.clone(),
            joining,
            accepts,
        )?;
        let [base, _] = heads;
        Ok(Ref { bases: vec![base], ..data.moved(merged, data.name.is_dirty) })
    }

    /// What it has that its branch lacks.
    pub fn unpublished(&self, data: &Ref, origin: &Origin) -> Result<Diff> {
        self.branch_of(data)?.unpublished(&self.head(data, origin)?)
    }

    /// Publishes threads from outside their runs, as one commit. Each has the origin of its checkpoint.
    pub fn publish(
        &self,
        threads: &[(Ref, Origin)],
        replace: bool,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        let branch = threads
            .first()
            .map_or_else(|| Ok(self.0.branch.clone()), |it| self.branch_of(&it.0))?;
        let (mut publications, mut skipped) = (Vec::new(), Vec::new());
        for (data, origin) in threads {
            if self.branch_of(data)?.name() != branch.name() {
                return Err(Error::invalid(
                    "the threads work on different branches; publish each branch's apart",
                ));
            }
            let thread = origin.thread.clone().unwrap_or_default();
            match self.head(data, origin) {
                Ok(data) => publications.push(Publication {
                    thread,
                    data,
                    call: None,
                    is_replay: false,
                    replace,
                }),
                Err(error)
                    if options.skip_failures
                        && matches!(
                            error.kind(),
                            ErrorKind::MergeConflict | ErrorKind::Workspace
                        ) =>
                {
                    skipped.push(Skipped { fork: thread, error })
                }
                Err(error) => return Err(error),
            }
        }
        let origin = if let [(_, only)] = threads { only.clone() } else { Origin::default() };
        let mut result =
            branch.publish(publications, origin, &self.options(options, None)?, check)?;
        result.skipped.append(&mut skipped);
        Ok(result)
    }
}
