//! Ids that come from the sequences of a PostgreSQL database, for a branch that writes back to it.
//!
//! PostgreSQL gives each value once, so they collide with nobody's. They are no range, since its own
//! writers draw between ours.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anabranch_store::{BranchView, Error, Result, Unpoisoned};

use crate::rights::{Policy, SyncJob};

/// A block is as large as all before it together, up to this. So no more are wasted than are used.
const MAX_BLOCK: usize = 1024;
/// After this its rest is dropped, and blocks start small again. The sequence may have been set back.
const BLOCK_LIFE: Duration = Duration::from_secs(30);

/// The sequences of one job's source.
pub trait SourceSequences: Send + Sync {
    /// Draws from 1 to `count` values. `table` is SQL. `None` if it has no such column.
    fn reserve(&self, table: &str, column: &str, count: usize) -> Result<Option<Vec<i64>>>;
}

type Open = fn(&SyncJob) -> Box<dyn SourceSequences>;

static OPEN: OnceLock<Open> = OnceLock::new();

/// Only the first call counts.
pub fn install_sequences(open: Open) {
    OPEN.get_or_init(|| open);
}

/// The jobs that give ids to one branch: those that write back from it, or from an ancestor.
pub(crate) struct Sources {
    policy: Arc<Policy>,
    /// Nearest first.
    branches: Vec<String>,
}

impl Sources {
    pub fn exist_in(policy: &Policy) -> bool {
        policy.syncs.values().any(SyncJob::writes_back)
    }

    pub fn of(policy: &Arc<Policy>, view: &BranchView) -> Result<Self> {
        let ancestors = view.ancestors()?.into_iter().map(|it| it.name);
        let branches = std::iter::once(view.name.to_string()).chain(ancestors).collect();
        Ok(Self { policy: policy.clone(), branches })
    }

    /// The table's job, and its name in the source, as SQL.
    pub fn job_of(&self, table: &str) -> Option<(&SyncJob, &str)> {
        let job = self.branches.iter().find_map(|branch| {
            self.policy.job_filling(branch, table).filter(|job| job.writes_back())
        })?;
        let mut tables = self.policy.followed.get(&job.name)?.iter();
        Some((job, &tables.find(|it| it.name.eq_ignore_ascii_case(table))?.source))
    }
}

#[derive(Default)]
struct Block {
    values: VecDeque<i64>,
    reserved_at: Option<Instant>,
    /// How many values were used since a block last ran out of time.
    used: usize,
}

/// What this process holds of one job's sequences.
pub(super) struct Supply {
    job: SyncJob,
    sequences: Box<dyn SourceSequences>,
    /// By table and column.
    blocks: Mutex<HashMap<(String, String), Block>>,
}

impl Supply {
    /// `None` if the source has no such column. `note` is shown each new block.
    pub fn take(
        &self,
        place: &(String, String),
        note: impl Fn(&[i64]) -> Result<()>,
    ) -> Result<Option<i64>> {
        loop {
            let mut blocks = self.blocks.lock().unpoisoned();
            let block = blocks.entry(place.clone()).or_default();
            if block.reserved_at.is_some_and(|it| it.elapsed() > BLOCK_LIFE) {
                *block = Block::default();
            }
            if let Some(value) = block.values.pop_front() {
                block.used += 1;
                return Ok(Some(value));
            }
            let count = block.used.clamp(1, MAX_BLOCK);
            // Nobody waits for another's call, which could not be interrupted.
            drop(blocks);
            let (table, column) = place;
            let reserved = self.sequences.reserve(table, column, count).map_err(|error| {
                let job = &self.job.name;
                error.context(format_args!(
                    "cannot reserve an id for {table}.{column} from the source of sync job {job:?}"
                ))
            })?;
            let Some(values) = reserved else { return Ok(None) };
            note(&values)?;
            let mut blocks = self.blocks.lock().unpoisoned();
            let block = blocks.entry(place.clone()).or_default();
            block.values.extend(values);
            block.reserved_at = Some(Instant::now());
        }
    }
}

#[derive(Default)]
pub(crate) struct Supplies {
    all: Mutex<Vec<Arc<Supply>>>,
    /// Spares other databases the lock.
    has_any: AtomicBool,
}

impl Supplies {
    pub(super) fn of(&self, job: &SyncJob) -> Result<Arc<Supply>> {
        let mut all = self.all.lock().unpoisoned();
        if let Some(known) = all.iter().find(|it| it.job == *job) {
            return Ok(known.clone());
        }
        let open = OPEN.get().ok_or_else(|| {
            Error::invalid(format!(
                "ids come from the source of sync job {:?}, which this build cannot reach; install \
                 one with the default features or, in Rust, call anabranch_lake::install()",
                job.name
            ))
        })?;
        let blocks = Mutex::default();
        let supply = Arc::new(Supply { job: job.clone(), sequences: open(job), blocks });
        all.push(supply.clone());
        self.has_any.store(true, Ordering::Relaxed);
        Ok(supply)
    }

    /// Drops the ids and the connections of the other jobs.
    pub fn retain(&self, is_kept: impl Fn(&SyncJob) -> bool) {
        if self.has_any.load(Ordering::Relaxed) {
            let mut all = self.all.lock().unpoisoned();
            all.retain(|it| is_kept(&it.job));
            self.has_any.store(!all.is_empty(), Ordering::Relaxed);
        }
    }
}
