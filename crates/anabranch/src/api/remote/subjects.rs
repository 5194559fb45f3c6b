//! How a client names what an operation is called on, and how the server finds it.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{BranchView, Commit, CommitId, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ClientSession, Located};
use crate::api::engine::MAIN;
use crate::api::thread::Position;
use crate::api::{
    Branch, Checkpoints, Database, Diff, Feed, Items, PrivateFork, Reader, Snapshot, Thread,
};
use crate::protocol::{Handle, Keep};
use crate::sql::Recorder;

/// Only the session holds a thread's new commit, until a checkpoint names it.
const UNNAMED_COMMIT_LIFE: Duration = Duration::from_secs(600);

pub(in crate::api) trait Subject: Sized + 'static {
    type Name: Serialize + DeserializeOwned + 'static;

    /// Its database, and the branch whose rights apply to it.
    fn place(&self) -> (&Database, &str);

    fn home(&self) -> Branch {
        let (db, name) = self.place();
        Branch::new(db, name)
    }

    /// The state of that branch, if it keeps to one.
    fn fixed_view(&self) -> Option<&BranchView> {
        None
    }

    fn remote_name(&self) -> Result<Self::Name>;

    fn find(name: Self::Name, session: &ClientSession) -> Result<Arc<Self>>;
}

impl Subject for Database {
    type Name = ();

    fn place(&self) -> (&Database, &str) {
        (self, MAIN)
    }

    fn remote_name(&self) -> Result<()> {
        Ok(())
    }

    fn find((): (), session: &ClientSession) -> Result<Arc<Self>> {
        Ok(Arc::new(session.db.clone()))
    }
}

/// A branch, and which of the client's handles on it is calling.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct BranchName(String, u64);

impl BranchName {
    pub fn of(branch: &Branch) -> Self {
        Self(branch.named(), branch.watcher.id())
    }

    pub fn find(&self, session: &ClientSession) -> Branch {
        let mut branch = session.branch(&self.0);
        branch.watcher = session.db.watcher(Some(self.1));
        branch
    }
}

impl Subject for Branch {
    type Name = BranchName;

    fn place(&self) -> (&Database, &str) {
        (&self.db, self.name())
    }

    fn remote_name(&self) -> Result<BranchName> {
        Ok(BranchName::of(self))
    }

    fn find(name: BranchName, session: &ClientSession) -> Result<Arc<Self>> {
        Ok(Arc::new(name.find(session)))
    }
}

impl Subject for Checkpoints {
    type Name = String;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<String> {
        Ok(self.branch.named())
    }

    fn find(name: String, session: &ClientSession) -> Result<Arc<Self>> {
        Ok(Arc::new(session.branch(&name).checkpoints()))
    }
}

impl Subject for Items {
    type Name = String;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<String> {
        Ok(self.branch.named())
    }

    fn find(name: String, session: &ClientSession) -> Result<Arc<Self>> {
        Ok(Arc::new(session.branch(&name).items()))
    }
}

impl Subject for Diff {
    type Name = Handle;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<Handle> {
        self.state.there().cloned()
    }

    fn find(name: Handle, session: &ClientSession) -> Result<Arc<Self>> {
        session.resources.get(name.id)
    }
}

impl Subject for Feed {
    type Name = Handle;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<Handle> {
        self.reader.there().cloned()
    }

    fn find(name: Handle, session: &ClientSession) -> Result<Arc<Self>> {
        session.resources.get(name.id)
    }
}

impl Subject for PrivateFork {
    type Name = Handle;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<Handle> {
        self.state.there().cloned()
    }

    fn find(name: Handle, session: &ClientSession) -> Result<Arc<Self>> {
        session.resources.get(name.id)
    }
}

/// A thread, and what the client's handle on it has last seen.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct ThreadName {
    branch: BranchName,
    id: String,
    position: Option<Position>,
}

impl Subject for Thread {
    type Name = ThreadName;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<ThreadName> {
        Ok(ThreadName {
            branch: BranchName::of(&self.branch),
            id: self.id().to_owned(),
            position: self.position(),
        })
    }

    fn find(name: ThreadName, session: &ClientSession) -> Result<Arc<Self>> {
        Ok(Arc::new(name.branch.find(session).thread(&name.id)?.at_position(name.position)))
    }
}

/// The server opens it at its first use.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct ReaderName {
    handle: Handle,
    branch: String,
}

impl Subject for Reader {
    type Name = ReaderName;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn fixed_view(&self) -> Option<&BranchView> {
        self.view.here().ok()
    }

    fn remote_name(&self) -> Result<ReaderName> {
        Ok(ReaderName { handle: self.view.there()?.clone(), branch: self.branch.named() })
    }

    fn find(name: ReaderName, session: &ClientSession) -> Result<Arc<Self>> {
        session.resources.get(name.handle.id).or_else(|_| {
            let reader = Arc::new(session.branch(&name.branch).checkpoints().reader()?);
            session.keep(name.handle.id, Keep::WhileConnected, reader.clone()).map(|()| reader)
        })
    }
}

#[derive(Clone)]
pub(in crate::api) struct RemoteSnapshot {
    pub commit: Arc<Commit>,
    handle: Handle,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::api) struct SnapshotName {
    handle: Handle,
    branch: String,
    /// What opens it again after the session is lost. `None` if it has data that no commit has.
    commit: Option<CommitId>,
}

impl RemoteSnapshot {
    pub fn name(&self, of: &Snapshot) -> SnapshotName {
        let commit = of.is_committed.then_some(self.commit.id);
        SnapshotName { handle: self.handle.clone(), branch: of.branch.named(), commit }
    }
}

impl Snapshot {
    pub(super) fn on_server(
        branch: &Branch,
        handle: Handle,
        commit: Arc<Commit>,
        is_committed: bool,
    ) -> Self {
        if commit.branch.is_empty() {
            handle.keep_session_for(UNNAMED_COMMIT_LIFE);
        }
        let past = Located::There(RemoteSnapshot { commit, handle });
        Self { branch: branch.clone(), past, is_committed, recorder: Recorder::None }
    }
}

impl Subject for Snapshot {
    type Name = SnapshotName;

    fn place(&self) -> (&Database, &str) {
        (&self.branch.db, self.branch.name())
    }

    fn remote_name(&self) -> Result<SnapshotName> {
        Ok(self.past.there()?.name(self))
    }

    fn find(name: SnapshotName, session: &ClientSession) -> Result<Arc<Self>> {
        match (session.resources.get(name.handle.id), name.commit) {
            (Err(_), Some(commit)) => {
                session.branch(&name.branch).data_for_work(commit, &[]).map(Arc::new)
            }
            (found, _) => found,
        }
    }
}
