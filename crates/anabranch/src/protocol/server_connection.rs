//! The server's end of one link: it runs the client's calls, each at most once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, TryLockError};
use std::time::{Duration, Instant};

use anabranch_store::budget::{self, Held};
use anabranch_store::{Error, ErrorKind, Result, interrupt};
use serde::de::DeserializeOwned;

use super::messages::{
    self, CallHeader, Encode, Hello, PING, Question, ToClient, ToServer, Welcome,
};
use super::resources::Resources;
use super::sessions::{Lane, Session, Sessions};
use super::version::Version;
use super::{Delivery, Link, REPEATABLE};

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

/// A call that has been decoded, and is ready to run.
pub(crate) type Job = Box<dyn FnOnce() -> Result<Encode>>;

/// Finds a call by its name, and decodes its arguments.
pub(crate) type Service = Box<dyn Fn(&str, &[u8]) -> Result<(Delivery, Job)>>;

/// The link, as the call that is running on it needs it.
struct ClientLink {
    /// `None` once it has broken.
    transport: RefCell<Option<Box<dyn Link>>>,
    /// What came while a call was only looking for a cancellation.
    early: RefCell<VecDeque<Vec<u8>>>,
    lane: RefCell<Option<Arc<Lane>>>,
    session: Arc<Session>,
    sessions: Arc<Sessions>,
}

thread_local! {
    /// For callbacks that the engine requires to be `Send`, though it calls them on this thread.
    static CURRENT_LINK: RefCell<Option<Rc<ClientLink>>> = const { RefCell::new(None) };
}

fn broken() -> Error {
    Error::busy(
        "the connection broke while the server waited for the client; nothing was changed, retry",
    )
}

