//! A role's rights on one branch.
//!
//! What it can read in a fork, it must also be able to read in each branch that the fork descends
//! from. In a fork of its own it needs no grant beyond those, and may write every table.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anabranch_store::{BranchView, Commit, Error, Event, Origin, Result};

use super::caller::Caller;
use super::grant::{Grant, Privilege};
use super::object::{AUDIT, Object};
use super::policy::{Policy, Protection};

/// The grants whose pattern matches one branch.
struct Level {
    branch: String,
    grants: Vec<Grant>,
}

pub(super) struct Scope {
    /// No other scope of this process has it.
    number: u64,
    branch: String,
    /// The branch and its ancestors, nearest first, without the role's own forks.
    levels: Vec<Level>,
    /// The ids of those.
    own_forks: Vec<u64>,
    is_owner: bool,
    is_for_token: bool,
    has_column_limits: OnceLock<bool>,
}

impl Level {
    fn of(policy: &Policy, role: &str, branch: &str) -> Self {
        let all = policy.roles.get(role).into_iter().flat_map(|role| &role.grants);
        let grants = all.filter(|grant| grant.is_on_branch(branch)).cloned().collect();
        Self { branch: branch.to_owned(), grants }
    }

    fn allows(&self, privilege: Privilege, object: Object<'_>) -> bool {
        self.grants.iter().any(|grant| grant.covers(privilege, object))
    }
}

impl Scope {
    fn new(level: Level) -> Self {
        static NUMBER: AtomicU64 = AtomicU64::new(1);
        Self {
            number: NUMBER.fetch_add(1, Ordering::Relaxed),
            branch: level.branch.clone(),
            levels: vec![level],
            own_forks: Vec::new(),
            is_owner: false,
            is_for_token: false,
            has_column_limits: OnceLock::new(),
        }
    }

    pub fn empty(branch: &str) -> Self {
        Self::new(Level { branch: branch.to_owned(), grants: Vec::new() })
    }

    pub fn named(policy: &Policy, role: &str, branch: &str) -> Self {
        Self::new(Level::of(policy, role, branch))
    }

    pub fn of(policy: &Policy, role: &str, view: &BranchView, is_for_token: bool) -> Result<Self> {
        let mut scope = Self { is_for_token, ..Self::named(policy, role, &view.name) };
        if policy.roles.get(role).is_some_and(|role| role.is_admin()) {
            let all = [Privilege::Read, Privilege::Write, Privilege::Schema];
            scope.levels[0].grants = all.map(Grant::new).into();
            return Ok(scope);
        }
        if view.record.owner.as_deref() == Some(role) {
            (scope.is_owner, scope.levels, scope.own_forks) =
                (true, Vec::new(), vec![view.record.id]);
        }
        for ancestor in view.ancestors()? {
            if ancestor.owner.as_deref() == Some(role) {
                scope.own_forks.push(ancestor.id);
                continue;
            }
            let level = Level::of(policy, role, &ancestor.name);
            let is_new = scope.levels.iter().all(|known| known.grants != level.grants);
            scope.levels.extend(is_new.then_some(level));
        }
        Ok(scope)
    }

    /// The nearest branch that is not the role's own.
    fn nearest(&self) -> &Level {
        self.levels.first().expect("a branch without a parent has no owner")
    }
}

#[derive(Clone)]
pub(crate) struct Rights {
    pub caller: Caller,
    pub policy: Arc<Policy>,
    /// `None` for an admin.
    scope: Option<Arc<Scope>>,
    is_past: bool,
    is_private: bool,
}

impl Rights {
    pub(super) fn new(caller: Caller, policy: Arc<Policy>, scope: Option<Arc<Scope>>) -> Self {
        Self { caller, policy, scope, is_past: false, is_private: false }
    }

    /// Reading then takes `time_travel` too.
    pub(super) fn in_the_past(self, is_past: bool) -> Self {
        Self { is_past, ..self }
    }

    /// For a workspace's fork, which is the role's own if it may fork.
    pub fn in_private(self) -> Self {
        Self { is_private: true, ..self }
    }

    pub fn is_full(&self) -> bool {
        self.scope.is_none()
    }

