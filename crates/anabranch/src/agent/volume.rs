//! Running work on a branch's agent volume. Writes to one branch queue up, and one of them
//! applies them all in one commit.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anabranch_store::group::Group;
use anabranch_store::{
    BranchView, CommitId, Draft, Event, Head, HeadLock, Result, Store, Unpoisoned, Update, Volume,
};

use super::batch_delay::{BatchDelay, RunWrite};
use super::parts::PartCache;
use super::tables::Tables;
use crate::rights::PolicyCache;
use crate::sql::{Pool, VolumeConnection};

type Reply = Box<dyn Any + Send>;
type Work = Box<dyn Fn(&Tables<'_>) -> Result<Reply> + Send>;

struct Request {
    step: Option<RunWrite>,
    events: Vec<Event>,
    work: Work,
}

impl Request {
    fn run(
        &self,
        tables: &Tables<'_>,
        inner: &VolumeConnection,
        events: &mut Vec<Event>,
    ) -> Result<Reply> {
        let changes_before = inner.total_changes();
        let (reply, recorded) = ((self.work)(tables), tables.events.take());
        if reply.is_ok() && inner.total_changes() > changes_before {
            events.extend(self.events.iter().cloned().chain(recorded));
        }
        reply
    }

    /// The inner error is the request's own, and the outer one is everyone's.
    fn run_isolated(
        &self,
        tables: &Tables<'_>,
        inner: &VolumeConnection,
        events: &mut Vec<Event>,
    ) -> Result<Result<Reply>> {
        inner.run("SAVEPOINT request")?;
        let reply = self.run(tables, inner, events);
        match &reply {
            // SQLite has rolled everything back.
            Err(error) if inner.is_autocommit() => return Err(error.clone()),
            Err(_) => inner.run("ROLLBACK TO request")?,
            Ok(_) => {}
        }
        inner.run("RELEASE request")?;
        Ok(reply.map_err(|error| inner.explain(error)))
    }
}

/// Whom a transaction works for.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    /// The branch's id.
    pub id: u64,
    pub data_head: CommitId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    /// One statement, which is cheaper without a transaction around it.
    Lookup,
    Read,
    Write,
}

impl Writer {
    pub fn of(view: &BranchView) -> Self {
        Self { id: view.record.id, data_head: view.record.head }
    }
}

pub(crate) struct AgentVolumes {
    pub store: Store,
    policies: Arc<PolicyCache>,
    pool: Pool<VolumeConnection>,
    cache: PartCache,
    /// Only for branches that are being written right now.
    queues: Mutex<HashMap<String, Arc<Group<Request, Reply>>>>,
    batch_delay: BatchDelay,
}

impl AgentVolumes {
    pub fn new(policies: Arc<PolicyCache>, cache_bytes: usize) -> Self {
        let store = policies.store.clone();
        Self {
            cache: PartCache::new(store.clone(), cache_bytes),
            store,
            policies,
            pool: Pool::default(),
            queues: Mutex::default(),
            batch_delay: BatchDelay::new(),
        }
    }

    pub fn read<T>(
        &self,
        view: &BranchView,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read_volume(view.agent()?, view.record.head, work)
    }

    /// A read of one statement.
    pub fn look_up<T>(
        &self,
        view: &BranchView,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        let writer = Writer { id: 0, data_head: view.record.head };
        Ok(self.transaction(view.agent()?, writer, Usage::Lookup, |tables, _| work(tables))?.0)
    }

    pub fn read_volume<T>(
        &self,
        volume: Volume,
        data_head: CommitId,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        Ok(self
            .transaction(volume, Writer { id: 0, data_head }, Usage::Read, |tables, _| {
                work(tables)
            })?
            .0)
    }

    pub fn check(&self, view: &BranchView) -> Result<()> {
        self.transaction(view.agent()?, Writer::of(view), Usage::Read, |tables, inner| {
            inner.check_integrity().and_then(|()| tables.check())
        })
        .map(drop)
    }

