//! What goes into a statement and what comes out.

use anabranch_store::budget::{self, Purpose};
use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::functions::Context;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Statement, ToSql};
use serde::{Deserialize, Serialize};

/// What a row takes in a list, beside its values.
pub(crate) const ROW_OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Blob(#[serde(with = "serde_bytes")] Vec<u8>),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Integer, i32 => Integer, i64 => Integer, f64 => Real);
value_from!(&str => Text, String => Text, &[u8] => Blob, Vec<u8> => Blob);

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<anabranch_store::Timestamp> for Value {
    fn from(time: anabranch_store::Timestamp) -> Self {
        Self::Text(time.to_string())
    }
}

impl Value {
    pub(crate) fn from_sqlite(value: ValueRef<'_>) -> Result<Self> {
        Ok(match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Blob(bytes) => bytes.into(),
            ValueRef::Text(bytes) => str::from_utf8(bytes)
                .map_err(|_| {
                    Error::new(ErrorKind::Sql, "text is not valid UTF-8; cast it to BLOB")
                })?
                .into(),
        })
    }

    /// The arguments of a function, if the statement has the memory to work on them.
    pub(crate) fn arguments(call: &Context<'_>) -> Result<Vec<Self>> {
        let mut bytes = 0;
        let argument = |index| {
            let value = call.get_raw(index);
            bytes += Self::working_bytes(value);
            budget::require(Purpose::Work, bytes).and_then(|()| Self::from_sqlite(value))
        };
        (0..call.len()).map(argument).collect()
    }

    /// Room for a copy and a result, which may be in hexadecimal or have JSON's escapes.
    fn working_bytes(value: ValueRef<'_>) -> usize {
        match value {
            ValueRef::Text(text) if text.len() > 1024 => {
                4 * text.len() + 12 * text.iter().filter(|byte| **byte < b' ').count()
            }
            ValueRef::Blob(blob) => 8 * blob.len(),
            other => 4 * Self::bytes_of(other),
        }
    }

    /// What a dialect's function needs to work on it.
    #[doc(hidden)]
    pub fn bytes_to_work_on(&self) -> usize {
        Self::working_bytes(self.as_sqlite())
    }

    #[inline]
    pub(crate) fn bytes_of(value: ValueRef<'_>) -> usize {
        match value {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => size_of::<Self>() + bytes.len(),
            _ => size_of::<Self>(),
        }
    }

    /// Roughly what it takes in memory.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> usize {
        Self::bytes_of(self.as_sqlite())
    }

    pub(crate) fn as_sqlite(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, target: Assign<'_>) -> rusqlite::Result<()> {
        self.as_sqlite().to_sql(target)
    }
}

/// A statement's parameters: `()`, an array or `Vec` of values, or [`Params::Named`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Params {
    Positional(Vec<Value>),
    /// Names are given without their `:`, `@` or `$`. Those that the statement lacks are ignored.
    Named(Vec<(String, Value)>),
    /// For PostgreSQL's dialect alone.
    Typed(Vec<TypedValue>),
}

/// A parameter with the type that a driver of PostgreSQL would give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypedValue {
    /// For `%(name)s`.
    pub name: Option<String>,
    /// The type's OID, or 0 to leave the type to the statement.
    pub oid: u32,
    /// A number, bytes, or the text that PostgreSQL reads for the type.
    pub value: Value,
}

/// The detail of an error in PostgreSQL's dialect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlState(pub String);

impl SqlState {
    pub fn of(error: &Error) -> Option<&str> {
        error.detail::<Self>().map(|state| state.0.as_str())
    }
}

impl From<()> for Params {
    fn from((): ()) -> Self {
        Self::Positional(Vec::new())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Params {
    fn from(values: [T; N]) -> Self {
        Self::Positional(values.map(Into::into).into())
    }
}

impl From<Vec<Value>> for Params {
    fn from(values: Vec<Value>) -> Self {
        Self::Positional(values)
    }
}

impl Params {
    /// Roughly what they take in memory.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Positional(values) => values.iter().map(Value::bytes).sum(),
            Self::Named(values) => values.iter().map(|(_, value)| value.bytes()).sum(),
            Self::Typed(values) => values.iter().map(|it| it.value.bytes()).sum(),
        }
    }

    pub(super) fn positional(&self) -> Option<&[Value]> {
        if let Self::Positional(values) = self { Some(values) } else { None }
    }

    pub(super) fn bind(&self, statement: &mut Statement<'_>) -> Result<()> {
        let wanted = statement.parameter_count();
        let wrong = |message| Error::new(ErrorKind::Sql, message);
        if let Self::Positional(values) = self
            && values.len() != wanted
        {
            let given = values.len();
            return Err(wrong(format!("the statement takes {wanted} parameters, but got {given}")));
        }
        for index in 1..=wanted {
            let value = match self {
                Self::Typed(_) => {
                    return Err(wrong("SQLite's dialect has no typed parameters".into()));
                }
                Self::Positional(values) => &values[index - 1],
                Self::Named(values) => {
                    let name = statement.parameter_name(index).ok_or_else(|| {
                        wrong(format!("parameter {index} has no name; pass a sequence of values"))
                    })?;
                    let found = values.iter().find(|(given, _)| *given == name[1..]);
                    &found.ok_or_else(|| wrong(format!("no value was given for {name}")))?.1
                }
            };
            statement.raw_bind_parameter(index, value)?;
        }
        Ok(())
    }
}

/// Takes a result's rows one by one, and says whether it wants more.
pub type RowSink<'a> = dyn FnMut(Vec<Value>) -> Result<bool> + 'a;

/// The outcome of a statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// How many rows an `INSERT`, `UPDATE` or `DELETE` changed.
    pub changed: Option<u64>,
    /// The rowid of the last row that an `INSERT` added.
    pub last_rowid: Option<i64>,
    /// In PostgreSQL's dialect, the OID of each column's type. A value is then an integer, a double,
    /// bytes, or else the text that PostgreSQL prints.
    #[serde(default)]
    pub types: Vec<u32>,
}

impl Rows {
    pub(crate) fn write_to(mut self, sink: &mut RowSink<'_>) -> Result<Self> {
        for row in std::mem::take(&mut self.rows) {
            if !sink(row)? {
                break;
            }
        }
        Ok(self)
    }
}
