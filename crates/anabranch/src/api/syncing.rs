//! Defining sync jobs, and running them. A job runs where the database is, with every right, so
//! all of this is for admins.

use std::time::{Duration, Instant};

use anabranch_store::{Error, ErrorKind, Result, interrupt, random_u64};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::connector::{Run, Worker, connector};
use super::database::Database;
use super::following::Following;
use crate::context::Context;
use crate::feed::{Round, Selection, Subscription, next_round};
use crate::rights::{
    Caller, Direction, Identity, Object, PolicyChange, Privilege, SyncJob, SyncMode,
};
use crate::sql::quote_identifier;
use crate::sync_status::{self, Status};

const CONTINUOUS_PAUSE: Duration = Duration::from_millis(250);
const TRIGGERED_PAUSE: Duration = Duration::from_secs(60);
/// Credentials that a catalog has lent do not last much longer.
const WORKER_LIFE: Duration = Duration::from_secs(600);
const QUIET_RUNS_NOTED_EVERY: Duration = Duration::from_secs(1);
const PAUSE_SLICE: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SyncReport {
    pub name: String,
    /// The commit, or the source's version, that has been synced.
    pub position: String,
    /// How many rows were inserted, updated or deleted.
    pub rows: u64,
    /// Whatever was left out of a table from PostgreSQL, or did not map exactly.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// Runs one job again and again, and keeps its connections meanwhile.
pub struct SyncRunner {
    db: Database,
    name: String,
    worker: Option<(SyncJob, Instant, Box<dyn Worker>)>,
}

struct JobRun<'a> {
    job: &'a SyncJob,
    branch: Branch,
    rebuild: bool,
    status: Status,
    rows: u64,
}

impl SyncJob {
    /// How long a server waits between its runs. `None` if it runs only when asked.
    pub fn pause(&self) -> Option<Duration> {
        self.every.or(match self.mode {
            SyncMode::Snapshot => None,
            SyncMode::Triggered => Some(TRIGGERED_PAUSE),
            SyncMode::Continuous => Some(CONTINUOUS_PAUSE),
        })
    }

    fn default_name(&self) -> String {
        let place = self.location.split('?').next().filter(|_| self.is_from_postgres());
        let last = place.unwrap_or(&self.location).rsplit('/').find(|part| !part.is_empty());
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = self.table().or(last).unwrap_or_default().chars().map(plain).collect();
        let name = name.trim_start_matches(['_', '-']);
        if name.is_empty() { "delta".to_owned() } else { name.chars().take(60).collect() }
    }

    fn selection(&self) -> Option<Selection> {
        let Direction::ToDelta { tables } = &self.direction else { return None };
        Some(Selection::new(tables.as_deref()))
    }
}

impl Branch {
    pub(super) fn define_sync(
        &self,
        context: Context,
        job: SyncJob,
        rebuild: bool,
    ) -> Result<SyncReport> {
        let caller = context.caller.clone();
        let mut job = SyncJob { branch: self.named(), is_copy: false, ..job };
        let located = connector()?.locate(&job)?;
        let given = std::mem::replace(&mut job.location, located);
        let (view, policy) = (self.view()?, caller.policies.policy()?);
        if job.has_slot() && view.record.expires_at.is_some() {
            return Err(Error::invalid(
                "the branch expires, and PostgreSQL would go on keeping its log for it; use a branch \
                 without a ttl, or the mode snapshot",
            ));
        }
        let earlier = policy.syncs.values().find(|it| it.has_target_of(&job));
        if job.name.is_empty() {
            job.name = earlier.map_or_else(|| job.default_name(), |it| it.name.clone());
        }
        job.id = earlier.map_or_else(random_u64, |it| it.id);
        if let Some(selection) = job.selection().filter(|_| earlier != Some(&job)) {
            let subscription = Subscription::new(context, view, selection)?;
            subscription.require_named_tables(&[subscription.view.record.head])?;
        }
        if let Some(table) = job.table().filter(|_| earlier.is_none() && !rebuild) {
            self.require_no_rows(table)?;
        }
        connector()?.admit(&job, &given)?;
        if job.has_slot() {
            caller.policies.store.swap_note(&job.owner_note(), None, Some(&true), true)?;
        }
        if earlier != Some(&job) {
            self.db.change_policy(PolicyChange::Sync(Box::new(job.clone())))?;
        }
        self.db.run_sync(&job.name, rebuild).or_else(|error| {
            // One that may have written rows elsewhere stays, so that an erasure finds them.
            if earlier.is_none() && Status::of(&caller.policies.store, &job)?.position.is_none() {
                // So does one whose slot cannot be dropped now.
                let dropped = interrupt::shielded(|| self.db.drop_sync(&job.name));
                dropped.or_else(|it| if job.is_from_postgres() { Ok(()) } else { Err(it) })?;
            }
            Err(error)
        })
    }

