//! Servers, a faulty proxy and child processes for the tests and benchmarks.
