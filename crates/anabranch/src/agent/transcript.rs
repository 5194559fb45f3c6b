//! LangGraph's transcripts: append-only lists of messages that fork instead of changing.

use std::collections::{HashMap, HashSet};

use anabranch_store::{Error, ErrorKind, Result, encode};
use serde::{Deserialize, Serialize};

use super::checkpoint::Body;
use super::parts::Ref;
use super::stored::Stored;
use super::tables::{Tables, ThreadId, decode_column};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TranscriptEntry {
    /// Counts from 1.
    pub seq: i64,
    pub message_id: String,
    pub value: Stored,
}

/// What one checkpoint adds to a transcript: the entries after `base`, up to `head`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TranscriptWrite {
    pub channel: String,
    /// False if the channel only carries its pointer forward.
    pub changed: bool,
    pub id: String,
    pub base: i64,
    pub head: i64,
    pub entries: Vec<TranscriptEntry>,
    /// The transcript that this one forks from, and the last entry that they share.
    pub fork: Option<(String, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    pub entries: Vec<TranscriptEntry>,
    /// Whether it goes on past the head that was asked for.
    pub has_later_entries: bool,
}

struct Header {
    parent: Option<String>,
    fork_seq: i64,
    last_seq: i64,
}

fn conflict(write: &TranscriptWrite, seq: i64) -> Error {
    let message = format!("transcript {} already holds another entry at {seq}", write.id);
    Error::new(ErrorKind::AlreadyExists, message)
}

fn require(holds: bool, write: &TranscriptWrite, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(format!("transcript {}: {rule}", write.id))) }
}

