//! Drives the real `distmutex` binary.
