//! A server's sessions: one for each client process, over any number of links.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anabranch_store::{Error, Result, Unpoisoned, random_u64};

use super::messages::Encode;
use super::resources::Resources;
use crate::agent::ContentCache;

/// How long the last replies of a client that has vanished are kept for its return.
const MEMORY: Duration = Duration::from_secs(600);
const MAX_SESSIONS: usize = 100_000;
const MAX_LANES: usize = 10_000;

#[derive(Clone, Copy)]
pub struct SessionLimits {
    pub max_message_bytes: usize,
    pub reconnect_timeout: Duration,
    pub idle_transaction_timeout: Duration,
}

pub struct Sessions {
    pub(crate) limits: SessionLimits,
    pub(super) content: Arc<ContentCache>,
    /// By token and client, so that nobody can enter another's.
    all: Mutex<HashMap<(String, u128), Arc<Session>>>,
}

pub(super) struct Session {
    pub id: u64,
    pub resources: Arc<Resources>,
    lanes: Mutex<HashMap<u64, Arc<Lane>>>,
    presence: Mutex<Presence>,
}

#[derive(Default)]
pub(super) struct Lane {
    /// Locked while a call runs. The number of the last, and its reply if it cannot be repeated.
    pub last: Mutex<(u64, Option<Encode>)>,
    pub is_cancelled: AtomicBool,
}

pub(super) struct Presence {
    pub links: usize,
    pub running_calls: usize,
    /// When either of those last changed.
    since: Instant,
    has_left: bool,
    is_emptied: bool,
}

impl Session {
    pub fn note(&self, change: impl FnOnce(&mut Presence)) {
        let mut presence = self.presence.lock().unpoisoned();
        change(&mut presence);
        (presence.since, presence.is_emptied) = (Instant::now(), false);
    }

    pub fn is_present(&self, limits: &SessionLimits) -> bool {
        let presence = self.presence.lock().unpoisoned();
        !presence.has_left
            && (presence.links > 0 || presence.since.elapsed() <= limits.reconnect_timeout)
    }

    pub fn lane(&self, id: u64) -> Result<Arc<Lane>> {
        let mut lanes = self.lanes.lock().unpoisoned();
        if lanes.len() >= MAX_LANES && !lanes.contains_key(&id) {
            return Err(Error::limit(format!("a client can make {MAX_LANES} calls at a time")));
        }
        Ok(lanes.entry(id).or_default().clone())
    }

    pub fn leave(&self, lane: u64, for_good: bool) {
        self.lanes.lock().unpoisoned().remove(&lane);
        if for_good {
            self.note(|presence| presence.has_left = true);
            self.resources.clear();
        }
    }
}

impl Sessions {
    pub(crate) fn new(cache_bytes: usize, limits: SessionLimits) -> Arc<Self> {
        let content = ContentCache::new(cache_bytes / 2);
        Arc::new(Self { limits, content, all: Mutex::default() })
    }

    /// Counts one more link in it.
    pub(super) fn join(&self, token: &str, client: u128) -> Result<Arc<Session>> {
        let (mut all, key) = (self.all.lock().unpoisoned(), (token.to_owned(), client));
        if all.len() >= MAX_SESSIONS && !all.contains_key(&key) {
            return Err(Error::busy("the server has too many clients; retry later"));
        }
        let session = all.entry(key).or_insert_with(|| {
            let presence = Presence {
                links: 0,
                running_calls: 0,
                since: Instant::now(),
                has_left: false,
                is_emptied: false,
            };
            let (resources, lanes, presence) =
                (Arc::default(), Mutex::default(), Mutex::new(presence));
            Arc::new(Session { id: random_u64(), resources, lanes, presence })
        });
        session.note(|presence| presence.links += 1);
        Ok(session.clone())
    }

    /// Ends what clients have held for too long. Call it several times a second.
    pub fn supervise(&self) {
        let SessionLimits { idle_transaction_timeout: limit, .. } = self.limits;
        self.all.lock().unpoisoned().retain(|_, session| {
            let is_present = session.is_present(&self.limits);
            let mut presence = session.presence.lock().unpoisoned();
            let silence =
                if presence.running_calls == 0 { presence.since.elapsed() } else { Duration::ZERO };
            if is_present {
                session.resources.end_idle(limit, silence > limit);
            } else if !std::mem::replace(&mut presence.is_emptied, true) {
                session.resources.clear();
                self.content.forget(session.id);
            }
            is_present || presence.links > 0 || (!presence.has_left && silence < MEMORY)
        });
    }
}
