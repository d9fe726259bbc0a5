//! Whether a directory is a safe place for locks.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::finding::Finding;

/// Emptied at boot or by age.
const TEMPORARY: [&str; 5] = ["/tmp", "/var/tmp", "/private/tmp", "/run", "/dev/shm"];

pub(super) fn examine(root: &Path) -> Vec<Finding> {
    let root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let scope = format!("the locks in {root:?} exclude the processes of this machine only");
    let mut findings = vec![Finding::ok("scope", scope)];
    #[cfg(target_os = "linux")]
    findings.extend(file_system(&root));
    if let Some(folder) = TEMPORARY.into_iter().find(|folder| root.starts_with(folder)) {
        findings.push(Finding::warning(
            "persistence",
            format!("files under {folder} may be deleted at boot or by a cleaner"),
            "use a lasting directory, such as one in /var/lib",
        ));
    }
    if root.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o002 != 0) {
        findings.push(Finding::warning(
            "access",
            "every user can write to the directory, and so break its locks",
            "give it a group for its users, and chmod o-w",
        ));
    }
    findings
}

#[cfg(target_os = "linux")]
fn file_system(root: &Path) -> Option<Finding> {
    const TOPIC: &str = "file system";
    // The magic numbers of statfs(2).
    let remote = match nix::sys::statfs::statfs(root).ok()?.filesystem_type().0 as u32 {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x0102_1997 => "9P",
        0x00c3_6400 => "Ceph",
        0x6573_5546 => "FUSE",
        _ => return Some(Finding::ok(TOPIC, "it is not NFS, SMB, 9P, Ceph or FUSE")),
    };
    let fact = format!("it is {remote}, where two holders are possible if machines share it");
    Some(Finding::warning(TOPIC, fact, "use a local disk, or Redis or ZooKeeper"))
}
