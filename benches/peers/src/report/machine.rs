//! The line that says what the figures were measured on.

use std::env;
use std::process::Command;

use regex::Regex;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub fn describe() -> String {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let processor = system.cpus().first().map_or("", |cpu| cpu.brand().trim());
    let redis = env::var("DISTMUTEX_TEST_REDIS").unwrap_or_else(|_| "redis-server".to_owned());
    format!(
        "{} cores of {processor}, {:.0} GiB, {}; Redis {}, Rust {}, Java {}",
        system.cpus().len(),
        system.total_memory() as f64 / f64::from(1 << 30),
        System::kernel_long_version(),
        version(&redis),
        version("rustc"),
        version("java"),
    )
}

fn version(program: &str) -> String {
    let output = Command::new(program).arg("--version").output();
    let text = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
    let number = Regex::new(r"\d+(\.\d+)+").expect("the pattern is valid");
    let found = text.as_ref().ok().and_then(|text| number.find(text));
    found.map_or("of unknown version", |it| it.as_str()).to_owned()
}
