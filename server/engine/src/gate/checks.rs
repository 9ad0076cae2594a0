//! Selects the checks that a batch of submissions must pass, and attributes their results.

use std::slice;
use std::sync::Arc;

use teamplane_model::executor::{BaseBranch, CheckWorkspace, DEFAULT_CHECK_TIMEOUT_SECONDS};
use teamplane_model::gate::{Check, CheckRun, GateSettings};
use teamplane_model::{Error, ErrorCode, RepoPath, Result};

use crate::record::SubmissionRecord;
use crate::{ReadContext, task};

/// Returns the set-up, then the project's checks that match a path changed by `batch`, then the tasks' own commands
/// without duplicates. The set-up is omitted if there is no check.
pub(super) fn select_checks(view: &ReadContext, batch: &[SubmissionRecord]) -> Result<Vec<Check>> {
    let settings = &view.require_project()?.settings.gate;
    let changed_files: Vec<RepoPath> =
        batch.iter().flat_map(|record| &record.submission.changed_files).filter_map(|path| path.parse().ok()).collect();
    let is_applicable =
        |check: &&Check| check.paths.is_empty() || changed_files.iter().any(|file| check.paths.contains_file(file));
    let mut checks: Vec<Check> = settings.checks.iter().filter(is_applicable).cloned().collect();
    // A task that was removed from the plan is skipped: reauthorization rejects it, and it must not block the queue.
    for task in batch.iter().filter_map(|record| task::find_task(view, &record.submission.task_id).ok()) {
        for command in &task.verify {
            if !checks.iter().any(|check| check.command == *command) {
                checks.push(command.as_str().into());
            }
        }
    }
    prepend_setup(settings, &mut checks);
    // A submitter can shorten the timeouts, but only if no other submission shares the run.
    if let [SubmissionRecord { timeout_ms: Some(timeout_ms), .. }] = batch {
        for check in &mut checks {
            let configured_seconds = check.timeout_seconds.unwrap_or(DEFAULT_CHECK_TIMEOUT_SECONDS);
            check.timeout_seconds = Some(configured_seconds.min(timeout_ms.div_ceil(1000)));
        }
    }
    Ok(checks)
}

/// Inserts the project's set-up before `checks`, unless `checks` is empty.
pub(super) fn prepend_setup(settings: &GateSettings, checks: &mut Vec<Check>) {
    if !checks.is_empty()
        && let Some(setup) = settings.build_setup_check()
    {
        checks.insert(0, setup);
    }
}

/// Opens this server's one check workspace for `base`. The caller must hold the queue's `workspace_lock`.
pub(super) fn open_check_workspace(view: &ReadContext, base: &BaseBranch) -> Result<Arc<dyn CheckWorkspace>> {
    let engine = &view.engine;
    let project = view.require_project()?;
    let directory_name = base.branch.as_str().replace('/', "+");
    let directory = engine.options.state_directory.join("gate").join(project.name.as_str()).join(directory_name);
    engine.get_executors().checks.open_workspace(&directory, base, project.settings.gate.cache_paths.clone())
}

/// Sets `verify` of each submission to the runs of its own checks, so that no task sees the checks of another.
pub(super) fn attach_check_runs(
    view: &ReadContext,
    mut batch: Vec<SubmissionRecord>,
    runs: &[CheckRun],
) -> Result<Vec<SubmissionRecord>> {
    let is_single_submission = batch.len() == 1;
    for record in &mut batch {
        let own_checks = select_checks(view, slice::from_ref(record))?;
        let is_own_run =
            |run: &&CheckRun| is_single_submission || own_checks.iter().any(|check| check.command == run.command);
        record.submission.verify = runs.iter().filter(is_own_run).cloned().collect();
    }
    Ok(batch)
}

/// Returns the command of `failed_run`, and how it ended.
pub(super) fn describe_check_exit(failed_run: &CheckRun) -> String {
    match failed_run.code {
        Some(exit_code) => format!("`{}` exited with {exit_code}", failed_run.command),
        None => format!("`{}` was stopped", failed_run.command),
    }
}

pub(super) fn build_check_failed_error(failed_run: &CheckRun) -> Error {
    let advice = match failed_run.code {
        Some(_) => "to reproduce it, merge the base first",
        None => "if it only needs more time, an owner can set the check's `timeoutSeconds`",
    };
    let message = format!("{} on the merge with the base", describe_check_exit(failed_run));
    Error::conflict(ErrorCode::CheckFailed, message)
        .with_hint(format!("read the check's output; {advice}; then fix, commit and submit again"))
}
