//! Drives the real `distmutex` binary. It reads `/proc` and uses util-linux's `setsid`.

#![cfg(target_os = "linux")]

mod doctor;
mod frame;
mod inspect;
mod interval;
mod leases;
mod output;
mod run;
mod signals;
mod terminal;
