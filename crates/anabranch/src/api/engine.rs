//! The layers of one open database, put together, and put together again after `fork()` or a restore.

use std::sync::{Arc, OnceLock, RwLock, Weak};

use anabranch_store::backend::Backend;
use anabranch_store::process::Process;
use anabranch_store::{CommitInfo, Error, ErrorKind, Result, Seed, Store, Timestamp, Unpoisoned};

use super::maintenance::Background;
use super::options::Options;
use crate::agent::{self, AgentVolumes};
use crate::context::Context;
use crate::diff::reading::Readers;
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

fn replaced() -> Error {
    Error::not_found("the database has been deleted or replaced since it was opened; open it again")
}

impl Engine {
    /// With `created_at`, the storage must hold the database that was created then.
    fn open(
        backend: Arc<dyn Backend>,
        options: &Options,
        created_at: Option<Timestamp>,
    ) -> Result<Self> {
        let store = Store::open(backend, options.for_store(), || {
            created_at.map_or(Ok(()), |_| Err(replaced()))?;
            let (actor, message) = (options.actor.clone(), Some("create the database".into()));
            let info = CommitInfo { actor, message, ..CommitInfo::default() };
            Ok(Seed { branch: MAIN, main: new_image("")?, agent: new_image(agent::SCHEMA)?, info })
        })?;
        if created_at.is_some() && created_at != Some(store.created_at()?) {
            return Err(replaced());
        }
        let policies = Arc::new(PolicyCache::new(store.clone())?);
        let agents = Arc::new(AgentVolumes::new(policies.clone(), options.value_cache_bytes()));
        let (readers, lock_timeout) = (Arc::new(Readers::on(store.clone())), options.timeout);
        let context = Arc::new(Context {
            store: store.clone(),
            readers,
            agents: agents.clone(),
            replayer: Arc::new(Replayer::new(store.clone(), options.statement_budget)),
            watches: Arc::default(),
            locks: Arc::default(),
            upstreams: Arc::default(),
            lock_timeout,
            caller: Caller::system(&policies),
        });
        store.set_hooks(Background(Arc::downgrade(&context)));
        let views = SystemTables(context.clone());
        let (watches, budget) = (context.watches.clone(), options.statement_budget);
        let sql = Arc::new(SqlEngine::new(
            store.clone(),
            Box::new(views),
            watches,
            context.locks.clone(),
            budget,
        ));
        Ok(Self { store, sql, agents, context })
    }

    fn close(&self) -> Result<()> {
        self.agents.fold_chains();
        let released = self.sql.close();
        match self.store.close().and(released) {
            // Only tidying up has failed, which would hide the error of the write that failed first.
            Err(error)
                if error.forbids_writing()
                    || matches!(error.kind(), ErrorKind::Busy | ErrorKind::UnknownOutcome) =>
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
/// So the child hangs a slot of its own on this one, and its children do the same. So does a process
/// whose storage has been restored, since nothing that the engine has cached can be trusted then.
pub(super) struct Slot {
    process: Process,
    engine: RwLock<Option<Arc<Engine>>>,
    /// Kept alive by the engine, which a child never drops.
    backend: Weak<dyn Backend>,
    created_at: Timestamp,
    successor: OnceLock<Box<Slot>>,
    pub is_remote: bool,
}

impl Slot {
    pub fn open(
        backend: Arc<dyn Backend>,
        options: &Options,
        created_at: Option<Timestamp>,
    ) -> Result<Self> {
        let (is_remote, weak) = (backend.timings().is_remote, Arc::downgrade(&backend));
        let engine = Engine::open(backend, options, created_at)?;
        Ok(Self {
            process: Process::current(),
            is_remote,
            backend: weak,
            created_at: engine.store.created_at()?,
            engine: RwLock::new(Some(Arc::new(engine))),
            successor: OnceLock::new(),
        })
    }

    fn last(&self) -> &Self {
        std::iter::successors(Some(self), |it| it.successor.get().map(|it| &**it))
            .last()
            .expect("it starts with one")
    }

    pub fn engine(&self, options: &Options) -> Result<Arc<Engine>> {
        loop {
            let slot = self.last();
            if !slot.process.is_current() {
                slot.open_successor(options)?;
                continue;
            }
            let engine = slot.engine.read().unpoisoned().clone();
            match engine {
                Some(engine) if engine.store.is_superseded() => slot.replace_engine(options)?,
                None if slot.successor.get().is_some() => {}
                engine => return engine.ok_or_else(closed),
            }
        }
    }

    fn open_successor(&self, options: &Options) -> Result<()> {
        let reopened = self.backend.upgrade().ok_or_else(closed)?.reopen();
        let backend = reopened
            .map_err(|it| if it.kind() == ErrorKind::NotFound { replaced() } else { it })?;
        // If another thread was first, this one is dropped, and so closed.
        let _ = self.successor.set(Box::new(Self::open(backend, options, Some(self.created_at))?));
        Ok(())
    }

    fn replace_engine(&self, options: &Options) -> Result<()> {
        let mut engine = self.engine.write().unpoisoned();
        let Some(old) = engine.clone() else { return Ok(()) };
        old.store.retire();
        self.open_successor(options)?;
        *engine = None;
        drop(engine);
        old.close_in_time()
    }

    pub fn close(&self) -> Result<()> {
        let slot = self.last();
        if !slot.process.is_current() {
            let unopened = Self {
                process: Process::current(),
                engine: RwLock::default(),
                backend: slot.backend.clone(),
                successor: OnceLock::new(),
                ..*slot
            };
            let _ = slot.successor.set(Box::new(unopened));
            return slot.close();
        }
        let engine = slot.engine.write().unpoisoned().take();
        match engine {
            Some(engine) if slot.is_remote => engine.close_in_time(),
            Some(engine) => engine.close(),
            None => slot.successor.get().map_or(Ok(()), |it| it.close()),
        }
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
