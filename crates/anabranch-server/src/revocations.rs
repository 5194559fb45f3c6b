//! Ending the work of clients whose token has been revoked or has expired, or whose role is gone.
//!
//! Finding that out reads the storage, which can be slow, so it has a thread of its own.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use crate::server::Shared;

const CHECK_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct RevocationWatch {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl RevocationWatch {
    pub fn start(server: Arc<Shared>) -> io::Result<Self> {
        let (stop, stopped) = channel();
        let thread = Builder::new().name("revocations".into()).spawn(move || {
            while stopped.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                check(&server);
            }
        })?;
        Ok(Self { stop, thread })
    }

    pub fn finish(self) {
        drop(self.stop);
        // A panic has been printed already.
        let _ = self.thread.join();
    }
}

fn check(server: &Shared) {
    // The access tokens of one OIDC subject share an id, and differ in their expiry.
    let mut verdicts = HashMap::new();
    for peer in server.peers() {
        let Some(db) = peer.active_login() else { continue };
        let Some(token) = db.token() else { continue };
        let key = (token.id.clone(), token.expires_at.map(|time| time.micros()));
        if *verdicts.entry(key).or_insert_with(|| db.has_lost_access()) {
            peer.revoke(token);
        }
    }
}
