//! Casts and checks that the translator adds, and functions that belong to no type.

use std::time::{Duration, Instant};

use anabranch::{Value, interrupt};

use super::{Call, Library};
use crate::types::text::{format_uuid, plain};
use crate::types::{Declared, array, cast, numeric};
use crate::{Error, Result, Type};

/// Of version 4, from SQLite's own random numbers.
pub(crate) const STOCK_UUID: &str = "lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), \
    hex(randomblob(2)), hex(randomblob(2)), 8 + (random() & 3), \
    hex(randomblob(2)), hex(randomblob(6))))";

pub(super) fn define(library: &mut Library) {
    library.scalar("#cast(T, int4) T", |c| cast::convert(c.value(0), c.kind, c.type_at(1)?));
    library.scalar("#fit(T, int4) T", |c| cast::fit(c.value(0), declared(c)?, true));
    library.scalar("#store(T, int4) T", |c| cast::store(c.value(0), declared(c)?));
    library.scalar("#show(T) text", |c| Ok(c.kind.text(c.value(0))?.into_owned().into()));
    library.scalar("#pad(T, int4) T", pad);
    library.scalar("#required(T, text, text) T", required).takes_null();
    library.scalar("#limit(int8) int8", |c| count(c, "2201W", "LIMIT", -1)).takes_null();
    library.scalar("#offset(int8) int8", |c| count(c, "2201X", "OFFSET", 0)).takes_null();

    library
        .scalar("gen_random_uuid uuid_generate_v4() uuid", new_uuid)
        .volatile()
        .stock(STOCK_UUID);
    library.scalar("pg_sleep(float8) text", sleep).volatile();
    library.scalar("num_nulls(any...) int4", |c| Ok(nulls(c).into())).takes_null();
    library
        .scalar("num_nonnulls(any...) int4", |c| Ok((c.values.len() as i64 - nulls(c)).into()))
        .takes_null();

    for (signature, sql) in [
        ("anabranch_fork(text?, text?, text?) text", "anabranch_fork({*})"),
        ("anabranch_merge(text, text?, text?, text?) text", "anabranch_merge({*})"),
        ("anabranch_refresh(text, text?, text?) text", "anabranch_refresh({*})"),
        ("anabranch_discard(text, text?) text", "anabranch_discard({*})"),
        ("anabranch_restore(text, text?, text?) text", "anabranch_restore({*})"),
    ] {
        library.add(&[], signature, super::Body::Sql(sql)).volatile();
    }
    // For the virtual tables of full-text and vector search.
    library.sql(&[], "bm25(any, float8?...) float8", "bm25({*})");
    library.sql(&[], "highlight(any, int4, text, text) text", "highlight({*})");
    library.sql(&[], "snippet(any, int4, text, text, text, int4) text", "snippet({*})");
    library.sql(&[], "vec_f32(any) bytea", "vec_f32({*})");
    library.sql(&[], "vec_to_json(any) json", "vec_to_json({*})");
    library.sql(&[], "vec_distance_l2(any, any) float8", "vec_distance_l2({*})");
    library.sql(&[], "vec_distance_cosine(any, any) float8", "vec_distance_cosine({*})");
}

fn declared(call: &Call<'_>) -> Result<Declared> {
    Ok(Declared(call.kind, call.int(1)? as i32))
}

/// Puts back what a column does not store: the zeros of a `numeric`, or the spaces of a `char`.
fn pad(call: &Call<'_>) -> Result<Value> {
    let declared = declared(call)?;
    if call.kind == Type::Numeric {
        let (number, (_, scale)) =
            (call.decimal(0)?, declared.precision_and_scale().unwrap_or_default());
        return numeric::to_value(&number.with_scale(scale.max(number.fractional_digit_count())));
    }
    let pad = |value: &Value| match value {
        Value::Null => Ok(Value::Null),
        _ => cast::pad(&plain(value), declared),
    };
    match call.kind.element() {
        Some(element) => array::each(element, call.value(0), pad),
        None => pad(call.value(0)),
    }
}

fn required(call: &Call<'_>) -> Result<Value> {
    if call.has(0) {
        return Ok(call.value(0).clone());
    }
    let (table, column) = (call.text(1).into_owned(), call.text(2).into_owned());
    let message = format!(
        "null value in column \"{column}\" of relation \"{table}\" violates not-null constraint"
    );
    Err(Error::new("23502", message).edit(|it| (it.table, it.column) = (Some(table), Some(column))))
}

fn count(call: &Call<'_>, code: &'static str, clause: &str, default: i64) -> Result<Value> {
    if call.int_or(0, 0)? < 0 {
        return Err(Error::new(code, format!("{clause} must not be negative")));
    }
    Ok(call.int_or(0, default)?.into())
}

fn nulls(call: &Call<'_>) -> i64 {
    call.values.iter().filter(|value| **value == Value::Null).count() as i64
}

fn new_uuid(_: &Call<'_>) -> Result<Value> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::new("58000", error.to_string()))?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    Ok(format_uuid(bytes).into())
}

fn sleep(call: &Call<'_>) -> Result<Value> {
    const SECONDS_BETWEEN_CHECKS: f64 = 0.01;
    let (start, seconds) = (Instant::now(), call.real(0)?);
    while let left @ 1e-6.. = seconds - start.elapsed().as_secs_f64() {
        interrupt::check()?;
        std::thread::sleep(Duration::from_secs_f64(left.min(SECONDS_BETWEEN_CHECKS)));
    }
    Ok("".into())
}
