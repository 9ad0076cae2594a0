//! The plan: modules, tasks, dependencies and scheduling.

mod claim;
mod diff;
mod edit;
mod graph;
mod node;
mod read;
mod schedule;
mod task;
#[cfg(test)]
mod tests;
mod transfer;

pub use claim::*;
pub use diff::*;
pub use edit::*;
pub use graph::*;
pub use node::*;
pub use read::*;
pub use schedule::*;
pub use task::*;
pub use transfer::*;