    /// Returns the changes as a draft, if there are any, for the caller to publish.
    pub fn edit<T>(
        &self,
        volume: Volume,
        writer: Writer,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<(T, Option<Draft>)> {
        self.edit_with(volume, writer, |tables, _| work(tables))
    }

    fn edit_with<T>(
        &self,
        volume: Volume,
        writer: Writer,
        work: impl FnOnce(&Tables<'_>, &VolumeConnection) -> Result<T>,
    ) -> Result<(T, Option<Draft>)> {
        let ((value, pins, held), mut draft) =
            self.transaction(volume, writer, Usage::Write, |tables, inner| {
                let value = work(tables, inner)?;
                let pins = tables
                    .pins_touched
                    .take()
                    .into_iter()
                    .map(|commit| Ok((commit, tables.names_commit(commit)?)));
                Ok((value, pins.collect::<Result<Vec<_>>>()?, tables.held.take()))
            })?;
        if let Some(draft) = &mut draft {
            pins.into_iter().for_each(|(commit, pinned)| draft.set_pinned(commit, pinned));
            held.into_iter().for_each(|snapshot| draft.keep(snapshot.volume));
        }
        Ok((value, draft))
    }

    fn transaction<T>(
        &self,
        volume: Volume,
        writer: Writer,
        usage: Usage,
        work: impl FnOnce(&Tables<'_>, &VolumeConnection) -> Result<T>,
    ) -> Result<(T, Option<Draft>)> {
        let inner =
            self.pool.take(&volume).map_or_else(|| VolumeConnection::open(volume.clone()), Ok)?;
        inner.point_at(volume)?;
        if usage == Usage::Write {
            inner.allow_writes();
        }
        let tables = Tables {
            db: &inner,
            cache: &self.cache,
            history: &self.store,
            policies: &self.policies,
            now: self.store.now(),
            data_head: writer.data_head,
            writer: writer.id,
            pins_touched: Default::default(),
            held: Default::default(),
            events: Default::default(),
        };
        let result = match usage {
            Usage::Lookup => work(&tables, &inner),
            Usage::Read | Usage::Write => inner.run("BEGIN").and_then(|()| {
                let value = work(&tables, &inner)?;
                inner.run("COMMIT").map(|()| value)
            }),
        };
        let result = result.map_err(|error| inner.explain(error));
        let draft = inner.release();
        self.pool.put(inner);
        Ok((result?, draft))
    }

    pub fn lock(&self, branch: &str) -> Result<HeadLock> {
        self.store.lock_head(branch, Head::Agent, self.store.timeout())
    }

    /// Returns once the write is durable. `work` may run more than once, on another thread.
    pub fn write<T: Send + 'static>(
        &self,
        branch: &str,
        events: Vec<Event>,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_for(None, branch, events, work)
    }

    /// [`Self::write`], for a step of a run.
    pub fn write_for<T: Send + 'static>(
        &self,
        step: Option<RunWrite>,
        branch: &str,
        events: Vec<Event>,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self.queues.lock().unpoisoned().entry(branch.to_owned()).or_default().clone();
        let request =
            Request { step, events, work: Box::new(move |tables| Ok(Box::new(work(tables)?))) };
        let reply = queue.submit_with(
            request,
            || (),
            self.batch_delay.batch_target(branch, step),
            |requests| {
                let steps: Vec<_> = requests.iter().map(|request| request.step).collect();
                self.batch_delay.note_commit(branch, &steps);
                match self.serve(branch, &requests) {
                    Err(error) if error.is_stale() => self.serve(branch, &requests),
                    replies => replies,
                }
            },
        );
        let mut queues = self.queues.lock().unpoisoned();
        drop(queue);
        if queues.get(branch).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(branch);
        }
        Ok(*reply?.downcast().expect("a reply has the type that its request made"))
    }

    fn serve(&self, branch: &str, requests: &[Request]) -> Result<Vec<Result<Reply>>> {
        let _lock = self.lock(branch)?;
        let view = self.store.branch(branch)?;
        let apply = |isolates: bool| {
            self.edit_with(view.agent()?, Writer::of(&view), |tables, inner| {
                let mut events = Vec::new();
                let replies = requests.iter().map(|request| match isolates {
                    true => request.run_isolated(tables, inner, &mut events),
                    false => request.run(tables, inner, &mut events).map(Ok),
                });
                Ok((replies.collect::<Result<Vec<_>>>()?, events))
            })
        };
        // A savepoint copies each page that is written under it, and few requests fail.
        let ((replies, events), draft) = match apply(false) {
            Err(_) if requests.len() > 1 => apply(true)?,
            applied => applied?,
        };
        let mut update = Update::new(&view);
        // Without an event, all that was written has been rolled back.
        draft.filter(|_| !events.is_empty()).map(|draft| update.set_agent(draft)).transpose()?;
        events.into_iter().for_each(|event| update.record(event));
        update.publish()?;
        Ok(replies)
    }
}
