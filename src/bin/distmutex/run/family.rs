//! All the processes that descend from this one, whatever group or session they have moved to.

use std::collections::HashMap;
use std::io;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::exit::Failure;

/// Makes orphans children of this process, so that none leaves the family. Only Linux can.
pub fn adopt_orphans() -> Result<(), Failure> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true).map_err(Failure::os("adopt orphans"))?;
    Ok(())
}

/// Parents first, so that a shell does not go on to its next command when its child dies.
pub fn members() -> Vec<Pid> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for (process, parent) in parents().unwrap_or_default() {
        children.entry(Pid::from_raw(parent)).or_default().push(Pid::from_raw(process));
    }
    let mut members = children.remove(&Pid::this()).unwrap_or_default();
    let mut visited = 0;
    while let Some(member) = members.get(visited) {
        members.extend(children.remove(member).unwrap_or_default());
        visited += 1;
    }
    members
}

/// A process that forks meanwhile can leave a child that this misses, so repeat `SIGKILL`.
pub fn signal(signals: &[Signal]) {
    for member in members() {
        for &signal in signals {
            let _ = kill(member, signal);
        }
    }
}

/// Every process, with its parent.
#[cfg(target_os = "linux")]
fn parents() -> io::Result<Vec<(i32, i32)>> {
    let read = |entry: std::fs::DirEntry| {
        let process = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name in parentheses may hold anything. The state and the parent follow it.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        Some((process, fields.split_whitespace().nth(1)?.parse().ok()?))
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}

#[cfg(not(target_os = "linux"))]
fn parents() -> io::Result<Vec<(i32, i32)>> {
    let list = std::process::Command::new("ps").args(["-Ao", "pid=", "-o", "ppid="]).output()?;
    let read = |line: &str| {
        let mut numbers = line.split_whitespace().flat_map(str::parse);
        numbers.next().zip(numbers.next())
    };
    Ok(String::from_utf8_lossy(&list.stdout).lines().filter_map(read).collect())
}
