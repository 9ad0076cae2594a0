//! Adapters for the interfaces of the tools that Teamplane replaces. `docs/migrating.md` lists what differs.
//!
//! - `admin_api`: the HTTP routes of the-brain's team mode.
//! - `dsh`: the original Teamplane's `dsh print-config`.
//! - `plan_board`: the result formats of dsh-plan-board's MCP tools.

pub mod admin_api;
pub mod dsh;
pub mod plan_board;
