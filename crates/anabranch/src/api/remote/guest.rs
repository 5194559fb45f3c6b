//! The server's end of one link: it runs the client's calls, each at most once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, TryLockError};
use std::time::{Duration, Instant};

use anabranch_store::{Error, ErrorKind, Result, interrupt};
use serde::de::DeserializeOwned;

use super::Link;
use super::calls::{self, Encode, Visit};
use super::frames::{self, CallHeader, Question, ToClient, ToServer, Welcome};
use super::sessions::{Lane, Session, Sessions};
use crate::api::Database;

const LONGEST_HEARTBEAT: Duration = Duration::from_secs(1);
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);
const LANE_POLL: Duration = Duration::from_millis(2);
const MAX_ACTOR_BYTES: usize = 256;

/// The server's own limits and bookkeeping around a link.
pub trait Host {
    /// Called before each wait for a call.
    fn rest(&self);

    /// Called when a call has come or the link has ended. An error ends the link with that reason.
    fn wake(&self) -> Result<()>;

    /// Runs a call, and interrupts it when it is no longer wanted or, if timed, has run too long.
    fn run(
        &self,
        is_timed: bool,
        is_wanted: Box<dyn Fn() -> bool>,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;
}

/// The link, as the call that is running on it needs it.
struct Line {
    /// `None` once it has broken.
    link: RefCell<Option<Box<dyn Link>>>,
    /// What came while a call was only looking for a cancellation.
    early: RefCell<VecDeque<Vec<u8>>>,
    lane: RefCell<Option<Arc<Lane>>>,
    session: Arc<Session>,
    sessions: Arc<Sessions>,
}

thread_local! {
    /// For callbacks that the engine requires to be `Send`, though it calls them on this thread.
    static LINE: RefCell<Option<Rc<Line>>> = const { RefCell::new(None) };
}

fn broken() -> Error {
    Error::busy(
        "the connection broke while the server waited for the client; nothing was changed, retry",
    )
}

impl Line {
    fn use_link<T>(&self, work: impl FnOnce(&mut dyn Link) -> Result<T>) -> Result<T> {
        let mut link = self.link.borrow_mut();
        let result = work(&mut **link.as_mut().ok_or_else(broken)?);
        if result.is_err() {
            *link = None;
            self.session.note(|presence| presence.links -= 1);
        }
        result
    }

    fn send(&self, message: Vec<u8>) -> Result<()> {
        self.use_link(|link| link.send(message))
    }

    /// A cancellation is noted, not returned.
    fn receive(&self, wait: Option<Duration>) -> Result<Option<Vec<u8>>> {
        let early = self.early.borrow_mut().pop_front();
        let message =
            early.map_or_else(|| self.use_link(|link| link.receive(wait)), |it| Ok(Some(it)))?;
        if message.as_deref() != Some(&frames::encode(&ToServer::Cancel, &())) {
            return Ok(message);
        }
        self.lane.borrow().iter().for_each(|lane| lane.is_cancelled.store(true, Ordering::Relaxed));
        Ok(None)
    }

    fn is_wanted(&self) -> bool {
        if let Ok(Some(message)) = self.receive(Some(Duration::ZERO)) {
            self.early.borrow_mut().push_back(message);
        }
        let is_cancelled =
            self.lane.borrow().iter().any(|lane| lane.is_cancelled.load(Ordering::Relaxed));
        !is_cancelled && self.session.is_present(&self.sessions.limits)
    }

    fn ask<T: DeserializeOwned>(&self, question: Question) -> Result<T> {
        self.send(frames::encode(&ToClient::Question(question), &())).map_err(|_| broken())?;
        let (started, limit) = (Instant::now(), self.sessions.limits.idle_transaction_timeout);
        loop {
            if let Some(message) = self.receive(Some(INTERRUPT_CHECK)).map_err(|_| broken())? {
                return match frames::split(&message)? {
                    (ToServer::Answer(None), body) => frames::decode(body),
                    (ToServer::Answer(Some(failure)), _) => Err(failure.into()),
                    _ => Err(frames::unexpected()),
                };
            }
            interrupt::check()?;
            if started.elapsed() > limit {
                return Err(Error::limit(format!(
                    "the client's own code took more than {limit:?} inside a call, which is the \
                     server's --idle-transaction-timeout; nothing was changed"
                )));
            }
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.use_link(|_| Err::<(), _>(broken()));
    }
}

/// Asks the client whose call is running on this thread.
pub(super) fn ask<T: DeserializeOwned>(question: Question) -> Result<T> {
    LINE.with_borrow(Clone::clone).ok_or_else(broken)?.ask(question)
}

pub struct Guest {
    db: Database,
    line: Rc<Line>,
}

impl Guest {
    /// `db` is the handle that the client's token gave.
    pub fn greet(sessions: &Arc<Sessions>, db: &Database, mut link: Box<dyn Link>) -> Result<Self> {
        let mut admit = || {
            let ToServer::Hello(hello) = frames::decode(&link.receive(None)?.unwrap_or_default())?
            else {
                return Err(frames::unexpected());
            };
            if hello.actor.as_ref().is_some_and(|actor| actor.len() > MAX_ACTOR_BYTES) {
                return Err(Error::limit(format!(
                    "an actor's name can have {MAX_ACTOR_BYTES} bytes"
                )));
            }
            let session = sessions.join(db.token().map_or("", |token| &token.id), hello.client)?;
            Ok((session, db.for_client(hello.actor, hello.lock_timeout)))
        };
        let (session, db) = admit().inspect_err(|error| _ = link.send(closing(error)))?;
        let limits = sessions.limits;
        let shortest = limits.reconnect_timeout.min(limits.idle_transaction_timeout);
        let welcome = Welcome {
            session: session.id,
            heartbeat: LONGEST_HEARTBEAT.min(shortest / 3),
            max_message_bytes: limits.max_message_bytes,
        };
        let (link, sessions) = (RefCell::new(Some(link)), sessions.clone());
        let line = Rc::new(Line {
            link,
            early: RefCell::default(),
            lane: RefCell::default(),
            session,
            sessions,
        });
        line.send(frames::encode(&ToClient::Welcome(welcome), &()))?;
        Ok(Self { db, line })
    }

