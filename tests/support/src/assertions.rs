//! Assertions that several suites make.

/// Asserts that a value matches a pattern, and shows it if not.
#[macro_export]
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

/// Asserts that an attempt found the lock busy.
#[macro_export]
macro_rules! assert_busy {
    ($attempt:expr) => {
        $crate::assert_matches!($attempt, Err(distmutex::TryLockError::WouldBlock))
    };
}
