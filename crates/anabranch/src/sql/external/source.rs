//! What the layers above supply: read-only tables, and functions with effects.

use anabranch_store::Result;

use crate::sql::value::Value;

/// One row, which computes a column only when the query reads it.
pub(crate) type Cells = Box<dyn Fn(&str) -> Result<Value>>;
pub(crate) type Scan = Box<dyn Iterator<Item = Result<Cells>>>;

/// It has effects of its own, outside any transaction.
pub(crate) type ExternalFunction = Box<dyn Fn(&[Value]) -> Result<Value> + Send>;

pub(crate) trait ExternalTable: Send + Sync {
    /// Names and SQL types. Those of the type `HIDDEN` are arguments.
    fn columns(&self) -> &'static [(&'static str, &'static str)];

    /// How many of the leading columns a scan can be narrowed by.
    fn key_columns(&self) -> usize;

    /// `given` are the arguments or, in a table that takes none, perhaps values that its key columns
    /// must equal. Rows with the same key come together.
    fn scan(&self, given: &[Value]) -> Result<Scan>;
}
