//! `distmutex unlock`: taking a lock from its holders.

use std::io::{self, Write};

use distmutex::Client;

use crate::exit::{self, Exit, Failure, Outcome};
use crate::{args, status, text};

pub fn free(client: &Client, options: &args::Unlock) -> Outcome {
    let name = &options.name;
    let refused = |reason: String| Failure::new(exit::REFUSED, reason);
    let lock = client.status(name)?;
    // A later thread of the holder's turn has a token that `status` does not show.
    let shown = || lock.holders.iter().map(|holder| holder.token).collect();
    let tokens: Vec<u64> = options.token.map_or_else(shown, |token| vec![token]);
    if tokens.is_empty() {
        text::say(format!("nobody holds {name:?}"));
        return Ok(Exit::SUCCESS);
    }

    // Beside the question, so that redirecting the output cannot hide whom it is about.
    let _ = io::stderr().write_all(status::table(std::slice::from_ref(&lock))?.as_bytes());
    if !options.yes && !is_confirmed(options, tokens.len())? {
        return Err(refused("nothing was freed; answer y, or give --yes".into()));
    }
    // By token, so that whoever got the lock while the question stood keeps it.
    let mut freed = 0;
    for &token in &tokens {
        if client.force_unlock(name, token)? {
            text::say(format!("freed {name:?} from the hold with token {token}"));
            freed += 1;
        }
    }
    if freed == 0 {
        return Err(refused(format!("nothing was freed: that hold no longer has {name:?}")));
    }
    Ok(Exit::SUCCESS)
}

fn is_confirmed(options: &args::Unlock, holders: usize) -> io::Result<bool> {
    let whom = match options.token {
        Some(token) => format!("the hold with token {token}"),
        None if holders == 1 => "its holder".into(),
        None => format!("all {holders} holders"),
    };
    let name = &options.name;
    let _ = write!(io::stderr(), "Take {name:?} from {whom}, whose work may be half done? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?;
    if answer.is_none() {
        let _ = writeln!(io::stderr());
    }
    Ok(matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes"))
}
