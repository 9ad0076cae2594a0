//! End-to-end tests of the built binary, through the interfaces that its users have.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper should fail its test")]

pub mod postgres;
pub mod support;

mod agents;
mod commands;
mod connect;
mod documentation;
mod faults;
mod gate;
mod guard;
mod http;
mod mcp;
mod memory;
mod migration;
mod operations;
mod plan;
mod playground;
mod proxy;
mod setup;
mod symbols;
