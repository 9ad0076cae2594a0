//! The only wrapper around the `git` program: repositories, worktrees, merges and forges. Every call blocks.

mod base;
pub mod base_checkouts;
pub mod changes;
mod command;
mod conflict_markers;
mod dropped_commits;
pub mod forge;
mod gitlinks;
mod history;
mod landing_message;
mod merge;
mod objects;
pub mod settings;
mod working_tree;
pub mod worktree;

pub use base::Base;
pub use command::{Git, run_concurrently, split_nul_separated};
pub use working_tree::CheckoutDirectories;

/// The identity of the commits that Teamplane itself writes.
const TEAMPLANE_NAME: &str = "Teamplane";
const TEAMPLANE_EMAIL: &str = "teamplane@localhost";
