//! The reads of a named fork's callers, until a commit stores them or a merge checks them.
//!
//! A read costs no write. It waits in the memory of the process that ran it, and counts only once its
//! caller has written to the fork, so a reviewer who only looks leaves nothing behind.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anabranch_store::process::Process;
use anabranch_store::{Store, Unpoisoned, random_u64};

use super::Block;
use super::log::Log;

/// For all the callers that no handle in this process stands for, and all that have written.
const MAX_BYTES: usize = 128 << 20;
const MAX_CALLERS: usize = 100_000;

/// Who is reading.
#[derive(Clone)]
pub(crate) enum Watcher {
    /// A handle in this process, with its connections and snapshots.
    Handle(Arc<Watch>),
    /// A token, a handle of a server's client, or those that one database has looked up by name.
    Shared(u64),
}

pub(crate) struct Watch {
    process: Process,
    id: OnceLock<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The fork's id. A handle goes by name, and so can come to stand for another.
    fork: u64,
    has_written: bool,
    log: Log,
}

impl Watch {
    fn new() -> Arc<Self> {
        Arc::new(Self { process: Process::current(), id: OnceLock::new(), state: Mutex::default() })
    }
}

impl Watcher {
    pub fn new_handle() -> Self {
        Self::Handle(Watch::new())
    }

    /// By which a server knows it.
    pub fn id(&self) -> u64 {
        match self {
            Self::Handle(watch) => *watch.id.get_or_init(random_u64),
            Self::Shared(id) => *id,
        }
    }
}

/// By fork and caller. A handle is listed once it has written.
#[derive(Default)]
pub(crate) struct Watches {
    listed: Mutex<BTreeMap<(u64, Key), Arc<Watch>>>,
    bytes_added: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Handle(usize),
    Shared(u64),
}

/// What the writers of a fork have not stored yet, as of one moment.
#[derive(Default)]
pub(crate) struct Unstored {
    pub blocks: Vec<Block>,
    marks: Vec<(Arc<Watch>, u64)>,
}

impl Unstored {
    /// For when a merge has checked them.
    pub fn forget(&self) {
        for (watch, mark) in &self.marks {
            watch.state.lock().unpoisoned().log.forget_until(*mark);
        }
    }
}

fn of_fork(fork: u64) -> std::ops::RangeInclusive<(u64, Key)> {
    (fork, Key::Handle(0))..=(fork, Key::Shared(u64::MAX))
}

impl Watches {
    /// Runs `work` on what the caller has not stored yet.
    pub fn with<T>(
        &self,
        watcher: &Watcher,
        fork: u64,
        writes: bool,
        work: impl FnOnce(&mut Log) -> T,
    ) -> T {
        let shared;
        let watch = match watcher {
            // After `fork()`, a vanished thread may hold its lock.
            Watcher::Handle(watch) if watch.process.is_current() => watch,
            other => {
                let mut listed = self.listed.lock().unpoisoned();
                shared = listed
                    .entry((fork, Key::Shared(other.id())))
                    .or_insert_with(Watch::new)
                    .clone();
                &shared
            }
        };
        let mut state = watch.state.lock().unpoisoned();
        if state.fork != fork {
            *state = State { fork, ..State::default() };
        }
        let is_new_writer = writes && !std::mem::replace(&mut state.has_written, true);
        let before = state.log.bytes();
        let result = work(&mut state.log);
        let added = state.log.bytes().saturating_sub(before)
            + if is_new_writer { size_of::<Watch>() } else { 0 };
        drop(state);
        if is_new_writer && matches!(watcher, Watcher::Handle(own) if Arc::ptr_eq(own, watch)) {
            self.list(fork, watch);
        }
        if self.bytes_added.fetch_add(added, Ordering::Relaxed) > MAX_BYTES / 8 {
            self.make_room();
        }
        result
    }

    fn list(&self, fork: u64, watch: &Arc<Watch>) {
        let mut listed = self.listed.lock().unpoisoned();
        let handles = (fork, Key::Handle(0))..=(fork, Key::Handle(usize::MAX));
        let is_done = |it: &Arc<Watch>| {
            Arc::strong_count(it) == 1 && it.state.lock().unpoisoned().log.is_empty()
        };
        listed.extract_if(handles, |_, watch| is_done(watch)).for_each(drop);
        listed.insert((fork, Key::Handle(Arc::as_ptr(watch).addr())), watch.clone());
    }

    fn make_room(&self) {
        self.bytes_added.store(0, Ordering::Relaxed);
        let (mut listed, mut bytes) = (self.listed.lock().unpoisoned(), 0);
        // First go those who have nothing waiting, and then those who have only looked.
        let expendable: [fn(&State) -> bool; 2] = [|it| it.log.is_empty(), |it| !it.has_written];
        for is_expendable in expendable {
            if listed.len() > MAX_CALLERS {
                listed.retain(|_, it| {
                    Arc::strong_count(it) > 1 || !is_expendable(&it.state.lock().unpoisoned())
                });
            }
        }
        for watch in listed.values() {
            let log = &mut watch.state.lock().unpoisoned().log;
            if bytes + log.bytes() > MAX_BYTES {
                log.summarize();
            }
            bytes += log.bytes();
        }
    }

    pub fn unstored(&self, fork: u64, store: &Store) -> Unstored {
        let mut unstored = Unstored::default();
        for watch in self.listed.lock().unpoisoned().range(of_fork(fork)).map(|it| it.1) {
            let state = watch.state.lock().unpoisoned();
            if state.has_written && state.fork == fork && !state.log.is_empty() {
                unstored.blocks.extend(state.log.clone().take(store));
                unstored.marks.push((watch.clone(), state.log.mark()));
            }
        }
        unstored
    }

    /// Only to forget what one caller has not stored yet, whether or not it has written.
    pub fn marked(&self, watcher: &Watcher, fork: u64) -> Unstored {
        let watch = match watcher {
            Watcher::Handle(watch) if watch.process.is_current() => Some(watch.clone()),
            other => self.listed.lock().unpoisoned().get(&(fork, Key::Shared(other.id()))).cloned(),
        };
        let marked = watch.and_then(|watch| {
            let state = watch.state.lock().unpoisoned();
            (state.fork == fork).then(|| (watch.clone(), state.log.mark()))
        });
        Unstored { blocks: Vec::new(), marks: Vec::from_iter(marked) }
    }

    /// For a fork that has been discarded.
    pub fn forget(&self, fork: u64) {
        self.listed.lock().unpoisoned().extract_if(of_fork(fork), |_, _| true).for_each(drop);
    }
}