    pub(super) fn require_no_rows(&self, table: &str) -> Result<()> {
        let select = format!("SELECT 1 FROM main.{} LIMIT 1", quote_identifier(table));
        if !self.execute(&select, ()).is_ok_and(|found| !found.rows.is_empty()) {
            return Ok(());
        }
        let message =
            format!("table {table:?} has rows of its own; sync with rebuild to replace them");
        Err(Error::new(ErrorKind::AlreadyExists, message))
    }
}

impl Database {
    fn sync_job(&self, name: &str) -> Result<SyncJob> {
        let job = self.require_admin("sync")?.policies.policy()?.syncs.get(name).cloned();
        job.ok_or_else(|| Error::not_found(format!("there is no sync job {name:?}")))
    }

    pub(super) fn remove_sync(&self, name: &str, is_forced: bool) -> Result<()> {
        let (job, store) = (self.sync_job(name)?, self.engine()?.store.clone());
        let following = job.is_from_postgres().then(|| Following::new(self, &job));
        let unless_forced = |done: Option<Result<()>>| match done {
            Some(Err(error)) if !is_forced || error.kind() == ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        };
        unless_forced(following.as_ref().map(Following::settle_merge))?;
        let _running = sync_status::lock(&store, name, Duration::MAX)?;
        unless_forced(following.as_ref().map(|it| connector()?.release(it)))?;
        match store.branch(&job.branch) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            view => {
                let (view, cursor) = (view?, sync_status::cursor_name(&job));
                view.move_cursor(&cursor, view.cursor(&cursor)?.as_ref(), None)?;
            }
        }
        self.change_policy(PolicyChange::Unsync(job.describe(), name.into()))?;
        store.swap_note(&job.owner_note(), Some(&true), None, false)?;
        following.iter().try_for_each(Following::forget)?;
        following.iter().try_for_each(Following::settle_left_merge)?;
        self.engine()?.context.upstreams.forget(&job);
        Status::store(None, &store, &job)
    }
}

impl SyncRunner {
    pub fn new(db: &Database, name: &str) -> Self {
        Self { db: db.clone(), name: name.to_owned(), worker: None }
    }

