//! Deciding when to commit what a stream has brought, and when to take a snapshot instead.

use std::time::{Duration, Instant};

use anabranch::lake::{Applied, Follower, Following};
use anabranch::{Connection, Error, ErrorKind, Result};
use anabranch_backends::{PostgresRefusal, PostgresSource, PostgresUnavailable};
use anabranch_store::{SourcePosition, encode};

use super::apply::{self, Relations, apply};
use super::layout::{Layout, Table};
use super::snapshot::Snapshot;
use super::spool::Spool;
use super::stream::{Detail, Stream};
use super::survey::survey;
use super::tables::Refresh;
use super::{connect, flushed_position, merges, publication};

/// Transactions that come within this time of a commit share the next, unless somebody waits.
const BATCH_TIME: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// How often the slot is let go on, and the catalog is looked at.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// The longest waits for the stream, while a waiter could be helped and otherwise.
const SHORT_WAIT: Duration = Duration::from_millis(1);
const LONG_WAIT: Duration = Duration::from_millis(20);

pub(crate) struct LogFollower {
    following: Following,
    /// For questions about the catalog.
    source: Option<PostgresSource>,
    session: Option<Session>,
    next_survey: Instant,
}

/// An open stream, and where its changes go.
struct Session {
    following: Following,
    stream: Stream,
    layout: Layout,
    relations: Relations,
    connection: Connection,
    position: SourcePosition,
    /// As far as the position is known to be on the disk.
    durable_lsn: u64,
    has_committed: bool,
    committed_at: Instant,
    secured_at: Instant,
    reported_at: Instant,
}

/// What may go away by itself is `Busy`, after which whoever follows tries again.
fn transient(error: Error) -> Error {
    let is_locked = error
        .detail::<PostgresRefusal>()
        .is_some_and(|it| matches!(&*it.code, "55P03" | "55006" | "40P01"));
    if is_locked || is_cut_off(&error) { Error::busy(error.message()) } else { error }
}

fn is_cut_off(error: &Error) -> bool {
    error.detail::<PostgresUnavailable>().is_some()
}

