//! A cell of a merged base that has no value, because the bases each inserted the row with their
//! own. Taking either would make that side look unchanged, and let the other win in silence.
//!
//! The marker has the cell's type and is unique, so that strict tables and indexes accept it.

use anabranch_store::random_u64;

use crate::sql::Value;

/// The upper half of a number's bits. Such integers are huge, and such reals all but zero.
const NUMBER: u64 = 0x87b5_d3e1;
const TEXT: &str = "\"undecided 87b5d3e1 ";

pub(super) fn marker(like: [&Value; 2]) -> Value {
    let bits = NUMBER << 32 | random_u64() >> 32;
    // Valid as JSON, for the expressions that read the column.
    let text = format!("{TEXT}{bits}\"");
    match like.into_iter().find(|value| **value != Value::Null) {
        Some(Value::Text(_)) => Value::Text(text),
        Some(Value::Blob(_)) => Value::Blob(text.into_bytes()),
        Some(Value::Real(_)) => Value::Real(f64::from_bits(bits)),
        _ => Value::Integer(bits as i64),
    }
}

pub(super) fn is_marker(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Integer(number) => *number as u64 >> 32 == NUMBER,
        Value::Real(number) => number.to_bits() >> 32 == NUMBER,
        Value::Text(text) => text.starts_with(TEXT),
        Value::Blob(bytes) => bytes.starts_with(TEXT.as_bytes()),
    }
}
