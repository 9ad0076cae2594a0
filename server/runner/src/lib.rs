//! Teamplane's executors: agent jobs, check jobs and host adapters.

pub mod agent;
pub mod check;
pub mod detect;
mod executor;
pub mod replay;

pub use executor::build_executors;
