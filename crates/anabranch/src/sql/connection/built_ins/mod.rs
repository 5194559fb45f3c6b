//! Our own versions of the SQLite functions that could outlast any timeout or pass any limit.
//!
//! SQLite cannot be interrupted inside a function, and the time of these is the product of their
//! arguments' lengths. Ours give the same results, and are linear or can be interrupted.

mod ffi;
mod json_patch;
mod pattern;
mod text;

pub(super) use ffi::{LikeFunctions, register};
