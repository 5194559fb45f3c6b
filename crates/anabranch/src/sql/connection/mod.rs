//! SQLite connections on volumes, and their pools.

mod build_options;
mod built_ins;
mod pool;
mod stable_math;
pub(crate) mod vectors;
mod volume_connection;

pub(crate) use pool::Pool;
pub(in crate::sql) use volume_connection::open_scratch;
pub(crate) use volume_connection::{CACHED_STATEMENTS, VolumeConnection, new_image};
