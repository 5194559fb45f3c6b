//! Three-way merge through the public API. `ANABRANCH_SEEDS=500` runs the seeded tests for longer.

#[macro_use]
mod harness;

mod history;
mod model;
mod options;
mod races;
mod rows;
mod schema;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;
mod threads;
