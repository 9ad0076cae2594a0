//! Agent jobs on this machine: task worktrees, confined agent processes, submissions and the worker pool.

mod brief;
mod host_state;
mod job;
pub mod launcher;
mod local_paths;
pub mod pool;
pub mod progress;
pub mod reporting;
mod retry;
mod shell_intervals;
mod start;
mod submit;
mod task_worktree;

pub use local_paths::{build_worktree_missing_error, find_main_checkout, get_log_path, open_log_for_append};
pub use start::{attach_worktree, start_task};
pub use submit::{format_submission, submit_task};
pub(crate) use task_worktree::open_task_worktree;
