//! The `distmutex` command.

fn main() {}
