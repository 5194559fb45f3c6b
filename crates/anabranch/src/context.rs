//! What the layers above work with: one open database, on behalf of one caller.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{BranchView, Result, Store};

use crate::agent::AgentVolumes;
use crate::diff::reading::Readers;
use crate::rights::{Caller, Rights};
use crate::sql::Replayer;
use crate::sql::locks::Locks;
use crate::sql::script::Watches;
use crate::upstream::Upstreams;

#[derive(Clone)]
pub(crate) struct Context {
    pub store: Store,
    pub readers: Arc<Readers>,
    pub agents: Arc<AgentVolumes>,
    pub replayer: Arc<Replayer>,
    pub watches: Arc<Watches>,
    pub locks: Arc<Locks>,
    pub upstreams: Arc<Upstreams>,
    pub lock_timeout: Duration,
    pub caller: Caller,
}

impl Context {
    /// A branch on which the caller has some right.
    pub fn open(&self, name: &str) -> Result<(BranchView, Rights)> {
        let view = self.store.branch(name)?;
        let rights = self.caller.on(&view)?;
        Ok((view, rights))
    }
}
