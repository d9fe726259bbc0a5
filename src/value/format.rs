//! The stored form of a shared value: one byte for the format, then MessagePack with field names.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const FORMAT: u8 = 1;

/// It runs inside `drop`, so a panic of the user's `Serialize` becomes an error.
pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(FORMAT);
    catch_unwind(AssertUnwindSafe(|| rmp_serde::encode::write_named(&mut bytes, value)))
        .map_err(|_| Error::Encode("its `Serialize` panicked".into()))?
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
    use serde::Deserialize;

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
