//! What all sessions of a database share.

use std::sync::Arc;

use anabranch_store::budget::Budget;
use anabranch_store::{Result, Store, Volume, random_u64};

use super::group_commit::CommitGroups;
use super::table_source::TableSource;
use crate::sql::compiler::UserConnection;
use crate::sql::connection::Pool;
use crate::sql::external::Extension;
use crate::sql::ids::IdAllocator;
use crate::sql::locks::Locks;
use crate::sql::script::Watches;

/// A server's sessions take a connection for each statement, and many run at once.
const MAX_IDLE_EXTENDED: usize = 64;

pub(crate) struct SqlEngine {
    pub(super) id: u64,
    pub(super) store: Store,
    pool: Pool<UserConnection>,
    extended_pool: Pool<UserConnection>,
    pub(super) id_allocator: IdAllocator,
    pub(super) tables: Box<dyn TableSource>,
    pub(super) watches: Arc<Watches>,
    pub(super) locks: Arc<Locks>,
    pub(super) commit_groups: CommitGroups,
    /// Of each statement.
    pub(super) budget: Budget,
}

impl SqlEngine {
    pub fn new(
        store: Store,
        tables: Box<dyn TableSource>,
        watches: Arc<Watches>,
        locks: Arc<Locks>,
        budget: Budget,
    ) -> Self {
        Self {
            id: random_u64(),
            id_allocator: IdAllocator::new(store.clone()),
            store,
            pool: Pool::default(),
            extended_pool: Pool::with_room_for(MAX_IDLE_EXTENDED),
            tables,
            watches,
            locks,
            commit_groups: CommitGroups::default(),
            budget,
        }
    }

    pub fn close(&self) -> Result<()> {
        self.id_allocator.supplies.retain(|_| false);
        self.id_allocator.release()
    }

    pub fn check_integrity(&self, volume: Volume) -> Result<()> {
        let connection = UserConnection::open(volume)?;
        connection.check_integrity().map_err(|error| connection.explain(error))
    }

    /// A process has one extension at most.
    pub(super) fn pool(&self, extension: Option<&Extension>) -> &Pool<UserConnection> {
        if extension.is_some() { &self.extended_pool } else { &self.pool }
    }

    pub(super) fn connection(
        &self,
        volume: &Volume,
        extension: Option<&'static Extension>,
    ) -> Result<UserConnection> {
        if let Some(connection) = self.pool(extension).take(volume) {
            return Ok(connection);
        }
        let connection = UserConnection::open(volume.clone())?;
        extension.map(|extension| extension.add_to(&connection)).transpose()?;
        Ok(connection)
    }
}
