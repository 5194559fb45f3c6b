//! The messages between a client and its server. Each is a header and then a body.
//!
//! To stay within one protocol version, add a variant at the end of its enum, and a field at the end
//! of its struct with `#[serde(default)]`.

use std::time::Duration;

use anabranch_store::{Commit, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::merge::{Conflict, Failure};
use crate::sql::{Rows, Value};

/// The call that does nothing. It carries released handles, and shows that the client is alive.
pub(super) const PING: &str = "ping";

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// Random, and the same on all of a process's links.
    pub client: u128,
    pub actor: Option<String>,
    pub lock_timeout: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Welcome {
    /// Another one than before means that the server has forgotten the client.
    pub session: u64,
    pub heartbeat: Duration,
    pub max_message_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CallHeader {
    pub name: String,
    /// A lane has one call at a time, and each has a higher number than the last.
    pub lane: u64,
    pub number: u64,
    /// Asks for a reply that leaves no content out.
    pub is_retry: bool,
    pub released: Vec<u64>,
    /// How long it waited in the client, which counts towards the client's `timeout`.
    #[serde(default)]
    pub queued: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToServer {
    Hello(Hello),
    Call(CallHeader),
    /// To a question. Unless it is a failure, the body has it.
    Answer(Option<Failure>),
    Cancel,
    /// Closes the link and its lane, and perhaps the whole session.
    Leave {
        lane: u64,
        ends_session: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToClient {
    Welcome(Welcome),
    /// Unless it is a failure, the body has the call's result.
    Reply(Option<Failure>),
    /// The call named content that the server lacks, and has not run.
    Missing,
    Question(Question),
    /// The server closes the link, and has not started the call that may be on its way.
    Closing(Failure),
}

/// What a running call needs from the client's own code or files.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    MoreRows,
    TakeResult(Rows),
    Function(usize, Vec<Value>),
    Resolve(Box<Conflict>),
    Check(u64, Box<Commit>),
    MoreBytes,
    TakeBytes(ByteBuf),
    TakeTexts(Vec<String>),
}

pub(super) fn encode(header: &impl Serialize, body: &impl Serialize) -> Vec<u8> {
    anabranch_store::message::encode(&(header, body))
}

/// A reply, which is encoded anew for each sending.
pub(crate) type Encode = Box<dyn Fn() -> Vec<u8> + Send>;

pub(crate) fn reply(value: impl Serialize + Send + 'static) -> Encode {
    Box::new(move || encode(&ToClient::Reply(None), &value))
}

pub(super) fn split<H: DeserializeOwned>(message: &[u8]) -> Result<(H, &[u8])> {
    anabranch_store::message::take(message)
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(split(body)?.0)
}

pub(crate) fn unexpected() -> Error {
    Error::invalid("a message came out of turn")
}