    pub fn run(&mut self, rebuild: bool) -> Result<SyncReport> {
        if self.db.client().is_some() {
            return self.db.run_sync(&self.name, rebuild);
        }
        self.db.sync_job(&self.name)?;
        let store = self.db.engine()?.store.clone();
        let running = sync_status::lock(&store, &self.name, Duration::MAX)?;
        let (job, started) = (self.db.sync_job(&self.name)?, store.now());
        if job.is_from_postgres() {
            let following = Following::new(&self.db, &job);
            let report = following.run_once(rebuild)?;
            drop(running);
            return following.settle_left_merge().map(|()| report);
        }
        let db = self.db.as_sync_job(&job);
        let (branch, before) = (Branch::new(&db, &job.branch), Status::of(&store, &job)?);
        let mut run = JobRun { job: &job, branch, rebuild, status: before.clone(), rows: 0 };
        let kept = self.worker.take().filter(|it| it.0 == job && it.1.elapsed() < WORKER_LIFE);
        let open = || Ok((job.clone(), Instant::now(), connector()?.open(&job)?));
        let outcome = kept.map_or_else(open, Ok).and_then(|mut worker: (_, _, Box<dyn Worker>)| {
            worker.2.run(&mut run).map(|()| self.worker = Some(worker))
        });
        let is_as_stored = |status: &Status| {
            let is_recent = status.synced_at > Some(started.minus(QUIET_RUNS_NOTED_EVERY));
            is_recent && status.error.is_none() && *status == before
        };
        let JobRun { mut status, rows, .. } = run;
        match &outcome {
            Ok(()) if is_as_stored(&status) => {}
            Ok(()) => (status.synced_at, status.error) = (Some(started), None),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => status.error = Some(error.message().to_owned()),
        }
        let stored = interrupt::shielded(|| Status::store(Some(&status), &store, &job));
        outcome
            .map_err(|error| error.context(format_args!("sync job {:?}", job.name)))
            .and(stored)?;
        let position = status.position.unwrap_or_default();
        Ok(SyncReport { name: job.name, position, rows, notes: Vec::new() })
    }

    /// Runs it once or, if it reads PostgreSQL's log, for as long as nobody else needs the job.
    pub fn run_on(&mut self, report: &mut dyn FnMut(SyncReport)) -> Result<()> {
        let job = self.db.client().is_none().then(|| self.db.sync_job(&self.name)).transpose()?;
        let Some(job) = job.filter(SyncJob::has_slot) else { return self.run(false).map(report) };
        let following = Following::new(&self.db, &job);
        following
            .try_lock()?
            .map_or(Ok(()), |lock| following.stream(lock, Duration::MAX, report))?;
        following.settle_left_merge().map_err(|error| match error.kind() {
            ErrorKind::Storage => Error::busy(error.message()),
            _ => error,
        })
    }

    /// Runs it continuously, until it fails or is interrupted. A run that was only `Busy` is redone.
    pub fn follow(&mut self, mut report: impl FnMut(SyncReport)) -> Error {
        loop {
            match self.run_on(&mut report) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Busy => {}
                Err(error) => return error,
            }
            let started = Instant::now();
            while started.elapsed() < CONTINUOUS_PAUSE {
                std::thread::sleep(PAUSE_SLICE);
                if let Err(stopped) = interrupt::check() {
                    return stopped;
                }
            }
        }
    }
}

impl Run for JobRun<'_> {
    fn may_rebuild(&self) -> bool {
        self.rebuild
    }

    fn branch(&self) -> Branch {
        self.branch.clone()
    }

    fn next_round(&self, even_if_idle: bool) -> Result<Option<Round>> {
        let Some(selection) = self.job.selection() else { return Ok(None) };
        let subscription =
            Subscription::new(self.branch.db.context()?, self.branch.view()?, selection)?;
        next_round(subscription, self.job, even_if_idle)
    }

    fn may_read(&self, role: &str, table: &str) -> Result<[bool; 2]> {
        let policies = self.branch.db.caller()?.policies;
        let role = Some(role.to_owned());
        let identity = Identity { role, ..Identity::default() }.into();
        let rights = Caller { policies, identity }.try_on(&self.branch.view()?)?;
        let may = |privilege| {
            rights.as_ref().is_some_and(|rights| {
                rights.allows(privilege, Object::table(table))
                    && (table != crate::rights::AUDIT || rights.may_audit(None))
            })
        };
        // The mirrors of a thread's tables have its whole past.
        let is_past = table.starts_with("agent.") && table != crate::rights::STORE;
        let (present, past) = (may(Privilege::Read), may(Privilege::TimeTravel));
        Ok([present && (past || !is_past), present && past])
    }

    fn memo(&self) -> &[u8] {
        &self.status.memo
    }

    fn report(&mut self, position: String, rows: u64, memo: Vec<u8>) {
        (self.status.position, self.status.memo) = (Some(position), memo);
        self.rows += rows;
    }
}
