//! All of Teamplane's decisions and storage. This crate starts no process: git, checks and parsers are behind
//! `Executors`.
//!
//! The modules are declared from the lowest layer to the highest, and each may use only those declared before it.
//! `tests/architecture.rs` enforces that. A blank line separates layers, so that rustfmt keeps the order.

mod activity;
pub mod clock;
pub mod ids;
mod metrics;
pub mod rate;

pub mod keys;

pub mod record;

pub mod store;

mod kernel;

mod task;

pub mod base;

pub mod identity;

mod authorization;

mod policy;

pub mod mandate;

mod lease;

mod approval;

mod revocation;

mod team;

pub mod plan;

mod gate;
mod memory;

mod guard;

pub mod audit;

pub mod project;

mod workflow;

pub mod registry;

mod dispatch;
mod sweep;

mod lifecycle;

pub mod backup;

pub use kernel::{Engine, Options, ReadContext, Registry, RequestContext, Tx};
