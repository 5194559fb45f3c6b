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
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Handles;
use super::messages::{self, CallHeader, Hello, PING, Question, ToClient, ToServer, Welcome};
use super::version::Version;
use super::{Delivery, Dial, Link, REPEATABLE, heartbeat};
use crate::agent::ContentCache;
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
pub(crate) type Answers<'a> = dyn FnMut(Question) -> Result<Vec<u8>> + 'a;

pub(crate) fn no_answers(_: Question) -> Result<Vec<u8>> {
    Err(messages::unexpected())
}

pub(crate) fn closed() -> Error {
    Error::invalid("the database is closed")
}

/// A call without its types, so that the code that sends it is compiled once.
struct Call<'a> {
    name: &'a str,
    delivery: Delivery,
    encode: &'a dyn Fn(&ToServer) -> Vec<u8>,
    take_reply: &'a mut dyn FnMut(&[u8]) -> Result<()>,
    answers: &'a mut Answers<'a>,
}

struct Settings {
    dial: Dial,
    actor: Option<String>,
    timeout: Duration,
    cache_bytes: usize,
}

/// One client for each process, since a child of `fork()` must not use its parent's links.
pub(crate) struct Clients {
    client: Arc<Client>,
    child: OnceLock<Box<Clients>>,
}

impl Clients {
    pub fn connect(
        dial: Dial,
        actor: Option<String>,
        timeout: Duration,
        cache_bytes: usize,
    ) -> Result<Self> {
        process::initialize();
        let clients = Self::new(Arc::new(Settings { dial, actor, timeout, cache_bytes }));
        clients.client.ping()?;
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
            heartbeat: OnceLock::new(),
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

pub(crate) struct Client {
    id: u128,
    pub(super) process: Process,
    settings: Arc<Settings>,
    content: Arc<ContentCache>,
    /// Those not in use, the most recent last.
    lanes: Mutex<Vec<Lane>>,
    pub(super) handles: Handles,
    is_closed: AtomicBool,
    heartbeat: OnceLock<()>,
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
                link.send(messages::encode(&ToServer::Leave { lane: self.id, ends_session }, &()));
        }
    }
}

/// How one sending of a call ended.
enum Attempt {
    Answered(Result<()>),
    /// The server has certainly not run this sending.
    NotRun(Option<Error>),
    Unknown(Error),
}

impl Client {
    pub fn call<R: DeserializeOwned>(
        self: &Arc<Self>,
        name: &str,
        delivery: Delivery,
        arguments: &impl Serialize,
        answers: &mut Answers<'_>,
    ) -> Result<R> {
        self.call_within(self.settings.timeout, name, delivery, arguments, answers)
    }

    /// For tidying up: it does not wait for a server that is away, and is not interrupted.
    pub fn call_now<R: DeserializeOwned>(
        self: &Arc<Self>,
        name: &str,
        delivery: Delivery,
        arguments: &impl Serialize,
    ) -> Result<R> {
        let started = Instant::now();
        interrupt::scope(
            move || started.elapsed() > CANCEL_WAIT,
            || self.call_within(Duration::ZERO, name, delivery, arguments, &mut no_answers),
        )
    }

    pub(super) fn ping(self: &Arc<Self>) -> Result<()> {
        self.call_now(PING, REPEATABLE, &())
    }

