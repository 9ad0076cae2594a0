//! Read operations: the merge queue, a submission's verdict and diff, and the commits of a base.

use teamplane_model::gate::{
    BaseCommits, Diff, Queue, ShowBase, ShowDiff, ShowQueue, ShowSubmission, Submission, SubmissionState,
};
use teamplane_model::id::{SubmissionId, TaskId};
use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};
use teamplane_os::run_blocking;

use super::merge_queue::MergeQueue;
use super::review::poll_pull_request;
use super::submission::{decode_pack, load_task_submissions};
use crate::base::{get_base, get_task_base};
use crate::record::{PackfileRecord, SubmissionRecord};
use crate::store::PageQuery;
use crate::{ReadContext, RequestContext, ids, plan, task};

const MAX_PATCH_BYTES: usize = 512 << 10;
const MAX_BASE_COMMITS: usize = 256;
const DEFAULT_SETTLED_LIMIT: u32 = 20;
const MAX_SETTLED_LIMIT: u32 = 200;

/// Returns the submission once it has left the queue, or in its current state after `timeout_seconds`.
pub(super) async fn wait_for_verdict(
    call: &RequestContext,
    id: &SubmissionId,
    timeout_seconds: u64,
) -> Result<Submission> {
    // Landing ends the caller's mandate, so the wait runs as the system.
    let system = call.engine.create_system_context(&call.auth_context.project);
    if let Some(record) = system.read_snapshot()?.get_record::<SubmissionRecord>(id).cloned() {
        // If the remote is unreachable, the last known state is returned.
        poll_pull_request(&system, &record).await.ok();
    }
    let check_decided = |view: &ReadContext| {
        let is_decided =
            view.get_record::<SubmissionRecord>(id).is_none_or(|record| !record.submission.state.is_in_queue());
        Ok(is_decided.then_some(()))
    };
    let mut remaining_seconds = timeout_seconds;
    while remaining_seconds > 0 && system.wait_until(remaining_seconds, check_decided).await?.is_none() {
        remaining_seconds = remaining_seconds.saturating_sub(MAX_WAIT_SECONDS);
    }
    Ok(system.require_record::<SubmissionRecord>(id).await?.submission.clone())
}

/// Returns the submission that landed the task, or else its newest since it was last reopened.
async fn find_current_record(call: &RequestContext, task_id: &TaskId) -> Result<Option<SubmissionRecord>> {
    let project = &call.auth_context.project;
    let mut records = load_task_submissions(call, task_id).await?;
    let task = task::find_task(&call.engine.create_system_context(project).read_snapshot()?, task_id)?;
    let is_landing = |record: &&SubmissionRecord| {
        record.submission.merged && task.landed.as_ref() == Some(record.get_landed_commit())
    };
    if let Some(landing) = records.iter().find(is_landing) {
        return Ok(Some(landing.clone()));
    }
    if let Some(reopening) = plan::find_last_reopening(call.engine.database(), project, task_id).await? {
        records.retain(|record| ids::is_generated_before(&reopening.id, &record.submission.id));
    }
    Ok(records.iter().find(|record| record.submission.merged).or(records.first()).cloned())
}

/// Returns the result of the task's present attempt, if it has one. Fails if the caller may not read it.
pub(super) async fn find_latest_submission(call: &RequestContext, task_id: &TaskId) -> Result<Option<Submission>> {
    let Some(record) = find_current_record(call, task_id).await? else { return Ok(None) };
    // The landing may have ended the submitter's mandate, in which case `call.read_snapshot()` would fail.
    let is_submitter = call.auth_context.mandate.is_some() && call.auth_context.mandate == record.submitter.mandate;
    if !is_submitter {
        let view = call.read_snapshot()?;
        let is_allowed = can_read_details(&view, &record.submission);
        view.caller.to_authority().check_allowed(is_allowed, "the task's worker, an owner or a maintainer")?;
    }
    Ok(Some(record.submission))
}

/// Returns true if the caller may read the paths, check output and rejection reason of `submission`.
fn can_read_details(view: &ReadContext, submission: &Submission) -> bool {
    if let Some(task_id) = view.caller.get_task_id() {
        return *task_id == submission.task_id;
    }
    if let Some(ended_task_id) = &view.caller.auth_context.ended_task {
        // An ended mandate gives no access to the submissions of the task's later workers.
        return *ended_task_id == submission.task_id && submission.submitted_by == *view.caller.get_id();
    }
    view.caller.is_lead() || view.is_self_or_own_agent(&submission.submitted_by)
}

