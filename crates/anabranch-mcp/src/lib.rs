//! The Model Context Protocol, for coding agents. Its tools are thin calls of the operations layer,
//! which checks the caller's rights. [`safety`] adds that changes go to forks.

mod bounds;
mod protocol;
mod safety;
mod tools;

pub use protocol::{Supervisor, Work, answer_http, serve_stdio};
pub use safety::Options;
