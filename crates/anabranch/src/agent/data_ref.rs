//! The value by which a graph's state names its data, and the pins that keep that data.

use std::collections::HashSet;
use std::fmt;

use anabranch_store::{Commit, CommitId};

use super::tables::{Tables, ThreadId, commit_from_column};
use crate::{Error, ErrorKind, Result};

const PREFIX: &str = "anabranch:1:";

/// Written `anabranch:1:HEAD+HEAD:FLAGS:BRANCH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataRef {
    /// Several after parallel tasks, until they are merged. Never empty.
    pub heads: Vec<CommitId>,
    /// Where it is published.
    pub branch: String,
    /// Whether a run's config named the branch.
    pub is_named: bool,
    /// Whether the current run has written since it began or last published.
    pub is_dirty: bool,
}

impl DataRef {
    pub fn parse(text: &str) -> Option<Self> {
        let (heads, rest) = text.strip_prefix(PREFIX)?.split_once(':')?;
        let (flags, branch) = rest.split_once(':')?;
        Some(Self {
            heads: heads.split('+').map(|head| head.parse().ok()).collect::<Option<_>>()?,
            branch: branch.to_owned(),
            is_named: flags.contains('n'),
            is_dirty: flags.contains('d'),
        })
    }
}

impl fmt::Display for DataRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heads: Vec<_> = self.heads.iter().map(CommitId::to_string).collect();
        let (named, dirty) =
            (["", "n"][usize::from(self.is_named)], ["", "d"][usize::from(self.is_dirty)]);
        write!(f, "{PREFIX}{}:{named}{dirty}:{}", heads.join("+"), self.branch)
    }
}

/// Whether it is the private work of another thread than this one.
pub(crate) fn is_foreign(commit: &Commit, thread: &str) -> bool {
    commit.branch.is_empty() && commit.info.origin.thread.as_deref() != Some(thread)
}

pub(crate) fn foreign(commit: &Commit, thread: &str) -> Error {
    let owner = commit.info.origin.thread.as_deref().unwrap_or_default();
    Error::new(
        ErrorKind::Workspace,
        format!(
            "thread {thread:?} was given the workspace key of thread {owner:?}, which would hand it \
             that thread's unpublished rows; leave the key out, or use the saver's copy_thread"
        ),
    )
}

impl Tables<'_> {
    pub fn has_pinned(&self, thread: &str, commit: CommitId) -> Result<bool> {
        let select = "SELECT 1 FROM pins WHERE thread = ? AND data_commit = ?";
        self.exists(select, (self.find_thread(thread)?, commit.bits() as i64))
    }

    /// The caller holds the commit until the transaction is published. False if it was pinned already.
    pub(super) fn pin(&self, thread: ThreadId, commit: CommitId) -> Result<bool> {
        let is_new = self
            .execute("INSERT OR IGNORE INTO pins VALUES (?, ?)", (thread, commit.bits() as i64))?
            > 0;
        self.pins_touched.borrow_mut().extend(is_new.then_some(commit));
        Ok(is_new)
    }

    /// An imported checkpoint may name the data of another database, which is then not kept.
    pub(super) fn pin_ref(
        &self,
        (thread, name): (ThreadId, &str),
        data: Option<&DataRef>,
        imported: bool,
    ) -> Result<()> {
        for &head in data.iter().flat_map(|data| &data.heads) {
            if self.has_pinned(name, head)? {
                continue;
            }
            let snapshot = match self.history.snapshot(head) {
                Err(error) if imported && error.kind() == ErrorKind::NotFound => continue,
                found => found?,
            };
            if !imported
                && is_foreign(&snapshot.commit, name)
                && !self.history.is_in_history(head, &[self.data_head])?
            {
                return Err(foreign(&snapshot.commit, name));
            }
            self.pin(thread, head)?;
            self.held.borrow_mut().push(snapshot);
        }
        Ok(())
    }

    pub(super) fn pinned_by(&self, thread: ThreadId) -> Result<Vec<CommitId>> {
        let pins = self.rows("SELECT data_commit FROM pins WHERE thread = ?", [thread], |row| {
            Ok(commit_from_column(row.get(0)?))
        })?;
        Ok(pins.into_iter().flatten().collect())
    }

    /// Lets go of the commits that none of the thread's rows names any more.
    pub(super) fn sweep_pins(&self, thread: ThreadId) -> Result<()> {
        let select = "SELECT data_ref FROM checkpoints WHERE thread = ?1 AND data_ref NOT NULL
                      UNION SELECT data_ref FROM writes WHERE thread = ?1 AND data_ref NOT NULL";
        let refs =
            self.rows(select, [thread], |row| Ok(DataRef::parse(&row.get::<_, String>(0)?)))?;
        let mut named: HashSet<_> =
            refs.into_iter().flatten().flat_map(|data| data.heads).collect();
        self.each_publication(thread, |publication| {
            named.extend(publication.commits());
            Ok(true)
        })?;
        for commit in self.pinned_by(thread)?.into_iter().filter(|commit| !named.contains(commit)) {
            self.execute(
                "DELETE FROM pins WHERE thread = ? AND data_commit = ?",
                (thread, commit.bits() as i64),
            )?;
            self.pins_touched.borrow_mut().push(commit);
        }
        Ok(())
    }
}
