//! A blocking WebSocket, for both of its ends.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anabranch::budget::Held;
use anabranch::remote::Link;
use anabranch::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ServerConnection, StreamOwned};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Bytes, Message, WebSocket};

pub const PATH: &str = "/v1/session";
pub const PROTOCOL: &str = "anabranch.1";
/// Each read clears the buffer first, so a large one costs every small message.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// Both ends keep a buffer as large as the largest frame, for as long as they are connected.
const FRAME_BYTES: usize = 256 << 10;
/// A call is in memory as a message, as its arguments, and as what SQLite makes of them.
const COPIES_OF_A_CALL: usize = 3;

pub(crate) trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

/// How long the next read waits, which is set from above the layers that own the socket.
#[derive(Clone, Default)]
pub(crate) struct Wait(Arc<Mutex<Option<Duration>>>);

impl Wait {
    pub fn set(&self, wait: Option<Duration>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = wait;
    }

    fn get(&self) -> Option<Duration> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The bytes of the message that a server is receiving or running, and the memory for them.
#[derive(Default)]
pub(crate) struct Intake {
    bytes: usize,
    arriving: Held,
    running: Held,
    refusal: Option<Error>,
}

type SharedIntake = Option<Arc<Mutex<Intake>>>;

fn lock(intake: &SharedIntake) -> Option<MutexGuard<'_, Intake>> {
    intake.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) struct Socket(TcpStream, Wait, SharedIntake);

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self(stream, Wait::default(), None)
    }

    pub fn wait(&self) -> Wait {
        self.1.clone()
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wait = self.1.get().and_then(|wait| Timespec::try_from(wait).ok());
        loop {
            let ready = wait.map_or(Ok(1), |wait| {
                poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&wait))
            });
            match ready.map_err(io::Error::from).and_then(|ready| match ready {
                0 => Err(io::ErrorKind::WouldBlock.into()),
                _ => self.0.read(buffer),
            }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // After a plain end of input, the WebSocket would refuse to send a last message.
                Ok(0) if !buffer.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) if let Some(mut intake) = lock(&self.2) => {
                    intake.bytes += count;
                    let bytes = COPIES_OF_A_CALL * intake.bytes;
                    if let Err(refusal) = intake.arriving.grow_to(bytes) {
                        intake.refusal = Some(refusal);
                        return Err(io::ErrorKind::OutOfMemory.into());
                    }
                    return Ok(count);
                }
                result => return result,
            }
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct WebSocketLink {
    pub socket: WebSocket<Box<dyn Duplex>>,
    pub wait: Wait,
    /// `None` at the client's end.
    pub intake: SharedIntake,
}

pub(crate) fn config(max_message_bytes: Option<usize>) -> WebSocketConfig {
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
    config.max_message_size(max_message_bytes).max_frame_size(max_message_bytes)
}

/// The server's end, once it has accepted the upgrade. `early` came with the request.
pub fn accept(
    stream: TcpStream,
    tls: Option<ServerConnection>,
    early: Vec<u8>,
    max_message_bytes: usize,
) -> Box<dyn Link> {
    let intake = Some(Arc::default());
    let socket = Socket(stream, Wait::default(), intake.clone());
    let wait = socket.wait();
    let stream: Box<dyn Duplex> = match tls {
        Some(connection) => Box::new(StreamOwned::new(connection, socket)),
        None => Box::new(socket),
    };
    let config = Some(config(Some(max_message_bytes)));
    Box::new(WebSocketLink {
        socket: WebSocket::from_partially_read(stream, early, Role::Server, config),
        wait,
        intake,
    })
}

fn failed(error: tungstenite::Error) -> Error {
    match error {
        tungstenite::Error::Capacity(why) => {
            Error::limit(format!("a message passes the server's --max-message: {why}"))
        }
        other => Error::busy(format!("the connection broke: {other}")),
    }
}

impl Link for WebSocketLink {
    fn send(&mut self, message: Vec<u8>) -> Result<()> {
        if message.len() <= FRAME_BYTES {
            return self.socket.send(Message::binary(message)).map_err(failed);
        }
        let (mut rest, mut kind) = (Bytes::from(message), Data::Binary);
        while !rest.is_empty() {
            let piece = rest.split_to(rest.len().min(FRAME_BYTES));
            let frame = Frame::message(piece, OpCode::Data(kind), rest.is_empty());
            self.socket.send(Message::Frame(frame)).map_err(failed)?;
            kind = Data::Continue;
        }
        Ok(())
    }

    fn receive(&mut self, wait: Option<Duration>) -> Result<Option<Vec<u8>>> {
        self.wait.set(wait);
        // Only between calls does a server wait without a limit.
        if let Some(mut intake) = lock(&self.intake).filter(|_| wait.is_none()) {
            intake.running = Held::default();
        }
        loop {
            match self.socket.read() {
                Ok(Message::Binary(message)) => {
                    if let Some(mut intake) = lock(&self.intake) {
                        (intake.bytes, intake.running) = (0, std::mem::take(&mut intake.arriving));
                    }
                    return Ok(Some(message.into()));
                }
                Ok(Message::Text(_)) => {
                    return Err(Error::invalid("a message is text, not binary"));
                }
                // The library answers pings and closings.
                Ok(_) => {}
                Err(tungstenite::Error::Io(error))
                    if wait.is_some() && error.kind() == io::ErrorKind::WouldBlock =>
                {
                    return Ok(None);
                }
                Err(error) => {
                    let refusal = lock(&self.intake).and_then(|mut it| it.refusal.take());
                    return Err(refusal.unwrap_or_else(|| failed(error)));
                }
            }
        }
    }
}
