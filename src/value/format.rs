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
