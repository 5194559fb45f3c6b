//! Arrays of one dimension, whose first element has the subscript 1.

use anabranch::{Value, interrupt};

use super::call::require_items;
use super::order::is_equal;
use super::{Call, Library, dispatch, run};
use crate::types::array::store;
use crate::{Result, Type};

pub(super) fn define(library: &mut Library) {
    library
        .scalar("#array(any?...) T[]", |c| Ok(store(c.values)))
        .takes_null()
        .stock("json_array({*})");
    library.scalar("#element(T[], int4) T", |c| {
        Ok(c.items(0)?.into_iter().nth(c.int(1)?.wrapping_sub(1) as usize).unwrap_or(Value::Null))
    });
    // The fields of a packed row have different types, so only the one that is wanted is read as `T`.
    library.scalar("#field(text[], int4) T", |c| {
        let field = c.items_of(Type::Text, 0)?.into_iter().nth(c.int(1)? as usize - 1);
        Ok(crate::types::array::load(c.kind, &store(&field))?.pop().into())
    });
    library.scalar("#slice(T[], int4, int4) T[]", |c| {
        let (items, start) = (c.items(0)?, (c.int(1)?.max(1) - 1) as usize);
        Ok(store(items.get(start..items.len().min(c.int(2)?.max(0) as usize)).unwrap_or_default()))
    });
    library.scalar("#quantified(any...) bool", quantified).takes_null();
    library.sql(&[], "cardinality(T[]) int4", "json_array_length({0})");
    library.sql(
        &[],
        "array_length array_upper(T[], int4) int4",
        "iif({1} = 1, nullif(json_array_length({0}), 0), NULL)",
    );
    library.sql(
        &[],
        "array_lower(T[], int4) int4",
        "iif({1} = 1 AND json_array_length({0}) > 0, 1, NULL)",
    );
    library
        .scalar("|| array_cat(T[], T[]) T[]", |c| {
            Ok((c.has(0) || c.has(1)).then_some(store(&[c.items(0)?, c.items(1)?].concat())).into())
        })
        .takes_null();
    library
        .scalar("|| array_append(T[], T) T[]", |c| {
            Ok(store(&[&c.items(0)?, &c.values[1..]].concat()))
        })
        .takes_null();
    library
        .scalar("|| array_prepend(T, T[]) T[]", |c| {
            Ok(store(&[&c.values[..1], &c.items(1)?].concat()))
        })
        .takes_null();
    library
        .scalar("array_position(T[], T) int4", |c| {
            Ok(position(c.kind, &c.items(0)?, c.value(1))?.map(|at| at as i64 + 1).into())
        })
        .takes_null();
    library
        .scalar("array_remove(T[], T) T[]", |c| {
            let mut items = Vec::new();
            for item in c.items(0)? {
                if position(c.kind, &c.values[1..], &item)?.is_none() {
                    items.push(item);
                }
            }
            Ok(c.has(0).then(|| store(&items)).into())
        })
        .takes_null();
    library.scalar("@>(T[], T[]) bool", |c| Ok(found_in(c, 0, 1)?.iter().all(|&it| it).into()));
    library.scalar("<@(T[], T[]) bool", |c| Ok(found_in(c, 1, 0)?.iter().all(|&it| it).into()));
    library.scalar("&&(T[], T[]) bool", |c| Ok(found_in(c, 0, 1)?.contains(&true).into()));
    library.scalar("array_to_string(T[], text, text?) text", to_string).takes_null();
    library.scalar("string_to_array(text, text, text?) text[]", from_string).takes_null();
}

fn position(kind: Type, items: &[Value], wanted: &Value) -> Result<Option<usize>> {
    for (index, item) in items.iter().enumerate() {
        interrupt::spend(item.bytes() + wanted.bytes())?;
        if is_equal(kind, item, wanted)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// For each element of one argument, whether the other has it.
fn found_in(call: &Call<'_>, whole: usize, part: usize) -> Result<Vec<bool>> {
    let whole = call.items(whole)?;
    let is_found =
        |item: &Value| Ok(*item != Value::Null && position(call.kind, &whole, item)?.is_some());
    call.items(part)?.iter().map(is_found).collect()
}

/// `left operator ANY (array)`, or `ALL`. Its arguments: the operator's id and OID, the left side, the
/// array, and whether it is `ANY`.
fn quantified(call: &Call<'_>) -> Result<Value> {
    let (operator, Call { kind, .. }) = dispatch(call.values)?;
    let (decisive, mut is_unsure) = (call.value(4), !call.has(3));
    for item in call.items(3)? {
        interrupt::spend(item.bytes() + call.value(2).bytes())?;
        let outcome = run(operator, &Call { kind, values: &[call.value(2).clone(), item] })?;
        if outcome == *decisive {
            return Ok(outcome);
        }
        is_unsure |= outcome == Value::Null;
    }
    Ok((!is_unsure).then_some(call.int(4)? == 0).into())
}

fn to_string(call: &Call<'_>) -> Result<Value> {
    let (items, mut parts) = (call.items(0)?, Vec::new());
    for item in &items {
        match item {
            Value::Null => parts.extend(call.has(2).then(|| call.text(2))),
            item => parts.push(call.kind.text(item)?),
        }
    }
    super::call::require_room(parts.len().saturating_mul(call.text(1).len()))?;
    Ok((call.has(0) && call.has(1)).then(|| parts.join(&call.text(1))).into())
}

fn from_string(call: &Call<'_>) -> Result<Value> {
    let (text, separator) = (call.text(0), call.text(1));
    let count = if separator.is_empty() { text.len() } else { text.matches(&*separator).count() };
    require_items(if call.has(1) && separator.is_empty() { 1 } else { count }, text.len())?;
    let parts: Vec<&str> = match call.has(1) {
        _ if text.is_empty() => Vec::new(),
        false => text.split_inclusive(|_| true).collect(),
        true if separator.is_empty() => vec![&text],
        true => text.split(&*separator).collect(),
    };
    let item = |part: &str| Some(Value::from(part)).filter(|item| item != call.value(2)).into();
    Ok(call.has(0).then(|| store(&parts.into_iter().map(item).collect::<Vec<Value>>())).into())
}
