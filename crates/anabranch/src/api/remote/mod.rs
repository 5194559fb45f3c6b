//! How the API's values cross the protocol, when the database is on a server.
//!
//! A [`Database`](super::Database) is either here or on a server. For one on a server, each of the `operations` sends
//! its subject, its arguments and its reply as `subjects`, `arguments` and `replies` say, and the
//! server runs that same operation. SQL and files go back and forth in pieces, so they have calls of
//! their own (`calls`).

mod arguments;
mod calls;
mod connection;
mod diff;
mod files;
mod replies;
mod server;
mod sql;
mod subjects;

use std::sync::Arc;

use anabranch_store::{Error, Result};
use serde::Serialize;

pub(super) use self::arguments::{Argument, Callbacks, LockName, MergeRequest};
pub(super) use self::calls::Call;
pub(super) use self::connection::RemoteConnection;
pub(super) use self::diff::write_patch;
pub(super) use self::files::{download_backup, download_sqlite, upload_sqlite};
pub(super) use self::replies::{JsonList, Reply};
pub(super) use self::server::{ClientSession, Entry, serve};
pub(super) use self::sql::{Action, ClosePrivateFork, Place, Run, RunConfined};
pub(super) use self::subjects::{BranchName, RemoteSnapshot, SnapshotName, Subject};
use crate::protocol::{Client, Delivery};

#[derive(Clone)]
pub(super) enum Located<Local, Remote> {
    Here(Local),
    There(Remote),
}

impl<Local, Remote> Located<Local, Remote> {
    pub fn here(&self) -> Result<&Local> {
        match self {
            Self::Here(local) => Ok(local),
            Self::There(_) => Err(mixed_local_and_remote()),
        }
    }

    pub fn there(&self) -> Result<&Remote> {
        match self {
            Self::Here(_) => Err(mixed_local_and_remote()),
            Self::There(remote) => Ok(remote),
        }
    }
}

pub(super) fn mixed_local_and_remote() -> Error {
    Error::invalid("this mixes a database on a server with one that is open in this process")
}

/// The client's half of an operation. [`serve`] is the other.
pub(super) fn forward<S: Subject, R: Reply<S>>(
    client: &Arc<Client>,
    (name, delivery): (&str, Delivery),
    subject: &S,
    arguments: impl Serialize,
    callbacks: Callbacks<'_>,
) -> Result<R> {
    let handle = R::KEEP.map(|keep| client.new_handle(keep));
    let request = (subject.remote_name()?, &handle, arguments);
    let mut answer = |question| callbacks.answer(&subject.home(), question);
    R::receive(client.call(name, delivery, &request, &mut answer)?, handle.clone(), subject)
}
