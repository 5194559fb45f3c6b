//! Locks between nodes. Each is a record that lists its holder, and then those who wait for it.
//! They need no session, so they work through any pooler, and on S3.
//!
//! The lock on a branch's head only spares its writers from losing their swaps. So a node keeps it
//! for a moment after each commit, and others take it from a silent node early.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anabranch::{Result, interrupt};
use anabranch_store::Unpoisoned;
use anabranch_store::backend::Lock;
use anabranch_store::backend::locks::{Deadline, LockTable, Ticket};
use anabranch_store::fixed::{decode, encode};
use anabranch_store::process::Process;
use xxhash_rust::xxh3::xxh3_128;

use super::presence::Presence;
use crate::storage::Storage;

/// A node that keeps committing lets the others have a turn after this many lingers.
const LINGERS_PER_TURN: u32 = 10;
const LIVENESS_CHECK: Duration = Duration::from_millis(250);

/// This node's place in a lock's record.
#[derive(Clone, Copy)]
struct Claim {
    node: u64,
    /// `None` unless it is certainly the holder.
    held_since: Option<Instant>,
}

#[derive(Default)]
struct Unused {
    /// Each with the time at which it is to be given up.
    claims: HashMap<String, (Claim, Instant)>,
    has_sweeper: bool,
}

pub(super) struct Locks {
    storage: Arc<dyn Storage>,
    presence: Arc<Presence>,
    linger: Duration,
    poll: Duration,
    /// The threads of one node queue here, so that a record lists each node once.
    threads: Arc<LockTable>,
    unused: Mutex<Unused>,
    /// Held while unused claims are given up. A node that closes waits for that, since its process
    /// may end next and leave the others to wait for its lease.
    giving_up: Mutex<()>,
    in_use: AtomicUsize,
    process: Process,
}

struct Held {
    locks: Arc<Locks>,
    name: String,
    claim: Option<Claim>,
    _ticket: Ticket,
}

fn is_advisory(name: &str) -> bool {
    name.starts_with("head/")
}

/// A name may hold a thread's id, which must not outlive its erasure.
fn record(name: &str) -> String {
    format!("~lock/{:032x}", xxh3_128(name.as_bytes()))
}

impl Locks {
    pub fn new(storage: Arc<dyn Storage>, presence: Arc<Presence>) -> Arc<Self> {
        let (traits, process) = (storage.traits(), Process::current());
        let (threads, unused, giving_up, in_use) = Default::default();
        let (linger, poll) = (traits.linger, traits.timings.poll);
        Arc::new(Self {
            storage,
            presence,
            linger,
            poll,
            threads,
            unused,
            giving_up,
            in_use,
            process,
        })
    }

    fn take_up(self: &Arc<Self>, name: &str, deadline: Deadline) -> Result<Option<Held>> {
        let Some(_ticket) = self.threads.acquire(name, deadline)? else { return Ok(None) };
        let claim = self.unused.lock().unpoisoned().claims.remove(name).map(|it| it.0);
        self.in_use.fetch_add(1, Ordering::SeqCst);
        Ok(Some(Held { locks: self.clone(), name: name.to_owned(), claim, _ticket }))
    }

    pub fn acquire(self: &Arc<Self>, name: &str, wait: Duration) -> Result<Option<Lock>> {
        let deadline = Deadline::after(wait);
        // Giving up an unused claim takes the lock for a round trip, which must not make a try fail.
        let after_sweep = || {
            let _no_sweep = self.giving_up.lock().unpoisoned();
            self.take_up(name, deadline)
        };
        let taken = self.take_up(name, deadline)?.map_or_else(after_sweep, |it| Ok(Some(it)))?;
        let Some(mut held) = taken else { return Ok(None) };
        let is_good = |it: Claim| {
            Some(it.node) == self.presence.current_id()
                && it
                    .held_since
                    .is_some_and(|since| since.elapsed() < self.linger * LINGERS_PER_TURN)
        };
        let is_ours = held.claim.is_some_and(is_good) || self.queue_for(&mut held, deadline)?;
        Ok(is_ours.then(|| Box::new(held) as Lock))
    }

    pub fn is_taken(&self, name: &str) -> Result<bool> {
        if self.threads.is_taken(name) {
            return Ok(true);
        }
        let Some(&holder) = self.read(&record(name))?.first() else { return Ok(false) };
        // Only a member can judge another. One that may not write takes the holder to be alive.
        let Ok(own) = self.presence.id() else { return Ok(true) };
        Ok(holder != own && !self.presence.is_gone(holder, self.presence.lease)?)
    }

    fn read(&self, record: &str) -> Result<Vec<u64>> {
        self.storage.read(record)?.map_or(Ok(Vec::new()), |it| decode(&it.bytes))
    }

    fn replace(&self, record: &str, queues: [&[u64]; 2], durable: bool) -> Result<bool> {
        self.storage.swap(record, queues.map(|it| (!it.is_empty()).then(|| encode(it))), durable)
    }

