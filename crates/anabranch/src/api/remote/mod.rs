//! The operations layer over a network.
//!
//! A [`Database`](super::Database) is either here or on a server. For one on a server, each
//! operation starts by forwarding itself as one of the [`calls`], which the server answers by
//! running that same operation. What outlasts a call, such as a transaction or a lock, stays on the
//! server under a [`Handle`] of the client's session. The transport is somebody else's: a [`Link`].

pub(super) mod calls;
mod client;
mod frames;
mod guest;
mod handle;
mod held;
mod keeper;
mod sessions;

use std::time::Duration;

use anabranch_store::{Error, Result};
pub(super) use client::{Client, Clients};
pub use guest::{Guest, Host};
pub(super) use handle::Handle;
pub use sessions::{SessionLimits, Sessions};

/// A connection that carries whole messages. Any error ends it.
pub trait Link: Send {
    fn send(&mut self, message: Vec<u8>) -> Result<()>;

    /// `None` if no whole message has come within `wait`.
    fn receive(&mut self, wait: Option<Duration>) -> Result<Option<Vec<u8>>>;
}

/// Connects and logs in. It fails as `Busy` if trying again may help.
pub type Dial = Box<dyn Fn() -> Result<Box<dyn Link>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Located<Local, Remote> {
    Here(Local),
    There(Remote),
}

impl<Local, Remote> Located<Local, Remote> {
    pub fn here(&self) -> Result<&Local> {
        match self {
            Self::Here(local) => Ok(local),
            Self::There(_) => Err(misplaced()),
        }
    }

    pub fn there(&self) -> Result<&Remote> {
        match self {
            Self::Here(_) => Err(misplaced()),
            Self::There(remote) => Ok(remote),
        }
    }
}

pub(super) fn misplaced() -> Error {
    Error::invalid("this mixes a database on a server with one that is open in this process")
}

/// If the database is on a server, returns what the call gives there, or what `convert` makes of it.
macro_rules! forward {
    ($db:expr, $call:expr) => {
        if let Some(client) = $db.client() {
            return client.call($call);
        }
    };
    ($db:expr, $call:expr, $convert:expr) => {
        if let Some(client) = $db.client() {
            return client.call($call).map($convert);
        }
    };
}

pub(super) use forward;
