//! Making calls, and making them again when a link breaks.
//!
//! Each thread that calls takes a *lane*, with a link of its own. The server keeps the reply to a
//! lane's last write, so a call that is sent again is answered, not run again. Only if the server
//! has lost the session meanwhile is a write's outcome unknown.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anabranch_store::process::{self, Process};
use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, interrupt, random_u64};

use super::calls::{Call, Ping};
use super::frames::{self, CallHeader, Hello, Question, ToClient, ToServer, Welcome};
use super::handle::Handles;
use super::{Dial, Link, keeper};
use crate::agent::ContentCache;
use crate::api::Options;
use crate::api::engine::closed;
use crate::merge::Failure;

const INTERRUPT_CHECK: Duration = Duration::from_millis(50);
/// How long a call that was told to stop may take to say how it ended.
const SHORTEST_SILENCE: Duration = Duration::from_secs(2);
const CANCEL_WAIT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A link that has been quiet this long may be dead without our knowing.
const TRUSTED_SILENCE: Duration = Duration::from_secs(5);
/// A call that breaks its link this often will not stop doing so.
const MAX_ATTEMPTS: usize = 16;

/// Answers the server's questions during one call, with an encoded value.
pub(super) type Answers<'a> = dyn FnMut(Question) -> Result<Vec<u8>> + 'a;

struct Settings {
    dial: Dial,
    actor: Option<String>,
    timeout: Duration,
    cache_bytes: usize,
}

/// One client for each process, since a child of `fork()` must not use its parent's links.
pub(in crate::api) struct Clients {
    client: Arc<Client>,
    child: OnceLock<Box<Clients>>,
}

impl Clients {
    pub fn connect(dial: Dial, actor: Option<String>, options: &Options) -> Result<Self> {
        process::initialize();
        let Options { timeout, cache_bytes, .. } = *options;
        let clients = Self::new(Arc::new(Settings { dial, actor, timeout, cache_bytes }));
        clients.client.call_now(Ping {})?;
        Ok(clients)
    }

    fn new(settings: Arc<Settings>) -> Self {
        let client = Arc::new(Client {
            id: u128::from(random_u64()) << 64 | u128::from(random_u64()),
            process: Process::current(),
            content: ContentCache::new(settings.cache_bytes / 2),
            settings,
            lanes: Mutex::default(),
            handles: Handles::default(),
            is_closed: AtomicBool::new(false),
            keeper: OnceLock::new(),
        });
        Self { client, child: OnceLock::new() }
    }

    pub fn current(&self) -> &Arc<Client> {
        if self.client.process.is_current() {
            return &self.client;
        }
        self.child.get_or_init(|| Box::new(Self::new(self.client.settings.clone()))).current()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        if self.client.process.is_current() {
            self.client.close();
        } else {
            std::mem::forget(self.client.clone());
        }
    }
}

pub(in crate::api) struct Client {
    id: u128,
    pub(super) process: Process,
    settings: Arc<Settings>,
    content: Arc<ContentCache>,
    /// Those not in use, the most recent last.
    lanes: Mutex<Vec<Lane>>,
    pub(super) handles: Handles,
    is_closed: AtomicBool,
    keeper: OnceLock<()>,
}

struct Lane {
    id: u64,
    number: u64,
    link: Option<(Box<dyn Link>, Welcome)>,
    last_used: Instant,
}

impl Lane {
    fn leave(mut self, ends_session: bool) {
        if let Some((link, _)) = &mut self.link {
            // Without it, the server just takes longer to let go.
            let _ =
                link.send(frames::encode(&ToServer::Leave { lane: self.id, ends_session }, &()));
        }
    }
}

/// How one sending of a call ended.
enum Attempt<T> {
    Answered(Result<T>),
    /// The server has certainly not run this sending.
    NotRun(Option<Error>),
    Unknown(Error),
}

impl Client {
    pub fn call<C: Call>(self: &Arc<Self>, call: C) -> Result<C::Reply> {
        self.converse(call, &mut |_| Err(frames::unexpected()))
    }

