//! A right that a statement requires.

use crate::rights::{Columns, Object, Privilege, Within};

#[derive(Debug, PartialEq)]
pub(super) struct Requirement(pub Privilege, pub Resource);

#[derive(Debug, PartialEq)]
pub(super) enum Resource {
    Everything,
    Table(String),
    /// Any one column of the table will do, as for `count(*)`.
    AnyColumn(String),
    Column(String, String),
}

impl Resource {
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Everything => None,
            Self::Table(table) | Self::AnyColumn(table) | Self::Column(table, _) => Some(table),
        }
    }

    pub fn object(&self) -> Object<'_> {
        match self {
            Self::Everything => Object::Everything,
            Self::Table(table) => Object::table(table),
            Self::AnyColumn(table) => Object::Table(table, Columns::Any, Within::AllRows),
            Self::Column(table, column) => Object::column(table, column),
        }
    }
}
