//! Idle connections. Parsing a schema is the costly part of opening one, so they are kept by
//! schema, whatever branch they last served.

use std::borrow::Borrow;
use std::sync::Mutex;

use anabranch_store::{Unpoisoned, Volume};

use super::volume_connection::VolumeConnection;

const MAX_IDLE: usize = 16;

pub(crate) struct Pool<C>(Mutex<Vec<C>>, usize);

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Self::with_room_for(MAX_IDLE)
    }
}

impl<C> Pool<C> {
    pub fn with_room_for(idle: usize) -> Self {
        Self(Mutex::default(), idle)
    }
}

impl<C: Borrow<VolumeConnection>> Pool<C> {
    /// One that has the volume's pages cached, or else its schema.
    pub fn take(&self, volume: &Volume) -> Option<C> {
        let mut idle = self.0.lock().unpoisoned();
        let same_pages = |c: &C| c.borrow().pager().cached_version() == volume.image();
        let same_schema = |c: &C| c.borrow().pager().cached_schema == Some(volume.schema_id());
        let unknown_schema = |c: &C| c.borrow().pager().cached_schema.is_none();
        let index = (idle.iter().rposition(same_pages))
            .or_else(|| idle.iter().rposition(same_schema))
            .or_else(|| idle.iter().rposition(unknown_schema))?;
        Some(idle.remove(index))
    }

    /// `connection` has been released from its volume.
    pub fn put(&self, connection: C) {
        let mut idle = self.0.lock().unpoisoned();
        idle.push(connection);
        let _oldest = (idle.len() > self.1).then(|| idle.remove(0));
        drop(idle);
    }
}
