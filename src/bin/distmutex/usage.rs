//! Parsing the command line, with errors that are safe to print.

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use crate::args::Arguments;
use crate::{exit, text};

/// Exits after printing help, the version or an error.
pub fn parse() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|mut error| {
        censor(&mut error);
        let _ = error.print();
        std::process::exit(if error.use_stderr() { exit::USAGE.into() } else { 0 })
    })
}

/// clap quotes the argument that it refuses, which may be a misplaced URL.
fn censor(error: &mut clap::Error) {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        let Some(ContextValue::String(quoted)) = error.get(kind) else { continue };
        let harmless = if quoted.contains([':', '@', '=']) {
            "(not shown: it may hold a password)".to_owned()
        } else {
            text::printable(quoted)
        };
        if harmless != *quoted {
            error.insert(kind, ContextValue::String(harmless));
            // The tips quote it too.
            error.remove(Suggested);
        }
    }
}
