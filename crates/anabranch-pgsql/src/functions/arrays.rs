//! Arrays, whose first element has the subscript 1.

use anabranch::{Value, interrupt};

use super::call::require_items;
use super::order::is_equal;
use super::{Call, Library, dispatch, run};
use crate::types::array::{Array, store};
use crate::{Error, Result, Type};

pub(super) fn define(library: &mut Library) {
    library
        .scalar("#array(any?...) T[]", |c| Ok(store(c.values)))
        .takes_null()
        .stock("json_array({*})");
    library
        .scalar("#stack(T[]...) T[]", |c| {
            Ok(Array::stack((0..c.values.len()).map(|at| c.array(at)).collect::<Result<_>>()?)?
                .store())
        })
        .takes_null();
    library.scalar("#accumulate(text[]) T[]", accumulate);
    library.scalar("#element(T[], int4...) T", element);
    // The fields of a packed row have different types, so only the one that is wanted is read as `T`.
    library.scalar("#field(text[], int4) T", |c| {
        let field = c.items_of(Type::Text, 0)?.into_iter().nth(c.int(1)? as usize - 1);
        Ok(crate::types::array::load(c.kind, &store(&field))?.pop().into())
    });
    library.scalar("#slice(T[], int4...) T[]", slice);
    library.scalar("#quantified(any...) bool", quantified).takes_null();
    library
        .scalar("cardinality(T[]) int4", |c| Ok((c.array(0)?.elements.len() as i64).into()))
        .stock("json_array_length({0})");
    library
        .scalar("array_length array_upper(T[], int4) int4", |c| Ok(length(c)?.into()))
        .stock("iif({1} = 1, nullif(json_array_length({0}), 0), NULL)");
    library
        .scalar("array_lower(T[], int4) int4", |c| Ok(length(c)?.map(|_| 1).into()))
        .stock("iif({1} = 1 AND json_array_length({0}) > 0, 1, NULL)");
    library.scalar("array_ndims(T[]) int4", |c| {
        Ok(Some(c.array(0)?.lengths.len() as i64).filter(|&count| count > 0).into())
    });
    library.scalar("array_dims(T[]) text", |c| {
        let bounds = c.array(0)?.lengths.into_iter().map(|length| format!("[1:{length}]"));
        Ok(bounds.reduce(|all, next| all + &next).into())
    });
    library.scalar("|| array_cat(T[], T[]) T[]", concatenate).takes_null();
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

/// That of the dimension in the second argument.
pub(super) fn length(call: &Call<'_>) -> Result<Option<i64>> {
    let dimension = call.int(1)?.wrapping_sub(1) as usize;
    Ok(call.array(0)?.lengths.get(dimension).map(|&length| length as i64))
}

/// Makes one array of those that an aggregate has collected.
pub(super) fn accumulate(call: &Call<'_>) -> Result<Value> {
    let part = |stored: &Value| match stored {
        Value::Null => Err(Error::new("22004", "cannot accumulate null arrays")),
        // As text, so that a `bytea` is not decoded only to be encoded again.
        _ => Some(Array::load(Type::Text, stored)?)
            .filter(|part| !part.elements.is_empty())
            .ok_or_else(|| Error::new("2202E", "cannot accumulate empty arrays")),
    };
    Ok(Array::stack(call.items_of(Type::Text, 0)?.iter().map(part).collect::<Result<_>>()?)?
        .store())
}

/// NULL unless there is one subscript for each dimension, within its bounds.
fn element(call: &Call<'_>) -> Result<Value> {
    let (Array { lengths, mut elements }, mut place) = (call.array(0)?, 0);
    if lengths.len() != call.values.len() - 1 {
        return Ok(Value::Null);
    }
    for (index, length) in (1..).zip(lengths) {
        match call.int(index)?.wrapping_sub(1) as usize {
            offset if offset < length => place = place * length + offset,
            _ => return Ok(Value::Null),
        }
    }
    Ok(elements.swap_remove(place))
}

/// The array is followed by a lower and an upper bound for each of its first dimensions.
fn slice(call: &Call<'_>) -> Result<Value> {
    let Array { mut lengths, mut elements } = call.array(0)?;
    for dimension in 0..call.values.len() / 2 {
        let Some(&length) = lengths.get(dimension) else { return Ok(store(&[])) };
        let bound = |index| call.int(2 * dimension + index);
        let start = (bound(1)?.max(1) - 1) as usize;
        let kept = start..length.min(bound(2)?.max(0) as usize);
        if kept.is_empty() {
            return Ok(store(&[]));
        }
        let stride: usize = lengths[dimension + 1..].iter().product();
        let mut places = 0..;
        elements.retain(|_| places.next().is_some_and(|at| kept.contains(&(at / stride % length))));
        lengths[dimension] = kept.len();
    }
    Ok(Array::new(lengths, elements).store())
}

/// An array with one dimension fewer than the other becomes one more of its rows.
fn concatenate(call: &Call<'_>) -> Result<Value> {
    let (mut left, mut right) = (call.array(0)?, call.array(1)?);
    if left.elements.is_empty() || right.elements.is_empty() {
        let kept = if right.elements.is_empty() && call.has(0) { 0 } else { 1 };
        return Ok(call.value(kept).clone());
    }
    if left.lengths.len() < right.lengths.len() {
        left.lengths.insert(0, 1);
    } else if right.lengths.len() < left.lengths.len() {
        right.lengths.insert(0, 1);
    }
    if left.lengths[1..] != right.lengths[1..] {
        return Err(Error::new("2202E", "cannot concatenate incompatible arrays"));
    }
    left.lengths[0] += right.lengths[0];
    left.elements.append(&mut right.elements);
    Ok(left.store())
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
    let whole = call.array(whole)?.elements;
    let is_found =
        |item: &Value| Ok(*item != Value::Null && position(call.kind, &whole, item)?.is_some());
    call.array(part)?.elements.iter().map(is_found).collect()
}

/// `left operator ANY (array)`, or `ALL`. Its arguments: the operator's id and type, the left side, the
/// array, and whether it is `ANY`.
fn quantified(call: &Call<'_>) -> Result<Value> {
    let (operator, Call { kind, .. }) = dispatch(call.values)?;
    let (decisive, mut is_unsure) = (call.value(4), !call.has(3));
    for item in call.array(3)?.elements {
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
    let (items, mut parts) = (call.array(0)?.elements, Vec::new());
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
