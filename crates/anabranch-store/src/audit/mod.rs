//! The audit trail.
//!
//! An event of a write is stored in the same swap as the write, in that record's own hash chain
//! (`trail`). Other events gather in memory, and go into a chain of their process (`journal`). So no
//! writer waits for a shared head. *Sealing* later moves them all into one chain, the `log`.

mod journal;
mod log;
mod reading;
mod sealing;
mod trail;

pub(crate) use journal::Journal;
#[cfg(test)]
pub(crate) use log::StoredSegment;
pub use log::{Anchor, AuditEntry};
pub(crate) use log::{LOG_RECORD, Log};
use serde::{Deserialize, Serialize};
pub(crate) use trail::Trail;

use crate::{CommitId, Result, Timestamp, encode, encoding};

/// The actor of what the database does by itself.
pub const SYSTEM_ACTOR: &str = "anabranch";
/// Names come from clients, and a refusal must not be a way to fill the disk.
const MAX_TEXT_BYTES: usize = 4096;

/// It holds names, and never a value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    /// Set when it is recorded.
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    pub branch: Option<String>,
    pub object: Option<String>,
    /// `None` is success.
    pub outcome: Option<String>,
    pub thread: Option<String>,
    pub commit: Option<CommitId>,
    /// How many more just like it came right after.
    pub repeats: u32,
}

fn bounded(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Event {
    pub fn new(actor: &str, action: &str) -> Self {
        Self { actor: bounded(actor), action: action.to_owned(), ..Self::default() }
    }

    #[must_use]
    pub fn on(self, branch: &str) -> Self {
        Self { branch: Some(bounded(branch)), ..self }
    }

    #[must_use]
    pub fn about(self, object: impl AsRef<str>) -> Self {
        Self { object: Some(bounded(object.as_ref())).filter(|it| !it.is_empty()), ..self }
    }

    #[must_use]
    pub fn in_thread(self, thread: Option<&str>) -> Self {
        Self { thread: thread.map(bounded), ..self }
    }

    #[must_use]
    pub fn ending(self, outcome: &str) -> Self {
        Self { outcome: Some(outcome.to_owned()), ..self }
    }

    #[must_use]
    pub fn refused(self) -> Self {
        self.ending("refused")
    }
}

/// A place in a hash chain: the number of events so far, and a hash of them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Link {
    count: u64,
    hash: [u8; 16],
}

impl Link {
    fn after_bytes(self, event: &[u8]) -> Self {
        let digest = blake3::Hasher::new().update(&self.hash).update(event).finalize();
        let hash = *digest.as_bytes().first_chunk().expect("BLAKE3 gives 32 bytes");
        Self { count: self.count + 1, hash }
    }

    fn after(self, stored: &StoredEvent) -> Self {
        self.after_bytes(&stored.bytes)
    }
}

/// An event with the bytes that it was first stored as. The chains are over those, and another
/// release may encode the same event differently, so they are never made again.
struct StoredEvent {
    event: Event,
    bytes: Vec<u8>,
}

impl From<Event> for StoredEvent {
    fn from(event: Event) -> Self {
        Self { bytes: encode(&event), event }
    }
}

/// Reads events that follow each other without a count.
fn decode_events(mut bytes: &[u8]) -> Result<Vec<StoredEvent>> {
    let mut events = Vec::new();
    while !bytes.is_empty() {
        let (event, rest) = encoding::take(bytes)?;
        events.push(StoredEvent { event, bytes: bytes[..bytes.len() - rest.len()].to_vec() });
        bytes = rest;
    }
    Ok(events)
}
