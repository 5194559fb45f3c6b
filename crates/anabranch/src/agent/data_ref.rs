//! The value by which a graph's state names its data, and the pins that keep that data.

use std::collections::HashSet;
use std::fmt;

use anabranch_store::{Commit, CommitId, Error, ErrorKind, Result, Snapshot};
use serde::{Deserialize, Serialize};

use super::tables::{Tables, ThreadId, commit_from_column};

const PREFIX: &str = "anabranch:1:";

/// Written `anabranch:1:HEAD+HEAD:FLAGS:BRANCH`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        self.find_thread(thread)?.map_or(Ok(false), |thread| self.is_pinned_by(thread, commit))
    }

    /// Fails if the commit is gone, or is another thread's work that the branch does not have.
    pub fn require_own(&self, thread: &str, commit: CommitId) -> Result<()> {
        if self.has_pinned(thread, commit)? {
            return Ok(());
        }
        self.require_not_foreign(thread, &self.history.snapshot(commit)?.commit)
    }

    fn require_not_foreign(&self, thread: &str, commit: &Commit) -> Result<()> {
        let writes = || self.history.newest_writes(&[commit.id]);
        if is_foreign(commit, thread) && !self.history.holds_all(self.data_head, &writes()?)? {
            return Err(foreign(commit, thread));
        }
        Ok(())
    }

    pub fn threads_naming(&self, commit: CommitId) -> Result<Vec<String>> {
        let select =
            "SELECT name FROM threads WHERE id IN (SELECT thread FROM pins WHERE data_commit = ?1
                      UNION SELECT thread FROM checkpoints WHERE data_commit = ?1)";
        self.rows(select, [commit.bits() as i64], |row| Ok(row.get(0)?))
    }

    /// Whether going on from its newest checkpoints may take the commit.
    pub fn depends_on(&self, name: &str, commit: CommitId) -> Result<bool> {
        let Some(thread) = self.find_thread(name)? else { return Ok(false) };
        let select = "WITH newest AS (SELECT ns, max(id) AS id FROM checkpoints WHERE thread = ?1 GROUP BY ns)
            SELECT 1 FROM newest JOIN checkpoints USING (ns, id) WHERE thread = ?1 AND (instr(data_ref, ?2) OR data_commit = ?3)
            UNION ALL SELECT 1 FROM newest n JOIN writes w ON w.thread = ?1 AND w.ns = n.ns AND w.checkpoint >= n.id
            WHERE instr(data_ref, ?2)";
        let mut is_named =
            self.exists(select, (thread, commit.to_string(), commit.bits() as i64))?;
        self.each_publication(thread, |newest| {
            is_named |= newest.commit == commit;
            Ok(false)
        })?;
        Ok(is_named)
    }

    fn is_pinned_by(&self, thread: ThreadId, commit: CommitId) -> Result<bool> {
        let select = "SELECT 1 FROM pins WHERE thread = ? AND data_commit = ?";
        self.exists(select, (thread, commit.bits() as i64))
    }

    /// The caller holds the commit until the transaction is published.
    pub(super) fn pin(&self, thread: ThreadId, commit: CommitId) -> Result<()> {
        let is_new = self
            .execute("INSERT OR IGNORE INTO pins VALUES (?, ?)", (thread, commit.bits() as i64))?
            > 0;
        self.pins_touched.borrow_mut().extend(is_new.then_some(commit));
        Ok(())
    }

    /// An imported checkpoint may name the data of another database, which is then not kept.
    pub(super) fn pin_ref(
        &self,
        (thread, name): (ThreadId, &str),
        data: Option<&DataRef>,
        imported: bool,
    ) -> Result<()> {
        let Some(data) = data else { return Ok(()) };
        let mut may_need_bases = data.heads.len() > 1;
        for &head in &data.heads {
            if self.is_pinned_by(thread, head)? {
                continue;
            }
            let snapshot = match self.history.snapshot(head) {
                Err(error) if imported && error.kind() == ErrorKind::NotFound => return Ok(()),
                found => found?,
            };
            if !imported {
                self.require_not_foreign(name, &snapshot.commit)?;
            }
            may_need_bases = true;
            self.hold_and_pin(thread, snapshot)?;
        }
        for base in if may_need_bases { self.bases(data)? } else { Vec::new() } {
            match (!self.is_pinned_by(thread, base)?).then(|| self.history.snapshot(base)) {
                // The merge that needs it will say that it is gone.
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => {}
                found => found.map_or(Ok(()), |found| self.hold_and_pin(thread, found?))?,
            }
        }
        Ok(())
    }

    fn hold_and_pin(&self, thread: ThreadId, snapshot: Snapshot) -> Result<()> {
        self.pin(thread, snapshot.commit.id)?;
        self.held.borrow_mut().push(snapshot);
        Ok(())
    }

    /// What merging the heads with each other and with their branch needs. No checkpoint may name
    /// those, after a prune or where only a run's end is saved.
    fn bases(&self, data: &DataRef) -> Result<Vec<CommitId>> {
        let branch =
            self.history.branch(&data.branch).map_or(self.data_head, |view| view.record.head);
        let mut bases = Vec::new();
        for (index, &head) in data.heads.iter().enumerate() {
            if self.history.find_commit(head)?.is_none() {
                break;
            }
            let earlier = &data.heads[..index];
            for &other in [&branch].into_iter().chain(earlier.first()).chain(earlier.last()) {
                bases.extend(self.history.merge_base(&[head], &[other])?.commits);
            }
        }
        bases.sort_unstable();
        bases.dedup();
        Ok(bases)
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
        let mut named = HashSet::new();
        for data in refs.into_iter().flatten() {
            named.extend(self.bases(&data)?.into_iter().chain(data.heads));
        }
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
