//! Running work on a branch's agent volume. Writes to one branch queue up, and one of them
//! stores them all in one commit: as deferred writes if it can, and otherwise through SQL.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anabranch_store::group::Group;
use anabranch_store::{
    BranchView, CommitId, Draft, Event, Head, HeadLock, Result, Store, Timestamp, Topics,
    Unpoisoned, Update, VersionId, Volume, decode,
};

use super::batch_delay::{BatchDelay, RunWrite};
use super::deferred::{Deferrable, Entry, Known, topic_of};
use super::items::{Item, ItemKey, NamespaceFilter, Search};
use super::parts::PartCache;
use super::tables::Tables;
use crate::rights::PolicyCache;
use crate::sql::{Pool, Value, VolumeConnection};

const MAX_KNOWN_BRANCHES: usize = 256;
const MAX_FOLDS_AT_CLOSE: usize = 16;

type Reply = Box<dyn Any + Send>;
type Work = Box<dyn Fn(&Tables<'_>) -> Result<Reply> + Send>;

struct Request {
    /// What `work` writes. Its reply is then a `Result<()>`.
    deferrable: Option<Deferrable>,
    events: Vec<Event>,
    work: Work,
}

fn is_done(reply: &Result<Reply>) -> bool {
    reply.as_ref().is_ok_and(|reply| matches!(reply.downcast_ref::<Result<()>>(), Some(Ok(()))))
}

impl Request {
    fn step(&self) -> Option<RunWrite> {
        self.deferrable.as_ref().and_then(RunWrite::of)
    }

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

    /// For work that looks at no data, and signs nothing.
    pub fn nobody() -> Self {
        Self { id: 0, data_head: CommitId::from_bits(1).expect("it is not zero") }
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
    /// For each branch, the version that this process last gave it.
    known: Mutex<BTreeMap<String, (VersionId, Known)>>,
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
            known: Mutex::default(),
        }
    }

    pub fn read<T>(
        &self,
        view: &BranchView,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read_volume(view.agent()?, view.record.head, work)
    }

    pub fn item(&self, view: &BranchView, key: &ItemKey) -> Result<Option<Item>> {
        let volume = view.agent_on(Topics::default().with(topic_of(key)))?;
        Ok(self.transaction(volume, Writer::nobody(), Usage::Lookup, |it, _| it.item(key))?.0)
    }

    pub fn search(
        &self,
        view: &BranchView,
        search: &Search,
        is_shown: NamespaceFilter<'_>,
    ) -> Result<Vec<Item>> {
        let volume = view.agent_on(Topics::ALL)?;
        self.read_volume(volume, view.record.head, |tables| tables.search(search, is_shown))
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

    /// With `changed`, the volume is known to be a sound SQLite database, which differs in only the rows
    /// with those tables and keys from one that has passed.
    pub fn check(&self, view: &BranchView, changed: Option<&[(String, Vec<Value>)]>) -> Result<()> {
        self.transaction(view.agent()?, Writer::of(view), Usage::Read, |tables, inner| {
            changed.map_or_else(|| inner.check_integrity(), |_| Ok(()))?;
            tables.check(changed)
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

    /// Applies the entries of a chain, oldest first.
    pub fn apply_deferred(&self, volume: Volume, entries: &[&[u8]]) -> Result<Option<Draft>> {
        let applied = self.transaction(volume, Writer::nobody(), Usage::Write, |all, inner| {
            let mut threads = BTreeMap::new();
            for entry in entries {
                let Entry { time, writer, writes } = decode(entry)?;
                let tables = self.tables(inner, Writer { id: writer, ..Writer::nobody() }, time);
                writes.into_iter().try_for_each(|write| tables.apply(write, &mut threads))?;
            }
            threads.into_values().try_for_each(|thread| all.index_status(thread))
        });
        Ok(applied?.1)
    }

    /// Folds the chains that this process has left, which spares the next one applying them.
    pub fn fold_chains(&self) {
        let known = std::mem::take(&mut *self.known.lock().unpoisoned());
        let with_chain = known.into_iter().filter_map(|(branch, (version, _))| {
            let view = self.store.branch(&branch).ok().filter(|it| it.agent_id() == version)?;
            (view.chain_size().ok()?.writes > 0).then_some(view)
        });
        // A chain that stays is as good.
        let _ = with_chain.take(MAX_FOLDS_AT_CLOSE).try_for_each(|view| view.folded().map(drop));
    }

    fn tables<'a>(
        &'a self,
        db: &'a VolumeConnection,
        writer: Writer,
        now: Timestamp,
    ) -> Tables<'a> {
        Tables {
            db,
            cache: &self.cache,
            history: &self.store,
            policies: &self.policies,
            now,
            data_head: writer.data_head,
            writer: writer.id,
            pins_touched: Default::default(),
            held: Default::default(),
            events: Default::default(),
        }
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
        let tables = self.tables(&inner, writer, self.store.now());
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
        self.submit(branch, None, events, work)
    }

    /// [`Self::write`], for `work` that checks and stores `write` and does nothing else. It does not
    /// run at all if the write is deferred. Its inner error is a refusal whose traces are committed.
    pub fn write_or_defer(
        &self,
        branch: &str,
        write: Deferrable,
        events: Vec<Event>,
        work: impl Fn(&Tables<'_>) -> Result<Result<()>> + Send + 'static,
    ) -> Result<()> {
        self.submit(branch, Some(write), events, work)?
    }

    fn submit<T: Send + 'static>(
        &self,
        branch: &str,
        deferrable: Option<Deferrable>,
        events: Vec<Event>,
        work: impl Fn(&Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let work: Work = Box::new(move |tables| Ok(Box::new(work(tables)?)));
        let reply = self.queue(branch, Request { deferrable, events, work })?;
        Ok(*reply.downcast().expect("a reply has the type that its request made"))
    }

    fn queue(&self, branch: &str, request: Request) -> Result<Reply> {
        let queue = self.queues.lock().unpoisoned().entry(branch.to_owned()).or_default().clone();
        let batch_target = self.batch_delay.batch_target(branch, request.step());
        let reply = queue.submit_with(
            request,
            || (),
            batch_target,
            |requests| {
                let steps: Vec<_> = requests.iter().map(Request::step).collect();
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
        reply
    }

    fn serve(&self, branch: &str, requests: &[Request]) -> Result<Vec<Result<Reply>>> {
        let _lock = self.lock(branch)?;
        let view = self.store.branch(branch)?;
        let writes: Option<Vec<_>> = requests.iter().map(|it| it.deferrable.as_ref()).collect();
        // It is taken out, so that any failure leaves nothing known.
        let last = self.known.lock().unpoisoned().remove(branch);
        // While another process writes too, what was learned would seldom be of use.
        let mut known = last.filter(|it| it.0 == view.agent_id()).map(|it| it.1);
        let mut update = Update::new(&view);
        let mut learner = known.as_mut().zip(writes.as_deref());
        let entry = match &mut learner {
            Some((known, writes)) if !self.has_quota(&view)? => {
                known.defer(writes, view.chain_size()?, (self.store.now(), view.record.id))
            }
            _ => None,
        };
        let replies = match entry {
            Some(entry) => {
                update.defer(entry)?;
                requests.iter().flat_map(|it| &it.events).for_each(|it| update.record(it.clone()));
                requests.iter().map(|_| Ok(Box::new(Result::<()>::Ok(())) as Reply)).collect()
            }
            None => self.run(&view, requests, learner, &mut update)?,
        };
        let version = update.agent_id();
        update.publish()?;
        // Far storage gains little, and a new node would fetch a chain's entries one by one.
        if !self.store.backend().timings().is_remote {
            let mut all = self.known.lock().unpoisoned();
            if all.len() >= MAX_KNOWN_BRANCHES {
                all.clear();
            }
            // Other work may have changed anything.
            all.insert(branch.to_owned(), (version, writes.and(known).unwrap_or_default()));
        }
        Ok(replies)
    }

    /// Only the pages of a write tell whether it fits.
    fn has_quota(&self, view: &BranchView) -> Result<bool> {
        let Some(owner) = &view.record.owner else { return Ok(false) };
        Ok(self.policies.policy()?.roles.get(owner).is_some_and(|role| role.quota.bytes.is_some()))
    }

    fn run(
        &self,
        view: &BranchView,
        requests: &[Request],
        mut learner: Option<(&mut Known, &[&Deferrable])>,
        update: &mut Update,
    ) -> Result<Vec<Result<Reply>>> {
        let mut apply = |isolates: bool| {
            self.edit_with(view.agent()?, Writer::of(view), |tables, inner| {
                let mut events = Vec::new();
                let replies = requests.iter().map(|request| match isolates {
                    true => request.run_isolated(tables, inner, &mut events),
                    false => request.run(tables, inner, &mut events).map(Ok),
                });
                let replies = replies.collect::<Result<Vec<_>>>()?;
                if let Some((known, writes)) = &mut learner {
                    known.learn(tables, writes, replies.iter().all(is_done))?;
                }
                Ok((replies, events))
            })
        };
        // A savepoint copies each page that is written under it, and few requests fail.
        let ((replies, events), draft) = match apply(false) {
            Err(_) if requests.len() > 1 => apply(true)?,
            applied => applied?,
        };
        // Without an event, all that was written has been rolled back.
        draft.filter(|_| !events.is_empty()).map(|draft| update.set_agent(draft)).transpose()?;
        events.into_iter().for_each(|event| update.record(event));
        Ok(replies)
    }
}
