//! Whom an operation runs for.

use std::sync::Arc;

use anabranch_store::{BranchView, CommitId, Error, ErrorKind, Event, Result, SYSTEM_ACTOR};
use xxhash_rust::xxh3::xxh3_64;

use super::change::PolicyChange;
use super::grant::Privilege;
use super::object::Object;
use super::policy::Policy;
use super::policy_cache::PolicyCache;
use super::scope::{Rights, Scope};

/// Rights on what belongs to no branch, such as the records of `once`, are those on this one.
const HOME_BRANCH: &str = "main";

#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub actor: String,
    /// `None` for whoever has opened the storage itself, who is its admin.
    pub role: Option<String>,
    /// The id of the only branch that its token opens.
    pub fork: Option<u64>,
    /// That branch's head when the token was made. What came before is the past to it.
    pub fork_head: Option<CommitId>,
    /// The sync job that it is.
    pub sync: Option<String>,
    /// The id of the token that it has logged in with.
    pub token: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub policies: Arc<PolicyCache>,
    pub identity: Arc<Identity>,
}

/// Whose rights apply to a snapshot: a branch's, and whether reading it is time travel. They are
/// looked up at each use, so that a revocation reaches it. It is empty if its holder has no role.
#[derive(Clone, Default)]
pub(crate) struct RightsSource(Option<(BranchView, bool)>);

impl Caller {
    /// The database itself.
    pub fn system(policies: &Arc<PolicyCache>) -> Self {
        let identity = Identity { actor: SYSTEM_ACTOR.to_owned(), ..Identity::default() };
        Self { policies: policies.clone(), identity: Arc::new(identity) }
    }

    /// Whoever wrote a statement that is being replayed for this caller.
    pub fn as_writer(&self, role: Option<&str>) -> Self {
        let (actor, role) = (self.actor().to_owned(), role.map(str::to_owned));
        let identity = Arc::new(Identity { actor, role, ..Identity::default() });
        Self { policies: self.policies.clone(), identity }
    }

    pub fn actor(&self) -> &str {
        &self.identity.actor
    }

    pub fn role(&self) -> Option<&str> {
        self.identity.role.as_deref()
    }

    pub fn event(&self, action: &str) -> Event {
        Event::new(self.actor(), action)
    }

    /// Records the refusal.
    pub fn refuse(&self, event: Event, message: impl Into<String>) -> Error {
        self.policies.store.record(event.refused());
        Error::new(ErrorKind::PermissionDenied, message)
    }

    fn is_admin_in(&self, policy: &Policy) -> bool {
        let is_admin = |role| policy.roles.get(role).is_some_and(|role| role.is_admin());
        self.identity.fork.is_none() && self.role().is_none_or(is_admin)
    }

    pub fn is_admin(&self) -> Result<bool> {
        Ok(self.role().is_none() || self.is_admin_in(&*self.policies.policy()?))
    }

    /// Gives the event back, to be recorded with the change.
    pub fn require_admin(&self, event: Event) -> Result<Event> {
        if self.is_admin()? {
            return Ok(event);
        }
        let message = format!("{} lacks admin", self.subject());
        Err(self.refuse(event, message))
    }

    pub(super) fn subject(&self) -> String {
        let role = self.role().unwrap_or_default();
        match self.identity.fork {
            Some(_) => "a token for one fork".to_owned(),
            None => format!("role {role:?}"),
        }
    }

    pub fn change_policy(&self, changes: &[PolicyChange]) -> Result<()> {
        let event = |change: &PolicyChange| {
            let (action, object) = change.describe();
            self.require_admin(self.event(action).about(object))
        };
        let events = changes.iter().map(event).collect::<Result<_>>()?;
        for change in changes {
            match change {
                PolicyChange::CreateRole(name) => self.require_no_inheritance(name)?,
                PolicyChange::Protect(name, Some(_)) => self.require_no_ttl(name)?,
                _ => {}
            }
        }
        self.policies.change(changes, events)
    }

    fn require_no_ttl(&self, branch: &str) -> Result<()> {
        self.policies.store.branch(branch)?.record.expires_at.map_or(Ok(()), |_| {
            Err(Error::invalid(format!("branch {branch:?} has a ttl, so it cannot be protected")))
        })
    }

    /// A fork knows its owner by name.
    fn require_no_inheritance(&self, role: &str) -> Result<()> {
        if self.policies.policy()?.roles.contains_key(role) {
            return Ok(());
        }
        if let Some(fork) = self.policies.list_forks_of(role)?.first() {
            return Err(Error::invalid(format!(
                "fork {fork:?} belongs to an earlier role named {role:?}; discard that role's forks, \
                 or choose another name"
            )));
        }
        let discarded = self.policies.store.discarded()?;
        let mut own = discarded.iter().filter(|it| it.view.record.owner.as_deref() == Some(role));
        own.try_for_each(|it| it.disown())
    }

