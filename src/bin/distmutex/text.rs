//! Text that is safe to show on a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use distmutex::Contender;
use serde::Serialize;
use tabwriter::TabWriter;

/// Control characters, and those that break a line or turn the direction of writing.
fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped<E: Display>(text: &str, escape: impl Fn(char) -> E) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_harmful(character) {
            safe += &escape(character).to_string();
        } else {
            safe.push(character);
        }
    }
    safe
}

pub fn printable(text: &str) -> String {
    escaped(text, char::escape_default)
}

/// One line of JSON. It escapes more than JSON asks for, which changes no value.
pub fn json(value: &impl Serialize) -> String {
    let line = serde_json::to_string(value).expect("every key is a string");
    escaped(&line, |character| format!("\\u{:04x}", u32::from(character)))
}

/// Writes a line to standard error in one piece, if anyone still reads there.
pub fn say(message: impl Display) {
    let line = format!("distmutex: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A message of the library, with its settings under their names here.
pub fn explain(message: &impl Display) -> String {
    message.to_string().replace("`allow_eviction`", "--allow-eviction")
}

/// In its two greatest units, down to seconds.
pub fn brief(time: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    whole.split(' ').take(2).collect()
}

pub fn who(contender: Option<&Contender>) -> String {
    contender
        .map_or("a foreign client".into(), |who| format!("process {} on {}", who.pid, who.host))
}

/// Aligns the cells in columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<String> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(table, "{}", row.map(|cell| printable(&cell)).join("\t"))?;
    }
    let bytes = table.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    String::from_utf8(bytes).map_err(io::Error::other)
}
