//! A statement as a client sent it, and as it is ready to run.

use std::sync::Arc;

use crate::{Result, Type};

/// Splits a script. It is empty if there is only white space and comments.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    Ok(anabranch::statements(sql).map(|text| Statement(text.into())).collect())
}

#[derive(Clone, Debug)]
pub struct Statement(pub(crate) Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// PostgreSQL's `atttypmod`: -1, or the length or precision that was declared.
    pub modifier: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

/// What a `COPY` asks of the wire. Every option has its format's default filled in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Copy {
    /// `FROM STDIN`, as opposed to `TO STDOUT`.
    pub is_in: bool,
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
    pub columns: Vec<Column>,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(crate) sql: Arc<str>,
    pub(crate) parameters: Vec<Type>,
    pub(crate) columns: Option<Vec<Column>>,
}

impl Prepared {
    pub fn parameters(&self) -> &[Type] {
        &self.parameters
    }

    /// `None` if it returns no rows, and for a `COPY`.
    pub fn columns(&self) -> Option<&[Column]> {
        self.columns.as_deref()
    }

    pub fn copy(&self) -> Option<&Copy> {
        None
    }
}