impl Session {
    fn open(following: &Following, layout: Layout, position: SourcePosition) -> Result<Self> {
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

    fn is_behind(&self) -> bool {
        self.stream.gathered.received > self.position.lsn
    }

    /// Stores all that has been gathered, and gives the number of rows.
    fn store(&mut self) -> Result<u64> {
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
    fn secure(&mut self) -> Result<()> {
        match self.durable_lsn < self.position.lsn {
            true => self.following.advance([&self.position; 2], true)?,
            false => self.following.require_position(Some(&self.position))?,
        }
        (self.durable_lsn, self.secured_at) = (self.position.lsn, Instant::now());
        self.report()
    }

    fn report(&mut self) -> Result<()> {
        self.reported_at = Instant::now();
        self.stream.report(self.durable_lsn)
    }

    /// Gathers the transactions before `lsn`. Only a merge, and what precedes it, is stored at once.
    fn gather_until(&mut self, lsn: u64) -> Result<u64> {
        let mut rows = 0;
        while self.stream.gathered.received < lsn {
            self.stream.read(lsn, LONG_WAIT)?;
            if self.stream.gathered.merge.is_some() {
                rows += self.store()?;
            }
            if self.reported_at.elapsed() > REPORT_EVERY {
                self.report()?;
            }
        }
        self.secure().map(|()| rows)
    }
}

impl LogFollower {
    pub fn new(following: Following) -> Self {
        Self { following, source: None, session: None, next_survey: Instant::now() }
    }

    fn source(&mut self) -> Result<&mut PostgresSource> {
        let kept = self.source.take().filter(PostgresSource::is_quiet);
        Ok(self.source.insert(kept.map_or_else(|| connect(self.following.job()), Ok)?))
    }

    /// Whether the source's tables are as the layout has them.
    fn is_current(&mut self, layout: &Layout) -> Result<bool> {
        let (started, job) = (Instant::now(), self.following.job().clone());
        let now = survey(self.source()?, &job, &layout.publication, &mut Vec::new())?;
        self.next_survey = started + UPKEEP_EVERY.max(started.elapsed() * 20);
        let refusal = publication::withdraw_unfit(self.source()?, &job, &now)?;
        Ok(layout.describes(&now) && refusal.is_none())
    }

    /// Opens the stream. If it takes a snapshot instead, it gives what that has brought.
    fn start(&mut self, may_rebuild: bool) -> Result<Option<Applied>> {
        let (following, started) = (self.following.clone(), Instant::now());
        let (job, old, before) = (following.job(), Layout::of(&following)?, following.position()?);
        let is_logged = |it: &(Layout, _)| it.0.has_slot && job.has_slot() && !may_rebuild;
        let mut log = old.clone().zip(before.clone()).filter(is_logged);
        if let Some((layout, position)) = &log {
            let is_current = self.is_current(layout);
            // A lost slot or a restore is the cause, if the tables have changed as well.
            let session = Session::open(&following, layout.clone(), position.clone())?;
            if is_current? {
                self.session = Some(session);
                return Ok(None);
            }
        }
        let publication = log.as_ref().map(|it| it.0.publication.as_str());
        let snapshot = Snapshot::take(job, publication, old.as_ref().filter(|_| !may_rebuild))?;
        let (old, before) = (old.as_ref(), before.as_ref());
        let refresh =
            Refresh { following: &following, snapshot, old, before, changes: None, may_rebuild };
        let applied = match log.take() {
            None => refresh.commit(encode(&Detail::default()))?,
            Some((layout, position)) => {
                let mut session = Session::open(&following, layout, position)?;
                let rows = session.gather_until(refresh.snapshot.lsn)?;
                let Session { stream, relations, position, .. } = session;
                let gathered = stream.close();
                let changes = |connection: &mut Connection, tables: &[Table]| {
                    apply(connection, &gathered.batch, tables, &mut relations.clone())
                };
                let refresh =
                    Refresh { before: Some(&position), changes: Some(&changes), ..refresh };
                let applied = refresh.commit(gathered.position(&position).detail)?;
                Applied { rows: rows + applied.rows, ..applied }
            }
        };
        Ok(Some(Applied { complete_at: Some(started), ..applied }))
    }

    /// One step with an open stream. It stores what it has as soon as that reaches `goal`.
    fn follow(&mut self, goal: u64, is_awaited: bool) -> Result<Applied> {
        let Some(mut session) = self.session.take() else { return Ok(Applied::default()) };
        let mut applied = Applied::default();
        match self.advance(&mut session, (goal, is_awaited), &mut applied) {
            Ok(is_current) => self.session = Some(session).filter(|_| is_current),
            // The server gives up on a reader that is busy with a large transaction.
            Err(error) if is_cut_off(&error) && session.has_committed => {}
            // A new label of an enum, for one, comes without a word.
            Err(error)
                if error.kind() == ErrorKind::Constraint
                    && !self.is_current(&session.layout)? => {}
            Err(error) => return Err(error),
        }
        Ok(applied)
    }

    /// False if the source's tables have changed, so that the stream cannot go on as it is.
    fn advance(
        &mut self,
        session: &mut Session,
        (goal, is_awaited): (u64, bool),
        applied: &mut Applied,
    ) -> Result<bool> {
        let wait = if session.is_behind() { SHORT_WAIT } else { LONG_WAIT };
        let is_drained = session.stream.read(u64::MAX, wait)?;
        let gathered = &mut session.stream.gathered;
        let is_upkeep = gathered.wants_reply || session.secured_at.elapsed() > UPKEEP_EVERY;
        let is_due = is_upkeep
            || gathered.merge.is_some()
            || gathered.received >= goal
            || (is_awaited && is_drained)
            || (!gathered.batch.is_empty() && session.committed_at.elapsed() > BATCH_TIME);
        if is_due {
            let may_have_changed =
                std::mem::take(&mut gathered.has_relations) || Instant::now() > self.next_survey;
            // A server that is shutting down waits for our reply, and takes no queries.
            let is_stopping = gathered.wants_reply && gathered.batch.is_empty();
            if may_have_changed && !is_stopping && !self.is_current(&session.layout)? {
                return Ok(false);
            }
            applied.rows += session.store()?;
        }
        if session.stream.gathered.batch.is_empty() || !session.is_behind() {
            applied.complete_at = session.stream.gathered.complete_at;
        }
        if is_upkeep {
            session.secure()?;
        } else if session.reported_at.elapsed() > REPORT_EVERY {
            session.report()?;
        }
        Ok(true)
    }

    fn run_to_now(&mut self, may_rebuild: bool) -> Result<Applied> {
        let (started, mut rows, mut goal) = (Instant::now(), 0, None);
        loop {
            if self.session.is_none()
                && let Some(applied) = self.start(may_rebuild)?
            {
                return Ok(Applied { rows: rows + applied.rows, ..applied });
            }
            let goal = *match &mut goal {
                Some(goal) => goal,
                none => none.insert(flushed_position(self.source()?)?),
            };
            rows += self.follow(goal, false)?.rows;
            if self.session.as_ref().is_some_and(|it| it.stream.gathered.received >= goal) {
                self.finish()?;
                return Ok(Applied { rows, notes: Vec::new(), complete_at: Some(started) });
            }
        }
    }
}

impl Follower for LogFollower {
    fn run(&mut self, may_rebuild: bool) -> Result<Applied> {
        self.run_to_now(may_rebuild).map_err(transient)
    }

    fn step(&mut self, is_awaited: bool) -> Result<Applied> {
        match self.session {
            None => self.start(false).map(Option::unwrap_or_default),
            Some(_) => self.follow(u64::MAX, is_awaited),
        }
        .map_err(transient)
    }

    fn finish(&mut self) -> Result<()> {
        match self.session.take().map(|mut session| session.secure()) {
            // The next stream tells the slot.
            Some(Err(error)) if !is_cut_off(&error) => Err(error),
            _ => Ok(()),
        }
    }
}
