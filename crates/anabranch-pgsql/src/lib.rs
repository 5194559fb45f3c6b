//! PostgreSQL's SQL, types and catalog on top of Anabranch's SQLite.
//!
//! A [`Session`] is what one client of the Postgres wire talks to, without the networking.

mod advisory;
mod binary;
mod catalog;
mod command;
mod ddl;
mod embedded;
mod error;
mod functions;
mod lexer;
mod schema;
mod session;
mod settings;
mod statement;
mod translate;
mod types;
mod waiting;

pub use embedded::install;
pub use error::{Error, Report, Result};
pub use session::{Event, RowSink, RowSource, Session, Status};
pub use statement::{Column, Copy, CopyFormat, Origin, Prepared, Statement, parse};
pub use types::{EnumType, Type};
