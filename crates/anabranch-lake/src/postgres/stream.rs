//! Reading a slot, and gathering whole transactions.
//!
//! A source that was restored can have the slot, and another history. So the position names the last
//! transaction that was applied, and a stream starts before that one if the slot still has it.

use std::time::{Duration, Instant};

use anabranch::{Error, Result, SyncJob};
use anabranch_backends::{ReplicationEvent, ReplicationStream};
use anabranch_store::{SourcePosition, decode, encode};
use serde::{Deserialize, Serialize};

use super::connecting::{connect_for_replication, require_logical_replication, url};
use super::layout::Layout;
use super::pgoutput::Message;
use super::spool::Spool;
use super::{first_row, needs_rebuild, parse_lsn, slot};

/// That of the message with which a transaction says that it is a merge.
const MERGE_PREFIX: &str = "anabranch.merge";
const MESSAGES_PER_READ: usize = 4096;

/// Where a transaction's commit starts, and when it was.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    lsn: u64,
    time: i64,
}

/// What a position keeps besides its place in the log.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Detail {
    last: Option<Stamp>,
}

/// A transaction that is a merge. It follows the batch, and nothing is read until it is taken.
pub(super) struct Merge {
    pub id: String,
    pub messages: Spool,
    end_lsn: u64,
    stamp: Stamp,
}

#[derive(Default)]
struct Transaction {
    stamp: Option<Stamp>,
    messages: Spool,
    has_changes: bool,
    merge: Option<String>,
}

pub(super) struct Stream {
    wire: ReplicationStream,
    pub gathered: Gathered,
}

pub(super) struct Gathered {
    /// The messages of whole transactions that have not been applied.
    pub batch: Spool,
    pub merge: Option<Merge>,
    /// Each transaction whose commit starts before this is in the batch, or has been applied.
    pub received: u64,
    /// The same, as a time.
    pub complete_at: Option<Instant>,
    /// Whether a table has been described, as it is after a change of its definition.
    pub has_relations: bool,
    pub wants_reply: bool,
    open: Transaction,
    detail: Detail,
    /// The position at which it was opened, and the applied transaction that it has yet to meet.
    start: u64,
    awaited: Option<Stamp>,
    is_quiet: bool,
    /// One moment by our clock, and by the server's.
    clocks: (Instant, i64),
}

fn restored() -> Error {
    needs_rebuild("PostgreSQL has been restored or replaced, and lacks changes that were synced")
}

impl Stream {
    pub fn open(job: &SyncJob, position: &SourcePosition, layout: &Layout) -> Result<Self> {
        let (mut source, name) = (connect_for_replication(&url(job)?)?, slot::name(job));
        require_logical_replication(&mut source)?;
        let [found, _timeline, end] =
            first_row(&mut source, "IDENTIFY_SYSTEM")?.unwrap_or_default();
        if found != layout.system || parse_lsn(&end)? < position.lsn {
            return Err(restored());
        }
        let confirmed = match slot::find(&mut source, job)? {
            Some(slot) if slot.is_lost => Err("has been invalidated, as by max_slot_wal_keep_size"),
            Some(slot) if slot.confirmed > position.lsn => Err(
                "is ahead of this database, as after a restore, an unfinished rebuild or a run in a copy",
            ),
            Some(slot) => Ok(slot.confirmed),
            None => Err("is gone; it was dropped, or PostgreSQL was restored or has failed over"),
        };
        let confirmed =
            confirmed.map_err(|how| needs_rebuild(format_args!("the slot {name} {how}")))?;
        let now = "SELECT (extract(epoch FROM clock_timestamp() - '2000-01-01Z') * 1e6)::int8";
        let [now] = first_row(&mut source, now)?.unwrap_or_default();
        let clocks = (Instant::now(), now.parse().unwrap_or_default());
        let detail: Detail = decode(&position.detail)?;
        let awaited = detail.last.filter(|it| it.lsn >= confirmed);
        let from = awaited.map_or(confirmed, |it| it.lsn);
        let command = format!(
            "START_REPLICATION SLOT {name} LOGICAL {:X}/{:X} \
             (proto_version '1', publication_names '{}', messages 'true')",
            from >> 32,
            from as u32,
            layout.publication
        );
        let gathered = Gathered {
            batch: Spool::default(),
            merge: None,
            received: 0,
            complete_at: None,
            has_relations: false,
            wants_reply: false,
            open: Transaction::default(),
            detail,
            start: position.lsn,
            awaited,
            is_quiet: true,
            clocks,
        };
        Ok(Self { wire: ReplicationStream::start(source, &command)?, gathered })
    }

