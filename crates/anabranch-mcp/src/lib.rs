//! The Model Context Protocol, for coding agents. Its tools are thin calls of the operations layer,
//! which checks the caller's rights. [`permissions`] adds that changes go to forks.

mod permissions;
mod protocol;
mod tools;
mod truncation;

pub use permissions::Options;
pub use protocol::{Supervisor, Work, answer_http, serve_stdio};
