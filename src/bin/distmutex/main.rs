//! The `distmutex` command: runs commands under locks, and shows and frees locks.

mod args;
mod doctor;
mod exit;
mod get;
mod run;
mod status;
mod text;
mod unlock;
mod usage;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;

use args::{Action, Arguments};
use exit::{Exit, Outcome};

fn main() -> ExitCode {
    exit::conclude(run::as_helper().unwrap_or_else(act))
}

fn act() -> Outcome {
    let Arguments { server, action } = usage::parse();
    match action {
        Action::Run(options) => run::run(&server, &options),
        Action::Status(options) => status::show(&server.inspect()?, &options),
        Action::Get { name } => get::print(&server.inspect()?, &name),
        Action::Unlock(options) => unlock::free(&server.inspect()?, &options),
        Action::Doctor => doctor::report(server.builder()?),
        Action::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "distmutex", &mut script);
            io::stdout().write_all(&script)?;
            Ok(Exit::SUCCESS)
        }
    }
}
