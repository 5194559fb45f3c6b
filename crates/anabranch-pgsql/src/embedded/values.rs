//! Values on their way in and out. Integers, doubles and bytes stay as they are, and all else is
//! in PostgreSQL's text format.

use anabranch::{TypedValue, Value};

use crate::types::text::plain;
use crate::{Column, Error, Result, Type};

/// Gives a plain value the type that it would have as a literal.
pub(super) fn typed(name: Option<String>, value: Value) -> TypedValue {
    let kind = match value {
        Value::Integer(number) if i32::try_from(number).is_ok() => Some(Type::Int4),
        Value::Integer(_) => Some(Type::Int8),
        Value::Real(_) => Some(Type::Float8),
        Value::Blob(_) => Some(Type::Bytea),
        Value::Null | Value::Text(_) => None,
    };
    TypedValue { name, oid: kind.map_or(0, Type::oid), value }
}

pub(super) fn types_of(arguments: &[(u32, Value)]) -> Result<Vec<Option<Type>>> {
    let kind = |&(oid, _): &(u32, Value)| match Type::from_oid(oid) {
        None if oid != 0 => {
            Err(Error::unsupported(format!("a parameter whose type has the OID {oid}")))
        }
        kind => Ok(kind),
    };
    arguments.iter().map(kind).collect()
}

pub(super) fn read(types: &[Type], arguments: Vec<(u32, Value)>) -> Result<Vec<Value>> {
    if types.len() != arguments.len() {
        let message =
            format!("the statement takes {} parameters, but got {}", types.len(), arguments.len());
        return Err(Error::new("42P02", message));
    }
    let read = |(kind, (_, value)): (&Type, (u32, Value))| match (kind, &value) {
        (_, Value::Null) | (Type::Bytea, Value::Blob(_)) => Ok(value),
        _ => kind.parse_text(&plain(&value)),
    };
    types.iter().zip(arguments).map(read).collect()
}

pub(super) fn write(columns: &[Column], row: Vec<Value>) -> Result<Vec<Value>> {
    let write = |(column, value): (&Column, Value)| match (column.kind, &value) {
        (_, Value::Null)
        | (Type::Int2 | Type::Int4 | Type::Int8, Value::Integer(_))
        | (Type::Float8, Value::Real(_))
        | (Type::Text | Type::Varchar, Value::Text(_))
        | (Type::Bytea, Value::Blob(_)) => Ok(value),
        (kind, _) => Ok(kind.text(&value)?.into_owned().into()),
    };
    columns.iter().zip(row).map(write).collect()
}
