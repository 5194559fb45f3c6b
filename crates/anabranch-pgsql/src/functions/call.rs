//! The arguments of one call, read by their types.

use std::borrow::Cow;

use anabranch::budget::{self, Purpose};
use anabranch::{MAX_VALUE_BYTES, Value};
use bigdecimal::BigDecimal;
use jiff::civil::DateTime;

use crate::types::array::Array;
pub(super) use crate::types::array::require_items;
use crate::types::interval::Interval;
use crate::types::json::Json;
use crate::types::text::{plain, real};
use crate::types::{array, datetime, numeric};
use crate::{Error, Result, Type};

pub(crate) struct Call<'a> {
    /// What `T` stands for.
    pub kind: Type,
    pub values: &'a [Value],
}

impl<'a> Call<'a> {
    /// NULL if it was left out.
    pub fn value(&self, index: usize) -> &'a Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    pub fn has(&self, index: usize) -> bool {
        *self.value(index) != Value::Null
    }

    pub fn text(&self, index: usize) -> Cow<'a, str> {
        plain(self.value(index))
    }

    pub fn text_or(&self, index: usize, default: &'a str) -> Cow<'a, str> {
        if self.has(index) { self.text(index) } else { default.into() }
    }

    pub fn bytes(&self, index: usize) -> Cow<'a, [u8]> {
        match self.value(index) {
            Value::Blob(bytes) => bytes.into(),
            other => plain(other).into_owned().into_bytes().into(),
        }
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        Type::Int8.integer(self.value(index))
    }

    pub fn int_or(&self, index: usize, default: i64) -> Result<i64> {
        if self.has(index) { self.int(index) } else { Ok(default) }
    }

    pub fn real(&self, index: usize) -> Result<f64> {
        real(self.value(index))
    }

    pub fn decimal(&self, index: usize) -> Result<BigDecimal> {
        numeric::from_value(self.value(index))
    }

    /// Of the type `T`.
    pub fn moment(&self, index: usize) -> Result<DateTime> {
        datetime::load(self.kind, self.value(index))
    }

    pub fn interval(&self, index: usize) -> Result<Interval> {
        Interval::from_value(self.value(index))
    }

    pub fn json(&self, index: usize) -> Result<Json> {
        Json::parse(&self.text(index))
    }

    /// An array of `T`. NULL is read as an empty one.
    pub fn array(&self, index: usize) -> Result<Array> {
        if self.has(index) {
            Array::load(self.kind, self.value(index))
        } else {
            Ok(Array::default())
        }
    }

    /// Those of an array of `T` that has one dimension. NULL has none.
    pub fn items(&self, index: usize) -> Result<Vec<Value>> {
        self.items_of(self.kind, index)
    }

    pub fn items_of(&self, element: Type, index: usize) -> Result<Vec<Value>> {
        if self.has(index) { array::load(element, self.value(index)) } else { Ok(Vec::new()) }
    }

    /// The elements of an array of text, without its NULLs.
    pub fn texts(&self, index: usize) -> Result<Vec<String>> {
        let items = self.items_of(Type::Text, index)?;
        Ok(items.iter().filter(|it| **it != Value::Null).map(|it| plain(it).into_owned()).collect())
    }

    /// See [`Type::to_argument`].
    pub fn type_at(&self, index: usize) -> Result<Type> {
        Type::from_argument(self.value(index)).ok_or_else(super::misdirected)
    }
}

pub(super) fn require_length(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(Error::new("54000", "requested length too large"));
    }
    Ok(())
}

/// Call it before making a value that can be much larger than the arguments.
pub(super) fn require_room(bytes: usize) -> Result<()> {
    // It may grow by doubling.
    require_length(bytes).and_then(|()| Ok(budget::require(Purpose::Work, 2 * bytes)?))
}