    /// Says whether the client has a transaction, a lock or the like, on any of its links.
    pub fn is_holding(&self) -> impl Fn() -> bool + Send + Sync + 'static {
        let session = self.line.session.clone();
        move || session.held.has_firm()
    }

    /// Returns when the link ends. An error says why, unless the client has just left.
    pub fn serve(self, host: &dyn Host) -> Result<()> {
        LINE.set(Some(self.line.clone()));
        let result = self.answer_calls(host);
        LINE.set(None);
        result.inspect_err(|error| _ = self.line.send(closing(error)))
    }

    fn answer_calls(&self, host: &dyn Host) -> Result<()> {
        let line = &self.line;
        loop {
            host.rest();
            line.lane.take();
            let early = line.early.borrow_mut().pop_front();
            // An error here leaves the link in place, so that the reason can still be sent.
            let receive = || line.use_link(|link| Ok(link.receive(None)))?;
            let message = early.map_or_else(receive, |message| Ok(Some(message)));
            host.wake()?;
            let message = match message {
                Err(error) if error.kind() == ErrorKind::Busy => return Ok(()),
                message => message?.unwrap_or_default(),
            };
            match frames::split(&message)? {
                (ToServer::Call(header), body) => {
                    line.session.note(|presence| presence.running_calls += 1);
                    let reply = self.answer(host, header, body);
                    line.session.note(|presence| presence.running_calls -= 1);
                    line.send(reply.unwrap_or_else(failed))?;
                }
                (ToServer::Leave { lane, ends_session }, _) => {
                    line.session.leave(lane, ends_session);
                    return Ok(());
                }
                // Both can cross the reply of the call that they were for.
                (ToServer::Cancel | ToServer::Answer(_), _) => {}
                (ToServer::Hello(_), _) => return Err(frames::unexpected()),
            }
        }
    }

    fn answer(&self, host: &dyn Host, header: CallHeader, body: &[u8]) -> Result<Vec<u8>> {
        let Line { session, sessions, .. } = &*self.line;
        session.held.release(&header.released);
        let lane = session.lane(header.lane)?;
        self.line.lane.replace(Some(lane.clone()));
        let mut last = loop {
            match lane.last.try_lock() {
                Ok(last) => break last,
                Err(TryLockError::Poisoned(_)) => {
                    return Err(Error::new(
                        ErrorKind::UnknownOutcome,
                        "the server failed during this call",
                    ));
                }
                // The first sending is still running, on a link that has broken.
                Err(TryLockError::WouldBlock) => _ = self.line.is_wanted(),
            }
            std::thread::sleep(LANE_POLL);
        };
        let encode =
            |reply: &Encode| sessions.content.exchange(session.id, !header.is_retry, reply).0;
        match &*last {
            (number, Some(reply)) if *number == header.number => return Ok(encode(reply)),
            (number, _) if *number > header.number => return Err(frames::unexpected()),
            _ => {}
        }
        let (job, missed) =
            sessions.content.exchange(session.id, true, || calls::decode(&header.name, body));
        if missed {
            return Ok(frames::encode(&ToClient::Missing, &()));
        }
        let (rule, job) = job?;
        lane.is_cancelled.store(false, Ordering::Relaxed);
        let visit = Visit {
            db: &self.db,
            held: &session.held,
            max_result_bytes: sessions.limits.max_message_bytes,
        };
        let (line, mut job, mut reply) = (self.line.clone(), Some(job), None);
        let outcome = host.run(rule.is_timed, Box::new(move || line.is_wanted()), &mut || {
            reply = job.take().map(|job| job(&visit)).transpose()?;
            Ok(())
        });
        let reply = outcome.and_then(|()| reply.ok_or_else(frames::unexpected));
        let reply = reply.unwrap_or_else(|error| Box::new(move || failed(error.clone())));
        let message = encode(&reply);
        *last = (header.number, Some(reply).filter(|_| !rule.can_repeat));
        Ok(message)
    }
}

fn failed(error: Error) -> Vec<u8> {
    frames::encode(&ToClient::Reply(Some(error.into())), &())
}

fn closing(reason: &Error) -> Vec<u8> {
    frames::encode(&ToClient::Closing(reason.clone().into()), &())
}
