//! Postcard's serializer, with a count in front of each structure's fields.

use postcard::ser_flavors::Flavor;
use postcard::{Error, Result};
use serde::{Serialize, ser};

use super::{COUNTED_FIELDS, NO_FIELDS, ONE_FIELD, SHAPE_BITS, USUAL_BYTES};

/// A count is filled in after its fields, so it must fit in the one byte that was left for it.
const MAX_FIELDS: usize = 127;

pub(super) fn write<T: Serialize + ?Sized>(start: &[u8], value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    bytes.extend_from_slice(start);
    let postcard = postcard::Serializer { output: Output(bytes) };
    let mut writer = Writer { postcard, composites: 0 };
    value.serialize(&mut writer).expect("lists have a known length, and no field is skipped");
    writer.postcard.output.0
}

/// Postcard's own outputs do not give their bytes back before the end.
struct Output(Vec<u8>);

impl Flavor for Output {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> Result<()> {
        Ok(())
    }
}

struct Writer {
    postcard: postcard::Serializer<Output>,
    /// The structures, variants and tuples so far. Their default need not be zero, so a field that
    /// holds one is never left out.
    composites: usize,
}

impl Writer {
    #[inline]
    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.postcard.output.0
    }

    fn length(&mut self, length: Option<usize>) -> Result<&mut Self> {
        length.ok_or(Error::SerializeSeqLengthUnknown)?.serialize(&mut self.postcard)?;
        Ok(self)
    }

    fn tag(&mut self, index: u32, shape: u32) -> Result<&mut Self> {
        self.composites += 1;
        (index << SHAPE_BITS | shape).serialize(&mut self.postcard)?;
        Ok(self)
    }

    fn fields(&mut self, count: usize) -> Result<Fields<'_>> {
        if count > MAX_FIELDS {
            return Err(Error::WontImplement);
        }
        self.composites += 1;
        self.bytes().push(0);
        let end = self.bytes().len();
        Ok(Fields { writer: self, count_at: end - 1, written: 0, kept: 0, end })
    }
}

macro_rules! as_in_postcard {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method(self $(, $name: $type)?) -> Result<()> {
            self.postcard.$method($($name)?)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeMap = Self;
    type SerializeStruct = Fields<'a>;
    type SerializeTupleStruct = Fields<'a>;
    type SerializeStructVariant = Fields<'a>;
    type SerializeTupleVariant = Fields<'a>;

    as_in_postcard! {
        serialize_bool(it: bool) serialize_char(it: char) serialize_f32(it: f32) serialize_f64(it: f64)
        serialize_i8(it: i8) serialize_i16(it: i16) serialize_i32(it: i32) serialize_i64(it: i64)
        serialize_u8(it: u8) serialize_u16(it: u16) serialize_u32(it: u32) serialize_u64(it: u64)
        serialize_i128(it: i128) serialize_u128(it: u128) serialize_str(it: &str)
        serialize_bytes(it: &[u8]) serialize_none() serialize_unit()
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.bytes().push(1);
        value.serialize(self)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Self> {
        self.length(length)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Self> {
        self.length(length)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.composites += 1;
        Ok(self)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.fields(0).map(drop)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        self.composites += 1;
        value.serialize(self)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, count: usize) -> Result<Fields<'a>> {
        self.fields(count)
    }

    #[inline]
    fn serialize_struct(self, _: &str, count: usize) -> Result<Fields<'a>> {
        self.fields(count)
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Result<()> {
        self.tag(index, NO_FIELDS).map(drop)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Result<()> {
        value.serialize(self.tag(index, ONE_FIELD)?)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        count: usize,
    ) -> Result<Fields<'a>> {
        self.tag(index, COUNTED_FIELDS)?.fields(count)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        count: usize,
    ) -> Result<Fields<'a>> {
        self.tag(index, COUNTED_FIELDS)?.fields(count)
    }
}

macro_rules! one_after_another {
    ($($trait:ident: $($method:ident)*;)*) => {$(
        impl ser::$trait for &mut Writer {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                value.serialize(&mut **self)
            })*

            #[inline]
            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}

one_after_another! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeMap: serialize_key serialize_value;
}

struct Fields<'a> {
    writer: &'a mut Writer,
    count_at: usize,
    written: u8,
    /// The number of fields up to the last that cannot be left out, and where that one ends.
    kept: u8,
    end: usize,
}

impl Fields<'_> {
    // One copy for each type of field, and not for each field, shortens the build.
    #[inline(never)]
    fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let (start, composites) = (self.writer.bytes().len(), self.writer.composites);
        value.serialize(&mut *self.writer)?;
        self.written += 1;
        if self.writer.composites != composites || self.writer.bytes()[start..] != [0] {
            (self.kept, self.end) = (self.written, self.writer.bytes().len());
        }
        Ok(())
    }
}

macro_rules! counted {
    ($($trait:ident $(named by $name:ty)?;)*) => {$(
        impl ser::$trait for Fields<'_> {
            type Ok = ();
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<()> {
                self.add(value)
            }

            // The next field would be read in its place.
            $(fn skip_field(&mut self, _: $name) -> Result<()> {
                Err(Error::WontImplement)
            })?

            #[inline]
            fn end(self) -> Result<()> {
                let bytes = self.writer.bytes();
                bytes[self.count_at] = self.kept;
                bytes.truncate(self.end);
                Ok(())
            }
        }
    )*};
}

counted! {
    SerializeStruct named by &'static str;
    SerializeStructVariant named by &'static str;
    SerializeTupleStruct;
    SerializeTupleVariant;
}
