//! What every back end promises, tested through the public API.
//!
//! A case is a function of a [`frame::Site`], and the list at the end of each file says where it
//! runs. Select by any part of a test's path: `redis::` for a back end, `write_lock::` for a kind
//! of lock, `leases::` for a topic.

#![cfg(feature = "serde")]
#![allow(unexpected_cfgs, dead_code)]

#[macro_use]
mod frame;

mod data;
mod exclusion;
mod fairness;
mod input;
mod leases;
mod reentry;
mod shutdown;
