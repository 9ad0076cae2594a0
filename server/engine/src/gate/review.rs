//! Polls the pull requests of the submissions that are in review.

use teamplane_model::executor::PullRequestStatus;
use teamplane_model::gate::SubmissionState;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;

use super::submission::list_open_submissions;
use crate::base::get_base;
use crate::record::SubmissionRecord;
use crate::{Engine, RequestContext};

pub(super) async fn poll_pull_requests(engine: Engine) -> Result<()> {
    for (project, record) in list_open_submissions(&engine) {
        if let Err(error) = poll_pull_request(&engine.create_system_context(&project), &record).await {
            tracing::warn!(%error, submission_id = %record.submission.id, "failed to read a pull request's status");
        }
    }
    Ok(())
}

/// Records a submission in review as merged or rejected if its pull request has been merged or closed.
pub(super) async fn poll_pull_request(system: &RequestContext, record: &SubmissionRecord) -> Result<()> {
    if record.submission.state != SubmissionState::InReview {
        return Ok(());
    }
    let base = get_base(&system.read_snapshot()?, &record.submission.base_branch)?;
    let submission = record.submission.clone();
    let repositories = system.engine.get_executors().repositories.clone();
    let status = run_blocking(move || repositories.get_pull_request_status(&base, &submission)).await?;
    let mut record = record.clone();
    let settled_record = match status {
        PullRequestStatus::Open => return Ok(()),
        PullRequestStatus::Merged(commit) => {
            record.submission.merge_commit = Some(commit);
            record.with_state(SubmissionState::Merged)
        }
        PullRequestStatus::Closed => record.with_rejection(
            Error::conflict(ErrorCode::PullRequestClosed, "the pull request was closed without a merge")
                .with_hint("read the review, then submit again or close the task"),
        ),
    };
    system.run_transaction(|tx| settled_record.store_if_open(tx)).await
}
