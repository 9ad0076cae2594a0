//! Teamplane's write guard: hook payloads, shell parsing and the decision flow. It does not depend on the engine.
//!
//! A module imports only those before it. The parsers are `change`, `hook`, `patch`, `programs`, `shell` and `tools`.
//! Then come `paths`, `gitignore`, `checkout`, `person_commands`, `extra_rules`, `off_periods`, `hints`, `response`
//! and `decision`.

pub mod change;
mod checkout;
mod decision;
mod extra_rules;
mod gitignore;
mod hints;
pub mod hook;
pub mod off_periods;
pub mod patch;
pub mod paths;
mod person_commands;
mod programs;
mod response;
pub mod shell;
pub mod tools;

pub use decision::{PROBE_FILE, handle_hook};
