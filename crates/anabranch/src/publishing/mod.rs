//! The workspace: data that belongs to a thread, and reaches a branch only when it is published.
//!
//! A task works on a private fork of the commit in its thread's state, and puts the commit that it
//! ends with back into the state.

mod ancestry;
mod publish;

pub(crate) use ancestry::{has_write_of, require_own};
pub(crate) use publish::Publisher;
