//! The caller's own check and resolver can take any time, so they never run while PostgreSQL is
//! locked. What they said before counts for as long as they would be shown the same.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anabranch_store::{Error, Result, Snapshot, Unpoisoned, Volume};

use crate::context::Context;
use crate::merge::check::has_touched;
use crate::merge::conflict::{Conflict, Resolution};
use crate::merge::merger::Check;
use crate::merge::options::{MergeOptions, OnConflict};
use crate::rights::Rights;
use crate::sql::script::Step;
use crate::sql::{PrivateVolume, Recorder, Unrepeatable};

/// The detail of the error by which a resolver says that the caller would have to be asked.
pub(super) struct Unasked;

#[derive(Default)]
pub(super) struct Decisions {
    by_fingerprint: Mutex<HashMap<String, Resolution>>,
    pub are_closed: AtomicBool,
}

impl Decisions {
    /// The same options, with a resolver that remembers its answers here.
    pub fn remembering(self: &Arc<Self>, options: &MergeOptions) -> MergeOptions {
        let OnConflict::With(resolve) = options.on_conflict.clone() else { return options.clone() };
        let decisions = self.clone();
        let remembering = move |conflict: &Conflict| {
            let (fingerprint, known) = (conflict.fingerprint(), &decisions.by_fingerprint);
            if let Some(known) = known.lock().unpoisoned().get(&fingerprint) {
                return Ok(known.clone());
            }
            if decisions.are_closed.load(Ordering::Relaxed) {
                return Err(Error::busy("there is a new conflict").with_detail(Unasked));
            }
            let resolution = resolve(conflict)?;
            known.lock().unpoisoned().insert(fingerprint, resolution.clone());
            Ok(resolution)
        };
        MergeOptions { on_conflict: OnConflict::With(Arc::new(remembering)), ..options.clone() }
    }
}

/// A check that has passed, with the data that it was shown and its queries.
pub(super) struct PassedCheck {
    volume: Volume,
    pub steps: Vec<Step>,
}

impl PassedCheck {
    pub fn run(context: &Context, check: Check<'_>, merged: Snapshot) -> Result<Self> {
        let (volume, mut steps) = (merged.volume.clone(), Vec::new());
        let log = PrivateVolume::new(volume.clone());
        check(merged, Recorder::Private(log.clone()))?;
        log.commit(&context.store, &mut |_, _, script| {
            steps.extend(script.blocks.into_iter().flat_map(|it| it.steps));
            Ok(())
        })?;
        Ok(Self { volume, steps })
    }

    /// Whether each of its queries gives the same on other data.
    pub fn holds_on(&self, context: &Context, rights: &Rights, volume: &Volume) -> Result<bool> {
        let needs_dialect =
            self.steps.iter().filter_map(Step::run).any(|run| run.statement.dialect.is_some());
        let mut replay = context.replayer.begin(volume, needs_dialect)?;
        for step in &self.steps {
            let tables = step.footprint().into_iter().flat_map(|it| it.tables()).cloned().collect();
            if !has_touched(&context.readers, [&self.volume, volume], &tables, None)? {
                continue;
            }
            let now = match replay.step(step, rights) {
                Err(error) if error.detail::<Unrepeatable>().is_some() => None,
                now => now?,
            };
            if now.zip(step.run()).is_none_or(|(now, run)| run.outcome.differs_from(&now.outcome)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
