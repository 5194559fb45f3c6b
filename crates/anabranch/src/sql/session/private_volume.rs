//! The volume of a private fork, which has no name and lives in memory. Its transactions are stored
//! as versions that nothing names, so dropping it leaves nothing behind.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, Volume};

use crate::sql::compiler::{Footprint, Footprints};

pub(crate) struct PrivateVolume {
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    /// `None` once closed.
    volume: Option<Volume>,
    has_writer: bool,
    footprints: Footprints,
}

/// The write lock.
pub(crate) struct PrivateVolumeLock(Arc<PrivateVolume>);

fn closed() -> Error {
    let message = "the node that this belongs to has ended, so its workspace is closed; finish \
                   all SQL before the node returns";
    Error::new(ErrorKind::Workspace, message)
}

impl PrivateVolume {
    pub fn new(volume: Volume) -> Arc<Self> {
        let state = Mutex::new(State {
            volume: Some(volume),
            has_writer: false,
            footprints: Footprints::default(),
        });
        Arc::new(Self { state, freed: Condvar::new() })
    }

    pub fn volume(&self) -> Result<Volume> {
        let mut state = self.state.lock().unpoisoned();
        let volume = state.volume.as_mut().ok_or_else(closed)?;
        *volume = volume.refreshed()?;
        Ok(volume.clone())
    }

    pub(super) fn note(&self, footprint: &Arc<Footprint>) {
        self.state.lock().unpoisoned().footprints.add(footprint);
    }

    /// What its statements have touched since the last call.
    pub fn take_footprint(&self) -> Footprint {
        self.state.lock().unpoisoned().footprints.take()
    }

    pub fn set_volume(&self, volume: Volume) -> Result<()> {
        *self.state.lock().unpoisoned().volume.as_mut().ok_or_else(closed)? = volume;
        Ok(())
    }

    /// Commits a transaction that began on `from`.
    pub fn advance(&self, from: &Volume, to: Volume) -> Result<()> {
        let mut state = self.state.lock().unpoisoned();
        let volume = state.volume.as_mut().ok_or_else(closed)?;
        if volume.id() != from.id() {
            return Err(Error::busy(
                "the workspace moved while this transaction was open, so it was rolled back",
            ));
        }
        *volume = to;
        Ok(())
    }

    pub fn close(&self) {
        self.state.lock().unpoisoned().volume = None;
    }

    pub fn lock(self: &Arc<Self>, wait: Duration) -> Result<PrivateVolumeLock> {
        let state = self.state.lock().unpoisoned();
        let (mut state, _) =
            self.freed.wait_timeout_while(state, wait, |it| it.has_writer).unpoisoned();
        if std::mem::replace(&mut state.has_writer, true) {
            return Err(Error::busy(
                "another connection of this node has a transaction open; commit it first",
            ));
        }
        Ok(PrivateVolumeLock(self.clone()))
    }
}

impl Drop for PrivateVolumeLock {
    fn drop(&mut self) {
        self.0.state.lock().unpoisoned().has_writer = false;
        self.0.freed.notify_one();
    }
}
