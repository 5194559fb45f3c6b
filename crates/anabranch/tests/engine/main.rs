//! The engine through its public API. `ANABRANCH_SEEDS=500` runs the seeded tests for longer.

mod branches;
mod caches;
mod checking;
mod collection;
mod commit_pipeline;
mod faults;
mod files;
mod growth;
mod ids;
mod import;
mod model;
mod restorable;
mod rights;
mod simulation;
mod sql;
mod support;
mod threads;
