//! A check for tests: that a type of today still reads format 1 as it was written.
//!
//! It feeds the type made-up values, notes what each field asks for, and compares that with
//! [`super::types`]. Variants are picked at random, often enough to meet them all.

use serde::de::value::Error;
use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use xxhash_rust::xxh3::xxh3_64;

use super::types::{self, ENUMS, STRUCTURES, Type};
use crate::encoding::Missing;

const PASSES: usize = 500;
/// An enum that holds itself ends with its first variant after this many others.
const MAX_DEPTH: usize = 4;
/// It is valid as every sort of id.
const ID: u64 = 1 << 16;

type Names = &'static [&'static str];
type Result<T> = std::result::Result<T, Error>;

/// `shape` is written as in `migration/types.rs`, such as `Vec<ErasureJob>`.
///
/// # Panics
/// If `T`, or any type in it, would misread what format 1 has stored.
pub fn assert_reads_format_1<T: Deserialize<'static>>(shape: &str) {
    if let Err(error) = check::<T>(shape) {
        panic!("format 1 would be misread: {error}. See \"Adding a field\" in docs/format.md");
    }
}

pub(super) fn check<T: Deserialize<'static>>(shape: &str) -> Result<()> {
    let mut tracer = Tracer::default();
    (0..PASSES).try_for_each(|_| {
        T::deserialize(&mut tracer)?;
        require_same("the stored value", &[shape], &std::mem::take(&mut tracer.shapes))
    })
}

fn require_same(name: &str, stored: &[&str], read: &[String]) -> Result<()> {
    let compact = |text: &str| text.split_whitespace().collect::<String>();
    let (stored, read) = (compact(&stored.join(",")), compact(&read.join(",")));
    let differs = || Error::custom(format_args!("{name} was {stored}, and is now {read}"));
    (stored == read).then_some(()).ok_or_else(differs)
}

fn find(among: &'static [Type], name: &str, members: Names) -> Result<&'static Type> {
    types::find(among, members).ok_or_else(|| {
        Error::custom(format_args!("no type of format 1 starts as {name} does, with {members:?}"))
    })
}

#[derive(Default)]
struct Tracer {
    /// Of the values read so far, within the innermost one that is still being read.
    shapes: Vec<String>,
    depth: usize,
    picks: u64,
}

impl Tracer {
    /// Lets `read` take `count` values, and puts the shape that `name` makes of theirs in their place.
    fn group<T>(
        &mut self,
        count: usize,
        read: impl FnOnce(Members<'_>) -> Result<T>,
        name: impl FnOnce(&[String]) -> Result<String>,
    ) -> Result<T> {
        let start = self.shapes.len();
        let value = read(Members { tracer: self, left: count, may_be_missing: false })?;
        let shapes = self.shapes.split_off(start);
        self.shapes.push(name(&shapes)?);
        Ok(value)
    }
}

macro_rules! simple {
    ($($method:ident: $shape:literal, $visit:ident($value:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.shapes.push($shape.to_owned());
            visitor.$visit($value)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Tracer {
    type Error = Error;

    simple! {
        deserialize_bool: "bool", visit_bool(true);
        deserialize_u8: "u8", visit_u8(1);
        deserialize_u32: "u32", visit_u32(1);
        deserialize_u64: "u64", visit_u64(ID);
        deserialize_i64: "i64", visit_i64(1);
        deserialize_f64: "f64", visit_f64(1.0);
        deserialize_str: "String", visit_borrowed_str("");
        deserialize_string: "String", visit_borrowed_str("");
        deserialize_bytes: "Vec<u8>", visit_borrowed_bytes(&[]);
        deserialize_byte_buf: "Vec<u8>", visit_borrowed_bytes(&[]);
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u16 f32 char unit unit_struct tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        Err(Error::custom(format_args!("it never stored {}", &visitor as &dyn de::Expected)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.group(1, |it| visitor.visit_some(it.tracer), |it| Ok(format!("Option<{}>", it[0])))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.group(1, |it| visitor.visit_seq(it), |it| Ok(format!("Vec<{}>", it[0])))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.group(1, |it| visitor.visit_map(it), |it| Ok(format!("Map<{}>", it.join(","))))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value> {
        let name = |shapes: &[String]| match shapes.iter().all(|it| it == "u8") {
            true => Ok(format!("[u8;{count}]")),
            false => Ok(format!("({})", shapes.join(","))),
        };
        self.group(count, |it| visitor.visit_seq(it), name)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let Type { name, members } = find(STRUCTURES, name, fields)?;
        let stored: Vec<_> = members.iter().map(|(_, shapes)| shapes[0]).collect();
        let compare = |read: &[String]| require_same(name, &stored, read).map(|()| (*name).into());
        self.group(stored.len(), |it| visitor.visit_seq(it.fields()), compare)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value> {
        let Type { name, members } = find(ENUMS, name, variants)?;
        (self.picks, self.depth) = (self.picks + 1, self.depth + 1);
        let choices = if self.depth > MAX_DEPTH { 1 } else { members.len() };
        let index = xxh3_64(&self.picks.to_le_bytes()) as usize % choices;
        let (variant, stored) = members[index];
        let compare = |read: &[String]| {
            require_same(&format!("{name}::{variant}"), stored, read).map(|()| (*name).into())
        };
        let value =
            self.group(stored.len(), |it| visitor.visit_enum(Variant(index, it.fields())), compare);
        self.depth -= 1;
        value
    }
}

struct Members<'a> {
    tracer: &'a mut Tracer,
    left: usize,
    may_be_missing: bool,
}

impl Members<'_> {
    fn fields(self) -> Self {
        Self { may_be_missing: true, ..self }
    }
}

impl<'de> SeqAccess<'de> for Members<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else {
            return Ok(self.may_be_missing.then(|| seed.deserialize(Missing).ok()).flatten());
        };
        self.left = left;
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Members<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.tracer)
    }
}

struct Variant<'a>(usize, Members<'a>);

impl<'a, 'de> de::EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Members<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Members<'a>)> {
        Ok((seed.deserialize(self.0.into_deserializer())?, self.1))
    }
}

impl<'de> de::VariantAccess<'de> for Members<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value> {
        self.next_element_seed(seed)?.ok_or_else(|| Error::custom("a new field has no default"))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: Names, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }
}
