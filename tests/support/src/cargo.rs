use std::env;
use std::process::Command;

/// Cargo, without the variables that `cargo test` set for this process. Some build scripts depend
/// on them, so they would have those crates built again, and all that use them.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    let is_per_package = |name: &str| {
        ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
    };
    for (name, _) in env::vars_os().filter(|(name, _)| is_per_package(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo
}
