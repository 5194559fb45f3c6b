//! What the store asks of the layers above, and has them do in its background.

use std::sync::Weak;
use std::time::Duration;

use anabranch_store::{BranchView, Draft, Result, StoreHooks, Volume};

use super::connector::eraser;
use crate::context::Context;
use crate::protocol::closed;
use crate::retention::{
    apply_retention, history_window, hold_against_expiry, is_running_attempt, log_window,
};

/// Weak, because the store keeps it.
pub(super) struct Background(pub Weak<Context>);

impl Background {
    fn with<T>(&self, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        work(&*self.0.upgrade().ok_or_else(closed)?)
    }
}

impl StoreHooks for Background {
    fn history_window(&self) -> Result<Duration> {
        let policy = self.with(|it| it.caller.policies.policy())?;
        Ok(history_window(&policy, policy.retention))
    }

    fn log_window(&self) -> Result<Duration> {
        self.with(|it| Ok(log_window(&*it.caller.policies.policy()?)))
    }

    fn expire(&self) -> Result<()> {
        self.with(|it| apply_retention(it, it.caller.policies.policy()?.retention, false)).map(drop)
    }

    fn outlasts_ttl(&self, fork: &BranchView) -> Result<bool> {
        self.with(|it| {
            Ok(hold_against_expiry(it, &*it.caller.policies.policy()?, fork)?.is_some()
                || is_running_attempt(&it.store, &fork.name)?)
        })
    }

    fn resume(&self) -> Result<()> {
        self.with(|it| eraser(it).resume(Duration::ZERO))
    }

    fn room_for(&self, fork: &BranchView) -> Result<Option<u64>> {
        self.with(|it| it.caller.policies.room_for(fork))
    }

    fn apply_deferred(&self, volume: Volume, entries: &[&[u8]]) -> Result<Option<Draft>> {
        self.with(|it| it.agents.apply_deferred(volume, entries))
    }
}
