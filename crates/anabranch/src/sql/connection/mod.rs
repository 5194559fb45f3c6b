//! SQLite connections on volumes, and their pools.

mod build_options;
mod built_ins;
mod pool;
mod stable_math;
pub(crate) mod vectors;
mod volume_connection;

pub(crate) use pool::Pool;
pub(crate) use volume_connection::{CACHED_STATEMENTS, VolumeConnection, new_image};
