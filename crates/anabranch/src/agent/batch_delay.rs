//! How long a commit of checkpoints waits for others to share it with. A commit costs as much as
//! several checkpoints.

use std::collections::HashSet;
use std::time::Duration;

use anabranch_store::group::BatchTarget;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_64;

use super::deferred::Deferrable;

/// After a commit that served this many runs, the next waits to grow as large.
const MIN_RUNS: usize = 3;
const RUNS_WAIT: Duration = Duration::from_millis(5);
/// A task's writes are saved in the background, and their step's checkpoint is close behind.
const CHECKPOINT_WAIT: Duration = Duration::from_millis(1);
/// Each wait in vain doubles the number of writes that do not wait, up to this.
const MOST_SKIPPED: u32 = 64;
const BRANCHES: usize = 64;

/// What a write is to the run that makes it.
#[derive(Clone, Copy)]
pub(super) struct RunWrite {
    /// The hash of its thread.
    run: u64,
    expects_checkpoint: bool,
}

impl RunWrite {
    pub fn of(write: &Deferrable) -> Option<Self> {
        let (key, expects_checkpoint) = match write {
            Deferrable::Checkpoint { new, .. } => (&new.key, false),
            // A negative index is an interrupt or an error, after which the run stops.
            Deferrable::TaskWrites(all) => (&all.0, all.1.iter().all(|write| write.index >= 0)),
            Deferrable::Items(_) => return None,
        };
        Some(Self { run: xxh3_64(key.thread.as_bytes()), expects_checkpoint })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct BatchStats {
    /// The size of the last commit, if that served a crowd.
    crowd: usize,
    to_skip: u32,
    last_skipped: u32,
}

pub(super) struct BatchDelay(Cache<String, BatchStats>);

impl BatchDelay {
    pub fn new() -> Self {
        Self(Cache::new(BRANCHES))
    }

    pub fn batch_target(&self, branch: &str, step: Option<RunWrite>) -> BatchTarget {
        match (step, self.0.get(branch).unwrap_or_default()) {
            (Some(_), BatchStats { crowd: count @ 1.., .. }) => {
                BatchTarget { count, longest_wait: RUNS_WAIT }
            }
            (Some(RunWrite { expects_checkpoint: true, .. }), BatchStats { to_skip: 0, .. }) => {
                BatchTarget { count: 2, longest_wait: CHECKPOINT_WAIT }
            }
            _ => BatchTarget::default(),
        }
    }

    /// Takes one entry for each write of a commit.
    pub fn note_commit(&self, branch: &str, steps: &[Option<RunWrite>]) {
        let old = self.0.get(branch).unwrap_or_default();
        let runs: HashSet<_> = steps.iter().flatten().map(|step| step.run).collect();
        let mut new =
            BatchStats { crowd: if runs.len() >= MIN_RUNS { steps.len() } else { 0 }, ..old };
        match steps {
            [Some(RunWrite { expects_checkpoint: true, .. })] if old.to_skip > 0 => {
                new.to_skip -= 1
            }
            [Some(RunWrite { expects_checkpoint: true, .. })] => {
                new.last_skipped = (2 * old.last_skipped + 1).min(MOST_SKIPPED);
                new.to_skip = new.last_skipped / 2;
            }
            [_] => {}
            _ => new.last_skipped = 0,
        }
        if new != old {
            self.0.insert(branch.to_owned(), new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_that_no_checkpoint_follows_seldom_wait() {
        let (batch_delay, writes) =
            (BatchDelay::new(), Some(RunWrite { run: 1, expects_checkpoint: true }));
        let waits = |commit: &[Option<RunWrite>]| {
            let one = |_: &u32| {
                let batch_target = batch_delay.batch_target("main", writes);
                batch_delay.note_commit(
                    "main",
                    if batch_target.count > 1 { commit } else { &commit[..1] },
                );
                batch_target.count > 1
            };
            (0..1000).filter(one).count()
        };
        assert!(waits(&[writes]) < 40);
        assert!(waits(&[writes, Some(RunWrite { run: 1, expects_checkpoint: false })]) > 960);
    }
}
