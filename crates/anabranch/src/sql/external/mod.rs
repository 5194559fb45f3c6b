//! Tables and functions from outside the branch's volume, such as `agent.threads`.
//!
//! Attaching a database would put its tables in reach of unqualified names, so that a user's
//! `drop table if exists messages` would find ours, and it cannot be undone inside a transaction.
//! Instead a table is registered on the connection for one statement, as an eponymous virtual table.
//! SQLite looks those up by table name when `schema.table` names no attached database.

mod extension;
mod next_value;
mod source;
mod stored_expression;
mod virtual_table;

pub use extension::{Accumulator, Extension, Pairs, Scalar, install};
pub(crate) use source::{Cells, ExternalFunction, ExternalTable, Narrowing, Ordering, Scan};
pub use stored_expression::EXPRESSION_FUNCTIONS;
pub(crate) use stored_expression::open_for_users;
pub(crate) use virtual_table::{register_function, register_table, unregister_table};
