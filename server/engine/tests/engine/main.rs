//! Integration tests that call the engine through its operations, on a real database.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper should fail its test")]

pub mod support;

mod access;
mod approvals;
mod audit;
mod gate;
mod guard;
mod leases;
mod mandates;
mod memory;
mod plan;
mod policy;
mod properties;
mod symbols;
mod team;
