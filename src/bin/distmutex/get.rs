//! `distmutex get`: a shared value of any type, as JSON.

use std::io::{self, Write};

use distmutex::Client;
use rmpv::Value;
use serde::{Serialize, Serializer};

use crate::exit::{self, Exit, Failure, Outcome};
use crate::text;

pub fn print(client: &Client, name: &str) -> Outcome {
    let missing = || Failure::new(exit::NO_INPUT, format!("no value is stored under {name:?}"));
    let value: Value = client.peek(name)?.ok_or_else(missing)?;
    writeln!(io::stdout(), "{}", text::json(&Json(&value)))?;
    Ok(Exit::SUCCESS)
}

/// Gives a form to what MessagePack has and JSON lacks. Bytes are an array of numbers already.
struct Json<'a>(&'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::F32(number) if !number.is_finite() => out.collect_str(number),
            Value::F64(number) if !number.is_finite() => out.collect_str(number),
            Value::Array(items) => out.collect_seq(items.iter().map(Json)),
            Value::Map(entries) => {
                out.collect_map(entries.iter().map(|(key, value)| (key_text(key), Json(value))))
            }
            plain => plain.serialize(out),
        }
    }
}

fn key_text(key: &Value) -> String {
    key.as_str().map_or_else(|| text::json(&Json(key)), str::to_owned)
}
