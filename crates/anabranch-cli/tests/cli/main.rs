//! Runs the real binary, as a user would.

mod bad_input;
mod branches;
mod import;
mod maintenance;
mod sandbox;
mod shell;
mod sql;
mod terminal;
mod threads;
