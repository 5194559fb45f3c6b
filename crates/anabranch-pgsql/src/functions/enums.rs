//! The labels of an enum, and their order.

use anabranch::Value;

use super::{Call, Library};
use crate::types::text::plain;
use crate::types::{EnumType, array};
use crate::{Error, Result, Type};

pub(super) fn define(library: &mut Library) {
    library.scalar("#rank(T) int4", |c| match c.kind.element() {
        Some(element) => array::each(element, c.value(0), |label| rank(c, label)),
        None => rank(c, c.value(0)),
    });
    library.scalar("#label(int4) T", |c| {
        let labels = &definition(c)?.labels;
        let label = |rank: &Value| match rank {
            Value::Integer(rank) => Ok(labels.get(*rank as usize).cloned().into()),
            _ => Ok(Value::Null),
        };
        match c.kind.element() {
            Some(_) => array::each(Type::Int4, c.value(0), label),
            None => label(c.value(0)),
        }
    });
    library
        .scalar("enum_first(T) T", |c| Ok(definition(c)?.labels.first().cloned().into()))
        .takes_null();
    library
        .scalar("enum_last(T) T", |c| Ok(definition(c)?.labels.last().cloned().into()))
        .takes_null();
    library.scalar("enum_range(T, T?) T[]", range).takes_null();
}

fn definition(call: &Call<'_>) -> Result<&'static EnumType> {
    call.kind
        .definition()
        .ok_or_else(|| Error::new("42883", format!("{} is not an enum", call.kind)))
}

fn rank(call: &Call<'_>, label: &Value) -> Result<Value> {
    match label {
        Value::Null => Ok(Value::Null),
        _ => Ok((definition(call)?.rank(&plain(label))? as i64).into()),
    }
}

fn range(call: &Call<'_>) -> Result<Value> {
    let definition = definition(call)?;
    let bound = |index| match call.values.len() == 2 && call.has(index) {
        true => definition.rank(&call.text(index)).map(Some),
        false => Ok(None),
    };
    let (first, end) = (bound(0)?.unwrap_or(0), bound(1)?.map_or(usize::MAX, |last| last + 1));
    let labels = definition.labels.iter().take(end).skip(first);
    Ok(array::store(&labels.map(|label| label.as_str().into()).collect::<Vec<_>>()))
}
