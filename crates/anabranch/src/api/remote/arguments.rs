//! How an operation's arguments get to the server. In the table, `name: Type as Wire` picks one of these.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::message::encode;
use anabranch_store::{Result, Unpoisoned, random_u64};
use serde::{Deserialize, Serialize};

use super::sql::Open;
use super::{BranchName, ClientSession, SnapshotName, Subject, mixed_local_and_remote};
use crate::api::checkpoints::RunLock;
use crate::api::effects::Intent;
use crate::api::{Branch, MergeCheck, Publication, Savepoint, Snapshot, Step};
use crate::merge::{MergeOptions, OnConflict, Resolver};
use crate::protocol::{Handle, Keep, Question, ask, lost, unexpected};

pub(in crate::api) trait Argument<'a, Wire>: Sized {
    /// What the server owns for the length of the call.
    type Received;

    fn send(self, callbacks: &mut Callbacks<'a>) -> Result<Wire>;

    fn receive(wire: Wire, session: &ClientSession) -> Result<Self::Received>;

    fn pass(received: &'a mut Self::Received) -> Self;
}

/// The functions among the arguments. They stay with the client, which the server asks to run them.
#[derive(Default)]
pub(in crate::api) struct Callbacks<'a> {
    resolver: Option<Resolver>,
    check: Option<MergeCheck<'a>>,
}

impl Callbacks<'_> {
    pub(super) fn answer(&self, branch: &Branch, question: Question) -> Result<Vec<u8>> {
        match (question, &self.resolver, self.check) {
            (Question::Resolve(conflict), Some(resolve), _) => Ok(encode(&resolve(&conflict)?)),
            (Question::Check(id, commit), _, Some(check)) => {
                let handle = branch.db.remote()?.adopt(id);
                check(&Snapshot::on_server(branch, handle, commit.into(), false))
                    .map(|()| Vec::new())
            }
            _ => Err(unexpected()),
        }
    }
}

fn snapshot(name: SnapshotName, session: &ClientSession) -> Result<Snapshot> {
    Snapshot::find(name, session).map(Arc::unwrap_or_clone)
}

impl<T> Argument<'_, T> for T {
    type Received = Option<T>;

    fn send(self, _: &mut Callbacks<'_>) -> Result<T> {
        Ok(self)
    }

    fn receive(wire: T, _: &ClientSession) -> Result<Self::Received> {
        Ok(Some(wire))
    }

    fn pass(received: &mut Self::Received) -> Self {
        received.take().expect("it is passed once")
    }
}

