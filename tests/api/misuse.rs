//! Soundness rests on the compiler refusing these programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Cargo has just built it beside this test, so no other build of it there has newer source.
fn newest_library(folder: &Path) -> PathBuf {
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libdistmutex-") && name.ends_with(".rlib")
    };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(is_library)
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap()
}

/// Each line that ends in `//~ text` must get an error with that text, and no other line any.
fn assert_refused(file: &str) {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/refused");
    let (test, scratch) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let built = test.parent().unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args([file, "--edition=2024", "--crate-type=lib", "--emit=metadata"])
        .args(["--error-format=short", "--allow=warnings"])
        .arg(format!("--out-dir={}", scratch.path().display()))
        .arg(format!("-Ldependency={}", built.display()))
        .arg(format!("--extern=distmutex={}", newest_library(built).display()))
        .current_dir(&cases)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();

    let mut errors = BTreeMap::<usize, String>::new();
    for line in report.lines().filter_map(|line| line.strip_prefix(&format!("{file}:"))) {
        let (number, message) = line.split_once(':').unwrap();
        errors.entry(number.parse().unwrap()).or_default().push_str(message);
    }
    for (number, line) in (1..).zip(fs::read_to_string(cases.join(file)).unwrap().lines()) {
        let is_as_marked = match (line.split_once("//~ "), errors.get(&number)) {
            (Some((_, reason)), Some(error)) => error.contains(reason),
            (reason, error) => reason.is_none() && error.is_none(),
        };
        assert!(is_as_marked, "{file}:{number}: {line}\n\nThe compiler said:\n{report}");
    }
}

#[test]
fn data_reaches_other_threads_only_as_its_type_allows() {
    assert_refused("threads.rs");
}

#[test]
fn reference_ends_with_its_borrow() {
    assert_refused("borrows.rs");
}

#[test]
fn type_of_the_data_cannot_be_changed_by_variance() {
    assert_refused("variance.rs");
}
