//! An open database.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::backend::{Backend, FileBackend, MemoryBackend, require_local_disk};
use anabranch_store::{CommitInfo, Error, ErrorKind, Result, random_u64};
use xxhash_rust::xxh3::xxh3_64;

use super::branch::{Branch, BranchInfo};
use super::connector::connector;
use super::engine::{Engine, MAIN, Slot};
use super::following::Following;
use super::login::Login;
use super::options::Options;
use super::remote::Located::{self, Here, There};
use super::remote::mixed_local_and_remote;
use crate::context::Context;
use crate::protocol::{Client, Clients, Dial, closed};
use crate::rights::{Caller, Identity};
use crate::sql::script::Watcher;
use crate::tokens::TokenInfo;

/// Cheap to clone, and safe to share between threads and across `fork()`.
/// It closes when the last handle that came from it is dropped.
#[derive(Clone)]
pub struct Database(Arc<Handle>);

struct Handle {
    storage: Located<Arc<Slot>, Arc<Clients>>,
    options: Options,
    identity: Arc<Identity>,
    /// `None` for whoever has opened the storage itself.
    login: Option<Arc<Login>>,
    /// Set if all its branch handles count as one caller, whose reads on a fork are watched together.
    caller_id: Option<u64>,
    /// Otherwise, the one caller that stands for the branch handles that it looks up by name.
    lookup_id: u64,
}

const PLACES: &str = "a file, :memory:, or a postgres://, s3://, http:// or https:// URL";

/// A file of such a name would keep the data where nobody expects it, and show the password.
fn is_meant_for_a_server(text: &str) -> bool {
    let starts = [
        "host=",
        "dbname=",
        "password=",
        "postgres:/",
        "postgresql:/",
        "s3:/",
        "http:/",
        "https:/",
    ];
    text.split_whitespace().any(|word| starts.iter().any(|start| word.starts_with(start)))
}

