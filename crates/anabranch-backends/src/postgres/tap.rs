//! A stream that `tokio-postgres` logs in on, and that we can then take over.
//!
//! That crate has no replication mode. So this adds the one parameter that asks for it to the
//! startup message, and a replication connection gets the same TLS and login as any other.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use anabranch_store::Unpoisoned;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::wire::Stream;

/// It follows the length in a startup message, and in no request for TLS.
const PROTOCOL_MAJOR: [u8; 2] = [0, 3];
const REPLICATION: &[u8] = b"replication\0database\0";

trait Io: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

#[derive(Clone)]
pub(super) struct Tap(Arc<Mutex<Shared>>);

struct Shared {
    io: Pin<Box<dyn Io>>,
    binding: Option<ChannelBinding>,
    has_started: bool,
    unsent: Vec<u8>,
}

impl Tap {
    pub fn new(stream: Stream) -> Self {
        let io = Box::pin(stream);
        Self(Arc::new(Mutex::new(Shared { io, binding: None, has_started: false, unsent: vec![] })))
    }
}

impl AsyncRead for Tap {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.lock().unpoisoned().io.as_mut().poll_read(context, buffer)
    }
}

/// What is written is sent by the next flush.
impl AsyncWrite for Tap {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock().unpoisoned();
        if shared.has_started || bytes.get(4..6) != Some(&PROTOCOL_MAJOR) {
            shared.unsent.extend(bytes);
        } else {
            let length = ((bytes.len() + REPLICATION.len()) as u32).to_be_bytes();
            shared.unsent.extend([&length, &bytes[4..8], REPLICATION, &bytes[8..]].concat());
            shared.has_started = true;
        }
        // A request for TLS is never flushed.
        if !shared.has_started {
            let _ = shared.flush(&mut Context::from_waker(std::task::Waker::noop()))?;
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().unpoisoned().flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl Shared {
    fn flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(self.io.as_mut().poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => _ = self.unsent.drain(..count),
            }
        }
        self.io.as_mut().poll_flush(context)
    }
}

impl TlsStream for Tap {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.lock().unpoisoned().binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

/// Puts TLS under a tap. It has the tap's own socket.
pub(super) struct TlsUnderTap<T>(pub T, pub Stream);

impl<T> TlsConnect<Tap> for TlsUnderTap<T>
where
    T: TlsConnect<Stream>,
    T::Stream: Send + 'static,
    T::Future: Send + 'static,
{
    type Stream = Tap;
    type Error = T::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Tap, T::Error>> + Send>>;

    fn connect(self, tap: Tap) -> Self::Future {
        let handshake = self.0.connect(self.1);
        Box::pin(async move {
            let stream = handshake.await?;
            let mut shared = tap.0.lock().unpoisoned();
            shared.binding = Some(stream.channel_binding());
            shared.io = Box::pin(stream);
            drop(shared);
            Ok(tap)
        })
    }
}