impl Tables<'_> {
    /// Whether the newest checkpoint has the transcript, up to `head` at least.
    pub fn is_in_newest(&self, thread: &str, namespace: &str, id: &str, head: i64) -> Result<bool> {
        let newest = self.latest(thread, namespace)?.map(|key| self.body_of(&key));
        let Some((_, body)) = newest.transpose()?.flatten() else { return Ok(true) };
        let has_it =
            |it: &Ref| matches!(it, Ref::Transcript(own, end) if own == id && *end >= head);
        Ok(body.channels.iter().any(|channel| has_it(&channel.1)))
    }

    /// `replayed` is the stored checkpoint of the same id, if this put repeats one.
    pub(super) fn put_transcripts(
        &self,
        thread: ThreadId,
        namespace: &str,
        writes: &[TranscriptWrite],
        parent: Option<&Body>,
        replayed: Option<&Body>,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        for write in writes {
            require(seen.insert(&write.id), write, "one checkpoint writes it twice")?;
            require(
                write.entries.iter().all(|e| !e.message_id.is_empty()),
                write,
                "an entry has no message id",
            )?;
            match replayed {
                Some(stored) => self.check_replay(thread, namespace, write, stored)?,
                None => self.check_append(thread, namespace, write, parent)?,
            }
        }
        // Stored only now, so that no write is judged by what the same checkpoint adds.
        writes
            .iter()
            .filter(|_| replayed.is_none())
            .try_for_each(|write| self.import_transcript(thread, namespace, write))
    }

    fn check_replay(
        &self,
        thread: ThreadId,
        namespace: &str,
        write: &TranscriptWrite,
        stored: &Body,
    ) -> Result<()> {
        let same = matches!(stored.channel(&write.channel), Some(Ref::Transcript(id, head)) if (id, *head) == (&write.id, write.head));
        require(same, write, "a repeated checkpoint points somewhere else")?;
        let select = "SELECT 1 FROM transcript_entries WHERE (thread, ns, transcript, seq, message_id) = (?, ?, ?, ?, ?)";
        for entry in &write.entries {
            if !self.exists(select, (thread, namespace, &write.id, entry.seq, &entry.message_id))? {
                return Err(conflict(write, entry.seq));
            }
        }
        Ok(())
    }

    fn check_append(
        &self,
        thread: ThreadId,
        namespace: &str,
        write: &TranscriptWrite,
        parent: Option<&Body>,
    ) -> Result<()> {
        let head_in_parent = |transcript: &str| {
            parent?.channels.iter().find_map(|(_, value, _)| match value {
                Ref::Transcript(id, head) if id == transcript => Some(*head),
                _ => None,
            })
        };
        let in_sequence = write.head >= write.base
            && write.entries.iter().map(|e| e.seq - 1).eq(write.base..write.head);
        require(in_sequence, write, "its entries must run from after the base to the head")?;
        let Some(header) = self.header(thread, namespace, &write.id)? else {
            require(
                write.changed,
                write,
                "an unchanged channel points at it, but it is not stored",
            )?;
            let fork_seq = write.fork.as_ref().map_or(0, |(_, seq)| *seq);
            require(
                write.base == fork_seq && fork_seq >= 0,
                write,
                "a new one starts at its fork point, or at 0",
            )?;
            let shared =
                write.fork.as_ref().is_none_or(|(from, seq)| head_in_parent(from) >= Some(*seq));
            return require(
                shared,
                write,
                "it forks from entries that the parent checkpoint does not hold",
            );
        };
        let same_fork = write.fork.as_ref().is_none_or(|(from, seq)| {
            (Some(from), *seq) == (header.parent.as_ref(), header.fork_seq)
        });
        require(same_fork, write, "it was created with another fork point")?;
        if !write.changed {
            let stored = write.entries.is_empty() && (0..=header.last_seq).contains(&write.head);
            return require(stored, write, "an unchanged channel can only point at stored entries");
        }
        require(
            head_in_parent(&write.id) == Some(write.base),
            write,
            "its base is not where the parent checkpoint points",
        )?;
        match write.entries.first() {
            Some(first) if first.seq <= header.last_seq => Err(conflict(write, first.seq)),
            _ => Ok(()),
        }
    }

    /// Stores the entries that are missing, with no checks.
    pub(super) fn import_transcript(
        &self,
        thread: ThreadId,
        namespace: &str,
        write: &TranscriptWrite,
    ) -> Result<()> {
        let (parent, fork_seq) =
            write.fork.as_ref().map_or((None, 0), |(id, seq)| (Some(id), *seq));
        self.execute(
            "INSERT OR IGNORE INTO transcripts VALUES (?, ?, ?, ?, ?)",
            (thread, namespace, &write.id, parent, fork_seq),
        )?;
        let last_seq =
            self.header(thread, namespace, &write.id)?.map_or(0, |header| header.last_seq);
        for TranscriptEntry { seq, message_id, value } in
            write.entries.iter().filter(|entry| entry.seq > last_seq)
        {
            let value = encode(&self.store(thread, value)?);
            self.execute(
                "INSERT INTO transcript_entries VALUES (?, ?, ?, ?, ?, ?)",
                (thread, namespace, &write.id, seq, message_id, value),
            )?;
        }
        Ok(())
    }

    fn header(&self, thread: ThreadId, namespace: &str, id: &str) -> Result<Option<Header>> {
        let select = "SELECT parent, fork_seq, ifnull((SELECT max(seq) FROM transcript_entries
                          WHERE thread = ?1 AND ns = ?2 AND transcript = ?3), fork_seq)
                      FROM transcripts WHERE (thread, ns, id) = (?1, ?2, ?3)";
        self.row(select, (thread, namespace, id), |row| {
            Ok(Header { parent: row.get(0)?, fork_seq: row.get(1)?, last_seq: row.get(2)? })
        })
    }

    /// A transcript and those that it forks from, each with the last of its entries in view.
    fn lineage(
        &self,
        thread: ThreadId,
        namespace: &str,
        id: &str,
        head: i64,
    ) -> Result<Vec<(String, i64)>> {
        let (mut lineage, mut next) = (Vec::new(), Some((id.to_owned(), head)));
        while let Some((id, head)) = next {
            let header = self.header(thread, namespace, &id)?;
            next = header.and_then(|header| Some((header.parent?, head.min(header.fork_seq))));
            lineage.push((id, head));
        }
        Ok(lineage)
    }

    pub fn transcript(
        &self,
        thread: &str,
        namespace: &str,
        id: &str,
        head: i64,
    ) -> Result<Transcript> {
        let thread = self.find_thread(thread)?.unwrap_or_default();
        let select = "SELECT seq, message_id, value FROM transcript_entries
                      WHERE thread = ? AND ns = ? AND transcript = ? AND seq <= ? ORDER BY seq";
        let mut entries = Vec::new();
        for (source, head) in self.lineage(thread, namespace, id, head)?.iter().rev() {
            entries.extend(self.rows(select, (thread, namespace, source, head), |row| {
                let value = self.load(thread, &decode_column(row, 2)?)?;
                Ok(TranscriptEntry { seq: row.get(0)?, message_id: row.get(1)?, value })
            })?);
        }
        if entries.len() as i64 != head {
            return Err(Error::invalid(format!(
                "transcript {id} has {} entries, not {head}",
                entries.len()
            )));
        }
        let header = self.header(thread, namespace, id)?;
        let has_later_entries =
            header.is_some_and(|header| header.last_seq > head.max(header.fork_seq));
        Ok(Transcript { entries, has_later_entries })
    }

    /// Deletes every entry that none of `pointers` (namespace, transcript and head) can see.
    pub(super) fn keep_transcripts(
        &self,
        thread: ThreadId,
        pointers: Vec<(String, String, i64)>,
    ) -> Result<()> {
        let mut in_view = HashMap::new();
        for (namespace, id, head) in pointers {
            for (source, head) in self.lineage(thread, &namespace, &id, head)? {
                let highest = in_view.entry((namespace.clone(), source)).or_insert(head);
                *highest = head.max(*highest);
            }
        }
        let all = "SELECT ns, id FROM transcripts WHERE thread = ?";
        for place in self.rows(all, [thread], |row| Ok(<(String, String)>::try_from(row)?))? {
            let ((namespace, id), head) = (&place, in_view.get(&place));
            let delete = "DELETE FROM transcript_entries WHERE thread = ? AND ns = ? AND transcript = ? AND seq > ?";
            self.execute(delete, (thread, namespace, id, head.unwrap_or(&0)))?;
            if head.is_none() {
                self.execute(
                    "DELETE FROM transcripts WHERE (thread, ns, id) = (?, ?, ?)",
                    (thread, namespace, id),
                )?;
            }
        }
        Ok(())
    }
}
