//! The workspace: data that belongs to a thread, and reaches a branch only when it is published.
//!
//! A task works on a private fork of the commit in its thread's state, and puts the commit that it
//! ends with back into the state.

mod ancestry;
mod effects;
mod publish;
mod reruns;

pub use ancestry::{LastPublication, Standing};
pub(crate) use ancestry::{has_write_of, last_publication, require_own, standing, without_reads};
pub(crate) use effects::PublishedEffects;
pub(crate) use publish::Publisher;
pub use reruns::Match;
pub(crate) use reruns::Rerun;
