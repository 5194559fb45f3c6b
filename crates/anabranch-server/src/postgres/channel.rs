//! A connection's bytes, in and out. Replies gather until the client is waited for, or until there
//! is a buffer's worth.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch::budget::Held;
use anabranch_pgsql::Error;
use bytes::BytesMut;
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use super::frame::Frame;
use super::{Failure, Result, watch};
use crate::peer::{Ending, Peer, Phase};
use crate::stream::Stream;

const INPUT_BYTES: usize = 16 << 10;
/// The client has the write timeout for each of these.
const OUTPUT_BYTES: usize = 64 << 10;
/// How long input is still taken after a fatal error.
const LINGER: Duration = Duration::from_millis(500);
/// A message is in memory as it came, decoded, and as values.
const COPIES_OF_A_MESSAGE: usize = 3;
const TLS_HANDSHAKE: u8 = 0x16;

/// The longest message, and how to name that limit.
#[derive(Clone, Copy)]
pub(super) struct Limit(pub usize, pub &'static str);

pub(super) struct Channel {
    pub peer: Arc<Peer>,
    stream: BufReader<Stream>,
    /// Whole messages only.
    pub output: Vec<u8>,
    scratch: BytesMut,
    /// Whether the client sent its last message right after our reply.
    is_prompt: bool,
    /// For the last message, until the next one.
    message_memory: Held,
}

impl Channel {
    pub fn new(peer: Arc<Peer>) -> Self {
        let stream = BufReader::with_capacity(INPUT_BYTES, Stream::Plain(peer.socket()));
        Self {
            peer,
            stream,
            output: Vec::new(),
            scratch: BytesMut::new(),
            is_prompt: false,
            message_memory: Held::default(),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.stream.get_ref(), Stream::Tls(_))
    }

    /// Whether the client starts TLS without asking first.
    pub fn opens_with_tls(&self) -> bool {
        let mut first = [0];
        self.peer.socket().0.peek(&mut first).is_ok() && first == [TLS_HANDSHAKE]
    }

    pub fn encrypt(&mut self, config: &Arc<rustls::ServerConfig>) -> Result<()> {
        // Anyone on the path could have added those bytes, and they would pass as encrypted.
        if !self.stream.buffer().is_empty() {
            return Err(Failure::malformed("unencrypted data followed the request for TLS"));
        }
        self.flush()?;
        *self.stream.get_mut() =
            Stream::encrypted(self.peer.socket(), config).map_err(Failure::Io)?;
        Ok(())
    }

    pub fn enter(&self, phase: Phase) -> Result<()> {
        self.peer.enter(phase).map_err(|ending| Failure::ended(&self.peer, ending))
    }

    /// The input that has arrived, after waiting for some if there is none.
    pub fn peek(&mut self) -> Result<&[u8]> {
        while self.stream.buffer().is_empty() {
            self.flush()?;
            let replied_at = Instant::now();
            if self.is_prompt {
                watch::until_readable(&self.peer.socket().0);
            }
            let failure = match self.stream.fill_buf() {
                Ok([]) => Failure::Closed,
                Ok(_) => {
                    self.is_prompt = replied_at.elapsed() < watch::PROMPT;
                    break;
                }
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => continue,
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Failure::Closed,
                    _ => Failure::Io(error),
                },
            };
            return Err(self.peer.ending().map_or(failure, |it| Failure::ended(&self.peer, it)));
        }
        Ok(self.stream.buffer())
    }

    /// Memory grows with the bytes that arrive, never with the length that is claimed.
    fn read(&mut self, mut length: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        while length > 0 {
            let arrived = self.peek()?;
            let count = arrived.len().min(length);
            take(&arrived[..count]);
            self.stream.consume(count);
            length -= count;
        }
        Ok(())
    }

    fn read_number(&mut self, length: usize) -> Result<usize> {
        let mut number = 0;
        let add = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        self.read(length, |bytes| number = bytes.iter().fold(number, add)).map(|()| number)
    }

    /// A message after its tag. Those of the startup have none.
    pub fn receive_body(&mut self, Limit(limit, name): Limit) -> Result<BytesMut> {
        let claimed = self.read_number(4)?;
        let too_short = || Failure::malformed(format!("invalid message length {claimed}"));
        let length = claimed.checked_sub(4).ok_or_else(too_short)?;
        if claimed > limit {
            let message = format!("a message of {claimed} bytes is over {name} of {limit} bytes");
            return Err(Failure::fatal("54000", message));
        }
        let mut body = BytesMut::new();
        let (mut memory, mut admitted) = (Held::default(), Ok(()));
        // A message that is refused is still read to its end, so that the client gets the error.
        self.read(length, |bytes| {
            if admitted.is_ok() {
                admitted = memory.grow_to(COPIES_OF_A_MESSAGE * (body.len() + bytes.len()));
                body.extend_from_slice(bytes);
            } else {
                (body, memory) = Default::default();
            }
        })?;
        self.message_memory = memory;
        admitted.map(|()| body).map_err(|error| Failure::Fatal(error.into()))
    }

    pub fn receive_within(&mut self, limit: Limit) -> Result<Frame> {
        let tag = Frame::check_tag(self.read_number(1)? as u8)?;
        Ok(Frame { tag, body: self.receive_body(limit)? })
    }

    /// Waits in `phase` for a message, and then counts as working.
    pub fn receive(&mut self, phase: Phase) -> Result<Frame> {
        self.enter(phase)?;
        self.message_memory = Held::default();
        let frame = self.receive_within(self.limit())?;
        self.enter(Phase::Working).map(|()| frame)
    }

    pub fn limit(&self) -> Limit {
        Limit(self.peer.server.limits.max_message_bytes, "the server's --max-message")
    }

    pub fn send(&mut self, message: impl Message) {
        // Only a setting too long for clients to accept can fail, and it is left unannounced.
        if message.encode(&mut self.scratch).is_ok() {
            self.output.extend_from_slice(&self.scratch);
        }
        self.scratch.clear();
    }

    pub fn report(&mut self, severity: &str, error: &Error) {
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(error.code)),
            (b'M', Some(&error.message)),
            (b'D', error.detail.as_deref()),
            (b'H', error.hint.as_deref()),
            (b't', error.table.as_deref()),
            (b'c', error.column.as_deref()),
            (b'n', error.constraint.as_deref()),
            (b'R', error.routine),
        ];
        let field = |(code, text): (u8, Option<&str>)| Some((code, without_nul(text?)));
        let fields = fields.into_iter().filter_map(field).collect();
        match severity {
            "ERROR" | "FATAL" => self.send(ErrorResponse::new(fields)),
            _ => self.send(NoticeResponse::new(fields)),
        }
    }

    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() >= OUTPUT_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let (stream, timeout) = (self.stream.get_mut(), self.peer.server.limits.write_timeout);
        let written =
            self.output.chunks(OUTPUT_BYTES).try_for_each(|it| write(stream, it, timeout));
        self.output.clear();
        self.output.shrink_to(2 * OUTPUT_BYTES);
        written.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                let (Peer { server, protocol, .. }, ending) = (&*self.peer, Ending::WriteTimeout);
                server.metrics.note_ending(*protocol, ending);
                tracing::info!(reason = ending.name(), "connection ended");
                Failure::Closed
            }
            _ => Failure::Io(error),
        })
    }

    /// Closing with input unread would reset the connection, and the client could lose its error.
    pub fn close(mut self) {
        let (socket, started) = (self.peer.socket().0, Instant::now());
        if self.flush().is_ok() && socket.shutdown(Shutdown::Write).is_ok() {
            let (_, mut input) = (socket.set_read_timeout(Some(LINGER)), self.peer.socket());
            let mut more = || io::Read::read(&mut input, &mut [0; INPUT_BYTES]).unwrap_or(0) > 0;
            while started.elapsed() < LINGER && more() {}
        }
    }
}

/// The socket's own timeout starts again with each byte that a client takes.
fn write(stream: &mut Stream, mut bytes: &[u8], timeout: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match stream.write(bytes) {
            Ok(count) if count == bytes.len() => return stream.flush(),
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        if started.elapsed() >= timeout {
            return Err(ErrorKind::WouldBlock.into());
        }
    }
}

/// A NUL would end the text early, and the rest would be read as further fields.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}