    /// Reads what arrives within `wait`, and no transaction from `until` on. True if that was all.
    pub fn read(&mut self, until: u64, wait: Duration) -> Result<bool> {
        let mut wait = Some(wait);
        for _ in 0..MESSAGES_PER_READ {
            if self.gathered.merge.is_some() || self.gathered.received >= until {
                break;
            }
            match self.wire.receive()? {
                Some(event) => {
                    self.gathered.take_in(event)?;
                    wait = wait.map(|_| Duration::ZERO);
                }
                None => match wait.take() {
                    Some(wait) => self.wire.wait(wait)?,
                    None => return Ok(true),
                },
            }
        }
        Ok(false)
    }

    pub fn close(self) -> Gathered {
        self.gathered
    }

    /// Lets the slot go on to `durable`, and asks where the log is.
    pub fn report(&mut self, durable: u64) -> Result<()> {
        let Gathered { received, start, wants_reply, .. } = &mut self.gathered;
        // Until then it may still turn out to be another history.
        let durable = if received >= start { durable } else { 0 };
        self.wire.report(*received, durable, !std::mem::take(wants_reply))
    }
}

impl Gathered {
    /// The position once the batch has been applied.
    pub fn position(&self, before: &SourcePosition) -> SourcePosition {
        let lsn = self.received.max(before.lsn);
        SourcePosition { lsn, detail: encode(&self.detail), ..before.clone() }
    }

    /// Call it once the batch has been applied.
    pub fn take_merge(&mut self) -> Option<Merge> {
        let merge = self.merge.take()?;
        (self.received, self.detail.last) = (merge.end_lsn, Some(merge.stamp));
        Some(merge)
    }

    fn reach(&mut self, lsn: u64) -> Result<()> {
        self.received = self.received.max(lsn);
        if self.awaited.is_some_and(|it| it.lsn < lsn) { Err(restored()) } else { Ok(()) }
    }

    fn take_in(&mut self, event: ReplicationEvent<'_>) -> Result<()> {
        let bytes = match event {
            ReplicationEvent::Data(bytes) => bytes,
            ReplicationEvent::Keepalive { lsn, wants_reply } => {
                if std::mem::replace(&mut self.is_quiet, true) && self.open.stamp.is_none() {
                    self.complete_at = Some(Instant::now());
                }
                self.wants_reply |= wants_reply;
                return self.reach(lsn);
            }
        };
        let is_applied = self.open.stamp.is_some_and(|it| it.lsn < self.start);
        if Message::is_change(bytes) {
            self.open.has_changes = true;
            return if is_applied { Ok(()) } else { self.open.messages.push(bytes) };
        }
        match Message::parse(bytes)? {
            Message::Begin { lsn, time } => {
                self.open.stamp = Some(Stamp { lsn, time });
                self.reach(lsn)?;
            }
            Message::Relation { .. } => {
                self.has_relations = true;
                self.open.messages.push(bytes)?;
            }
            Message::Note { prefix: MERGE_PREFIX, content } => {
                self.open.merge = Some(String::from_utf8_lossy(content).into_owned());
                self.open.has_changes = true;
            }
            Message::Commit { end_lsn } => self.end_transaction(end_lsn, is_applied)?,
            _ => {}
        }
        Ok(())
    }

    fn end_transaction(&mut self, end_lsn: u64, is_applied: bool) -> Result<()> {
        let (stamp, merge) = (self.open.stamp.take(), self.open.merge.take());
        let stamp = stamp.filter(|_| std::mem::take(&mut self.open.has_changes));
        match (stamp, merge) {
            (None, _) => {}
            (Some(_), _) if is_applied && self.awaited.take() == stamp => {}
            (Some(_), _) if is_applied => return Err(restored()),
            (Some(stamp), Some(id)) => {
                let messages = std::mem::take(&mut self.open.messages);
                self.merge = Some(Merge { id, messages, end_lsn, stamp });
                return Ok(());
            }
            (Some(Stamp { time, .. }), None) => {
                let (at, since) = (self.clocks.0, time.saturating_sub(self.clocks.1));
                let span = Duration::from_micros(since.unsigned_abs());
                let at = if since < 0 { at.checked_sub(span) } else { at.checked_add(span) };
                self.complete_at = at.map(|it| it.min(Instant::now()));
                (self.detail.last, self.is_quiet) = (stamp, false);
            }
        }
        self.batch.append(&mut self.open.messages)?;
        self.reach(end_lsn)
    }
}