    pub fn require_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) { Err(closed()) } else { Ok(()) }
    }

    /// `retry_timeout` is how long to keep trying to reach the server.
    fn call_within<R: DeserializeOwned>(
        self: &Arc<Self>,
        retry_timeout: Duration,
        name: &str,
        delivery: Delivery,
        arguments: &impl Serialize,
        answers: &mut Answers<'_>,
    ) -> Result<R> {
        let mut reply = None;
        let call = Call {
            name,
            delivery,
            encode: &|header| messages::encode(header, arguments),
            take_reply: &mut |body| messages::decode(body).map(|it| reply = Some(it)),
            answers: &mut |question| answers(question),
        };
        self.on_a_lane(retry_timeout, call)?;
        Ok(reply.expect("a call that succeeds has taken its reply"))
    }

    fn on_a_lane(self: &Arc<Self>, retry_timeout: Duration, call: Call<'_>) -> Result<()> {
        self.require_open()?;
        let new = || Lane { id: random_u64(), number: 0, link: None, last_used: Instant::now() };
        let mut lane = self.lanes.lock().unpoisoned().pop().unwrap_or_else(new);
        if call.delivery.is_durable && lane.last_used.elapsed() > TRUSTED_SILENCE {
            let ping = Call {
                name: PING,
                delivery: REPEATABLE,
                encode: &|header| messages::encode(header, &()),
                take_reply: &mut |_| Ok(()),
                answers: &mut no_answers,
            };
            self.send_until_answered(&mut lane, retry_timeout, ping)?;
        }
        let result = self.send_until_answered(&mut lane, retry_timeout, call);
        lane.last_used = Instant::now();
        self.lanes.lock().unpoisoned().push(lane);
        if self.is_closed.load(Ordering::Relaxed) {
            self.close();
        }
        result
    }

    fn send_until_answered(
        self: &Arc<Self>,
        lane: &mut Lane,
        retry_timeout: Duration,
        mut call: Call<'_>,
    ) -> Result<()> {
        lane.number += 1;
        // The session in which the write may have happened.
        let mut in_doubt = None;
        let mut released = self.handles.take_released();
        let mut error = messages::unexpected();
        for attempt in 0..MAX_ATTEMPTS {
            let (id, number) = (lane.id, lane.number);
            let (link, welcome) = match self.link(lane, retry_timeout) {
                Ok((link, welcome)) if in_doubt.is_none_or(|it| it == welcome.session) => {
                    (link, *welcome)
                }
                found => {
                    error = found.err().unwrap_or_else(|| Error::busy("the server has restarted"));
                    break;
                }
            };
            let header = ToServer::Call(CallHeader {
                name: call.name.to_owned(),
                lane: id,
                number,
                is_retry: attempt > 0,
                released: released.clone(),
                queued: interrupt::time_queued(),
            });
            let (message, _in_flight) =
                self.content.request(attempt == 0, || (call.encode)(&header));
            if message.len() > welcome.max_message_bytes {
                let (size, limit) = (message.len(), welcome.max_message_bytes);
                error = Error::limit(format!(
                    "the request has {size} bytes, and the server's --max-message is {limit}"
                ));
                break;
            }
            let lost = match self.attempt(&mut **link, message, &mut call) {
                Attempt::Answered(result) => return result,
                Attempt::NotRun(lost) => lost,
                Attempt::Unknown(lost) => {
                    in_doubt = call.delivery.is_durable.then_some(welcome.session);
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

    fn attempt(&self, link: &mut dyn Link, message: Vec<u8>, call: &mut Call<'_>) -> Attempt {
        let (mut cancelled_at, mut last_sign) = (None, Instant::now());
        let exchange = || {
            link.send(message)?;
            loop {
                let Some(message) = link.receive(Some(INTERRUPT_CHECK))? else {
                    match (interrupt::check(), cancelled_at) {
                        (Err(_), None) => {
                            cancelled_at = Some(Instant::now());
                            link.send(messages::encode(&ToServer::Cancel, &()))?;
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
                return Ok(match messages::split(&message)? {
                    (ToClient::Reply(Some(failure)), _) => Attempt::Answered(Err(failure.into())),
                    (ToClient::Reply(None), body) => {
                        match self.content.exchange(0, true, || (call.take_reply)(body)) {
                            (_, true) => {
                                Attempt::Unknown(Error::busy("the reply named forgotten content"))
                            }
                            (reply, false) => Attempt::Answered(reply),
                        }
                    }
                    (ToClient::Missing, _) => Attempt::NotRun(None),
                    (ToClient::Closing(reason), _) => Attempt::NotRun(Some(reason.into())),
                    (ToClient::Question(question), _) => {
                        link.send(match (call.answers)(question) {
                            Ok(body) => {
                                [messages::encode(&ToServer::Answer(None), &()), body].concat()
                            }
                            Err(error) => {
                                messages::encode(&ToServer::Answer(Some(Failure::from(error))), &())
                            }
                        })?;
                        continue;
                    }
                    (ToClient::Welcome(_), _) => return Err(messages::unexpected()),
                });
            }
        };
        exchange().unwrap_or_else(Attempt::Unknown)
    }

    fn link<'a>(
        self: &Arc<Self>,
        lane: &'a mut Lane,
        retry_timeout: Duration,
    ) -> Result<&'a mut (Box<dyn Link>, Welcome)> {
        // Between calls, the server speaks only to close.
        lane.link.take_if(|(link, _)| !matches!(link.receive(Some(Duration::ZERO)), Ok(None)));
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        while lane.link.is_none() {
            match self.handshake() {
                Err(error)
                    if error.kind() == ErrorKind::Busy && started.elapsed() < retry_timeout =>
                {
                    interrupt::check()?;
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
                greeted => lane.link = Some(greeted?),
            }
        }
        let link = lane.link.as_mut().expect("the loop has ended");
        self.heartbeat.get_or_init(|| heartbeat::start(Arc::downgrade(self), link.1.heartbeat));
        Ok(link)
    }

    fn handshake(&self) -> Result<(Box<dyn Link>, Welcome)> {
        let Settings { dial, actor, timeout, .. } = &*self.settings;
        let (mut link, started) = (dial()?, Instant::now());
        let hello = Hello { client: self.id, actor: actor.clone(), lock_timeout: *timeout };
        link.send(Version::ours().before(&messages::encode(&ToServer::Hello(hello), &())))?;
        while started.elapsed() < CANCEL_WAIT.max(*timeout) {
            let Some(message) = link.receive(Some(INTERRUPT_CHECK))? else {
                interrupt::check()?;
                continue;
            };
            let (server, message) = Version::of(&message);
            Version::require_same_protocol(&Version::ours(), &server)?;
            return match messages::decode(message)? {
                ToClient::Welcome(welcome) => Ok((link, welcome)),
                ToClient::Closing(reason) => Err(reason.into()),
                _ => Err(messages::unexpected()),
            };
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
