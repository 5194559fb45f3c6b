//! Scripts: the statements that led to a commit of a fork, with what each showed its caller.
//!
//! A merge runs them again on its target, and stops if one would now show something else. What
//! cannot be run again is kept as a [`Step::Summary`], and judged by the tables and columns that it used.

mod log;
mod outcome;
mod watch;

use std::sync::Arc;

use anabranch_store::{CommitId, Error, Origin, Result, VersionId, decode, encode, fixed};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::log::{Log, MAX_LOG_BYTES, drop_repeated_reads, summarize_from_first_write};
pub(crate) use self::outcome::{Observer, Outcome};
pub(crate) use self::watch::{Unstored, Watcher, Watches};
use crate::sql::compiler::{Footprint, RecordedStatement};
use crate::sql::inputs::Inputs;
use crate::sql::value::Params;

/// Beyond this, a commit that only inserts rows is not stored a second time as statements.
const MAX_PLAIN_INSERT_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Script {
    pub blocks: Vec<Block>,
    /// Whether its steps do not lead to the commit, which is then applied as its row changes.
    pub is_incomplete: bool,
    /// The fingerprints of earlier steps that were stale, and have been accepted for good.
    pub accepted: Vec<u64>,
    /// Whether `on_conflict` chose between its parents.
    pub has_decisions: bool,
    pub order: ParentOrder,
}

/// How the work of a merge's parents counts as having run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ParentOrder {
    #[default]
    InTurn,
    /// A fork has been refreshed, so its own work comes last.
    Reversed,
    /// Their writes in turn, but each one's reads without the others' writes.
    Parallel,
    /// The others have changed nothing, and their reads are no longer watched.
    FirstOnly,
    /// The same, for a fork that has been refreshed.
    LastOnly,
}

/// Steps that one caller ran in a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Block {
    pub steps: Vec<Step>,
    /// The commit that it read, if it is no part of the transaction that it is stored with.
    pub after: Option<CommitId>,
    /// `None` for whoever opened the storage itself.
    pub role: Option<String>,
    /// Of reads that were taken anew, or that waited for a commit: the step that first made them.
    pub origin: Option<Box<Origin>>,
    #[serde(skip)]
    pub place: Place,
}

/// Where a block stands in a [`Log`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    number: u64,
    /// Those of the volume that it began on.
    version: Option<VersionId>,
    era: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Run(Run),
    /// Of a transaction or a savepoint, which one of the next two ends.
    Begin,
    Keep,
    /// Its caller has still seen what the statements gave.
    Undo,
    /// See [`RecordedStatement::summary`].
    Summary(Box<Footprint>),
    /// Before whole transactions, which the next undoes although they were committed.
    Mark,
    Rewind,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub statement: Arc<RecordedStatement>,
    /// It ran once for each.
    pub params: Vec<Params>,
    pub outcome: Outcome,
    pub last_rowid: i64,
    pub inputs: Option<Box<Inputs>>,
    /// What its writer sent, if a dialect translated that.
    pub original: Option<Arc<(String, Params)>>,
    /// Whether it may now have any outcome.
    pub is_accepted: bool,
}

impl Run {
    /// The moment at which deferred foreign keys are checked. It ends nothing.
    pub fn commit(footprint: Footprint, error: Option<&Error>) -> Self {
        let error = error.map(|it| (it.kind(), it.message().to_owned()));
        let sql = RecordedStatement::COMMIT.to_owned();
        Self {
            statement: RecordedStatement { sql, footprint, ..RecordedStatement::default() }.into(),
            outcome: Outcome { error, ..Outcome::default() },
            ..Self::default()
        }
    }

    /// Equal for two runs of the same statement with the same values.
    pub fn request(&self) -> u64 {
        xxh3_64(&encode(&(&self.statement.sql, &self.params)))
    }
}

impl Step {
    pub fn run(&self) -> Option<&Run> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }

    pub fn footprint(&self) -> Option<&Footprint> {
        match self {
            Self::Run(run) => Some(&run.statement.footprint),
            Self::Summary(summary) => Some(summary),
            _ => None,
        }
    }

    /// See [`RecordedStatement::summary`].
    pub fn summary(&self) -> Option<Footprint> {
        match self {
            Self::Run(run) => Some(run.statement.summary(run.outcome.error.is_some())),
            other => other.footprint().cloned(),
        }
    }

    pub fn writes(&self) -> bool {
        self.footprint().is_some_and(|it| !it.writes.is_empty())
    }

    pub fn is_read(&self) -> bool {
        self.footprint().is_some_and(|it| it.writes.is_empty())
    }

    /// The same in every release.
    pub fn fingerprint(&self) -> u64 {
        xxh3_64(&match self {
            Self::Run(run) => fixed::encode(&(&run.statement.sql, &run.params, run.outcome.digest)),
            other => fixed::encode(&other.footprint().map(|it| &it.reads)),
        })
    }

    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.run().map_or(0, |run| {
                run.statement.sql.len()
                    + run.params.iter().map(Params::bytes).sum::<usize>()
                    + run.outcome.bytes()
                    + run.inputs.as_ref().map_or(0, |inputs| inputs.bytes())
                    + run.original.as_ref().map_or(0, |it| it.0.len() + it.1.bytes())
            })
    }
}

impl Block {
    pub fn writes(&self) -> bool {
        self.steps.iter().any(Step::writes)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.steps.iter().map(Step::bytes).sum::<usize>()
    }
}

impl Script {
    /// For a commit that these statements have made.
    pub fn of(mut blocks: Vec<Block>) -> Self {
        drop_repeated_reads(&mut blocks.iter_mut().collect::<Vec<_>>());
        let own = || blocks.iter().filter(|it| it.after.is_none());
        let from_first_write = || own().flat_map(|it| &it.steps).skip_while(|step| !step.writes());
        let is_bulk_load = from_first_write().map(Step::bytes).sum::<usize>()
            > MAX_PLAIN_INSERT_BYTES
            && from_first_write().all(|step| match step {
                Step::Run(run) => {
                    run.outcome.error.is_none()
                        && (run.statement.is_plain_insert() || run.statement.is_commit())
                }
                other => matches!(other, Step::Begin | Step::Keep),
            });
        let is_incomplete =
            is_bulk_load || from_first_write().any(|step| step.writes() && step.run().is_none());
        if is_incomplete {
            summarize_from_first_write(&mut blocks);
        }
        blocks.retain(|block| !block.steps.is_empty());
        blocks.dedup_by(|next, block| {
            let is_alike =
                (next.after, &next.role, &next.origin) == (block.after, &block.role, &block.origin);
            is_alike && {
                block.steps.append(&mut next.steps);
                true
            }
        });
        Self { blocks, is_incomplete, ..Self::default() }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes)
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn footprints(&self) -> impl Iterator<Item = &Footprint> {
        self.blocks.iter().flat_map(|block| &block.steps).filter_map(Step::footprint)
    }
}
