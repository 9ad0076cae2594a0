//! Adds the state of the local checkout to a worker's requests, because the server may be on another machine.

use std::path::Path;
use std::thread;

use teamplane_git::changes;
use teamplane_model::constants::DEFAULT_WORKER;
use teamplane_model::plan::*;
use teamplane_model::{Api, ErrorCode, RepoPath, Result};

use super::attach_worktree;
use super::shell_intervals::exclude_person_changes;

/// A wait is split into requests of at most this duration, so that the baseline is never much older than the claim.
const WAIT_STEP_SECONDS: u64 = 20;

/// Claims a task, with the current state of the checkout at `directory` as its baseline. Unlike the operation, this
/// accepts any `input.wait_seconds`.
pub async fn claim_next_task(api: &dyn Api, directory: Option<&Path>, mut input: NextTask) -> Result<Issued> {
    let baseline_directory = if input.worktree { None } else { directory.map(Path::to_owned) };
    let capture_baseline = move || baseline_directory.as_deref().map_or(Ok(None), changes::capture_baseline);
    // The first baseline is captured concurrently with the requests about existing claims.
    let mut baseline_thread = thread::Builder::new().spawn(capture_baseline.clone()).ok();
    if let Some(directory) = directory {
        let worker = input.worker.as_deref().filter(|worker| *worker != OWN_TASK).unwrap_or(DEFAULT_WORKER);
        refresh_claim_changes(api, directory, worker).await?;
    }
    let mut remaining_seconds = input.wait_seconds.unwrap_or(0);
    loop {
        let step_seconds = remaining_seconds.min(WAIT_STEP_SECONDS);
        remaining_seconds -= step_seconds;
        input.baseline =
            baseline_thread.take().and_then(|thread| thread.join().ok()).unwrap_or_else(&capture_baseline)?;
        match api.run(NextTask { wait_seconds: Some(step_seconds), worktree: false, ..input.clone() }).await {
            Ok(Issued { issued: None, .. }) if remaining_seconds > 0 => {}
            Err(error) if remaining_seconds > 0 && error.has_code(ErrorCode::TaskNotReady) => {}
            Ok(issued) if input.worktree => return attach_worktree(api, directory, issued).await,
            result => return result,
        }
    }
}

/// Reports the changed paths of the claims of `worker`, and of other claims with recorded changes, so that the server
/// detects both new and reverted drift.
async fn refresh_claim_changes(api: &dyn Api, directory: &Path, worker: &str) -> Result<()> {
    let claims = api.run(ListClaims::default()).await?.claims;
    for claim in claims.iter().filter(|claim| claim.worker == worker || !claim.changed.is_empty()) {
        let claim_directory = if claim.worker == worker { Some(directory) } else { None };
        if let Ok(Some(changed)) = list_claim_changes(claim, claim_directory)
            && changed != claim.changed
        {
            api.run(CheckTask { id: claim.task_id.to_string(), worker: None, changed: Some(changed) }).await?;
        }
    }
    Ok(())
}

/// Updates a task, reporting its changed paths and, if the new status is `doing`, a baseline.
pub async fn update_task(api: &dyn Api, directory: Option<&Path>, mut input: UpdateTask) -> Result<TaskUpdated> {
    input.changed = list_task_changes(api, directory, &input.id, input.worker.as_deref()).await?;
    if input.status.trim().parse() == Ok(Status::Doing) {
        input.baseline = directory.map_or(Ok(None), changes::capture_baseline)?;
    }
    api.run(input).await
}

/// Checks a task for drift, reporting its changed paths.
pub async fn check_task(api: &dyn Api, directory: Option<&Path>, mut input: CheckTask) -> Result<Checked> {
    input.changed = list_task_changes(api, directory, &input.id, input.worker.as_deref()).await?;
    api.run(input).await
}

/// Clears the drift of a task if its out-of-scope changes have been reverted.
pub(super) async fn recheck_drift(api: &dyn Api, directory: &Path, task_reference: &str) -> Result<()> {
    let input = CheckTask { id: task_reference.into(), ..CheckTask::default() };
    if api.run(input.clone()).await?.drift == DriftVerdict::Block {
        check_task(api, Some(directory), input).await?;
    }
    Ok(())
}

/// Returns the paths that changed since the task was claimed, or `None` if it has no claim or its checkout is not on
/// this machine.
async fn list_task_changes(
    api: &dyn Api,
    directory: Option<&Path>,
    task_reference: &str,
    worker: Option<&str>,
) -> Result<Option<Vec<RepoPath>>> {
    if directory.is_none() {
        return Ok(None);
    }
    let mut reference = task_reference.to_owned();
    if reference == OWN_TASK {
        reference =
            api.run(CheckTask { id: reference, worker: worker.map(Into::into), changed: None }).await?.id.into();
    }
    let claims = api.run(ListClaims::default()).await?.claims;
    let claim = claims.iter().find(|claim| claim.node_id == reference || claim.task_id == reference);
    claim.map_or(Ok(None), |claim| list_claim_changes(claim, directory))
}

fn list_claim_changes(claim: &Claim, directory: Option<&Path>) -> Result<Option<Vec<RepoPath>>> {
    Ok(changes::list_changed_paths(claim, directory)?.map(|changed| exclude_person_changes(claim, directory, changed)))
}
