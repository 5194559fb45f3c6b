//! The stream of a logical replication slot: its frames, and our replies.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result, interrupt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::source::{PostgresRefusal, PostgresSource, failed};
use super::tap::Tap;
use crate::retry::Failure;

const BUFFER_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 5;
/// A tag, two places in the log, and a time.
const DATA_HEADER_BYTES: usize = 25;
/// The caller asks for a reply much more often.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const LONGEST_GOODBYE: Duration = Duration::from_secs(1);

pub enum ReplicationEvent<'a> {
    /// A message of the output plugin.
    Data(&'a [u8]),
    /// Every transaction that has committed before `lsn` has been sent.
    Keepalive { lsn: u64, wants_reply: bool },
}

pub struct ReplicationStream {
    source: PostgresSource,
    tap: Tap,
    buffer: Vec<u8>,
    /// The part of the buffer that has been received and not yet handed out.
    unread: std::ops::Range<usize>,
    heard_at: Instant,
}

fn broken(why: impl ToString) -> Error {
    failed(Failure::Unanswered(why.to_string()), None)
}

fn number(bytes: &[u8], at: usize) -> Result<u64> {
    let found = bytes.get(at..).and_then(|it| it.first_chunk());
    found.map(|it| u64::from_be_bytes(*it)).ok_or_else(|| broken("it has sent a short message"))
}

/// From the fields of an error message.
fn refused(body: &[u8]) -> Error {
    let field = |tag| {
        let found = body.split(|byte| *byte == 0).find(|it| it.first() == Some(&tag));
        found.map(|it| String::from_utf8_lossy(&it[1..]).into_owned())
    };
    let [code, message] = [b'C', b'M'].map(|tag| field(tag).unwrap_or_default());
    let refusal = PostgresRefusal { code, message, detail: field(b'D'), ..Default::default() };
    let failure = match refusal.ends_connection() {
        true => Failure::Unanswered(refusal.message.clone()),
        false => Error::new(ErrorKind::Storage, &refusal.message).into(),
    };
    failed(failure, Some(refusal))
}

impl ReplicationStream {
    /// `source` was opened for replication, and `command` is `START_REPLICATION`.
    pub fn start(mut source: PostgresSource, command: &str) -> Result<Self> {
        let tap = source.connection.tap.take().expect("it was opened for replication");
        let (buffer, heard_at) = (vec![0; BUFFER_BYTES], Instant::now());
        let mut stream = Self { source, tap, buffer, unread: 0..0, heard_at };
        stream.send(b'Q', &[command.as_bytes(), b"\0"].concat())?;
        loop {
            match stream.next_frame()? {
                Some((b'W', _)) => return Ok(stream),
                Some((b'E', body)) => return Err(refused(&stream.buffer[body])),
                Some(_) => {}
                None => stream.wait(Duration::from_millis(50))?,
            }
        }
    }

    fn send(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        let frame = [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
        let (mut tap, mut unwritten) = (Pin::new(&mut self.tap), Some(frame));
        let sent = self.source.connection.wire.drive(LONGEST_SILENCE, |context| {
            if let Some(frame) = unwritten.take() {
                // A tap takes all of it at once.
                let _ = tap.as_mut().poll_write(context, &frame)?;
            }
            tap.as_mut().poll_flush(context)
        });
        sent.map_err(|failure| failed(failure, None))?.map_err(broken)
    }

    /// Its tag, and where its body is in the buffer. It does not wait.
    fn next_frame(&mut self) -> Result<Option<(u8, std::ops::Range<usize>)>> {
        loop {
            let (start, unread) = (self.unread.start, &self.buffer[self.unread.clone()]);
            let mut needed = HEADER_BYTES;
            if let Some(&[tag, a, b, c, d]) = unread.first_chunk() {
                needed = needed.max(1 + u32::from_be_bytes([a, b, c, d]) as usize);
                if needed <= unread.len() {
                    self.unread.start += needed;
                    return Ok(Some((tag, start + HEADER_BYTES..start + needed)));
                }
            }
            if start > 0 {
                self.buffer.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
            }
            self.buffer.resize(needed.max(BUFFER_BYTES), 0);
            self.buffer.shrink_to_fit();
            let mut room = ReadBuf::new(&mut self.buffer[self.unread.end..]);
            let context = &mut Context::from_waker(Waker::noop());
            match Pin::new(&mut self.tap).poll_read(context, &mut room).map_err(broken)? {
                Poll::Pending => return Ok(None),
                Poll::Ready(()) if room.filled().is_empty() => {
                    return Err(broken("it has closed the connection"));
                }
                Poll::Ready(()) => self.unread.end += room.filled().len(),
            }
            self.heard_at = Instant::now();
        }
    }

    /// `None` if nothing more has arrived, as of the last [`Self::wait`].
    pub fn receive(&mut self) -> Result<Option<ReplicationEvent<'_>>> {
        let body = loop {
            match self.next_frame()? {
                None => return Ok(None),
                Some((b'd', body)) => break &self.buffer[body],
                Some((b'E', body)) => return Err(refused(&self.buffer[body])),
                Some((b'c' | b'C', _)) => return Err(broken("it has ended the stream")),
                Some(_) => {}
            }
        };
        Ok(Some(match body.first() {
            Some(b'w') if body.len() > DATA_HEADER_BYTES => {
                ReplicationEvent::Data(&body[DATA_HEADER_BYTES..])
            }
            Some(b'k') => ReplicationEvent::Keepalive {
                lsn: number(body, 1)?,
                wants_reply: body.get(17) == Some(&1),
            },
            _ => return Err(broken("it has sent an unknown message")),
        }))
    }

    /// Until something arrives, or for `longest`.
    pub fn wait(&mut self, longest: Duration) -> Result<()> {
        if !self.source.connection.wire.wait(longest) && self.heard_at.elapsed() > LONGEST_SILENCE {
            return Err(broken("it does not answer"));
        }
        interrupt::check()
    }

    /// The slot lets go of what is before `durable`, unless that is 0.
    pub fn report(&mut self, received: u64, durable: u64, wants_reply: bool) -> Result<()> {
        let numbers = [received, durable, durable, 0].map(u64::to_be_bytes).concat();
        self.send(b'd', &[b"r", &numbers[..], &[wants_reply.into()]].concat())
    }
}

/// Once the server has hung up, it has read our last report, and the slot is free for another.
impl Drop for ReplicationStream {
    fn drop(&mut self) {
        let started = Instant::now();
        let mut is_open = interrupt::shielded(|| self.send(b'X', &[])).is_ok();
        while is_open && started.elapsed() < LONGEST_GOODBYE {
            match self.next_frame() {
                Ok(None) => _ = self.source.connection.wire.wait(LONGEST_GOODBYE / 10),
                frame => is_open = frame.is_ok(),
            }
        }
    }
}