impl ClientLink {
    fn use_link<T>(&self, work: impl FnOnce(&mut dyn Link) -> Result<T>) -> Result<T> {
        let mut link = self.transport.borrow_mut();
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
        if message.as_deref() != Some(&messages::encode(&ToServer::Cancel, &())) {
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
        self.send(messages::encode(&ToClient::Question(question), &())).map_err(|_| broken())?;
        let (started, limit) = (Instant::now(), self.sessions.limits.idle_transaction_timeout);
        loop {
            if let Some(message) = self.receive(Some(INTERRUPT_CHECK)).map_err(|_| broken())? {
                return match messages::split(&message)? {
                    (ToServer::Answer(None), body) => messages::decode(body),
                    (ToServer::Answer(Some(failure)), _) => Err(failure.into()),
                    _ => Err(messages::unexpected()),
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

impl Drop for ClientLink {
    fn drop(&mut self) {
        let _ = self.use_link(|_| Err::<(), _>(broken()));
    }
}

/// Asks the client whose call is running on this thread.
pub(crate) fn ask<T: DeserializeOwned>(question: Question) -> Result<T> {
    CURRENT_LINK.with_borrow(Clone::clone).ok_or_else(broken)?.ask(question)
}

pub struct ServerConnection {
    service: Service,
    client: Version,
    link: Rc<ClientLink>,
}

impl ServerConnection {
    /// `token` is the id of the one that the client has logged in with.
    pub(crate) fn handshake(
        sessions: &Arc<Sessions>,
        token: &str,
        mut transport: Box<dyn Link>,
        service: impl FnOnce(Hello, Arc<Resources>) -> Service,
    ) -> Result<Self> {
        let refuse = |transport: &mut dyn Link, error: &Error| {
            let _ = transport.send(Version::ours().before(&closing(error)));
        };
        let first = transport.receive(None).inspect_err(|error| refuse(&mut *transport, error))?;
        let (client, hello) = Version::of(first.as_deref().unwrap_or_default());
        Version::require_same_protocol(&client, &Version::ours())
            .inspect_err(|error| _ = transport.send(client.refusal(error)))?;
        let admit = || {
            let ToServer::Hello(hello) = messages::decode(hello)? else {
                return Err(messages::unexpected());
            };
            if hello.actor.as_ref().is_some_and(|actor| actor.len() > MAX_ACTOR_BYTES) {
                return Err(Error::limit(format!(
                    "an actor's name can have {MAX_ACTOR_BYTES} bytes"
                )));
            }
            Ok((sessions.join(token, hello.client)?, hello))
        };
        let (session, hello) = admit().inspect_err(|error| refuse(&mut *transport, error))?;
        let service = service(hello, session.resources.clone());
        let limits = sessions.limits;
        let shortest = limits.reconnect_timeout.min(limits.idle_transaction_timeout);
        let welcome = Welcome {
            session: session.id,
            heartbeat: LONGEST_HEARTBEAT.min(shortest / 3),
            max_message_bytes: limits.max_message_bytes,
        };
        let (transport, sessions) = (RefCell::new(Some(transport)), sessions.clone());
        let link = Rc::new(ClientLink {
            transport,
            early: RefCell::default(),
            lane: RefCell::default(),
            session,
            sessions,
        });
        link.send(Version::ours().before(&messages::encode(&ToClient::Welcome(welcome), &())))?;
        Ok(Self { service, client, link })
    }

    /// Says whether the client has a transaction, a lock or the like, on any of its links.
    pub fn is_holding(&self) -> impl Fn() -> bool + Send + Sync + 'static {
        let session = self.link.session.clone();
        move || session.resources.needs_heartbeat()
    }

    /// Ends all that the client holds, without waiting for it to connect again.
    pub fn releaser(&self) -> impl FnOnce() + 'static {
        let session = self.link.session.clone();
        move || session.resources.clear()
    }

    /// Returns when the link ends. An error says why, unless the client has just left.
    pub fn serve(self, host: &dyn Host) -> Result<()> {
        CURRENT_LINK.set(Some(self.link.clone()));
        let result = self.answer_calls(host);
        CURRENT_LINK.set(None);
        result.inspect_err(|error| _ = self.link.send(closing(error)))
    }

    fn answer_calls(&self, host: &dyn Host) -> Result<()> {
        let link = &self.link;
        loop {
            host.rest();
            link.lane.take();
            let early = link.early.borrow_mut().pop_front();
            // An error here leaves the link in place, so that the reason can still be sent.
            let receive = || link.use_link(|link| Ok(link.receive(None)))?;
            let message = early.map_or_else(receive, |message| Ok(Some(message)));
            host.wake()?;
            let message = match message {
                Err(error) if error.kind() == ErrorKind::Busy => return Ok(()),
                message => message?.unwrap_or_default(),
            };
            match messages::split(&message)? {
                (ToServer::Call(header), body) => {
                    link.session.note(|presence| presence.running_calls += 1);
                    let reply = budget::with_reply(|| self.answer(host, header, body));
                    link.session.note(|presence| presence.running_calls -= 1);
                    let reply = reply.unwrap_or_else(failed);
                    let _unsent = Held::already_allocated(reply.len());
                    link.send(reply)?;
                }
                (ToServer::Leave { lane, ends_session }, _) => {
                    link.session.leave(lane, ends_session);
                    return Ok(());
                }
                // Both can cross the reply of the call that they were for.
                (ToServer::Cancel | ToServer::Answer(_), _) => {}
                (ToServer::Hello(_), _) => return Err(messages::unexpected()),
            }
        }
    }

    /// A call that cannot be read may be of a release that this one does not know.
    fn decode(&self, name: &str, body: &[u8]) -> Result<(Delivery, Job)> {
        if name == PING {
            return Ok((REPEATABLE, Box::new(|| Ok(messages::reply(())))));
        }
        (self.service)(name, body).map_err(|error| match Version::ours() {
            ours if ours == self.client => error,
            ours => error
                .context(format_args!("the client is {} and the server is {ours}", self.client)),
        })
    }

    fn answer(&self, host: &dyn Host, header: CallHeader, body: &[u8]) -> Result<Vec<u8>> {
        let ClientLink { session, sessions, .. } = &*self.link;
        session.resources.release(&header.released);
        let lane = session.lane(header.lane)?;
        self.link.lane.replace(Some(lane.clone()));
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
                Err(TryLockError::WouldBlock) => _ = self.link.is_wanted(),
            }
            std::thread::sleep(LANE_POLL);
        };
        let encode =
            |reply: &Encode| sessions.content.exchange(session.id, !header.is_retry, reply).0;
        match &*last {
            (number, Some(reply)) if *number == header.number => return Ok(encode(reply)),
            (number, _) if *number > header.number => return Err(messages::unexpected()),
            _ => {}
        }
        let (job, missed) =
            sessions.content.exchange(session.id, true, || self.decode(&header.name, body));
        if missed {
            return Ok(messages::encode(&ToClient::Missing, &()));
        }
        let (delivery, job) = job?;
        lane.is_cancelled.store(false, Ordering::Relaxed);
        let (link, mut job, mut reply) = (self.link.clone(), Some(job), None);
        let outcome = host.run(delivery.is_timed, Box::new(move || link.is_wanted()), &mut || {
            reply =
                job.take().map(|job| interrupt::after_queueing(header.queued, job)).transpose()?;
            Ok(())
        });
        let reply = outcome.and_then(|()| reply.ok_or_else(messages::unexpected));
        let reply = reply.unwrap_or_else(|error| Box::new(move || failed(error.clone())));
        let message = encode(&reply);
        *last = (header.number, Some(reply).filter(|_| !delivery.can_repeat));
        Ok(message)
    }
}

fn failed(error: Error) -> Vec<u8> {
    messages::encode(&ToClient::Reply(Some(error.into())), &())
}

fn closing(reason: &Error) -> Vec<u8> {
    messages::encode(&ToClient::Closing(reason.clone().into()), &())
}
