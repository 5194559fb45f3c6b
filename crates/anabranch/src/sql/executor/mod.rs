//! Running one compiled statement, inside whatever transaction the session has open.

mod execution;
mod multi_row_insert;
mod rebuilds;
mod statement;
mod transaction_metadata;

pub(crate) use execution::Execution;
pub(crate) use statement::StatementRunner;
pub(crate) use transaction_metadata::TransactionMetadata;
