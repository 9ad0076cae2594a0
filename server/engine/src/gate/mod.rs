//! Task worktrees, and the gate through which work lands.
//!
//! `submit` accepts a commit and enqueues it. `merge_queue` elects one leader for each base branch, and that leader's
//! `queue_processor` checks the merge and advances the base. Both ask `authorization` whether the change may land.

mod authorization;
mod base_checks;
mod candidate;
mod checks;
mod launch;
mod merge_queue;
mod queries;
mod queue_processor;
mod reconcile;
mod review;
mod start;
mod submission;
mod submit;
mod worktree_cleanup;

use std::time::Duration;

pub(crate) use self::base_checks::run_checks_on_base;
pub use self::launch::list_recent_launches;
pub(crate) use self::reconcile::{EarlierAttempts, load_earlier_attempts, reconcile_open_tasks};
pub use self::reconcile::{ReconciledTask, Reconciliation, UncheckedBase};
pub(crate) use self::start::start_issued_task;
pub(crate) use self::submission::renew_submitted_claims;
use crate::kernel::spawn_periodic_job;
use crate::{Engine, Registry};

const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(250);
const PULL_REQUEST_POLL_INTERVAL: Duration = Duration::from_secs(20);
const WORKTREE_CLEANUP_INTERVAL: Duration = Duration::from_secs(300);

pub(crate) fn register_operations(registry: &mut Registry) {
    registry.register_async(start::start_task);
    registry.register_write(launch::launch_task);
    registry.register_async(submit::submit_task);
    registry.register_async(queries::show_submission);
    registry.register_async(queries::show_queue);
    registry.register_async(queries::show_diff);
    registry.register_async(queries::show_base);
}

pub(crate) fn start_background_work(engine: &Engine) {
    spawn_periodic_job(engine, QUEUE_POLL_INTERVAL, merge_queue::resume_idle_queues);
    spawn_periodic_job(engine, PULL_REQUEST_POLL_INTERVAL, review::poll_pull_requests);
    spawn_periodic_job(engine, WORKTREE_CLEANUP_INTERVAL, worktree_cleanup::remove_finished_worktrees);
}
