//! Runs the real binary, as a user would.

mod bad_input;
mod branches;
mod diff;
mod import;
mod maintenance;
mod merge;
mod sandbox;
mod shell;
mod sql;
mod terminal;
mod threads;
