//! Values in PostgreSQL's text form. One that could not go back as it came is refused.

use anabranch::{Error, Result, Value};
use anabranch_pgsql::Type;

use crate::excerpt;
use crate::numbers::exact_decimal;

/// The error says why the type cannot hold it here.
pub(crate) fn read(text: &str, kind: Type) -> Result<Value, String> {
    let is_kept = |value: &Value| match kind {
        // Their padding means nothing.
        Type::Array(Type::Bpchar) => !text.starts_with('['),
        // These can have bounds, or be infinite, in ways that the stored form lacks.
        Type::Array(_) | Type::Interval | Type::Time => {
            write(value, kind).is_ok_and(|back| back.as_deref() == Some(text))
        }
        _ => true,
    };
    match kind {
        Type::Text | Type::Varchar => Ok(text.into()),
        Type::Numeric => exact_decimal(text)
            .ok_or_else(|| format!("a number here cannot hold {}", excerpt(text))),
        _ => (kind.parse_text(text).ok().filter(is_kept))
            .ok_or_else(|| format!("the type here cannot hold {}", excerpt(text))),
    }
}

/// `None` for NULL.
pub(crate) fn write(value: &Value, kind: Type) -> Result<Option<String>> {
    if *value == Value::Null {
        return Ok(None);
    }
    let mut text = Vec::new();
    kind.write_text(value, &mut text).map_err(|error| Error::invalid(&error.message))?;
    String::from_utf8(text).map(Some).map_err(|_| Error::invalid("the value is not UTF-8"))
}
