//! Snapshots of the product's external interfaces and stored data, without their prose.
//!
//! These tests run only the built binary, so they do not depend on the structure of the source. `TEAMPLANE_BIN` selects
//! another binary, such as a released one. A changed snapshot is a change that users' programs can observe.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a failed helper should fail its test")]

mod cli_help;
mod cli_json;
mod format_1;
mod http;
mod schemas;
mod shape;
mod support;
