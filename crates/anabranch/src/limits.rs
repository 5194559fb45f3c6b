//! Limits that several layers enforce.

/// The longest SQL value or row, and the longest serialized value in a checkpoint.
pub const MAX_VALUE_BYTES: usize = 256 << 20;
/// How deep a value in a checkpoint can nest.
pub const MAX_NESTING: usize = 200;
