//! What is particular to one Redis server. Each test starts its own.

#[macro_use]
extern crate support;

#[macro_use]
mod rig;

mod access;
mod addresses;
mod input;
mod large_values;
mod layout;
mod memory;
mod outages;
mod queue;
mod recipe;
mod renewals;
mod replies;
mod restarts;
mod round_trips;
#[cfg(feature = "tls")]
mod tls;
mod values;