impl<'a, T: Clone> Argument<'a, T> for &'a T {
    type Received = T;

    fn send(self, _: &mut Callbacks<'a>) -> Result<T> {
        Ok(self.clone())
    }

    fn receive(wire: T, _: &ClientSession) -> Result<Self::Received> {
        Ok(wire)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl<'a, T: Clone> Argument<'a, Vec<T>> for &'a [T] {
    type Received = Vec<T>;

    fn send(self, _: &mut Callbacks<'a>) -> Result<Vec<T>> {
        Ok(self.to_vec())
    }

    fn receive(wire: Vec<T>, _: &ClientSession) -> Result<Self::Received> {
        Ok(wire)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl<'a> Argument<'a, String> for &'a str {
    type Received = String;

    fn send(self, _: &mut Callbacks<'a>) -> Result<String> {
        Ok(self.to_owned())
    }

    fn receive(wire: String, _: &ClientSession) -> Result<Self::Received> {
        Ok(wire)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl<'a> Argument<'a, Option<String>> for Option<&'a str> {
    type Received = Option<String>;

    fn send(self, _: &mut Callbacks<'a>) -> Result<Option<String>> {
        Ok(self.map(str::to_owned))
    }

    fn receive(wire: Option<String>, _: &ClientSession) -> Result<Self::Received> {
        Ok(wire)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received.as_deref()
    }
}

impl<'a> Argument<'a, BranchName> for &'a Branch {
    type Received = Branch;

    fn send(self, _: &mut Callbacks<'a>) -> Result<BranchName> {
        Ok(BranchName::of(self))
    }

    fn receive(wire: BranchName, session: &ClientSession) -> Result<Self::Received> {
        Ok(wire.find(session))
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl<'a> Argument<'a, SnapshotName> for &'a Snapshot {
    type Received = Snapshot;

    fn send(self, _: &mut Callbacks<'a>) -> Result<SnapshotName> {
        self.remote_name()
    }

    fn receive(wire: SnapshotName, session: &ClientSession) -> Result<Self::Received> {
        snapshot(wire, session)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl Argument<'_, SnapshotName> for Snapshot {
    type Received = Snapshot;

    fn send(self, _: &mut Callbacks<'_>) -> Result<SnapshotName> {
        self.remote_name()
    }

    fn receive(wire: SnapshotName, session: &ClientSession) -> Result<Self::Received> {
        snapshot(wire, session)
    }

    fn pass(received: &mut Self::Received) -> Self {
        received.clone()
    }
}

impl<'a> Argument<'a, Vec<SnapshotName>> for &'a [Snapshot] {
    type Received = Vec<Snapshot>;

    fn send(self, _: &mut Callbacks<'a>) -> Result<Vec<SnapshotName>> {
        self.iter().map(Snapshot::remote_name).collect()
    }

    fn receive(wire: Vec<SnapshotName>, session: &ClientSession) -> Result<Self::Received> {
        wire.into_iter().map(|name| snapshot(name, session)).collect()
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl Argument<'_, Vec<Publication<SnapshotName>>> for Vec<Publication> {
    type Received = Self;

    fn send(self, _: &mut Callbacks<'_>) -> Result<Vec<Publication<SnapshotName>>> {
        self.into_iter().map(|one| one.with_data(|data| data.remote_name())).collect()
    }

    fn receive(
        wire: Vec<Publication<SnapshotName>>,
        session: &ClientSession,
    ) -> Result<Self::Received> {
        wire.into_iter().map(|one| one.with_data(|name| snapshot(name, session))).collect()
    }

    fn pass(received: &mut Self::Received) -> Self {
        std::mem::take(received)
    }
}

impl<'a> Argument<'a, Handle> for &'a Savepoint {
    type Received = Arc<Savepoint>;

    fn send(self, _: &mut Callbacks<'a>) -> Result<Handle> {
        self.0.there().cloned()
    }

    fn receive(wire: Handle, session: &ClientSession) -> Result<Self::Received> {
        session.resources.get(wire.id)
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl Argument<'_, Handle> for Step {
    type Received = Option<Self>;

    fn send(self, _: &mut Callbacks<'_>) -> Result<Handle> {
        Ok(self.transaction.0.there()?.handle().clone())
    }

    fn receive(wire: Handle, session: &ClientSession) -> Result<Self::Received> {
        match session.resources.take(wire.id)? {
            Open::Step(step) => Ok(Some(*step)),
            _ => Err(lost()),
        }
    }

    fn pass(received: &mut Self::Received) -> Self {
        received.take().expect("it is passed once")
    }
}

impl Argument<'_, Handle> for Intent {
    type Received = Self;

    fn send(self, _: &mut Callbacks<'_>) -> Result<Handle> {
        match self {
            Self::There(handle) => Ok(handle),
            _ => Err(mixed_local_and_remote()),
        }
    }

    fn receive(wire: Handle, session: &ClientSession) -> Result<Self::Received> {
        Ok(session.resources.take(wire.id).unwrap_or(Self::Lost))
    }

    fn pass(received: &mut Self::Received) -> Self {
        std::mem::replace(received, Self::Lost)
    }
}

#[derive(Serialize, Deserialize)]
enum ConflictPolicy {
    Fail,
    Source,
    Target,
    Ask,
    Usual,
    Replay,
}

#[derive(Serialize, Deserialize)]
pub(in crate::api) struct MergeRequest {
    options: MergeOptions,
    on_conflict: ConflictPolicy,
}

impl<'a> Argument<'a, MergeRequest> for &'a MergeOptions {
    type Received = MergeOptions;

    fn send(self, callbacks: &mut Callbacks<'a>) -> Result<MergeRequest> {
        let on_conflict = match &self.on_conflict {
            OnConflict::Usual => ConflictPolicy::Usual,
            OnConflict::Replay => ConflictPolicy::Replay,
            OnConflict::Fail => ConflictPolicy::Fail,
            OnConflict::Source => ConflictPolicy::Source,
            OnConflict::Target => ConflictPolicy::Target,
            OnConflict::With(resolver) => {
                callbacks.resolver = Some(resolver.clone());
                ConflictPolicy::Ask
            }
        };
        Ok(MergeRequest { options: self.clone(), on_conflict })
    }

    fn receive(wire: MergeRequest, _: &ClientSession) -> Result<Self::Received> {
        let on_conflict = match wire.on_conflict {
            ConflictPolicy::Usual => OnConflict::Usual,
            ConflictPolicy::Replay => OnConflict::Replay,
            ConflictPolicy::Fail => OnConflict::Fail,
            ConflictPolicy::Source => OnConflict::Source,
            ConflictPolicy::Target => OnConflict::Target,
            ConflictPolicy::Ask => {
                OnConflict::With(Arc::new(|it| ask(Question::Resolve(Box::new(it.clone())))))
            }
        };
        Ok(MergeOptions { on_conflict, ..wire.options })
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received
    }
}

impl<'a> Argument<'a, bool> for Option<MergeCheck<'a>> {
    type Received = Option<Box<dyn Fn(&Snapshot) -> Result<()>>>;

    fn send(self, callbacks: &mut Callbacks<'a>) -> Result<bool> {
        callbacks.check = self;
        Ok(self.is_some())
    }

    fn receive(wire: bool, session: &ClientSession) -> Result<Self::Received> {
        let session = session.clone();
        let check = move |merged: &Snapshot| {
            let (id, commit) =
                (random_u64(), Box::new(Arc::unwrap_or_clone(merged.commit().clone())));
            session.keep(id, Keep::WhileConnected, Arc::new(merged.clone()))?;
            ask(Question::Check(id, commit)).inspect_err(|_| session.resources.release(&[id]))
        };
        Ok(wire.then(|| Box::new(check) as _))
    }

    fn pass(received: &'a mut Self::Received) -> Self {
        received.as_deref()
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::api) struct LockName {
    pub id: u64,
    pub branch: String,
    pub thread: String,
    /// Whether it is a run's claim, and not the lock that the run's caller took.
    #[serde(default)]
    pub is_claim: bool,
}

/// A run whose lock was lost with its session takes it again, or stops if another has it.
impl Argument<'_, Option<LockName>> for RunLock {
    type Received = ();

    fn send(self, _: &mut Callbacks<'_>) -> Result<Option<LockName>> {
        Ok(self.0)
    }

    fn receive(wire: Option<LockName>, session: &ClientSession) -> Result<Self::Received> {
        let Some(LockName { id, branch, thread, is_claim }) = wire else { return Ok(()) };
        // Several of the run's writes may find it missing at once.
        let _one_at_a_time = session.resources.reopening.lock().unpoisoned();
        if session.resources.has(id) {
            return Ok(());
        }
        let checkpoints = session.branch(&branch).checkpoints();
        let lost = "this run's lock was lost with its connection";
        if is_claim {
            let again = checkpoints.claim(&thread).map_err(|error| error.context(lost))?;
            return session.keep(id, Keep::WithHeartbeat, again);
        }
        let again = checkpoints.lock(&thread, Duration::ZERO);
        session.keep(id, Keep::WithHeartbeat, again.map_err(|error| error.context(lost))?)
    }

    fn pass(_: &mut Self::Received) -> Self {
        Self(None)
    }
}
