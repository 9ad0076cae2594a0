//! Runs a task's own checks on the tip of its base, for a task that becomes done without a change.

use std::sync::Arc;

use teamplane_model::executor::BaseBranch;
use teamplane_model::gate::{Check, CheckRun};
use teamplane_model::id::{CommitId, TaskId};
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;
use tokio::sync::oneshot;

use super::checks::{describe_check_exit, open_check_workspace, prepend_setup};
use super::merge_queue::MergeQueue;
use crate::base::get_task_base;
use crate::plan::PassedChecks;
use crate::{RequestContext, task};

/// Runs the set-up and the `verify` commands of `task_id` on the tip of its base. Fails with `check_failed`, and the
/// command's output, at the first that fails. The caller must already be authorized.
pub(crate) async fn run_checks_on_base(call: &RequestContext, task_id: &TaskId) -> Result<PassedChecks> {
    let view = call.read_snapshot()?;
    let task = task::find_open_task(&view, task_id)?;
    let base = get_task_base(&view, &task)?;
    let mut checks = task.verify.iter().map(|command| command.as_str().into()).collect();
    prepend_setup(&view.require_project()?.settings.gate, &mut checks);

    let system = call.engine.create_system_context(&call.auth_context.project);
    let queue = MergeQueue::get_or_create(&call.engine, &call.auth_context.project, &base.branch);
    let workspace_guard = Arc::clone(&queue.workspace_lock).lock_owned().await;
    // A blocking checkout cannot be canceled, so the lock must outlive a request whose client disconnects.
    let (result_sender, result_receiver) = oneshot::channel();
    let checked_base = base.clone();
    call.engine.spawn_task(async move {
        let result = run_checks_on_tip(&system, checked_base, &checks).await;
        drop(workspace_guard);
        result_sender.send(result).ok();
    });
    let commit = result_receiver
        .await
        .map_err(|_| Error::unavailable(ErrorCode::ShuttingDown, "the server shut down during the task's checks"))??;
    Ok(PassedChecks { task_id: task_id.clone(), commands: task.verify.clone(), branch: base.branch, commit })
}

/// Returns the commit on which all `checks` passed. The caller must hold the queue's `workspace_lock`.
async fn run_checks_on_tip(system: &RequestContext, base: BaseBranch, checks: &[Check]) -> Result<CommitId> {
    let view = system.read_snapshot()?;
    let branch = base.branch.clone();
    let (workspace, tip) = run_blocking(move || {
        let executors = view.engine.get_executors();
        executors.checks.require_ready()?;
        let tip = executors.repositories.fetch_tip(&base)?;
        let workspace = open_check_workspace(&view, &base)?;
        workspace.prepare_commit(&tip)?;
        Ok((workspace, tip))
    })
    .await?;
    for check in checks {
        let run = workspace.run_check(check).await?;
        if !run.ok {
            return Err(build_failure_error(&run, &format!("{branch} at {tip}")));
        }
    }
    Ok(tip)
}

fn build_failure_error(failed_run: &CheckRun, base_description: &str) -> Error {
    let summary = format!("the task is not done: {} on {base_description}", describe_check_exit(failed_run));
    Error::conflict(ErrorCode::CheckFailed, format!("{summary}\n{}", failed_run.output).trim_end())
        .with_hint("make the change that the check requires, and submit it")
}
