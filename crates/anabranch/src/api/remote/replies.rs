//! How an operation's reply gets to the client. Data is sent. Anything else stays on the server, and
//! the client gets a stand-in that names it by a handle.

use std::any::Any;
use std::sync::Arc;

use anabranch_store::{Commit, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Located::There;
use super::sql::Open;
use super::{RemoteConnection, Subject, diff};
use crate::agent::{Checkpoint, Part};
use crate::api::effects::Intent;
use crate::api::{
    AttemptFork, Branch, Changes, Checkpoints, Claim, Connection, Database, Diff, Effect, Feed,
    PrivateFork, RunClaim, Savepoint, Snapshot, Step, Thread, ThreadLock, Transaction,
};
use crate::protocol::{Handle, Keep, unexpected};

type Kept = Box<dyn Any + Send>;

/// `S` is the operation's subject.
pub(in crate::api) trait Reply<S>: Sized + 'static {
    /// For how long the server keeps it, if at all. The client then sends a handle with the call.
    const KEEP: Option<Keep> = None;
    type Wire: Serialize + DeserializeOwned + Send + 'static;

    fn send(self) -> (Self::Wire, Option<Kept>);

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &S) -> Result<Self>;
}

fn given(handle: Option<Handle>) -> Result<Handle> {
    handle.ok_or_else(unexpected)
}

fn transaction(db: &Database, handle: Option<Handle>) -> Result<Transaction> {
    Ok(Transaction(Connection::from(RemoteConnection::new(db, given(handle)?, None))))
}

impl<S, T: Serialize + DeserializeOwned + Send + 'static> Reply<S> for T {
    type Wire = T;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self, None)
    }

    fn receive(wire: Self::Wire, _: Option<Handle>, _: &S) -> Result<Self> {
        Ok(wire)
    }
}

/// The protocol's encoding cannot hold JSON values, so they go as text.
pub(in crate::api) struct JsonList(pub Vec<Json>);

impl<S: Subject> Reply<S> for JsonList {
    type Wire = Vec<String>;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self.0.iter().map(Json::to_string).collect(), None)
    }

    fn receive(wire: Self::Wire, _: Option<Handle>, _: &S) -> Result<Self> {
        Ok(Self(wire.iter().map(|text| text.parse().unwrap_or_default()).collect()))
    }
}

impl<S: Subject> Reply<S> for Branch {
    type Wire = String;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self.named(), None)
    }

    fn receive(wire: Self::Wire, _: Option<Handle>, subject: &S) -> Result<Self> {
        Ok(Self::new(subject.place().0, &wire))
    }
}

impl Reply<Branch> for AttemptFork {
    const KEEP: Option<Keep> = Some(Keep::WithHeartbeat);
    type Wire = String;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self.branch.named(), Some(Box::new(self)))
    }

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &Branch) -> Result<Self> {
        Ok(Self { branch: Branch::new(&subject.db, &wire), _running: Box::new(given(handle)?) })
    }
}

impl Reply<Thread> for Thread {
    type Wire = String;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self.branch.named(), None)
    }

    fn receive(wire: Self::Wire, _: Option<Handle>, subject: &Thread) -> Result<Self> {
        Branch::new(&subject.branch.db, &wire).thread(subject.id())
    }
}

impl<S: Subject> Reply<S> for Snapshot {
    const KEEP: Option<Keep> = Some(Keep::WhileConnected);
    type Wire = (Arc<Commit>, bool);

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((self.commit().clone(), self.is_committed), Some(Box::new(Arc::new(self))))
    }

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &S) -> Result<Self> {
        let (commit, is_committed) = wire;
        Ok(Self::on_server(&subject.home(), given(handle)?, commit, is_committed))
    }
}

impl<S: Subject> Reply<S> for Diff {
    const KEEP: Option<Keep> = Some(Keep::WhileConnected);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(Arc::new(self))))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, subject: &S) -> Result<Self> {
        Ok(Self { branch: subject.home(), state: There(given(handle)?) })
    }
}

