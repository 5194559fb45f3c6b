//! A client that has logged in: its messages one by one, and simple queries.

use std::collections::HashMap;
use std::time::Instant;

use anabranch::budget::Held;
use anabranch::{Value, interrupt};
use anabranch_pgsql::{Column, Error, Event, Prepared, Session, Status, parse};
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::ParameterStatus;

use super::channel::{Channel, without_nul};
use super::frame::Frame;
use super::portal::Portal;
use super::rows::{self, Detour, Formats};
use super::{Failure, Result, copy};
use crate::peer::{Ending, Phase, Stopped};

const CANCELLED: &str = "57014";

/// `None` for the unnamed statement or portal.
pub(super) type Name = Option<String>;

pub(super) struct Conversation<'a> {
    pub channel: &'a mut Channel,
    pub session: Session,
    /// `None` for an empty query.
    pub statements: HashMap<Name, (Option<Prepared>, Held)>,
    pub portals: HashMap<Name, Portal>,
    /// Whether a statement has run since the last `Sync`, and so may hold a lock.
    pub awaits_sync: bool,
    /// After an error in an extended query, everything up to `Sync` is passed over.
    is_skipping: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(channel: &'a mut Channel, session: Session) -> Self {
        let (statements, portals) = Default::default();
        Self { channel, session, statements, portals, awaits_sync: false, is_skipping: false }
    }

    pub fn run(mut self) -> Result<()> {
        self.ready()?;
        loop {
            let frame = self.channel.receive(self.waiting_phase())?;
            match frame.tag {
                b'X' => return Ok(()),
                b'S' => self.end_of_request(Ok(()))?,
                // The last three are what is left of a `COPY` that has failed.
                tag if self.is_skipping || b"dcf".contains(&tag) => {}
                b'H' => self.channel.flush()?,
                b'Q' => {
                    let outcome = self.limited(|this| this.simple_query(frame));
                    self.end_of_request(outcome)?;
                }
                b'F' => {
                    let refusal = Error::new("0A000", "a fast-path function call is not supported");
                    self.end_of_request(Err(refusal.into()))?;
                }
                _ => {
                    let outcome = self.extended(frame);
                    self.is_skipping = !self.settle(outcome)?;
                    self.channel.flush_if_full()?;
                }
            }
        }
    }

    pub fn waiting_phase(&self) -> Phase {
        let is_idle = !self.awaits_sync && self.session.status() == Status::Idle;
        if is_idle { Phase::Idle } else { Phase::InTransaction }
    }

    /// Reports a statement's error, and says whether there was none.
    fn settle(&mut self, outcome: Result<()>) -> Result<bool> {
        let Err(Failure::Statement(error)) = outcome else { return outcome.map(|()| true) };
        tracing::debug!(code = error.code, "statement failed");
        self.session.fail();
        self.pass_on_events();
        self.channel.report("ERROR", &error);
        Ok(false)
    }

    fn end_of_request(&mut self, outcome: Result<()>) -> Result<()> {
        self.settle(outcome)?;
        let committed = self.session.sync();
        self.settle(committed.map_err(Into::into))?;
        (self.awaits_sync, self.is_skipping) = (false, false);
        self.ready()
    }

    fn ready(&mut self) -> Result<()> {
        self.pass_on_events();
        self.channel.send(ReadyForQuery::new(match self.session.status() {
            Status::Idle => {
                self.portals.clear();
                TransactionStatus::Idle
            }
            Status::InTransaction => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        }));
        self.channel.flush()
    }

    fn pass_on_events(&mut self) {
        for event in self.session.take_events() {
            match event {
                Event::Notice(notice) => self.channel.report("NOTICE", &notice),
                Event::Warning(warning) => self.channel.report("WARNING", &warning),
                Event::Setting(name, value) => {
                    self.channel.send(ParameterStatus::new(name.to_owned(), without_nul(&value)));
                }
                Event::Deallocate(Some(name)) => drop(self.statements.remove(&Some(name))),
                Event::Deallocate(None) => self.statements.retain(|name, _| name.is_none()),
            }
        }
    }

    pub fn complete(&mut self, tag: String) {
        self.pass_on_events();
        self.channel.send(CommandComplete::new(tag));
    }

    /// Runs one request, which the client can cancel, under the server's statement timeout.
    pub fn limited<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let peer = self.channel.peer.clone();
        match peer.run(peer.server.limits.statement_timeout, || work(self)) {
            (Err(Failure::Statement(error)), Some(stopped)) if error.code == CANCELLED => {
                Err(match (stopped, peer.ending()) {
                    (Stopped::Cancelled, _) => error.into(),
                    (Stopped::TimedOut(limit), _) => {
                        timed_out(format!("{limit:?}, the server's --statement-timeout"))
                    }
                    (Stopped::ClientGone, None) => Failure::Closed,
                    (_, ending) => Failure::ended(&peer, ending.unwrap_or(Ending::Shutdown)),
                })
            }
            (outcome, _) => outcome,
        }
    }

    fn simple_query(&mut self, frame: Frame) -> Result<()> {
        self.statements.remove(&None);
        self.portals.remove(&None);
        let (statements, formats) = (parse(&frame.decode::<Query>()?.query)?, Formats::default());
        if statements.is_empty() {
            self.channel.send(EmptyQueryResponse::new());
        }
        for (index, statement) in statements.iter().enumerate() {
            let prepared = self.session.prepare(statement, &[])?;
            if !prepared.parameters().is_empty() {
                return Err(Error::new("42P02", "there is no parameter $1").into());
            }
            if prepared.columns().is_some() {
                rows::describe(self.channel, prepared.columns(), &formats);
            }
            let more = index + 1 < statements.len();
            let tag = self.execute(&prepared, Vec::new(), more, |channel, columns, row| {
                rows::data_row(columns, row, &formats, &mut channel.output)
            })?;
            // The last statement is not called complete until it is committed.
            if !more {
                self.session.sync()?;
            }
            self.complete(tag);
            if more {
                self.channel.flush_if_full()?;
                interrupt::check()?;
            }
        }
        Ok(())
    }

    /// Runs a statement under the session's own timeout, and returns its tag.
    pub fn execute(
        &mut self,
        prepared: &Prepared,
        values: Vec<Value>,
        more: bool,
        mut put: impl FnMut(&mut Channel, &[Column], &[Value]) -> Result<(), Error>,
    ) -> Result<String> {
        let Self { channel, session, .. } = self;
        let (timeout, was_open) = (session.statement_timeout(), session.status() != Status::Idle);
        let run = || match prepared.copy() {
            Some(copy) if copy.is_in => {
                copy::receive(channel, copy, |source| session.copy_in(prepared, source))
            }
            Some(copy) => {
                copy::send(channel, copy, |sink| session.execute(prepared, values, more, sink))
            }
            None => {
                let (columns, mut detour) = (prepared.columns().unwrap_or(&[]), Detour::default());
                let tag = session.execute(prepared, values, more, &mut |row| {
                    put(channel, columns, &row)?;
                    detour.enter(channel.flush_if_full())
                });
                detour.leave(tag)
            }
        };
        let outcome = match timeout {
            None => run(),
            Some(limit) => {
                let started = Instant::now();
                match interrupt::also(move || started.elapsed() > limit, run) {
                    Err(Failure::Statement(it))
                        if it.code == CANCELLED && started.elapsed() > limit =>
                    {
                        Err(timed_out(format!("{limit:?}, the session's statement_timeout")))
                    }
                    outcome => outcome,
                }
            }
        };
        if was_open && self.session.status() == Status::Idle {
            self.portals.clear();
        }
        outcome
    }
}

fn timed_out(limit: String) -> Failure {
    Error::new(CANCELLED, format!("canceling statement due to statement timeout of {limit}")).into()
}
