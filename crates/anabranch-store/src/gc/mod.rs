//! Garbage collection: mark and sweep, beside writers in any number of processes.
//!
//! What is alive is named by records (branches, discarded ones too, tags and cursors) and by *holds*, which are what each
//! process is reading or writing right now. Holds live in memory and cost no I/O. The collector
//! asks for them twice, through each process's lease:
//!
//! 1. It lists the stored objects. Only these can be dropped.
//! 2. **Record.** Each process reports its holds, and from now on remembers every hold it takes.
//! 3. It marks from those holds and from the records.
//! 4. **Seal.** It announces the versions that are still unmarked. Each process stops taking holds
//!    on those, and reports all that it has held since step 2, which is marked too. Data can only
//!    get from one record to another through a hold, so nothing that moved during step 3 is missed.
//! 5. **Drop.** It announces the unmarked versions, and drops them, and then the other objects.
//!
//! A process that does not answer loses its lease, and with it the right to publish what it began.
//! A collector may lose its lock too, if it is paused. So each of its announcements must follow its
//! own last one, and what it has announced in step 5 stays garbage whenever it wakes.

mod collect;
mod headers;
mod lease;
mod maintenance;
mod mark;
mod merge_bases;
mod purge;
mod scripts;
mod verify;

pub use collect::Collection;
pub(crate) use collect::enforce_fences;
#[cfg(test)]
pub(crate) use lease::Answer;
pub(crate) use lease::{
    Announcement, COLLECTOR_RECORD, Hold, LEASE_PREFIX, Lease, announcement, lease_lost,
};
pub(crate) use maintenance::Maintenance;
pub(crate) use mark::Root;
pub use verify::Verification;
