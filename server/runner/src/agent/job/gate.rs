//! Submits a job's work, and waits for what its agent cannot resolve: another task's lease or a person's approval.

use std::collections::BTreeSet;

use teamplane_git::worktree::Worktree;
use teamplane_model::approval::{ApprovalStatus, ShowApproval};
use teamplane_model::error_details::SubmissionApprovalDetails;
use teamplane_model::gate::{Submission, Submit};
use teamplane_model::id::ApprovalId;
use teamplane_model::lease::{AcquireLeases, LeaseTerms, ReleaseLease};
use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::{Error, ErrorCode, Result};

use super::Job;
use crate::agent::retry::retry_while_unavailable;
use crate::agent::submit::{list_live_leases, submit_task};

const LEASE_WAIT_TIMEOUT_SECONDS: u64 = 1800;

impl Job {
    /// Submits `worktree` for merging, and resubmits after each wait for an approval or a lease.
    pub(super) async fn submit_worktree(&self, worktree: &Worktree) -> Result<Submission> {
        let input = Submit { id: self.task_id.to_string(), merge: true, ..Submit::default() };
        if self.status_line.is_hidden() {
            self.pool.print_task_message(&self.node, "at the gate");
        }
        loop {
            self.status_line.set_message("at the gate".into());
            match retry_while_unavailable(|| submit_task(self.as_api(), Some(&worktree.path), input.clone())).await {
                Err(error) if error.has_code(ErrorCode::ApprovalRequired) => {
                    let details: SubmissionApprovalDetails = error.parse_details().ok_or(error)?;
                    self.wait_for_approval(details.approval_id).await?;
                }
                Ok(rejected) if rejected.code == Some(ErrorCode::LeaseConflict) => {
                    if !self.wait_for_leases(&rejected).await {
                        return Ok(rejected);
                    }
                }
                result => return result,
            }
        }
    }

    /// Queues for leases on all files of `rejected`, and returns true if the task acquired them. The task's leases
    /// are released first, so that it cannot deadlock with itself or with a task that waits for it.
    pub(super) async fn wait_for_leases(&self, rejected: &Submission) -> bool {
        self.status_line.set_message("waiting for a lease".into());
        for lease in list_live_leases(self.as_api()).await.unwrap_or_default() {
            if lease.task.as_ref() == Some(&self.task_id) {
                self.as_api().run(ReleaseLease { id: lease.id }).await.ok();
            }
        }
        let paths: BTreeSet<_> = rejected.changed_files.iter().chain(&rejected.conflicts).collect();
        let input = AcquireLeases {
            keys: paths.into_iter().map(|path| format!("file:{path}")).collect(),
            terms: LeaseTerms { wait_seconds: Some(MAX_WAIT_SECONDS), ..LeaseTerms::default() },
        };
        for _ in 0..LEASE_WAIT_TIMEOUT_SECONDS / MAX_WAIT_SECONDS {
            match self.as_api().run(input.clone()).await {
                Err(error) if error.has_code(ErrorCode::LeaseConflict) => {}
                result => return result.is_ok(),
            }
        }
        false
    }

    /// Waits until the approval `id` is resolved. Fails with `not_approved` unless it is granted.
    async fn wait_for_approval(&self, id: ApprovalId) -> Result<()> {
        self.pool.print_task_message(&self.node, &format!("waits for a person: teamplane approve {id}"));
        self.status_line.set_message("waiting for a person".into());
        let input = ShowApproval { id, wait_seconds: Some(MAX_WAIT_SECONDS) };
        loop {
            let approval = retry_while_unavailable(|| self.as_api().run(input.clone())).await?;
            match approval.status {
                ApprovalStatus::Pending => {}
                ApprovalStatus::Approved => return Ok(()),
                status => {
                    let message = format!("its landing was {status}. {}", approval.reason.unwrap_or_default());
                    return Err(Error::forbidden(ErrorCode::NotApproved, message));
                }
            }
        }
    }
}
