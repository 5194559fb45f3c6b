//! A session on a connection that the library has opened, for which there is no wire.

use anabranch::{Connection, Database};

use super::Session;
use super::cache::Schemas;
use super::cursors::Cursors;
use crate::settings::Settings;
use crate::{Result, functions};

const WATCH: &str = "anabranch.watch";

impl Session {
    pub(crate) fn embedded(
        db: Database,
        mut connection: Connection,
        branch: &str,
        is_on_a_fork: bool,
    ) -> anabranch::Result<Self> {
        connection.extend(functions::extension())?;
        Ok(Self {
            settings: Settings::new(branch, db.token().map_or("admin", |token| &token.role)),
            is_on_a_fork,
            connection,
            db,
            schemas: Schemas::default(),
            reported: None,
            transaction: None,
            cursors: Cursors::default(),
            advisory: None,
            events: Vec::new(),
        })
    }

    pub(crate) fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub(crate) fn has_temporary_tables(&self) -> bool {
        self.schemas.has_temporary
    }

    /// Nobody listens for notices.
    pub(crate) fn forget_events(&mut self) {
        self.events.clear();
    }

    /// Runs a query that a merge will not check.
    pub(crate) fn unwatched<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if !self.settings.is_watching() {
            return run(self);
        }
        // First, or a rollback would come back to the changed setting.
        self.transaction();
        self.settings.set(WATCH, Some("off"), true)?;
        let result = run(self);
        self.settings.set(WATCH, Some("on"), true).and(result)
    }
}
