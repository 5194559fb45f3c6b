//! The Postgres protocol, version 3.0. What statements mean is up to `anabranch-pgsql`.
//!
//! `pgwire` supplies the messages. The I/O is ours: it blocks on the connection's thread, and a
//! whole reply is one write.

mod cancel;
mod channel;
mod conversation;
mod copy;
mod extended;
mod frame;
mod portal;
mod rows;
mod scram;
mod startup;
mod watch;

use std::io;
use std::sync::Arc;

use anabranch_pgsql::Error;

use self::channel::Channel;
use self::conversation::Conversation;
use crate::peer::{Ending, Peer};

/// Why a request was not carried out.
enum Failure {
    /// The connection goes on.
    Statement(Error),
    /// The client is told, and the connection closed.
    Fatal(Error),
    /// The client has gone or does not read, so it cannot be told.
    Closed,
    Io(io::Error),
}

type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    fn fatal(code: &'static str, message: impl Into<String>) -> Self {
        Self::Fatal(Error::new(code, message))
    }

    fn malformed(message: impl Into<String>) -> Self {
        Self::fatal("08P01", message)
    }

    fn ended(peer: &Peer, ending: Ending) -> Self {
        let code = match ending {
            Ending::LoginTimeout => "57014",
            Ending::IdleTransactionTimeout => "25P03",
            Ending::Shutdown => "57P01",
            Ending::Revoked => "28000",
            _ => "57P05",
        };
        Self::fatal(code, ending.explain(&peer.server.limits))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<anabranch::Error> for Failure {
    fn from(error: anabranch::Error) -> Self {
        Self::Statement(error.into())
    }
}

pub(crate) fn serve(peer: &Arc<Peer>) -> io::Result<()> {
    let mut channel = Channel::new(peer.clone());
    // The session is gone, and its locks are free, before the client is told.
    let outcome = startup::log_in(&mut channel).and_then(|session| {
        let _key = cancel::Key::issue(&mut channel)?;
        Conversation::new(&mut channel, session).run()
    });
    let error = match outcome {
        Ok(()) | Err(Failure::Closed) => return Ok(()),
        Err(Failure::Io(error)) => return Err(error),
        Err(Failure::Statement(error) | Failure::Fatal(error)) => error,
    };
    if peer.ending().is_none() {
        tracing::info!(code = error.code, "connection closed with an error");
    }
    channel.report("FATAL", &error);
    channel.close();
    Ok(())
}
