//! The first page of the commit log, which all its users map and change with atomic operations.
//!
//! Nothing relies on this page reaching the disk. Whoever opens a log that has no users sets it anew.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use super::entries::{CAPACITY_BYTES, Generation};
use crate::platform;

pub(super) const CONTROL_BYTES: usize = 4096;
const MAPPED_BYTES: usize = CONTROL_BYTES + CAPACITY_BYTES;
const SEALED: u64 = 1 << 31;

#[repr(C)]
pub(super) struct Control {
    _signature: AtomicU64,
    /// The database file that the log's users have open: its id, and below that a hash of its inode.
    pub owner: AtomicU64,
    /// Where the next entry goes.
    pub end: Mark,
    /// Readers stop here. No entry below it is still waiting for the disk.
    pub visible: Mark,
    pub synced: Mark,
    pub is_syncing: AtomicU32,
    pub sync_ended: Bell,
    /// Each named lock has the pair that its hash picks, for its turnstile and for itself.
    pub lock_freed: [[Bell; 2]; 128],
}

const _: () = assert!(size_of::<Control>() <= CONTROL_BYTES);

/// A place among the entries of one generation. It is one word, so no reader sees half a change, and a
/// process that is late cannot move a mark of the next generation.
#[repr(transparent)]
pub(super) struct Mark(AtomicU64);

fn word(generation: Generation, offset: usize) -> u64 {
    u64::from(generation.tag()) << 32 | offset as u64
}

fn offset_in(word: u64, generation: Generation) -> Option<usize> {
    (word >> 32 == u64::from(generation.tag())).then_some((word & (SEALED - 1)) as usize)
}

impl Mark {
    /// `None` if the mark is of another generation.
    pub fn get(&self, generation: Generation) -> Option<usize> {
        offset_in(self.0.load(SeqCst), generation)
    }

    pub fn set(&self, generation: Generation, offset: usize) {
        self.0.store(word(generation, offset), SeqCst);
    }

    pub fn clear(&self, generation: Generation) {
        let _ = self.0.try_update(SeqCst, SeqCst, |now| offset_in(now, generation).map(|_| 0));
    }

    /// False if the mark is elsewhere, or is sealed.
    pub fn step(&self, generation: Generation, from: usize, to: usize) -> bool {
        let [from, to] = [from, to].map(|offset| word(generation, offset));
        self.0.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    pub fn raise(&self, generation: Generation, to: usize) {
        let raised = |now| (offset_in(now, generation)? < to).then(|| word(generation, to));
        let _ = self.0.try_update(SeqCst, SeqCst, raised);
    }

    /// It takes no step from now on.
    pub fn seal(&self, generation: Generation) {
        let sealed = |now| offset_in(now, generation).map(|_| now | SEALED);
        let _ = self.0.try_update(SeqCst, SeqCst, sealed);
    }

    /// In whichever generation.
    pub fn is_past_start(&self) -> bool {
        self.0.load(SeqCst) & (SEALED - 1) != 0
    }

    pub fn is_sealed(&self, generation: Generation) -> bool {
        let now = self.0.load(SeqCst);
        offset_in(now, generation).is_some() && now & SEALED != 0
    }
}

/// Wakes threads of other processes. A process can die before it rings, so every wait has a limit.
#[repr(C)]
pub struct Bell {
    rings: AtomicU32,
    waiters: AtomicU32,
}

impl Bell {
    /// Gives what `is_ready` gave. A ring that comes after that call has begun ends the wait.
    pub fn wait_unless<E>(
        &self,
        is_ready: impl FnOnce() -> Result<bool, E>,
        longest: Duration,
    ) -> Result<bool, E> {
        self.waiters.fetch_add(1, SeqCst);
        let (rings, is_ready) = (self.rings.load(SeqCst), is_ready());
        if matches!(is_ready, Ok(false)) {
            platform::wait_on_word(&self.rings, rings, longest);
        }
        self.waiters.fetch_sub(1, SeqCst);
        is_ready
    }

    pub fn ring(&self, wakes_all: bool) {
        fence(SeqCst);
        if self.waiters.load(SeqCst) != 0 {
            self.rings.fetch_add(1, SeqCst);
            platform::wake_word(&self.rings, wakes_all);
        }
    }
}

/// It covers the entries too, but only so that they can be synced without the first page.
pub(super) struct Mapping(*mut c_void);

// SAFETY: it is only used as a `Control`, which consists of atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The file has at least its first page. Nobody may write through a mapping that is read-only.
    pub fn shared(file: &File, is_read_only: bool) -> io::Result<Self> {
        let access =
            if is_read_only { ProtFlags::READ } else { ProtFlags::READ | ProtFlags::WRITE };
        // SAFETY: it is a new mapping.
        Ok(Self(unsafe { mmap(null_mut(), MAPPED_BYTES, access, MapFlags::SHARED, file, 0)? }))
    }

    /// A copy of the start of a log, for a process that may not write to it.
    pub fn private(start: &[u8]) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it is a new mapping, which has room for the bytes.
        unsafe {
            let mapping = mmap_anonymous(null_mut(), MAPPED_BYTES, access, MapFlags::PRIVATE)?;
            mapping.cast::<u8>().copy_from(start.as_ptr(), start.len().min(CONTROL_BYTES));
            Ok(Self(mapping))
        }
    }

    /// Writing the first page too would add a second write to every commit.
    pub fn sync_entries(&self, file: &File) -> io::Result<()> {
        // SAFETY: the mapping is of that file, and has that length.
        unsafe { platform::sync_mapped_range(file, self.0, CONTROL_BYTES..MAPPED_BYTES) }
    }
}

impl Deref for Mapping {
    type Target = Control;

    fn deref(&self) -> &Control {
        // SAFETY: the first page is mapped until this is dropped, and any bytes are a valid `Control`.
        unsafe { &*self.0.cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it was mapped with this length, and nothing borrows it any more.
        let _ = unsafe { munmap(self.0, MAPPED_BYTES) };
    }
}
