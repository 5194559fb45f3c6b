//! Committing what a stream has gathered, and telling the slot how far that is on the disk.

use std::time::{Duration, Instant};

use anabranch::lake::Following;
use anabranch::{Connection, Result};
use anabranch_store::SourcePosition;

use super::apply::{self, Relations, apply};
use super::layout::Layout;
use super::merges;
use super::spool::Spool;
use super::stream::Stream;

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// An open stream, and where its changes go.
pub(super) struct Session {
    following: Following,
    pub stream: Stream,
    pub layout: Layout,
    pub relations: Relations,
    connection: Connection,
    pub position: SourcePosition,
    /// As far as the position is known to be on the disk.
    durable_lsn: u64,
    pub has_committed: bool,
    pub committed_at: Instant,
    pub secured_at: Instant,
    reported_at: Instant,
}

impl Session {
    pub fn open(following: &Following, layout: Layout, position: SourcePosition) -> Result<Self> {
        let stream = Stream::open(following.job(), &position, &layout)?;
        let (mut connection, now) = (apply::connect(&following.branch())?, Instant::now());
        connection.set_message(Some("sync from PostgreSQL"))?;
        Ok(Self {
            following: following.clone(),
            stream,
            layout,
            relations: Relations::new(),
            connection,
            position,
            durable_lsn: 0,
            has_committed: false,
            committed_at: now,
            secured_at: now,
            reported_at: now,
        })
    }

    pub fn is_behind(&self) -> bool {
        self.stream.gathered.received > self.position.lsn
    }

    /// Stores all that has been gathered, and gives the number of rows.
    pub fn store(&mut self) -> Result<u64> {
        let mut rows = 0;
        if self.is_behind() {
            let batch = std::mem::take(&mut self.stream.gathered.batch);
            rows += self.commit(&batch, None)?;
        }
        if let Some(merge) = self.stream.gathered.take_merge() {
            // What is left only describes tables.
            let mut messages = std::mem::take(&mut self.stream.gathered.batch);
            messages.append(&mut { merge.messages })?;
            rows += self.commit(&messages, Some(&merge.id))?;
        }
        Ok(rows)
    }

    fn commit(&mut self, messages: &Spool, merge: Option<&str>) -> Result<u64> {
        let Self { following, layout, connection, position: before, .. } = self;
        let position = self.stream.gathered.position(before);
        if messages.is_empty() && merge.is_none() {
            following.advance([before, &position], false)?;
            self.position = position;
            return Ok(0);
        }
        let (mut relations, mut rows) = (Relations::new(), 0);
        let mut write = |connection: &mut Connection| {
            following.require_position(Some(before))?;
            relations = self.relations.clone();
            rows = apply(connection, messages, &layout.tables, &mut relations)?;
            Ok(rows)
        };
        if !merge.map_or(Ok(false), |id| merges::land(following, id, &position, &mut write))? {
            connection.execute("BEGIN IMMEDIATE", ())?;
            write(connection)
                .and_then(|_| following.commit(connection, &position))
                .inspect_err(|_| connection.rollback())?;
        }
        (self.position, self.relations) = (position, relations);
        (self.has_committed, self.committed_at) = (true, Instant::now());
        Ok(rows)
    }

    /// Puts the position on the disk, and lets the slot go on to it.
    pub fn secure(&mut self) -> Result<()> {
        match self.durable_lsn < self.position.lsn {
            true => self.following.advance([&self.position; 2], true)?,
            false => self.following.require_position(Some(&self.position))?,
        }
        (self.durable_lsn, self.secured_at) = (self.position.lsn, Instant::now());
        self.report()
    }

    pub fn report_if_due(&mut self) -> Result<()> {
        if self.reported_at.elapsed() > REPORT_EVERY { self.report() } else { Ok(()) }
    }

    fn report(&mut self) -> Result<()> {
        self.reported_at = Instant::now();
        self.stream.report(self.durable_lsn)
    }

    /// Gathers the transactions before `lsn`. Only a merge, and what precedes it, is stored at once.
    pub fn gather_until(&mut self, lsn: u64) -> Result<u64> {
        let mut rows = 0;
        while self.stream.gathered.received < lsn {
            self.stream.read(lsn, REPORT_EVERY)?;
            if self.stream.gathered.merge.is_some() {
                rows += self.store()?;
            }
            self.report_if_due()?;
        }
        self.secure().map(|()| rows)
    }
}
