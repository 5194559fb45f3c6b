//! The keys by which a second connection stops a statement of the first.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use pgwire::messages::startup::{BackendKeyData, SecretKey};

use super::channel::Channel;
use super::{Failure, Result};
use crate::peer::Peer;

type Peers = HashMap<[u8; 8], Arc<Peer>>;

fn peers() -> MutexGuard<'static, Peers> {
    static PEERS: LazyLock<Mutex<Peers>> = LazyLock::new(Mutex::default);
    PEERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let failed = |error| Failure::Io(io::Error::other(format!("no random numbers: {error}")));
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(failed)
}

/// The protocol's secret has only 32 bits, so what passes for the process id is random too.
pub(super) struct Key([u8; 8]);

impl Key {
    pub fn issue(channel: &mut Channel) -> Result<Self> {
        let key = u64::from_be_bytes(random()?) >> 1;
        channel.send(BackendKeyData::new((key >> 32) as i32, SecretKey::I32(key as i32)));
        peers().insert(key.to_be_bytes(), channel.peer.clone());
        Ok(Self(key.to_be_bytes()))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        peers().remove(&self.0);
    }
}

/// The sender is not told whether the key was right.
pub(super) fn request(key: &[u8]) {
    if let Some(peer) = peers().get(key) {
        peer.cancel();
    }
}
