//! The tables of the agent volume, and a transaction on them.

use std::cell::RefCell;

use anabranch_store::{CommitId, Error, Event, Result, Snapshot, Store, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::parts::PartCache;
use crate::rights::PolicyCache;

const MAX_THREAD_NAME_BYTES: usize = 4096;

/// Part of the storage format. A thread's row outlives the thread, as its tombstone.
/// `part_hashes` also holds the index of `statuses`.
pub(crate) const SCHEMA: &str = "
CREATE TABLE threads (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
    deleted_at INTEGER, refused_until INTEGER,
    writer INTEGER NOT NULL DEFAULT 0, tick INTEGER NOT NULL DEFAULT 0);
CREATE TABLE ticks (writer INTEGER PRIMARY KEY, tick INTEGER NOT NULL);
CREATE TABLE checkpoints (thread INTEGER, ns TEXT, id TEXT, parent TEXT, time INTEGER NOT NULL,
    step INTEGER, run TEXT, data_commit INTEGER, has_next INTEGER NOT NULL, data_ref TEXT, body BLOB NOT NULL,
    PRIMARY KEY (thread, ns, id)) WITHOUT ROWID;
CREATE INDEX checkpoints_by_run ON checkpoints (run) WHERE run NOT NULL;
CREATE INDEX checkpoints_by_commit ON checkpoints (data_commit) WHERE data_commit NOT NULL;
CREATE TABLE writes (thread INTEGER, ns TEXT, checkpoint TEXT, task TEXT, idx INTEGER,
    path TEXT NOT NULL, channel TEXT NOT NULL, value BLOB NOT NULL, data_ref TEXT,
    PRIMARY KEY (thread, ns, checkpoint, task, idx)) WITHOUT ROWID;
CREATE TABLE parts (id INTEGER PRIMARY KEY, hash BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE part_hashes (thread INTEGER, hash BLOB, number INTEGER NOT NULL,
    PRIMARY KEY (thread, hash)) WITHOUT ROWID;
INSERT INTO part_hashes VALUES (0, '', 0);
CREATE TABLE transcripts (thread INTEGER, ns TEXT, id TEXT, parent TEXT, fork_seq INTEGER NOT NULL,
    PRIMARY KEY (thread, ns, id)) WITHOUT ROWID;
CREATE TABLE transcript_entries (thread INTEGER, ns TEXT, transcript TEXT, seq INTEGER,
    message_id TEXT NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (thread, ns, transcript, seq)) WITHOUT ROWID;
CREATE TABLE pins (thread INTEGER, data_commit INTEGER, PRIMARY KEY (thread, data_commit)) WITHOUT ROWID;
CREATE INDEX pins_by_commit ON pins (data_commit);
CREATE TABLE publications (thread INTEGER, seq INTEGER, body BLOB NOT NULL,
    PRIMARY KEY (thread, seq)) WITHOUT ROWID;
CREATE TABLE attempts (thread INTEGER, ns TEXT, checkpoint TEXT, seq INTEGER, task TEXT NOT NULL,
    node TEXT NOT NULL, error TEXT NOT NULL, wrote INTEGER NOT NULL, time INTEGER NOT NULL,
    PRIMARY KEY (thread, ns, checkpoint, seq)) WITHOUT ROWID;
CREATE TABLE namespaces (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE);
CREATE TABLE items (id INTEGER PRIMARY KEY, key TEXT NOT NULL, created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL, ttl INTEGER, expires_at INTEGER, writer INTEGER NOT NULL, tick INTEGER NOT NULL,
    first_writer INTEGER NOT NULL, first_tick INTEGER NOT NULL, kind TEXT NOT NULL, value BLOB NOT NULL);
CREATE UNIQUE INDEX items_by_key ON items (id >> 32, key);
CREATE INDEX items_by_expiry ON items (expires_at) WHERE expires_at NOT NULL;
CREATE TABLE item_vectors (item INTEGER NOT NULL, vector BLOB NOT NULL);
CREATE INDEX item_vectors_by_item ON item_vectors (item);
CREATE TABLE item_ticks (writer INTEGER PRIMARY KEY, tick INTEGER NOT NULL, last_deletion INTEGER NOT NULL);
";

/// The tables whose key starts with the thread, each with its other columns.
pub(super) const THREAD_TABLES: [(&str, &str); 8] = [
    ("checkpoints", "ns, id, parent, time, step, run, data_commit, has_next, data_ref, body"),
    ("writes", "ns, checkpoint, task, idx, path, channel, value, data_ref"),
    ("pins", "data_commit"),
    ("publications", "seq, body"),
    ("attempts", "ns, checkpoint, seq, task, node, error, wrote, time"),
    ("part_hashes", "hash, number"),
    ("transcripts", "ns, id, parent, fork_seq"),
    ("transcript_entries", "ns, transcript, seq, message_id, value"),
];

/// A thread's number within one volume.
pub(super) type ThreadId = i64;

pub(crate) struct Tables<'a> {
    pub(super) db: &'a Connection,
    pub(super) cache: &'a PartCache,
    pub(super) history: &'a Store,
    pub(super) policies: &'a PolicyCache,
    pub now: Timestamp,
    /// The head of the branch's data, which is held while this lives.
    pub data_head: CommitId,
    /// Who signs the changes.
    pub(super) writer: u64,
    /// Commits that checkpoints have begun or ceased to name.
    pub(super) pins_touched: RefCell<Vec<CommitId>>,
    /// Keeps newly pinned commits until the pins are stored.
    pub(super) held: RefCell<Vec<Snapshot>>,
    pub(super) events: RefCell<Vec<Event>>,
}

pub(crate) fn validate_thread_name(name: &str) -> Result<()> {
    if name.len() > MAX_THREAD_NAME_BYTES {
        return Err(Error::limit(format!(
            "a thread id can be at most {MAX_THREAD_NAME_BYTES} bytes long"
        )));
    }
    Ok(())
}

pub(super) fn commit_from_column(bits: Option<i64>) -> Option<CommitId> {
    CommitId::from_bits(bits? as u64)
}

impl Tables<'_> {
    /// Adds an audit event to those of a queued write.
    pub fn record(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.db.prepare_cached(sql)?.query_row(params, |row| Ok(read(row))).optional()?.transpose()
    }

    pub(super) fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.db.prepare_cached(sql)?.exists(params)?)
    }

    pub(super) fn find_thread(&self, name: &str) -> Result<Option<ThreadId>> {
        self.row("SELECT id FROM threads WHERE name = ?", [name], |row| Ok(row.get(0)?))
    }

    pub(super) fn ensure_thread(&self, name: &str) -> Result<ThreadId> {
        if let Some(thread) = self.find_thread(name)? {
            return Ok(thread);
        }
        validate_thread_name(name)?;
        self.execute("INSERT INTO threads (name) VALUES (?)", [name])?;
        Ok(self.db.last_insert_rowid())
    }

    fn commits_named_by(&self, thread: ThreadId) -> Result<Vec<CommitId>> {
        let named = "SELECT DISTINCT data_commit FROM checkpoints WHERE thread = ?";
        let commits = self.rows(named, [thread], |row| Ok(commit_from_column(row.get(0)?)))?;
        Ok(commits.into_iter().flatten().collect())
    }

    /// Those that go with the thread's checkpoints.
    pub fn data_commits(&self, thread: &str) -> Result<Vec<CommitId>> {
        self.find_thread(thread)?.map_or(Ok(Vec::new()), |thread| self.commits_named_by(thread))
    }

    pub(super) fn touch_pins(&self, thread: ThreadId) -> Result<()> {
        let commits = self.commits_named_by(thread)?;
        self.pins_touched.borrow_mut().extend(commits.into_iter().chain(self.pinned_by(thread)?));
        Ok(())
    }

    pub(super) fn names_commit(&self, commit: CommitId) -> Result<bool> {
        let select = "SELECT 1 FROM checkpoints WHERE data_commit = ?1 UNION ALL SELECT 1 FROM pins WHERE data_commit = ?1";
        self.exists(select, [commit.bits() as i64])
    }
}

pub(super) fn decode_column<T: serde::de::DeserializeOwned>(
    row: &Row<'_>,
    index: usize,
) -> Result<T> {
    let bytes = row.get_ref(index)?.as_blob().map_err(Error::corrupt)?;
    anabranch_store::decode(bytes)
}