    fn rights(&self, view: Option<&BranchView>) -> Result<Rights> {
        let (number, policy) = self.policies.numbered()?;
        let role = self.role().filter(|_| !self.is_admin_in(&policy));
        let scope = role.map(|role| {
            let (fork, id) = (self.identity.fork, view.map_or(0, |view| view.record.id));
            if fork.is_some_and(|fork| fork != id) {
                return Ok(Arc::new(Scope::empty(view.map_or(HOME_BRANCH, |view| &view.name))));
            }
            let key = (number, xxh3_64(role.as_bytes()), id, fork.is_some());
            self.policies.scopes.get_or_insert_with(&key, || {
                let scope = match view {
                    Some(view) => Scope::of(&policy, role, view, fork.is_some())?,
                    None => Scope::named(&policy, role, HOME_BRANCH),
                };
                Ok::<_, Error>(Arc::new(scope))
            })
        });
        Ok(Rights::new(self.clone(), policy.clone(), scope.transpose()?))
    }

    /// Fails if the caller has none at all there.
    pub fn on(&self, view: &BranchView) -> Result<Rights> {
        self.try_on(view)?.ok_or_else(|| {
            let message = format!("{} has no right on branch {:?}", self.subject(), view.name);
            self.refuse(self.event("open").on(&view.name), message)
        })
    }

    pub fn try_on(&self, view: &BranchView) -> Result<Option<Rights>> {
        Ok(Some(self.rights(Some(view))?).filter(Rights::has_any))
    }

    /// It saves an admin the look at the branch.
    pub fn on_named(&self, branch: &str) -> Result<Rights> {
        if self.is_admin()? {
            self.rights(None)
        } else {
            self.on(&self.policies.store.branch(branch)?)
        }
    }

    pub fn on_database(&self) -> Result<Rights> {
        self.rights(None)
    }

    /// Those on which the caller has some right.
    pub fn visible(&self, views: Vec<BranchView>) -> Result<Vec<BranchView>> {
        let shown = views.into_iter().map(|view| Ok(self.try_on(&view)?.map(|_| view)));
        shown.filter_map(Result::transpose).collect()
    }

    /// The branches of which the caller may read something.
    pub fn readable_branches(&self) -> Result<Vec<BranchView>> {
        let mut readable = Vec::new();
        for view in self.policies.store.branches()? {
            let may_read = self.rights(Some(&view))?.allows(Privilege::Read, Object::Anything);
            readable.extend(may_read.then_some(view));
        }
        Ok(readable)
    }

    pub fn rights_source(&self, view: &BranchView, is_past: bool) -> RightsSource {
        RightsSource(self.role().map(|_| (view.clone(), is_past)))
    }

    pub fn rights_from(&self, rights_source: &RightsSource) -> Result<Rights> {
        match &rights_source.0 {
            Some((view, is_past)) => Ok(self.on(view)?.in_the_past(*is_past)),
            None => self.require_admin(self.event("read")).and_then(|_| self.rights(None)),
        }
    }

    /// A commit that a workspace has been given stays open to it when the branch moves on.
    pub fn note_work_on(&self, commit: CommitId) {
        if let Some(worker) = self.worker() {
            self.policies.worked_on.insert((worker, commit), ());
        }
    }

    pub fn has_worked_on(&self, commit: CommitId) -> bool {
        self.worker().is_none_or(|it| self.policies.worked_on.get(&(it, commit)).is_some())
    }

    /// A fork's token has its maker's role, but must not inherit what that role has worked on.
    fn worker(&self) -> Option<u64> {
        let Identity { fork, fork_head, .. } = *self.identity;
        let token = fork.unwrap_or(0) ^ fork_head.map_or(0, CommitId::bits);
        self.role().map(|role| xxh3_64(role.as_bytes()) ^ token)
    }

    /// Whether it has a token for `view` alone, and the commit may have values that the branch had
    /// lost by the time that the token was made.
    pub fn is_before_its_token(&self, view: &BranchView, commit: CommitId) -> Result<bool> {
        let Identity { fork: Some(_), fork_head, .. } = *self.identity else { return Ok(false) };
        let (store, first) = (&self.policies.store, fork_head.unwrap_or(view.record.head));
        Ok(store.find_commit(first)?.is_none() || !store.is_in_history(first, &[commit])?)
    }
}