impl Reply<Diff> for Changes {
    const KEEP: Option<Keep> = Some(Keep::WhileConnected);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(self)))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, subject: &Diff) -> Result<Self> {
        Ok(Self(Box::new(diff::fetch_all(subject.branch.db.clone(), given(handle)?))))
    }
}

impl Reply<Branch> for Feed {
    const KEEP: Option<Keep> = Some(Keep::WhileConnected);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(Arc::new(self))))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, subject: &Branch) -> Result<Self> {
        Ok(Self { branch: subject.clone(), reader: There(given(handle)?) })
    }
}

impl Reply<Branch> for PrivateFork {
    const KEEP: Option<Keep> = Some(Keep::WithHeartbeat);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(Arc::new(self))))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, subject: &Branch) -> Result<Self> {
        Ok(Self { branch: subject.clone(), state: There(given(handle)?) })
    }
}

impl Reply<PrivateFork> for Savepoint {
    const KEEP: Option<Keep> = Some(Keep::WhileConnected);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(Arc::new(self))))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, _: &PrivateFork) -> Result<Self> {
        Ok(Self(There(given(handle)?)))
    }
}

impl Reply<Branch> for Transaction {
    const KEEP: Option<Keep> = Some(Keep::WhileUsed);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(Open::Transaction(self.0))))
    }

    fn receive(_: Self::Wire, handle: Option<Handle>, subject: &Branch) -> Result<Self> {
        transaction(&subject.db, handle)
    }
}

impl Reply<Thread> for Step {
    const KEEP: Option<Keep> = Some(Keep::WhileUsed);
    type Wire = (String, Option<Checkpoint>);

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((self.id.clone(), self.start.clone()), Some(Box::new(Open::Step(Box::new(self)))))
    }

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &Thread) -> Result<Self> {
        let transaction = transaction(&subject.branch.db, handle)?;
        Ok(Self { thread: subject.clone(), transaction, id: wire.0, position: None, start: wire.1 })
    }
}

impl Reply<Checkpoints> for ThreadLock {
    const KEEP: Option<Keep> = Some(Keep::WithHeartbeat);
    type Wire = String;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        (self.thread.clone(), Some(Box::new(self)))
    }

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &Checkpoints) -> Result<Self> {
        let (branch, handle) = (&subject.branch, given(handle)?);
        branch.db.remote()?.note_thread_lock(branch.named(), wire.clone(), &handle);
        Ok(Self { thread: wire, _lock: Box::new(handle), _db: branch.db.clone() })
    }
}

impl Reply<Checkpoints> for RunClaim {
    const KEEP: Option<Keep> = Some(Keep::WithHeartbeat);
    type Wire = ();

    fn send(self) -> (Self::Wire, Option<Kept>) {
        ((), Some(Box::new(self)))
    }

    fn receive((): Self::Wire, handle: Option<Handle>, subject: &Checkpoints) -> Result<Self> {
        let handle = given(handle)?;
        Ok(Self { id: Some(handle.id), _lock: Box::new(handle), _db: subject.branch.db.clone() })
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::api) enum ClaimReply {
    Done(Arc<Part>),
    Yours { key: String },
}

impl Reply<Database> for Claim {
    const KEEP: Option<Keep> = Some(Keep::WithHeartbeat);
    type Wire = ClaimReply;

    fn send(self) -> (Self::Wire, Option<Kept>) {
        match self {
            Self::Done(result) => (ClaimReply::Done(result), None),
            Self::Ours(Effect { key, intent, .. }) => {
                (ClaimReply::Yours { key }, Some(Box::new(intent)))
            }
        }
    }

    fn receive(wire: Self::Wire, handle: Option<Handle>, subject: &Database) -> Result<Self> {
        Ok(match wire {
            ClaimReply::Done(result) => Self::Done(result),
            ClaimReply::Yours { key } => Self::Ours(Effect {
                db: subject.clone(),
                key,
                intent: Intent::There(given(handle)?),
            }),
        })
    }
}
