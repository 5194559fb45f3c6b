//! From a statement's text to its [`Plan`].
//!
//! SQLite compiles the statement, and tells its authorizer what that reads and writes. The text is
//! parsed again only when something asks for what SQLite does not tell.

mod authorizer;
mod copied_table;
mod definitions;
mod drawn_keys;
mod footprint;
mod index_hints;
mod joins;
mod plan;
mod recorded;
mod rounding;
mod scale;
mod scaled_definition;
mod stand_ins;
mod table_facts;
mod user_connection;

pub(crate) use authorizer::{Action, TableAccess};
pub(crate) use copied_table::CopiedTable;
pub(crate) use definitions::{Definition, DefinitionKind, Definitions};
pub(crate) use footprint::{Footprint, Footprints};
pub(crate) use index_hints::with_index_hints;
pub(crate) use joins::joined_columns;
pub(crate) use plan::{HintedStatement, Plan};
pub(crate) use recorded::RecordedStatement;
pub(crate) use rounding::Rounding;
pub use scale::{KEEPS_PRECISION, ONLY_TEXT};
pub(crate) use scale::{declared_precision, declared_scale, require_precision, round_to_scale};
pub use scaled_definition::unrounded;
pub(crate) use user_connection::UserConnection;
