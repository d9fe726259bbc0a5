use std::env;
use std::process::Command;

/// Cargo, without the variables that `cargo test` set for this process. The build script of `ring`
/// depends on them, so they would have it built again, and all that uses it.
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