    /// Whether there can be a table of which it may read some columns and not others.
    pub fn has_column_limits(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| {
            *scope.has_column_limits.get_or_init(|| {
                let mut grants = scope.levels.iter().flat_map(|level| &level.grants);
                grants.any(|it| it.privilege == Privilege::Read && it.columns.is_some())
            })
        })
    }

    pub(super) fn has_any(&self) -> bool {
        self.scope.as_ref().is_none_or(|scope| !scope.nearest().grants.is_empty())
    }

    /// Equal only for equal rights, and never 0.
    pub fn fingerprint(&self) -> u64 {
        let number = self.scope.as_ref().map_or(u64::MAX, |scope| scope.number);
        number << 2 | u64::from(self.is_past) << 1 | u64::from(self.is_private)
    }

    /// Whether the branch is the role's own fork, which it may reset and discard.
    pub fn is_owner(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.is_owner && !scope.is_for_token)
    }

    /// A table that the role has made in a fork of its own needs no grant there.
    pub fn is_own_table(&self, made_in: Option<u64>) -> bool {
        let is_own = |scope: &Arc<Scope>, id| scope.is_owner && scope.own_forks.contains(&id);
        !self.is_past && self.scope.as_ref().zip(made_in).is_some_and(|(it, id)| is_own(it, id))
    }

    /// The id of the branch, if a table that is made now is the role's own.
    pub fn own_fork(&self) -> Option<u64> {
        self.scope.as_ref().filter(|it| it.is_owner && !self.is_private).map(|it| it.own_forks[0])
    }

    /// Whether a grant allows it, as opposed to the fork being the role's own.
    pub fn is_granted(&self, privilege: Privilege, object: Object<'_>) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.nearest().allows(privilege, object))
    }

    /// The privilege that is missing, and the branch that it is missing on.
    fn lack(&self, privilege: Privilege, object: Object<'_>) -> Option<(Privilege, &str)> {
        use Privilege::{Fork, Merge, Read, Schema, TimeTravel, Write};
        let scope = self.scope.as_deref()?;
        let in_any = |privilege| {
            let lacking = scope.levels.iter().find(|level| !level.allows(privilege, object));
            lacking.map(|level| (privilege, level.branch.as_str()))
        };
        let may_fork = || scope.nearest().allows(Fork, Object::Anything);
        match privilege {
            Fork | Merge | TimeTravel if scope.is_for_token => Some((privilege, &scope.branch)),
            Read => in_any(Read).or_else(|| self.is_past.then(|| in_any(TimeTravel))?),
            TimeTravel => in_any(TimeTravel),
            // A merge takes a thread or an item whole, so a write to a hidden one would replace it unseen.
            Write if scope.is_owner && object.name().starts_with("agent.") => {
                in_any(Read).filter(|_| !self.is_granted(Write, object))
            }
            Write | Schema | Merge if scope.is_owner => None,
            Write | Schema if self.is_private && may_fork() => None,
            _ => {
                (!self.is_granted(privilege, object)).then(|| (privilege, &*scope.nearest().branch))
            }
        }
    }

    pub fn allows(&self, privilege: Privilege, object: Object<'_>) -> bool {
        self.lack(privilege, object).is_none()
    }

    /// Whether it may read whatever `role` may, and so any value that the role can have put in a
    /// statement. `None` is whoever opened the storage itself.
    pub fn reads_as_much_as(&self, role: Option<&str>) -> bool {
        let Some(scope) = self.scope.as_ref().filter(|_| role != self.caller.role()) else {
            return true;
        };
        let known = role.and_then(|it| self.policy.roles.get(it)).filter(|it| !it.is_admin());
        let Some(other) = known else { return self.allows(Privilege::Read, Object::Everything) };
        other.grants.iter().filter(|it| it.privilege == Privilege::Read).all(|grant| {
            scope
                .levels
                .iter()
                .all(|level| level.grants.iter().any(|own| own.has_objects_of(grant)))
        })
    }

    pub fn require(&self, privilege: Privilege, object: Object<'_>) -> Result<()> {
        self.lack(privilege, object)
            .map_or(Ok(()), |(lacking, on)| Err(self.refuse(lacking, object, on)))
    }

    pub fn require_granted(&self, privilege: Privilege, object: Object<'_>) -> Result<()> {
        match self.scope.as_ref().filter(|_| !self.is_granted(privilege, object)) {
            Some(scope) => Err(self.refuse(privilege, object, &scope.nearest().branch)),
            None => Ok(()),
        }
    }

    fn refuse(&self, privilege: Privilege, object: Object<'_>, on: &str) -> Error {
        let (branch, name) = (self.scope.as_ref().map_or(on, |it| &it.branch), privilege.as_str());
        let mut message =
            format!("{} lacks {name}{object} in branch {on:?}", self.caller.subject());
        message.extend((on != branch).then(|| format!(", from which {branch:?} is forked")));
        let event = self.caller.event(name).on(branch).about(object.name());
        self.caller.refuse(event.in_thread(object.thread_id()), message)
    }

    /// Requires `read`, and records the read if those of its table are audited.
    pub fn read(&self, branch: &str, object: Object<'_>) -> Result<()> {
        self.require(Privilege::Read, object)?;
        if let Object::Table(table, ..) = object {
            self.note_read(branch, table, object.thread_id());
        }
        Ok(())
    }

    pub fn note_read(&self, branch: &str, table: &str, thread: Option<&str>) {
        let is_it = |it: &Event| {
            (it.object.as_deref(), it.branch.as_deref(), it.thread.as_deref())
                == (Some(table), Some(branch), thread)
                && (&*it.action, &*it.actor, &it.outcome) == ("read", self.caller.actor(), &None)
        };
        if self.policy.audits_reads_of(table) && !self.caller.policies.store.repeat(is_it) {
            let event = self.caller.event("read").on(branch).about(table).in_thread(thread);
            self.caller.policies.store.record(event);
        }
    }

    /// For an audit entry of that branch. One of no branch takes a grant on all of them.
    pub fn may_audit(&self, branch: Option<&str>) -> bool {
        let role = self.caller.role().and_then(|role| self.policy.roles.get(role));
        let mut grants = role.into_iter().flat_map(|role| &role.grants);
        self.is_full()
            || (self.caller.identity.fork.is_none()
                && grants.any(|grant| {
                    grant.covers(Privilege::Read, Object::part_of(AUDIT))
                        && branch.map_or(grant.branch.is_none(), |name| grant.is_on_branch(name))
                }))
    }

    /// For a deletion, with the name of the hold that is on its subject.
    pub fn require_no_hold(&self, hold: Option<&str>, event: impl FnOnce() -> Event) -> Result<()> {
        let refuse = |hold| {
            self.caller.refuse(event(), format!("hold {hold:?} keeps that; release it first"))
        };
        hold.map(refuse).map_or(Ok(()), Err)
    }

    /// For a reset or a discard.
    pub fn require_unprotected(&self, branch: &str, action: &str) -> Result<()> {
        if !self.policy.protections.contains_key(branch) {
            return Ok(());
        }
        let message = format!("branch {branch:?} is protected from a {action}; unprotect it first");
        Err(self.caller.refuse(self.caller.event(action).on(branch), message))
    }

    /// For a change of a branch's tables that is no merge.
    pub fn require_open_to_writes(&self, branch: &str) -> Result<()> {
        if self.policy.protections.get(branch) != Some(&Protection::MergesOnly) {
            return Ok(());
        }
        let message =
            format!("branch {branch:?} takes merges only; write to a fork, and merge that");
        Err(self.caller.refuse(self.caller.event("write").on(branch), message))
    }

    /// Whether it may hold the write lock of the branch's tables while its own code runs. Whoever
    /// cannot write to them must not be able to hold up those who can.
    pub fn may_lock(&self, branch: &str) -> bool {
        self.is_full()
            || self.is_private
            || (self.may_change_tables()
                && self.policy.protections.get(branch) != Some(&Protection::MergesOnly))
    }

    pub fn may_change_tables(&self) -> bool {
        [Privilege::Write, Privilege::Schema].iter().any(|it| self.allows(*it, Object::AnyTable))
    }

    pub fn require_lock(&self, branch: &str) -> Result<()> {
        if self.may_lock(branch) {
            return Ok(());
        }
        self.require(Privilege::Write, Object::AnyTable)?;
        self.require_open_to_writes(branch)
    }

    /// For a change of a table, which a sync job may keep for itself.
    pub fn require_unsynced(&self, branch: &str, table: &str) -> Result<()> {
        let job = self.policy.job_filling(branch, table);
        let Some(job) = job.filter(|it| self.caller.identity.sync.as_ref() != Some(&it.name))
        else {
            return Ok(());
        };
        let message = format!(
            "table {table:?} is read-only in branch {branch:?}, since sync job {:?} fills it; \
             write to it in a fork, or drop the job",
            job.name
        );
        Err(self.caller.refuse(self.caller.event("write").on(branch).about(table), message))
    }

    /// Without what it tells of the threads, tables and columns that the role may not read.
    pub fn shown(&self, commit: Arc<Commit>) -> Arc<Commit> {
        if self.is_full() {
            return commit;
        }
        let mut commit = Arc::unwrap_or_clone(commit);
        let (info, may_read) =
            (&mut commit.info, |it: Object<'_>| self.allows(Privilege::Read, it));
        if info.origin.thread.as_ref().is_some_and(|thread| !may_read(Object::thread(thread))) {
            (info.origin, info.message) = (Origin::default(), None);
        }
        info.writes.retain(|table| may_read(Object::part_of(table)));
        info.reads.retain_mut(|(table, columns)| {
            columns.retain(|column| may_read(Object::column(table, column)));
            may_read(Object::part_of(table))
        });
        Arc::new(commit)
    }
}