    /// For tidying up: it does not wait for a server that is away, and is not interrupted.
    pub fn call_now<C: Call>(self: &Arc<Self>, call: C) -> Result<C::Reply> {
        let started = Instant::now();
        interrupt::scope(
            move || started.elapsed() > CANCEL_WAIT,
            || self.on_a_lane(Duration::ZERO, &call, &mut |_| Err(frames::unexpected())),
        )
    }

    pub fn require_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) { Err(closed()) } else { Ok(()) }
    }

    pub(super) fn converse<C: Call>(
        self: &Arc<Self>,
        call: C,
        answers: &mut Answers<'_>,
    ) -> Result<C::Reply> {
        self.on_a_lane(self.settings.timeout, &call, answers)
    }

    /// `patience` is how long to keep trying to reach the server.
    fn on_a_lane<C: Call>(
        self: &Arc<Self>,
        patience: Duration,
        call: &C,
        answers: &mut Answers<'_>,
    ) -> Result<C::Reply> {
        self.require_open()?;
        let new = || Lane { id: random_u64(), number: 0, link: None, last_used: Instant::now() };
        let mut lane = self.lanes.lock().unpoisoned().pop().unwrap_or_else(new);
        if call.rule().is_durable && lane.last_used.elapsed() > TRUSTED_SILENCE {
            self.persist(&mut lane, patience, &Ping {}, answers)?;
        }
        let result = self.persist(&mut lane, patience, call, answers);
        lane.last_used = Instant::now();
        self.lanes.lock().unpoisoned().push(lane);
        if self.is_closed.load(Ordering::Relaxed) {
            self.close();
        }
        result
    }

    fn persist<C: Call>(
        self: &Arc<Self>,
        lane: &mut Lane,
        patience: Duration,
        call: &C,
        answers: &mut Answers<'_>,
    ) -> Result<C::Reply> {
        lane.number += 1;
        // The session in which the write may have happened.
        let mut in_doubt = None;
        let mut released = self.handles.take_released();
        let mut error = frames::unexpected();
        for attempt in 0..MAX_ATTEMPTS {
            let (id, number) = (lane.id, lane.number);
            let (link, welcome) = match self.link(lane, patience) {
                Ok((link, welcome)) if in_doubt.is_none_or(|it| it == welcome.session) => {
                    (link, *welcome)
                }
                found => {
                    error = found.err().unwrap_or_else(|| Error::busy("the server has restarted"));
                    break;
                }
            };
            let header = ToServer::Call(CallHeader {
                name: C::NAME.to_owned(),
                lane: id,
                number,
                is_retry: attempt > 0,
                released: released.clone(),
            });
            let (message, _in_flight) =
                self.content.request(attempt == 0, || frames::encode(&header, call));
            if message.len() > welcome.max_message_bytes {
                let (size, limit) = (message.len(), welcome.max_message_bytes);
                error = Error::limit(format!(
                    "the request has {size} bytes, and the server's --max-message is {limit}"
                ));
                break;
            }
            let lost = match self.attempt(&mut **link, message, answers) {
                Attempt::Answered(result) => return result,
                Attempt::NotRun(lost) => lost,
                Attempt::Unknown(lost) => {
                    in_doubt = call.rule().is_durable.then_some(welcome.session);
                    Some(lost)
                }
            };
            if let Some(lost) = lost {
                (lane.link, error) = (None, lost);
                if error.kind() != ErrorKind::Busy {
                    break;
                }
            }
        }
        self.handles.release_later(released.drain(..));
        if in_doubt.is_none() {
            return Err(error);
        }
        let message = format!(
            "a write was sent, and its reply never came ({error}); look for it before you retry"
        );
        Err(Error::new(ErrorKind::UnknownOutcome, message))
    }

    /// Tells a long call from a server that hangs. One that refuses at once is alive too.
    fn require_alive(&self) -> Result<()> {
        let started = Instant::now();
        match (self.settings.dial)() {
            Err(error) if started.elapsed() > SHORTEST_SILENCE => {
                Err(error.context("the server has stopped answering"))
            }
            _ => Ok(()),
        }
    }

    fn attempt<T: serde::de::DeserializeOwned>(
        &self,
        link: &mut dyn Link,
        message: Vec<u8>,
        answers: &mut Answers<'_>,
    ) -> Attempt<T> {
        let (mut cancelled_at, mut last_sign) = (None, Instant::now());
        let exchange = || {
            link.send(message)?;
            loop {
                let Some(message) = link.receive(Some(INTERRUPT_CHECK))? else {
                    match (interrupt::check(), cancelled_at) {
                        (Err(_), None) => {
                            cancelled_at = Some(Instant::now());
                            link.send(frames::encode(&ToServer::Cancel, &()))?;
                        }
                        (Err(error), Some(time)) if time.elapsed() > CANCEL_WAIT => {
                            return Err(error);
                        }
                        _ => {}
                    }
                    if last_sign.elapsed() > self.settings.timeout.max(SHORTEST_SILENCE) {
                        self.require_alive()?;
                        last_sign = Instant::now();
                    }
                    continue;
                };
                return Ok(match frames::split(&message)? {
                    (ToClient::Reply(Some(failure)), _) => Attempt::Answered(Err(failure.into())),
                    (ToClient::Reply(None), body) => {
                        match self.content.exchange(0, true, || frames::decode(body)) {
                            (_, true) => {
                                Attempt::Unknown(Error::busy("the reply named forgotten content"))
                            }
                            (reply, false) => Attempt::Answered(reply),
                        }
                    }
                    (ToClient::Missing, _) => Attempt::NotRun(None),
                    (ToClient::Closing(reason), _) => Attempt::NotRun(Some(reason.into())),
                    (ToClient::Question(question), _) => {
                        link.send(match answers(question) {
                            Ok(body) => {
                                [frames::encode(&ToServer::Answer(None), &()), body].concat()
                            }
                            Err(error) => {
                                frames::encode(&ToServer::Answer(Some(Failure::from(error))), &())
                            }
                        })?;
                        continue;
                    }
                    (ToClient::Welcome(_), _) => return Err(frames::unexpected()),
                });
            }
        };
        exchange().unwrap_or_else(Attempt::Unknown)
    }

    fn link<'a>(
        self: &Arc<Self>,
        lane: &'a mut Lane,
        patience: Duration,
    ) -> Result<&'a mut (Box<dyn Link>, Welcome)> {
        // Between calls, the server speaks only to close.
        lane.link.take_if(|(link, _)| !matches!(link.receive(Some(Duration::ZERO)), Ok(None)));
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        while lane.link.is_none() {
            match self.greet() {
                Err(error) if error.kind() == ErrorKind::Busy && started.elapsed() < patience => {
                    interrupt::check()?;
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                greeted => lane.link = Some(greeted?),
            }
        }
        let link = lane.link.as_mut().expect("the loop has ended");
        self.keeper.get_or_init(|| keeper::start(Arc::downgrade(self), link.1.heartbeat));
        Ok(link)
    }

    fn greet(&self) -> Result<(Box<dyn Link>, Welcome)> {
        let Settings { dial, actor, timeout, .. } = &*self.settings;
        let (mut link, started) = (dial()?, Instant::now());
        let hello = Hello { client: self.id, actor: actor.clone(), lock_timeout: *timeout };
        link.send(frames::encode(&ToServer::Hello(hello), &()))?;
        while started.elapsed() < CANCEL_WAIT.max(*timeout) {
            match link.receive(Some(INTERRUPT_CHECK))?.as_deref().map(frames::decode).transpose()? {
                Some(ToClient::Welcome(welcome)) => return Ok((link, welcome)),
                Some(ToClient::Closing(reason)) => return Err(reason.into()),
                Some(_) => return Err(frames::unexpected()),
                None => interrupt::check()?,
            }
        }
        Err(Error::busy("the server does not answer"))
    }

    /// Keeps the most recent lane, whose link holds the session.
    pub(super) fn close_lanes_idle_for(&self, time: Duration) {
        let mut lanes = self.lanes.lock().unpoisoned();
        let older = ..lanes.len().saturating_sub(1);
        let idle: Vec<_> =
            lanes.extract_if(older, |lane| lane.last_used.elapsed() > time).collect();
        drop(lanes);
        idle.into_iter().for_each(|lane| lane.leave(false));
    }

    /// The server rolls back what is open, and frees every lock.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let lanes = std::mem::take(&mut *self.lanes.lock().unpoisoned());
        lanes.into_iter().for_each(|lane| lane.leave(true));
    }
}
