//! Rows without a key form a multiset: one that leaves and an equal one that arrives cancel out.
//! Their digests are counted in a temporary database, which spills to disk.

use anabranch_store::Result;
use rusqlite::{Connection, OptionalExtension};

use crate::sql::Value;

pub(crate) type Digest = [u8; 16];

pub(crate) fn digest<'a>(values: impl Iterator<Item = &'a Value>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for value in values {
        let (tag, word, bytes): (u8, u64, &[u8]) = match value {
            Value::Null => (0, 0, &[]),
            Value::Integer(number) => (1, *number as u64, &[]),
            Value::Real(number) => (2, number.to_bits(), &[]),
            Value::Text(text) => (3, text.len() as u64, text.as_bytes()),
            Value::Blob(bytes) => (4, bytes.len() as u64, bytes),
        };
        hasher.update(&[tag]).update(&word.to_le_bytes()).update(bytes);
    }
    *hasher.finalize().as_bytes().first_chunk().expect("BLAKE3 gives 32 bytes")
}

pub(super) struct Bag {
    db: Connection,
    /// The side and rowid last taken out.
    position: (i64, i64),
}

impl Bag {
    pub fn new() -> Result<Self> {
        let db = Connection::open("")?;
        db.execute_batch(
            "PRAGMA journal_mode = OFF; BEGIN;
             CREATE TABLE bag (side, id, digest, PRIMARY KEY (side, id)) WITHOUT ROWID;
             CREATE INDEX by_digest ON bag (digest, side)",
        )?;
        Ok(Self { db, position: (-1, 0) })
    }

    pub fn add(&self, side: usize, rowid: i64, digest: Digest) -> Result<()> {
        let cancel = "DELETE FROM bag WHERE side = ?1 AND id = (SELECT id FROM bag WHERE digest = ?2 AND side = ?1 LIMIT 1)";
        if self.db.prepare_cached(cancel)?.execute((1 - side as i64, digest))? == 0 {
            self.db.prepare_cached("INSERT INTO bag VALUES (?, ?, ?)")?.execute((
                side as i64,
                rowid,
                digest,
            ))?;
        }
        Ok(())
    }

    /// The next row that nothing cancelled: first those that left, then those that arrived.
    pub fn take(&mut self) -> Result<Option<(usize, i64)>> {
        let next = "SELECT side, id FROM bag WHERE (side, id) > (?, ?) ORDER BY side, id LIMIT 1";
        let found = self
            .db
            .prepare_cached(next)?
            .query_row(self.position, |row| row.try_into())
            .optional()?;
        self.position = found.unwrap_or(self.position);
        Ok(found.map(|(side, rowid)| (side as usize, rowid)))
    }
}
