//! What the layers above supply: read-only tables, and functions with effects.

use anabranch_store::Result;

use crate::sql::value::Value;

/// One row, which computes a column only when the query reads it.
pub(crate) type Cells = Box<dyn Fn(&str) -> Result<Value>>;
pub(crate) type Scan = Box<dyn Iterator<Item = Result<Cells>>>;

/// It has effects of its own, outside any transaction.
pub(crate) type ExternalFunction = Box<dyn Fn(&[Value]) -> Result<Value> + Send>;

/// What a table offers whose rows come in the order of its first column.
#[derive(Clone, Copy)]
pub(crate) struct Ordering {
    pub is_reversible: bool,
    /// Another column by whose value it can find rows.
    pub indexed: Option<usize>,
}

/// What a query asks of a table with an [`Ordering`]. A scan must keep to the direction, but may
/// give more rows.
#[derive(Clone, Default)]
pub(crate) struct Narrowing {
    /// No wanted row has a lower or a higher value in its first column.
    pub lowest: Option<Value>,
    pub highest: Option<Value>,
    pub is_reversed: bool,
    /// What the indexed column must equal.
    pub indexed: Option<Value>,
}

pub(crate) trait ExternalTable: Send + Sync {
    /// Names and SQL types. Those of the type `HIDDEN` are arguments.
    fn columns(&self) -> &'static [(&'static str, &'static str)];

    /// How many of the leading columns a scan can be narrowed by.
    fn key_columns(&self) -> usize;

    fn ordering(&self) -> Option<Ordering> {
        None
    }

    /// `given` are the arguments or, in a table that takes none, perhaps values that its key columns
    /// must equal. Rows with the same key come together.
    fn scan(&self, given: &[Value], narrowing: Narrowing) -> Result<Scan>;
}