    fn queue_for(&self, held: &mut Held, deadline: Deadline) -> Result<bool> {
        let (record, is_advisory) = (record(&held.name), is_advisory(&held.name));
        let silence = if is_advisory { self.presence.lease / 2 } else { self.presence.lease };
        // The first of each is a guess. A node that has had its turn goes to the back.
        let mut earlier = held.claim.map(|it| it.node);
        let mut queue = Vec::from_iter(earlier);
        let (mut next_check, mut pause) = (Instant::now(), self.poll / 16);
        loop {
            let node = self.presence.id()?;
            let mut next: Vec<_> =
                queue.iter().copied().filter(|it| Some(*it) != earlier).collect();
            let is_late = deadline.remaining().is_zero();
            if let Some(&holder) = next.first().filter(|it| **it != node)
                && (is_late || Instant::now() >= next_check)
            {
                if self.presence.is_gone(holder, silence)? {
                    queue = match self.replace(&record, [&queue, &next[1..]], true)? {
                        true => next[1..].to_vec(),
                        false => self.read(&record)?,
                    };
                    continue;
                }
                next_check = Instant::now() + LIVENESS_CHECK;
            }
            if is_late && next.first().is_some_and(|holder| *holder != node) {
                held.claim = held.claim.filter(|it| queue.contains(&it.node));
                return Ok(false);
            }
            next.extend((!next.contains(&node)).then_some(node));
            held.claim = Some(Claim { node, held_since: None });
            let is_known = next == queue && earlier.is_none();
            if is_known || self.replace(&record, [&queue, &next], !is_advisory)? {
                if next[0] == node {
                    held.claim = Some(Claim { node, held_since: Some(Instant::now()) });
                    return Ok(true);
                }
                earlier = None;
                std::thread::sleep(pause.min(deadline.remaining()));
                pause =
                    (pause * 3 / 2).min(if is_advisory { self.poll / 4 } else { self.poll * 4 });
            }
            interrupt::check()?;
            queue = self.read(&record)?;
        }
    }

    /// Durable, or a crash of the storage could give the lock back to a node that does not know.
    fn give_up(&self, name: &str, node: u64) -> Result<()> {
        let (record, mut queue) = (record(name), vec![node]);
        while queue.contains(&node) {
            let others: Vec<_> = queue.iter().copied().filter(|it| *it != node).collect();
            if self.replace(&record, [&queue, &others], true)? {
                break;
            }
            queue = self.read(&record)?;
        }
        Ok(())
    }

    fn give_up_later(self: &Arc<Self>, name: &str, claim: Claim) {
        let mut unused = self.unused.lock().unpoisoned();
        unused.claims.insert(name.to_owned(), (claim, Instant::now() + self.linger));
        if !unused.has_sweeper {
            let (locks, linger) = (Arc::downgrade(self), self.linger);
            let thread = std::thread::Builder::new().name("anabranch-locks".into());
            unused.has_sweeper = thread.spawn(move || sweep(&locks, linger)).is_ok();
        }
    }

    /// Gives up the claims that are due by `time`. False if none is left.
    fn give_up_unused(self: &Arc<Self>, time: Instant) -> bool {
        let _giving_up = self.giving_up.lock().unpoisoned();
        let unused = self.unused.lock().unpoisoned();
        let due: Vec<_> =
            unused.claims.iter().filter(|it| it.1.1 <= time).map(|it| it.0.clone()).collect();
        drop(unused);
        for name in due {
            if let Ok(Some(mut held)) = self.take_up(&name, Deadline::after(Duration::ZERO)) {
                held.claim.iter_mut().for_each(|it| it.held_since = None);
            }
        }
        !self.unused.lock().unpoisoned().claims.is_empty()
    }

    pub fn rest(self: &Arc<Self>) {
        if self.process.is_current() {
            self.give_up_unused(Instant::now() + self.linger);
            if self.in_use.load(Ordering::SeqCst) == 0 {
                self.presence.leave();
            }
        }
    }
}

fn sweep(locks: &Weak<Locks>, linger: Duration) {
    loop {
        std::thread::sleep(linger / 2);
        let Some(locks) = locks.upgrade() else { return };
        if !locks.give_up_unused(Instant::now()) {
            let mut unused = locks.unused.lock().unpoisoned();
            unused.has_sweeper = !unused.claims.is_empty();
            if !unused.has_sweeper {
                return;
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Self { locks, name, claim, .. } = self;
        if !locks.process.is_current() {
            return;
        }
        match *claim {
            Some(claim) if claim.held_since.is_some() && is_advisory(name) => {
                locks.give_up_later(name, claim)
            }
            Some(Claim { node, .. })
                if interrupt::shielded(|| locks.give_up(name, node)).is_err() =>
            {
                locks.give_up_later(name, Claim { node, held_since: None });
            }
            _ => {}
        }
        locks.in_use.fetch_sub(1, Ordering::SeqCst);
    }
}