pub(super) async fn show_submission(call: RequestContext, input: ShowSubmission) -> Result<Submission> {
    let task_id = task::find_task(&call.read_snapshot()?, &input.id)?.task_id.clone().unwrap_or_default();
    let Some(submission) = find_latest_submission(&call, &task_id).await? else {
        let message = format!("task {} has no submission for its present attempt", input.id);
        return Err(
            Error::new(ErrorKind::NotFound, ErrorCode::SubmissionNotFound, message).with_hint("submit the task first")
        );
    };
    wait_for_verdict(&call, &submission.id, input.wait_seconds.unwrap_or(0)).await
}

pub(super) async fn show_queue(call: RequestContext, input: ShowQueue) -> Result<Queue> {
    let view = call.read_snapshot()?;
    let task_filter = match &input.task {
        Some(reference) => task::find_task(&view, reference)?.task_id.clone(),
        None => None,
    };
    let waiting: Vec<_> = view
        .get_table::<SubmissionRecord>()
        .iter()
        .filter(|record| task_filter.as_ref().is_none_or(|task_id| *task_id == record.submission.task_id))
        .map(|record| build_visible_submission(&view, record.submission.clone()))
        .collect();

    // The history includes the waiting submissions, so the page is larger by their count.
    let settled_limit = input.limit.unwrap_or(DEFAULT_SETTLED_LIMIT).min(MAX_SETTLED_LIMIT);
    let page_limit = settled_limit.saturating_add(waiting.len().try_into().unwrap_or(u32::MAX));
    let page = PageQuery {
        partition_key: task_filter.map(Into::into),
        newest_first: true,
        limit: Some(page_limit),
        cursor: None,
    };
    let history = call.load_record_page::<SubmissionRecord>(page).await?.items;
    let settled = history
        .into_iter()
        .filter(|record| waiting.iter().all(|submission| submission.id != record.submission.id))
        .take(settled_limit as usize)
        .map(|record| build_visible_submission(&view, record.submission))
        .collect();
    Ok(Queue { waiting, settled })
}

/// Adds the running check's output if the caller may read the details of `submission`, and otherwise redacts them.
fn build_visible_submission(view: &ReadContext, mut submission: Submission) -> Submission {
    if !can_read_details(view, &submission) {
        return Submission {
            changed_files: Vec::new(),
            conflicts: Vec::new(),
            refused: Vec::new(),
            verify: Vec::new(),
            reason: None,
            next: None,
            approval_id: None,
            ..submission
        };
    }
    if submission.state == SubmissionState::Checking
        && let Some(last_run) = submission.verify.last_mut()
        && last_run.code.is_none()
    {
        let queue = MergeQueue::get_or_create(&view.engine, &view.caller.auth_context.project, &submission.base_branch);
        last_run.output = queue.get_running_output();
    }
    submission
}

pub(super) async fn show_diff(call: RequestContext, input: ShowDiff) -> Result<Diff> {
    let record = call.require_record::<SubmissionRecord>(&input.id).await?;
    let Submission { id, commit, changed_files, onto, base_branch, .. } = record.submission.clone();
    let base = get_base(&call.read_snapshot()?, &base_branch)?;
    let Some(onto) = onto else {
        return Err(Error::conflict(ErrorCode::NoDiff, format!("submission {id} has no diff: its merge failed")));
    };
    let packfile = call.find_record::<PackfileRecord>(&id).await?.filter(|packfile| !packfile.pack.is_empty());
    let repositories = call.engine.get_executors().repositories.clone();
    run_blocking(move || {
        if let Some(packfile) = packfile {
            repositories.fetch_tip(&base)?;
            repositories.unpack_objects(&base, &decode_pack(&packfile.pack)?)?;
        }
        let Some(mut patch) = repositories.read_patch(&base, &onto, &commit)? else {
            return Err(Error::conflict(ErrorCode::NoDiff, format!("submission {id} conflicts with {base_branch}")));
        };
        let truncated = patch.len() > MAX_PATCH_BYTES;
        patch.truncate(MAX_PATCH_BYTES);
        Ok(Diff { commit, changed_files, patch: String::from_utf8_lossy(&patch).into(), truncated })
    })
    .await
}

pub(super) async fn show_base(call: RequestContext, input: ShowBase) -> Result<BaseCommits> {
    let view = call.read_snapshot()?;
    let task = task::find_task(&view, &input.id)?;
    let base = get_task_base(&view, &task)?;
    let repositories = call.engine.get_executors().repositories.clone();
    run_blocking(move || {
        let tip = repositories.fetch_tip(&base)?;
        Ok(BaseCommits { commits: repositories.list_commits(&base, &tip, MAX_BASE_COMMITS)? })
    })
    .await
}