impl Database {
    /// Opens a file, creating it if need be, or `:memory:`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Options::default())
    }

    pub fn open_with(path: impl AsRef<Path>, mut options: Options) -> Result<Self> {
        let path = path.as_ref();
        let backend: Arc<dyn Backend> = match path.to_str() {
            Some(":memory:") => Arc::new(MemoryBackend::default()),
            Some("") => return Err(Error::invalid("the path is empty; name a file, or :memory:")),
            // Only the scheme is shown, since the rest may hold a password.
            Some(text) if let Some((scheme, _)) = text.split_once("://") => {
                return Err(Error::invalid(format!(
                    "{scheme}:// URLs are not supported here; a database is {PLACES}"
                )));
            }
            Some(text) if is_meant_for_a_server(text) => {
                let message = format!(
                    "that is a connection string, or a URL with one slash; a database is {PLACES}"
                );
                return Err(Error::invalid(message));
            }
            Some(text) if text.starts_with("file:") => {
                return Err(Error::invalid(
                    "SQLite's file: URIs are not supported; give a plain path",
                ));
            }
            _ => {
                require_local_disk(path)?;
                let create = options.create && options.role.is_none();
                let file = FileBackend::open(path, create, options.internal_timeout())?;
                options.clock = file.clock(options.clock);
                Arc::new(file)
            }
        };
        Self::on_backend(backend, options)
    }

    #[doc(hidden)]
    pub fn on_backend(backend: Arc<dyn Backend>, options: Options) -> Result<Self> {
        let storage = Here(Arc::new(Slot::open(backend, &options, None)?));
        let db = Self::new(storage, options);
        db.options()
            .role
            .as_ref()
            .map(|role| db.caller()?.policies.policy()?.role(role).map(drop))
            .transpose()?;
        Ok(db)
    }

    fn new(storage: Located<Arc<Slot>, Arc<Clients>>, options: Options) -> Self {
        let (role, actor) = (options.role.clone(), &options.actor);
        let actor = role
            .as_ref()
            .filter(|role| *role != actor)
            .map_or_else(|| actor.clone(), |role| format!("{role}:{actor}"));
        let identity = Arc::new(Identity { actor, role, ..Identity::default() });
        let (login, caller_id, lookup_id) = (None, None, random_u64());
        Self(Arc::new(Handle { storage, options, identity, login, caller_id, lookup_id }))
    }

    /// Of the options, only `timeout` and `cache_bytes` are a client's to choose.
    #[doc(hidden)]
    pub fn on_server(dial: Dial, actor: Option<String>, options: Options) -> Result<Self> {
        let storage =
            There(Arc::new(Clients::connect(dial, actor, options.timeout, options.cache_bytes)?));
        Ok(Self::new(storage, options))
    }

    pub(super) fn client(&self) -> Option<&Arc<Client>> {
        match &self.0.storage {
            Here(_) => None,
            There(clients) => Some(clients.current()),
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.0.storage.here().map_or(true, |slot| slot.is_remote)
    }

    pub(super) fn remote(&self) -> Result<&Arc<Client>> {
        self.client().ok_or_else(mixed_local_and_remote)
    }

    pub(super) fn with(
        &self,
        options: Options,
        identity: Identity,
        login: Option<Arc<Login>>,
    ) -> Self {
        let (storage, identity) = (self.0.storage.clone(), Arc::new(identity));
        let caller_id =
            login.as_ref().map(|it| xxh3_64(it.token.id.as_bytes())).or(self.0.caller_id);
        let lookup_id = self.0.lookup_id;
        Self(Arc::new(Handle { storage, options, identity, login, caller_id, lookup_id }))
    }

    /// For a front end that serves one agent, and looks a branch up anew for each of its calls.
    #[doc(hidden)]
    pub fn as_one_caller(&self) -> Self {
        let Handle { storage, options, identity, login, caller_id, lookup_id } = &*self.0;
        let (storage, options, identity, login) =
            (storage.clone(), options.clone(), identity.clone(), login.clone());
        Self(Arc::new(Handle {
            storage,
            options,
            identity,
            login,
            caller_id: caller_id.or_else(|| Some(random_u64())),
            lookup_id: *lookup_id,
        }))
    }

    /// For a new branch handle, or for one of a client that has told its id.
    pub(super) fn watcher(&self, client_handle: Option<u64>) -> Watcher {
        match (self.0.caller_id, client_handle) {
            (None, None) => Watcher::new_handle(),
            (own, handle) => Watcher::Shared(own.unwrap_or(0) ^ handle.unwrap_or(0)),
        }
    }

    /// The client's name for itself follows its role, which it cannot choose.
    pub(super) fn for_client(&self, name: Option<String>, timeout: Duration) -> Self {
        let actor = &self.0.identity.actor;
        let actor = name.map_or_else(|| actor.clone(), |name| format!("{actor}:{name}"));
        let identity = Identity { actor, sync: None, ..Identity::clone(&self.0.identity) };
        self.with(Options { timeout, ..self.options().clone() }, identity, self.0.login.clone())
    }

    pub(super) fn caller_in(&self, engine: &Engine) -> Caller {
        Caller {
            policies: engine.context.caller.policies.clone(),
            identity: self.0.identity.clone(),
        }
    }

    pub(super) fn caller(&self) -> Result<Caller> {
        Ok(self.caller_in(&*self.engine()?))
    }

    pub(super) fn require_admin(&self, action: &str) -> Result<Caller> {
        let caller = self.caller()?;
        caller.require_admin(caller.event(action)).map(|_| caller)
    }

    /// With this handle's rights and timeout.
    pub(super) fn context(&self) -> Result<Context> {
        let engine = self.engine()?;
        let (caller, lock_timeout) = (self.caller_in(&engine), self.options().timeout);
        Ok(Context { caller, lock_timeout, ..Context::clone(&engine.context) })
    }

    /// The token by which this handle was obtained.
    #[doc(hidden)]
    pub fn token(&self) -> Option<&TokenInfo> {
        self.0.login.as_ref().map(|login| &login.token)
    }

    pub(super) fn engine(&self) -> Result<Arc<Engine>> {
        let slot = self.0.storage.here()?;
        let engine = slot.engine(self.options())?;
        engine.context.upstreams.opener.get_or_init(|| {
            // The engine must not keep its own database open.
            let (slot, options) =
                (Arc::downgrade(slot), Options { role: None, ..self.options().clone() });
            Box::new(move |job, idle| {
                let db = Self::new(Here(slot.upgrade().ok_or_else(closed)?), options.clone());
                connector()?.upstream(Following::new(&db, job), idle)
            })
        });
        self.0.login.as_ref().map(|login| login.require_live(&engine.store)).transpose()?;
        Ok(engine)
    }

    /// For work that has changed nothing if it fails. It runs again if it was the first to notice that
    /// the storage has been restored.
    pub(super) fn on_current_storage<T>(
        &self,
        mut work: impl FnMut(&Engine) -> Result<T>,
    ) -> Result<T> {
        match self.engine().and_then(|engine| work(&engine)) {
            Err(error) if error.is_restored() => work(&*self.engine()?),
            result => result,
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.0.storage, &other.0.storage) {
            (Here(ours), Here(theirs)) => Arc::ptr_eq(ours, theirs),
            (There(ours), There(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    pub(super) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(super) fn commit_info(&self, message: Option<&str>) -> CommitInfo {
        let (actor, message) = (self.0.identity.actor.clone(), message.map(str::to_owned));
        CommitInfo { actor, message, ..CommitInfo::default() }
    }

    /// The branch that a database starts with.
    pub fn main(&self) -> Branch {
        Branch::new(self, MAIN)
    }

    /// On a fork, all the handles that this gives count as one caller.
    pub fn branch(&self, name: &str) -> Result<Branch> {
        let branch = self.looked_up(name);
        match branch.head() {
            Err(error) if error.is_restored() => branch.head(),
            found => found,
        }
        .map(|_| branch)
    }

    /// A program may look a fork up for a read, and again for the write that rests on it.
    fn looked_up(&self, name: &str) -> Branch {
        let mut branch = Branch::new(self, name);
        branch.watcher = Watcher::Shared(self.0.caller_id.unwrap_or(self.0.lookup_id));
        branch
    }

    /// Brings back the last discarded branch of this name.
    pub fn restore(&self, name: &str) -> Result<Branch> {
        self.restore_with(name, Default::default())
    }

    /// [`Self::branch`] without the look-up.
    #[doc(hidden)]
    pub fn listed_branch(&self, info: &BranchInfo) -> Branch {
        self.looked_up(&info.name)
    }

    /// Whether its file has been deleted or replaced, which only opening it again can mend.
    #[doc(hidden)]
    pub fn is_lost(&self) -> bool {
        let read = || self.engine()?.store.created_at();
        !self.is_remote() && read().is_err_and(|error| error.kind() == ErrorKind::Storage)
    }

    /// Closes it for every handle. Commits are stored whether or not this is ever called.
    pub fn close(&self) -> Result<()> {
        match &self.0.storage {
            Here(slot) => slot.close(),
            There(clients) => {
                clients.current().close();
                Ok(())
            }
        }
    }
}
