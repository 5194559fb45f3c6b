//! What a job that follows PostgreSQL keeps in the database: its position, and how its tables map.
//!
//! The position is in the branch's record, so it moves in one swap with the rows that it stands for.
//! Where the source's log has moved on without changing a row here, a note says how far.

use anabranch_store::{Error, Result, SourcePosition, Store, random_u64};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::connection::Connection;
use super::database::Database;
use crate::rights::{FollowedTable, Identity, PolicyChange, SyncJob};

/// The database as one job sees it. Only through this can the job's tables be written.
#[derive(Clone)]
pub struct Following {
    pub(super) db: Database,
    job: SyncJob,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Reached {
    /// The note counts only while the branch's record has this position.
    from: SourcePosition,
    to: SourcePosition,
    /// Makes the note differ from the last, so that storing it always reaches the disk.
    nonce: u64,
}

/// Each with its id. They are the one in use, and one that a commit may be about to put in use.
type Layouts = Vec<(u64, Vec<u8>)>;

impl Database {
    pub(super) fn as_sync_job(&self, job: &SyncJob) -> Self {
        let (actor, sync) = (format!("sync:{}", job.name), Some(job.name.clone()));
        self.with(self.options().clone(), Identity { actor, sync, ..Identity::default() }, None)
    }
}

impl Following {
    pub fn new(db: &Database, job: &SyncJob) -> Self {
        Self { db: db.as_sync_job(job), job: job.clone() }
    }

    pub fn job(&self) -> &SyncJob {
        &self.job
    }

    pub fn branch(&self) -> Branch {
        Branch::new(&self.db, &self.job.branch)
    }

    pub(super) fn store(&self) -> Result<Store> {
        Ok(self.db.engine()?.store.clone())
    }

    fn note_name(&self, kind: &str) -> String {
        format!("sync-{kind}/{:016x}", self.job.id)
    }

    fn committed_position(&self) -> Result<Option<SourcePosition>> {
        Ok(self.branch().view()?.record.source_position(self.job.id).cloned())
    }

    /// `None` before the first copy, and after a reset of the branch.
    pub fn position(&self) -> Result<Option<SourcePosition>> {
        let Some(committed) = self.committed_position()? else { return Ok(None) };
        let reached = self.store()?.note::<Reached>(&self.note_name("reached"))?;
        Ok(Some(reached.filter(|it| it.from == committed).map_or(committed, |it| it.to)))
    }

    /// Fails if a reset, or another process, has moved the position from `expected`.
    pub fn require_position(&self, expected: Option<&SourcePosition>) -> Result<()> {
        match self.position()?.as_ref() == expected {
            true => Ok(()),
            false => {
                Err(Error::busy("the branch was reset or synced meanwhile; run the job again"))
            }
        }
    }

    /// Moves the position over a stretch of the log that changes no row here.
    pub fn advance(&self, [from, to]: [&SourcePosition; 2], durable: bool) -> Result<()> {
        let (store, name) = (self.store()?, self.note_name("reached"));
        let (committed, old) = (self.committed_position()?, store.note::<Reached>(&name)?);
        self.require_position(Some(from))?;
        let new = committed.map(|from| Reached { from, to: to.clone(), nonce: random_u64() });
        match store.swap_note(&name, old.as_ref(), new.as_ref(), durable)? {
            true => Ok(()),
            false => Err(Error::busy("the job is running elsewhere too; run it again")),
        }
    }

    /// Commits the connection's transaction, which holds the write lock, together with `position`.
    pub fn commit(&self, connection: &mut Connection, position: &SourcePosition) -> Result<()> {
        let (head, before) = (self.branch().view()?.record.head, self.position()?);
        let event = self.db.caller()?.event("sync").about(self.job.describe());
        connection.session()?.commit_with(|mut update| {
            if update.head() == head {
                match &before {
                    Some(before) => return self.advance([before, position], true),
                    None => update.record(event),
                }
            }
            update.set_source_position(position.clone());
            update.publish()
        })
    }

    /// That of the position, or else the last that was stored.
    pub fn layout(&self) -> Result<Option<Vec<u8>>> {
        let id = self.position()?.map(|it| it.layout);
        let all = self.store()?.note::<Layouts>(&self.note_name("layouts"))?.unwrap_or_default();
        Ok(all.into_iter().rfind(|it| id.is_none_or(|id| id == it.0)).map(|it| it.1))
    }

    /// Stores a layout, and gives the id by which a position puts it in use.
    pub fn add_layout(&self, layout: Vec<u8>) -> Result<u64> {
        let (store, name) = (self.store()?, self.note_name("layouts"));
        let (old, in_use) = (store.note::<Layouts>(&name)?, self.position()?.map(|it| it.layout));
        let mut all = old.clone().unwrap_or_default();
        all.retain(|it| Some(it.0) == in_use);
        if let Some((id, _)) = all.first().filter(|it| it.1 == layout) {
            return Ok(*id);
        }
        let id = random_u64();
        all.push((id, layout));
        match store.swap_note(&name, old.as_ref(), Some(&all), true)? {
            true => Ok(id),
            false => Err(Error::busy("the job is running elsewhere too; run it again")),
        }
    }

    /// The tables that are read-only for others.
    pub fn tables(&self) -> Result<Vec<FollowedTable>> {
        let policy = self.db.caller()?.policies.policy()?;
        Ok(policy.followed.get(&self.job.name).cloned().unwrap_or_default())
    }

    pub fn set_tables(&self, tables: Vec<FollowedTable>) -> Result<()> {
        match self.tables()? == tables {
            true => Ok(()),
            false => self.db.change_policy(PolicyChange::Follow(self.job.name.clone(), tables)),
        }
    }

    /// Fails if the table has rows that the job would replace.
    pub fn require_no_rows(&self, table: &str) -> Result<()> {
        self.branch().require_no_rows(table)
    }

    /// After the job has been dropped.
    pub(super) fn forget(&self) -> Result<()> {
        let (store, [reached, layouts]) =
            (self.store()?, ["reached", "layouts"].map(|it| self.note_name(it)));
        store.swap_note(&reached, store.note::<Reached>(&reached)?.as_ref(), None, false)?;
        store.swap_note(&layouts, store.note::<Layouts>(&layouts)?.as_ref(), None, false).map(drop)
    }
}
