//! Macros that make tests of cases. A case that no list names is dead code, which the lints refuse.

/// Runs cases on the given back ends, or on all, with the given kind of lock, or the mutex.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        cases!(Mutex on [file redis sentinel cluster tls zookeeper]: [$($case),+]);
    };
    ($primitive:ident on [$($backend:ident)+]: $cases:tt) => {
        $(cases!(@gated $backend $primitive $cases);)+
    };
    (@gated tls $($rest:tt)+) => {
        #[cfg(feature = "tls")]
        cases!(@module tls $($rest)+);
    };
    (@gated zookeeper $($rest:tt)+) => {
        #[cfg(feature = "zookeeper")]
        cases!(@module zookeeper $($rest)+);
    };
    (@gated $($rest:tt)+) => {
        cases!(@module $($rest)+);
    };
    (@module $backend:ident $primitive:ident [$($case:ident),+ $(,)?]) => {
        mod $backend {
            use $crate::frame::{Primitive, backends};
            $(#[test]
            fn $case() {
                backends::$backend().run(Primitive::$primitive, super::$case);
            })+
        }
    };
}

/// Runs cases on the mutex and on other kinds of lock. The Redis topologies share one protocol, so
/// on them the other kinds take only the `key` cases.
macro_rules! cases_for_locks {
    (also [$($module:ident: $primitive:ident),+], key $key:tt, others $others:tt $(,)?) => {
        cases_for_locks!(@mutex $key $others);
        $(cases_for_locks!(@other $module $primitive $key $others);)+
    };
    (@mutex [$($key:ident),+ $(,)?] [$($other:ident),+ $(,)?]) => {
        mod mutex {
            use super::*;
            cases!($($key),+, $($other),+);
        }
    };
    (@other $module:ident $primitive:ident [$($key:ident),+ $(,)?] [$($other:ident),+ $(,)?]) => {
        mod $module {
            use super::*;
            cases!($primitive on [file redis zookeeper]: [$($key),+, $($other),+]);
            cases!($primitive on [sentinel cluster tls]: [$($key),+]);
        }
    };
}

/// Runs cases on everything that excludes: the mutex, the write lock and a semaphore of one permit.
macro_rules! exclusive_cases {
    ($($lists:tt)+) => {
        cases_for_locks!(also [write_lock: Write, one_permit: OnePermit], $($lists)+);
    };
}

/// Runs cases on the locks that re-enter and have data.
macro_rules! guard_cases {
    ($($lists:tt)+) => {
        cases_for_locks!(also [write_lock: Write], $($lists)+);
    };
}
