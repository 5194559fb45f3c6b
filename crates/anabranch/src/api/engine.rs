//! The layers of one open database, put together, and put together again after `fork()`.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, RwLock, Weak};

use anabranch_store::backend::Backend;
use anabranch_store::process::Process;
use anabranch_store::{
    CommitInfo, Error, ErrorKind, Result, Seed, Store, Unpoisoned, Verification,
};

use super::maintenance::Background;
use super::options::Options;
use crate::agent::{self, AgentVolumes};
use crate::context::Context;
use crate::protocol::closed;
use crate::rights::{Caller, PolicyCache};
use crate::sql::{Replayer, SqlEngine, new_image};
use crate::system_tables::SystemTables;

pub(super) const MAIN: &str = "main";
const LONGEST_CLOSE: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct Engine {
    pub store: Store,
    pub sql: Arc<SqlEngine>,
    pub agents: Arc<AgentVolumes>,
    /// Works for the database itself.
    pub context: Arc<Context>,
}

impl Engine {
    fn open(backend: Arc<dyn Backend>, options: &Options) -> Result<Self> {
        let store = Store::open(backend, options.for_store(), || {
            let (actor, message) = (options.actor.clone(), Some("create the database".into()));
            let info = CommitInfo { actor, message, ..CommitInfo::default() };
            Ok(Seed { branch: MAIN, main: new_image("")?, agent: new_image(agent::SCHEMA)?, info })
        })?;
        let policies = Arc::new(PolicyCache::new(store.clone())?);
        let agents = Arc::new(AgentVolumes::new(policies.clone(), options.value_cache_bytes()));
        let (readers, lock_timeout) = (Arc::default(), options.timeout);
        let context = Arc::new(Context {
            store: store.clone(),
            readers,
            agents: agents.clone(),
            replayer: Arc::new(Replayer::new(store.clone(), options.statement_budget)),
            watches: Arc::default(),
            lock_timeout,
            caller: Caller::system(&policies),
        });
        store.set_hooks(Background(Arc::downgrade(&context)));
        let views = SystemTables(context.clone());
        let (watches, budget) = (context.watches.clone(), options.statement_budget);
        let sql = Arc::new(SqlEngine::new(store.clone(), Box::new(views), watches, budget));
        Ok(Self { store, sql, agents, context })
    }

    pub fn check(&self) -> Result<Verification> {
        let verified = self.store.verify()?;
        let mut checked = HashSet::new();
        for branch in self.store.branches_and_discarded()? {
            let mut check = || {
                let main = branch.main()?.volume;
                if checked.insert(main.id()) {
                    self.sql.check_integrity(main)?;
                }
                if checked.insert(branch.agent()?.id()) {
                    self.agents.check(&branch)?;
                }
                Ok(())
            };
            check().map_err(|error: Error| error.context(format_args!("in {:?}", branch.name)))?;
        }
        Ok(verified)
    }

    fn close(&self) -> Result<()> {
        let released = self.sql.close();
        match self.store.close().and(released) {
            // On a full disk, this would only hide the error of the write that filled it.
            Err(error)
                if matches!(error.kind(), ErrorKind::Storage | ErrorKind::UnknownOutcome) =>
            {
                Ok(())
            }
            closed => closed,
        }
    }

    /// Storage that is down, or deleted, is not waited for. The other nodes clear up after this one.
    fn close_in_time(self: Arc<Self>) -> Result<()> {
        let (sender, closed) = std::sync::mpsc::channel();
        let close = move || {
            let result = self.close();
            drop(self);
            sender.send(result)
        };
        let started = std::thread::Builder::new().spawn(close);
        started.map_err(|error| Error::io("cannot start a thread", &error))?;
        match closed.recv_timeout(LONGEST_CLOSE) {
            Ok(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

/// The engine of the process that opened the database.
///
/// A child of `fork()` must not touch it, not even its lock, which a vanished thread may hold.
/// So the child hangs a slot of its own on this one, and its children do the same.
pub(super) struct Slot {
    process: Process,
    engine: RwLock<Option<Arc<Engine>>>,
    /// Kept alive by the engine, which a child never drops.
    backend: Weak<dyn Backend>,
    child: OnceLock<Box<Slot>>,
    pub is_remote: bool,
}

impl Slot {
    pub fn open(backend: Arc<dyn Backend>, options: &Options) -> Result<Self> {
        Ok(Self {
            process: Process::current(),
            is_remote: backend.timings().is_remote,
            backend: Arc::downgrade(&backend),
            engine: RwLock::new(Some(Arc::new(Engine::open(backend, options)?))),
            child: OnceLock::new(),
        })
    }

    pub fn engine(&self, options: &Options) -> Result<Arc<Engine>> {
        if self.process.is_current() {
            return self.engine.read().unpoisoned().clone().ok_or_else(closed);
        }
        if self.child.get().is_none() {
            let backend = self.backend.upgrade().ok_or_else(closed)?.reopen()?;
            // If another thread was first, this one is dropped, and so closed.
            let _ = self.child.set(Box::new(Self::open(backend, options)?));
        }
        self.child.get().expect("set above").engine(options)
    }

    pub fn close(&self) -> Result<()> {
        if self.process.is_current() {
            let engine = self.engine.write().unpoisoned().take();
            let close =
                |it: Arc<Engine>| if self.is_remote { it.close_in_time() } else { it.close() };
            return engine.map_or(Ok(()), close);
        }
        let backend = self.backend.clone();
        let unopened = || Self {
            process: Process::current(),
            engine: RwLock::default(),
            is_remote: self.is_remote,
            backend,
            child: OnceLock::new(),
        };
        self.child.get_or_init(|| Box::new(unopened())).close()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.process.is_current() {
            // Every commit is stored already; only tidying up can fail here.
            let _ = self.close();
        } else {
            std::mem::forget(std::mem::take(&mut self.engine));
        }
    }
}
