//! Deciding when to commit what a stream has brought, and when to take a snapshot instead.

use std::time::{Duration, Instant};

use anabranch::lake::{Applied, Follower, Following};
use anabranch::{Connection, Error, ErrorKind, Result};
use anabranch_backends::{PostgresRefusal, PostgresSource, PostgresUnavailable};
use anabranch_store::encode;

use super::apply::apply;
use super::layout::{Layout, Table};
use super::session::Session;
use super::snapshot::Snapshot;
use super::stream::Detail;
use super::survey::survey;
use super::tables::Refresh;
use super::{connect, flushed_position, publication};

/// Transactions that come within this time of a commit share the next, unless somebody waits.
const BATCH_TIME: Duration = Duration::from_millis(200);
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
        }
        session.report_if_due().map(|()| true)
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
