//! The stored form of a shared value: one byte for the format, then MessagePack with field names.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::hollow::count_hollow_somes;
use crate::error::{Error, Result};

const FORMAT: u8 = 1;

/// MessagePack's byte for `None`, `()` and any `Some` around them.
const NIL: u8 = 0xc0;

/// Refuses a value that would be read back as another.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(FORMAT);
    let write = || {
        rmp_serde::encode::write_named(&mut bytes, value)?;
        let hollow = if bytes.contains(&NIL) { count_hollow_somes(value)? } else { 0 };
        // A field's own `deserialize_with` may bring them back.
        if hollow > 0 && count_hollow_somes(&decode::<T>(&bytes)?)? != hollow {
            return Err("a `Some` around `None`, `()` or a null would be read back as `None`; \
                        use an enum in its place"
                .into());
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    // This runs inside `drop`.
    catch_unwind(AssertUnwindSafe(write))
        .map_err(|_| Error::Encode("its `Serialize` or `Deserialize` panicked".into()))?
        .map_err(|error| Error::Encode(error.to_string()))?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let fault = match bytes {
        [FORMAT, body @ ..] => match rmp_serde::from_slice(body) {
            Ok(value) => return Ok(value),
            // It may quote the stored text.
            Err(error) => error.to_string().escape_debug().to_string(),
        },
        _ => "it is not in a format that this version of distmutex knows".to_owned(),
    };
    Err(Error::Decode(format!("{fault} (reading {})", std::any::type_name::<T>())))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;
    use serde::{Deserialize, Deserializer};

    use super::*;

    /// Users have values like it stored, so it is never made anew.
    const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/value-format-1.bin");

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: u64,
        item: String,
        price: f64,
        note: Option<String>,
        shelves: BTreeMap<(i8, bool), Vec<u16>>,
        states: Vec<State>,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum State {
        Open,
        Paid { cents: i32 },
    }

    #[test]
    fn value_stored_in_the_first_format_is_read() {
        let order = Order {
            id: u64::MAX,
            item: "库存".into(),
            price: 0.1,
            note: None,
            shelves: [((-1, true), vec![1, 300])].into(),
            states: vec![State::Open, State::Paid { cents: -250 }],
        };
        assert_eq!(decode(FIXTURE), Ok(order));
    }

    fn round_trip<T: Serialize + DeserializeOwned>(value: &T) -> T {
        decode(&encode(value).unwrap()).unwrap()
    }

    #[test]
    fn floats_keep_every_bit() {
        let mut random = Rng::with_seed(1);
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1.0, 5e-324];
        for wide in special.into_iter().chain((0..5000).map(|_| f64::from_bits(random.u64(..)))) {
            let narrow = wide as f32;
            let found = round_trip(&(wide, narrow));
            assert_eq!((found.0.to_bits(), found.1.to_bits()), (wide.to_bits(), narrow.to_bits()));
        }
    }

    #[test]
    fn any_map_key_survives() {
        let random = &mut Rng::with_seed(2);
        for length in 0..100 {
            let entry = |_| {
                let list: Vec<_> = (0..random.usize(..4)).map(|_| random.u8(..)).collect();
                let number = random.i64(..) >> random.u32(..64);
                ((number, random.bool().then(|| random.char(..)), list), random.u128(..))
            };
            let map: BTreeMap<_, _> = (0..length).map(entry).collect();
            assert_eq!(round_trip(&map), map);
        }
    }

    fn is_refused<T: Serialize + DeserializeOwned>(value: T) -> bool {
        matches!(encode(&value), Err(Error::Encode(why)) if why.contains("read back as `None`"))
    }

    #[test]
    fn some_that_would_be_read_as_none_is_refused_wherever_it_is() {
        #[derive(Serialize, Deserialize)]
        struct Newtype(());
        #[derive(Serialize, Deserialize)]
        struct Pair(u8, Option<()>);
        #[derive(Serialize, Deserialize)]
        struct Named {
            flag: Option<()>,
        }
        #[derive(Serialize, Deserialize)]
        enum Variant {
            Newtype(Option<()>),
            Pair(u8, Option<()>),
            Named { flag: Option<()> },
        }
        let flag = Some(());
        assert!(is_refused(flag) && is_refused(Some(None::<u8>)) && is_refused(Some(Newtype(()))));
        assert!(is_refused(vec![None, flag]) && is_refused((1, flag)));
        assert!(is_refused(BTreeMap::from([(flag, 1)])) && is_refused(BTreeMap::from([(1, flag)])));
        assert!(is_refused(Pair(1, flag)) && is_refused(Named { flag }));
        for variant in [Variant::Newtype(flag), Variant::Pair(1, flag), Variant::Named { flag }] {
            assert!(is_refused(variant));
        }
    }

    #[test]
    fn some_that_is_read_back_is_kept() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Marker;
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Patch {
            #[serde(
                default,
                skip_serializing_if = "Option::is_none",
                deserialize_with = "present"
            )]
            note: Option<Option<u8>>,
        }
        fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
            Deserialize::deserialize(from).map(Some)
        }
        let patches = [None, Some(None), Some(Some(NIL))].map(|note| Patch { note });
        let value = (patches, Some(Marker), Some(Ok::<_, u8>(())), Some([None::<u8>]), None::<()>);
        assert_eq!(round_trip(&value), value);
    }

    #[test]
    fn cut_or_damaged_bytes_give_a_printable_error_or_a_value() {
        for length in 0..FIXTURE.len() {
            assert!(matches!(decode::<Order>(&FIXTURE[..length]), Err(Error::Decode(_))));
        }
        let mut random = Rng::with_seed(3);
        for _ in 0..5000 {
            let mut bytes = FIXTURE.to_vec();
            bytes[random.usize(..FIXTURE.len())] = random.u8(..);
            match decode::<Order>(&bytes) {
                Ok(_) => assert_eq!(bytes[0], FORMAT),
                Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
            }
        }
    }
}
