//! Postcard's deserializer, which is told how many of each structure's fields are there.

use std::iter::empty;

use postcard::de_flavors::Slice;
use postcard::{Error, Result};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::{COUNTED_FIELDS, NO_FIELDS, ONE_FIELD, SHAPE_BITS};
use crate::migration;

type Names = &'static [&'static str];

/// Where the counts of fields come from.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    Counted,
    Format1,
}

pub(super) enum Failure {
    Malformed(Error),
    /// The type with this name has a field or a variant that this release lacks.
    Unknown(&'static str),
}

pub(super) fn read<'a, T: Deserialize<'a>>(
    layout: Layout,
    bytes: &'a [u8],
) -> std::result::Result<(T, &'a [u8]), Failure> {
    let postcard = postcard::Deserializer::from_bytes(bytes);
    let mut reader = Reader { postcard, layout, unknown: None };
    let (value, unknown) = (T::deserialize(&mut reader), reader.unknown);
    let read = value.and_then(|value| Ok((value, reader.postcard.finalize()?)));
    read.map_err(|error| unknown.map_or(Failure::Malformed(error), Failure::Unknown))
}

struct Reader<'de> {
    postcard: postcard::Deserializer<'de, Slice<'de>>,
    layout: Layout,
    /// Postcard's errors carry nothing, so the name waits here.
    unknown: Option<&'static str>,
}

impl<'de> Reader<'de> {
    #[inline]
    fn number<T: Deserialize<'de>>(&mut self) -> Result<T> {
        T::deserialize(&mut self.postcard)
    }

    #[cold]
    fn refuse(&mut self, name: &'static str) -> Error {
        self.unknown = Some(name);
        Error::DeserializeBadEncoding
    }

    fn field_count(&mut self, fields: Names) -> Result<usize> {
        match self.layout {
            Layout::Counted => self.number(),
            Layout::Format1 => migration::field_count(fields).ok_or(Error::DeserializeBadEncoding),
        }
    }

    /// Its index, and the number of its fields.
    fn variant(&mut self, name: &'static str, variants: Names) -> Result<(u32, usize)> {
        let tag: u32 = self.number()?;
        if let Layout::Format1 = self.layout {
            let count = migration::variant_field_count(variants, tag);
            return Ok((tag, count.ok_or(Error::DeserializeBadEnum)?));
        }
        let count = match tag % (1 << SHAPE_BITS) {
            NO_FIELDS => 0,
            ONE_FIELD => 1,
            COUNTED_FIELDS => self.number()?,
            _ => return Err(Error::DeserializeBadEnum),
        };
        let index = tag >> SHAPE_BITS;
        if index as usize >= variants.len() { Err(self.refuse(name)) } else { Ok((index, count)) }
    }
}

macro_rules! as_in_postcard {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.postcard.$method(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    as_in_postcard! {
        deserialize_bool deserialize_char deserialize_f32 deserialize_f64 deserialize_unit
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_any deserialize_identifier deserialize_ignored_any
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.number()? { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Items { left: self.number()?, reader: self })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Items { left: self.number()?, reader: self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, left: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Items { left, reader: self })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        Fields { left: self.field_count(&[])?, reader: self, name }.all(|_| visitor.visit_unit())
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_struct(name, &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        Fields { left: self.field_count(fields)?, reader: self, name }
            .all(|it| visitor.visit_seq(it))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let (index, left) = self.variant(name, variants)?;
        visitor.visit_enum(Variant { index, fields: Fields { left, reader: self, name } })
    }
}

/// Of a list, a tuple or a map.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}

/// Of a structure or a variant.
struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
    name: &'static str,
}

impl Fields<'_, '_> {
    /// Fails if `read` leaves any.
    #[inline]
    fn all<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(&mut self)?;
        if self.left == 0 { Ok(value) } else { Err(self.reader.refuse(self.name)) }
    }
}

impl<'de> SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Error;

    /// On `None`, serde takes the field's default, or fails if it has none.
    // One copy for each type of field, and not for each field, shortens the build.
    #[inline(never)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else {
            return Ok(seed.deserialize(Missing).ok());
        };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

struct Variant<'a, 'de> {
    index: u32,
    fields: Fields<'a, 'de>,
}

impl<'a, 'de> de::EnumAccess<'de> for Variant<'a, 'de> {
    type Error = Error;
    type Variant = Fields<'a, 'de>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant)> {
        Ok((seed.deserialize(self.index.into_deserializer())?, self.fields))
    }
}

impl<'de> de::VariantAccess<'de> for Fields<'_, 'de> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        self.all(|_| Ok(()))
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.all(|it| it.next_element_seed(seed)?.ok_or(Error::DeserializeUnexpectedEnd))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.all(|it| visitor.visit_seq(it))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: Names, visitor: V) -> Result<V::Value> {
        self.all(|it| visitor.visit_seq(it))
    }
}

/// A field that is not there. It gives the values that the writer leaves out, and fails for any
/// other type.
pub(crate) struct Missing;

macro_rules! missing_is {
    ($($($method:ident)* => $visit:ident($($value:expr)?);)*) => {$(
        missing_is!(@each $($method)* => $visit ($($value)?));
    )*};
    (@each $($method:ident)* => $visit:ident $arguments:tt) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit $arguments
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Missing {
    type Error = Error;

    missing_is! {
        deserialize_option => visit_none();
        deserialize_bool => visit_bool(false);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => visit_u64(0);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 => visit_i64(0);
        deserialize_str deserialize_string => visit_borrowed_str("");
        deserialize_bytes deserialize_byte_buf => visit_borrowed_bytes(&[]);
        deserialize_seq => visit_seq(SeqDeserializer::new(empty::<()>()));
        deserialize_map => visit_map(MapDeserializer::new(empty::<((), ())>()));
    }

    forward_to_deserialize_any! {
        f32 f64 char unit unit_struct newtype_struct tuple tuple_struct struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Error::DeserializeUnexpectedEnd)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}
