//! Edits a host's settings to add MCP, the write guard and the context pack, and reverts those edits.

pub mod doctor;
mod json_patch;
pub mod manifest;
mod patch;
pub mod setup;
