//! Reading SQL text. Nothing else in the core does, and nothing here needs a database.
//!
//! Tokens and trees both come from `sqlite3-parser`. What rights depend on is read from the tree,
//! into a [`Summary`]. What must work for all that SQLite accepts, or must keep the text as it was
//! written, is read from the tokens: the ends and kinds of statements, and stored definitions.

mod administration;
#[cfg(test)]
mod against_sqlite;
mod assignments;
mod column_values;
mod cursor;
mod insert;
mod kind;
mod parser;
mod pragma;
mod row_filters;
mod script;
mod side_effects;
mod summary;
mod table_copy;
mod table_definition;
mod table_references;
mod tokens;
mod trigger;
mod virtual_table;
mod walk;

pub(crate) use administration::policy_changes;
pub(crate) use assignments::{Wrapper, wrap_assigned_values};
pub(crate) use column_values::{ColumnValue, literal_text, rewrite_column_values, whole_call};
pub(crate) use insert::{Insert, lists_several_rows, rewrite_inserts, with_common_tables};
pub use kind::is_administration;
pub(crate) use kind::{StatementKind, is_pragma};
pub(crate) use pragma::Pragma;
pub(crate) use row_filters::{Constant, RowFilter, row_filters};
pub use script::{is_complete, statements};
pub(crate) use script::{single_statement, split};
pub use side_effects::{calls_branch_function, is_query};
pub(crate) use side_effects::{
    is_query_in_postgres, leaves_settings, may_leave_settings_in_postgres,
};
pub(crate) use summary::{Command, ConflictClause, StatementText, Summary, TableName};
pub(crate) use table_copy::{CopiedValue, TableCopy};
pub use table_definition::{
    ColumnDefinition, Constraint, ConstraintKind, ForeignKey, TableDefinition,
};
pub(crate) use table_references::{query_of_view, table_references, without_explain};
pub use tokens::quote_identifier;
pub(crate) use tokens::{is_create_view, is_ordered, is_same_sql, mentions, tokens};
pub(crate) use trigger::{
    TriggerEvent, temporary_trigger, trigger_after_name, trigger_event, trigger_steps,
};
pub(crate) use virtual_table::VirtualTableDefinition;
