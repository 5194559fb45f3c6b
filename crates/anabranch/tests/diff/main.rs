//! Diffs, patches and merge bases, through the public API.

mod bases;
mod model;
mod patch;
mod plain;
mod property;
mod sql;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;
mod traps;
