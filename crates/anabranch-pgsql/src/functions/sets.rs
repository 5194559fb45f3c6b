//! Functions that give rows. Those of JSON and of regular expressions are in their own modules.

use std::iter::successors;

use anabranch::Value;
use anabranch::dialect::Pairs;
use bigdecimal::Zero;

use super::time::{self, STAMPS};
use super::{Body, Call, Library};
use crate::types::text::plain;
use crate::types::{array, datetime, numeric};
use crate::{Error, Result, Type};

pub(super) fn define(library: &mut Library) {
    library.add(
        &[Type::Int4, Type::Int8],
        "generate_series(T, T, T?) T",
        Body::Set(|c| {
            let step = c.int_or(2, 1)?;
            series(
                c.int(0)?,
                c.int(1)?,
                step.cmp(&0),
                move |at| at.checked_add(step),
                |at| Ok(at.into()),
            )
        }),
    );
    library.add(
        &[Type::Numeric],
        "generate_series(T, T, T?) T",
        Body::Set(|c| {
            let step = if c.has(2) { c.decimal(2)? } else { 1.into() };
            let direction = step.cmp(&Zero::zero());
            series(
                c.decimal(0)?,
                c.decimal(1)?,
                direction,
                move |at| Some(at + &step),
                |at| numeric::to_value(&at),
            )
        }),
    );
    library.add(
        STAMPS,
        "generate_series(T, T, interval) T",
        Body::Set(|c| {
            let (step, kind) = (c.interval(2)?, c.kind);
            let next = move |at: &_| time::add(*at, step).ok();
            series(c.moment(0)?, c.moment(1)?, step.length_micros().cmp(&0), next, move |at| {
                datetime::store(kind, at)
            })
        }),
    );
    library.add(&[], "unnest(T[]) T", Body::Set(|c| Ok(column(c.array(0)?.elements))));
    library.add(
        &[],
        "generate_subscripts(T[], int4) int4",
        Body::Set(|c| {
            let count = super::arrays::length(c)?.unwrap_or(0);
            Ok(column((1..=count).map(Value::Integer).collect()))
        }),
    );
    library.add(
        &[Type::Int2, Type::Int4, Type::Oid],
        "_pg_expandarray(T[]) text",
        Body::Set(|c| {
            let pair = |(x, n): (&Value, i64)| format!("({},{n})", plain(x)).into();
            Ok(column(c.items(0)?.iter().zip(1..).map(pair).collect()))
        }),
    );
    library.scalar("#of_pair(text, int4) int8", |c| {
        let pair = c.text(0);
        let field = pair.trim_matches(['(', ')']).split(',').nth(c.int(1)? as usize);
        Ok(field.and_then(|digits| digits.parse::<i64>().ok()).into())
    });
    // `IN` over these is NULL for a NULL array, as `= ANY` is.
    let members =
        |c: &Call<'_>| Ok(column(if c.has(0) { c.array(0)?.elements } else { vec![Value::Null] }));
    library.add(&[], "#members(T[]) T", Body::Set(members)).takes_null();
    library.add(&[], "#zip(text[]) text[]", Body::Set(zip));
}

pub(super) fn column(values: Vec<Value>) -> Pairs {
    Box::new(values.into_iter().map(|value| Ok([value, Value::Null])))
}

fn series<T: Ord + 'static>(
    start: T,
    end: T,
    direction: std::cmp::Ordering,
    next: impl FnMut(&T) -> Option<T> + 'static,
    store: impl Fn(T) -> Result<Value> + 'static,
) -> Result<Pairs> {
    if direction.is_eq() {
        return Err(Error::invalid("step size cannot equal zero"));
    }
    let steps = successors(Some(start), next).take_while(move |at| at.cmp(&end) != direction);
    Ok(Box::new(steps.map(move |at| Ok([store(at)?, Value::Null]))))
}

/// From an array of arrays, a row with the first element of each, then the second, to the longest.
fn zip(call: &Call<'_>) -> Result<Pairs> {
    let load =
        |it: &Value| if *it == Value::Null { Ok(Vec::new()) } else { array::load(Type::Text, it) };
    array::require_items(call.text(0).matches(',').count(), call.text(0).len())?;
    let arrays: Vec<_> = call.items_of(Type::Text, 0)?.iter().map(load).collect::<Result<_>>()?;
    Ok(Box::new((0..arrays.iter().map(Vec::len).max().unwrap_or(0)).map(move |at| {
        let row: Vec<_> = arrays.iter().map(|items| items.get(at).cloned().into()).collect();
        Ok([array::store(&row), Value::Null])
    })))
}
