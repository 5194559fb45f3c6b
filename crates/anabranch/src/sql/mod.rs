//! SQL: stock SQLite on a copy-on-write file system of our own.
//!
//! A [`VolumeConnection`] is a SQLite connection that can be pointed at any version of a volume.
//! A [`Session`] decides which: it follows a branch, takes its write lock, and turns each
//! transaction that SQLite commits into a commit of the branch.

mod administration;
mod admission;
mod authorizer;
mod autoincrement;
pub(crate) mod catalog;
mod confinement;
mod dialect;
mod engine;
mod extension;
mod external;
mod footprint;
mod grouping;
mod ids;
mod import;
mod joins;
mod ledger;
pub(crate) mod lexer;
mod math;
mod needs;
mod permission;
mod plan;
mod pool;
mod private_fork;
mod rule;
mod script;
mod session;
mod statement;
#[expect(dead_code)]
mod syntax;
mod value;
pub(crate) mod vectors;
mod verb;
mod vfs;
mod volume_connection;

pub use administration::is_administration;
pub(crate) use catalog::Catalog;
pub use confinement::{Access, Confinement};
pub use dialect::{SchemaChanged, SchemaId};
pub(crate) use engine::SqlEngine;
pub use extension::{Accumulator, Extension, Pairs, Scalar};
pub(crate) use external::{Cells, ExternalFunction, ExternalTable, Scan, TableSource};
pub use import::ImportedTable;
pub(crate) use import::copy_source;
pub use lexer::{is_complete, statements};
pub(crate) use pool::Pool;
pub(crate) use private_fork::PrivateVolume;
pub use rule::MergeRule;
pub(crate) use session::{Mode, Session, Target};
pub(crate) use syntax::effects::{is_query, leaves_settings};
pub use value::{Params, RowSink, Rows, Value};
pub(crate) use volume_connection::{VolumeConnection, new_image};

/// Quotes a name, so that any text is safe as an identifier.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
