//! Counting each `Some` that holds a `None` or `()`. MessagePack has one nil for all of these.

use std::cell::Cell;

use rmp_serde::encode::Error;
use serde::ser::{self, Serialize, Serializer};

pub(super) fn count_hollow_somes(value: &impl Serialize) -> Result<usize, Error> {
    let counter = Counter(Cell::new(0));
    value.serialize(&counter).map(|_| counter.0.get())
}

/// A serializer that writes nothing, and answers whether MessagePack would write nil.
struct Counter(Cell<usize>);

macro_rules! answer {
    ($answer:ident: $($method:ident($($argument:ty),*))+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<bool, Error> {
            Ok($answer)
        }
    )+};
}

macro_rules! descend {
    ($($part:ident: $method:ident($($argument:ty),*))+) => {$(
        type $part = Self;

        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )+};
}

const NIL: bool = true;
const NOT_NIL: bool = false;

impl Serializer for &Counter {
    type Ok = bool;
    type Error = Error;

    answer!(NIL: serialize_none() serialize_unit());
    answer!(NOT_NIL:
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    );
    descend!(
        SerializeSeq: serialize_seq(Option<usize>)
        SerializeMap: serialize_map(Option<usize>)
        SerializeTuple: serialize_tuple(usize)
        SerializeStruct: serialize_struct(&str, usize)
        SerializeTupleStruct: serialize_tuple_struct(&str, usize)
        SerializeTupleVariant: serialize_tuple_variant(&str, u32, &str, usize)
        SerializeStructVariant: serialize_struct_variant(&str, u32, &str, usize)
    );

    fn serialize_some<T: ?Sized + Serialize>(self, value: &T) -> Result<bool, Error> {
        let is_nil = value.serialize(self)?;
        self.0.update(|count| count + usize::from(is_nil));
        Ok(is_nil)
    }

    fn serialize_newtype_struct<T: ?Sized + Serialize>(
        self,
        _: &str,
        value: &T,
    ) -> Result<bool, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized + Serialize>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Result<bool, Error> {
        value.serialize(self).map(|_| NOT_NIL)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! visit_parts {
    ($($part:ident: $($method:ident($($key:ty)?)),+;)+) => {$(
        impl ser::$part for &Counter {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: ?Sized + Serialize>(&mut self, $(_: $key,)? part: &T) -> Result<(), Error> {
                part.serialize(*self).map(drop)
            })+

            answer!(NOT_NIL: end());
        }
    )+};
}

visit_parts! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key(), serialize_value();
    SerializeTuple: serialize_element();
    SerializeStruct: serialize_field(&str);
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStructVariant: serialize_field(&str);
}
