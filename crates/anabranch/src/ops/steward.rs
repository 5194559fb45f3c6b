//! What the store asks of the layers above, and has them do in its background.

use std::sync::Weak;
use std::time::Duration;

use anabranch_store::{BranchView, StoreHooks};

use super::engine::closed;
use crate::Result;
use crate::merge::Merger;
use crate::retention::history_window;

/// Weak, because the store keeps it.
pub(super) struct Background(pub Weak<Merger>);

impl Background {
    fn with<T>(&self, work: impl FnOnce(&Merger) -> Result<T>) -> Result<T> {
        work(&*self.0.upgrade().ok_or_else(closed)?)
    }
}

impl StoreHooks for Background {
    fn history_window(&self) -> Result<Duration> {
        let policy = self.with(|it| it.caller.guard.policy())?;
        Ok(history_window(&policy, policy.retention))
    }

    fn expire(&self) -> Result<()> {
        self.with(|it| it.apply_retention(it.caller.guard.policy()?.retention, false)).map(drop)
    }

    fn resume(&self) -> Result<()> {
        self.with(|it| it.resume_erasures(Duration::ZERO))
    }

    fn room_for(&self, fork: &BranchView) -> Result<Option<u64>> {
        self.with(|it| it.caller.guard.room_for(fork))
    }
}
