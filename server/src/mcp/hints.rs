//! Hints that tell an agent which tool to call next. The engine's own hints name no tool.

use teamplane_client::agent_text::get_next_step;
use teamplane_model::error_details::{DenialDetails, LeaseConflict, SubmissionApprovalDetails};
use teamplane_model::gate::Submission;
use teamplane_model::policy::Gate;
use teamplane_model::{Error, ErrorCode};

use super::tool_name::ToolName::{
    ApprovalRequest, Authorize, EventsPoll, LeaseAcquire, PlanEdit, PlanMap, PlanNext, PolicyExplain, Submit,
    TaskStart, TaskUpdate,
};

/// Returns the hint for `error`: one that names a tool if a tool resolves it, or else the engine's or a generic one.
pub fn build_error_hint(error: &Error) -> String {
    build_tool_hint(error).unwrap_or_else(|| get_next_step(error).into())
}

fn build_tool_hint(error: &Error) -> Option<String> {
    Some(match error.code {
        ErrorCode::NoClaim => format!("claim a task with {PlanNext}"),
        ErrorCode::ClaimEnded => format!("call {PlanNext} to claim a task again, then reread its files"),
        ErrorCode::InvalidToken => {
            format!("if your task has ended, claim one with {PlanNext}; otherwise ask your person for a new token")
        }
        ErrorCode::MandateExpired | ErrorCode::MandateRevoked | ErrorCode::MandateSubjectMismatch => {
            format!("claim a task with {PlanNext}, or ask your person for a new mandate")
        }
        ErrorCode::NoNode | ErrorCode::TaskNotFound => format!("check the id; {PlanMap} lists the tasks"),
        ErrorCode::TaskNotReady => format!("call {PlanNext} without `task` to claim a task that is ready"),
        ErrorCode::TaskBlocked => format!("{TaskUpdate} with status planned reopens it, with a person's approval"),
        ErrorCode::TaskNotStarted => format!("claim the task with {PlanNext}, or start it with {TaskStart}"),
        ErrorCode::StatusViaTaskUpdate => format!("change the status with {TaskUpdate}"),
        ErrorCode::LandingRequired => format!("call {Submit} with merge true"),
        ErrorCode::TaskLanding => format!("wait with {EventsPoll} until the current submission has finished"),
        ErrorCode::DriftBlocked => format!(
            "undo the changes outside the scope and call again, or propose a wider scope with {PlanEdit}; \
             a person can also unblock the task"
        ),
        ErrorCode::LeaseConflict => build_lease_conflict_hint(error),
        ErrorCode::ApprovalRequired => build_approval_hint(error),
        ErrorCode::ApprovalNotRequired => format!("{PolicyExplain} shows each gate's verdict"),
        ErrorCode::Forbidden => return build_denial_hint(error),
        _ => return None,
    })
}

fn build_lease_conflict_hint(error: &Error) -> String {
    let conflicts: Vec<LeaseConflict> = error.parse_details().unwrap_or_default();
    match conflicts.first() {
        Some(LeaseConflict::Queued(_)) => format!("queue behind the other waiters with {LeaseAcquire} and waitSeconds"),
        _ => format!("work on something else, or wait for the lease with {LeaseAcquire} and waitSeconds"),
    }
}

fn build_approval_hint(error: &Error) -> String {
    match error.parse_details() {
        Some(SubmissionApprovalDetails { approval_id, .. }) => {
            format!("wait with {EventsPoll} until a person approves {approval_id}, then call {Submit} again")
        }
        None => format!(
            "request approval with {ApprovalRequest} and wait with {EventsPoll}, \
             then repeat this call or {Authorize} with approvalId"
        ),
    }
}

/// Returns the hint for a denial that a claim or a lease can resolve.
fn build_denial_hint(error: &Error) -> Option<String> {
    let details: DenialDetails = error.parse_details()?;
    match details.gate? {
        // Only a caller that has no mandate has no task.
        Gate::Mandate if details.task_id.is_none() => Some(format!("claim a task with {PlanNext}")),
        Gate::Mandate => Some(format!("stay inside your task's scope, or propose a wider one with {PlanEdit}")),
        // The lease may be missing, stale or held by another caller, and only the engine's hint says which.
        Gate::Lease => {
            Some(format!("{}; call {LeaseAcquire} with the key {}", get_next_step(error), details.resource?))
        }
        _ => None,
    }
}

/// Returns the next step for `submission`, if it is a tool call.
pub fn build_submission_hint(submission: &Submission) -> Option<String> {
    match submission.code {
        Some(ErrorCode::LeaseRequired) => {
            Some(format!("acquire each missing lease with {LeaseAcquire}, then call {Submit} again"))
        }
        Some(ErrorCode::NothingToLand) => Some(format!(
            "commit the work and call {Submit} again; if the task needs no change, call {TaskUpdate} with status done"
        )),
        None if submission.state.is_in_queue() => {
            Some(format!("call {Submit} again with taskId {} to wait for the verdict", submission.task_id))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_next_tool_for_error_code() {
        for (code, expected_tool) in [
            (ErrorCode::NoClaim, "plan_next"),
            (ErrorCode::LandingRequired, "tp_submit"),
            (ErrorCode::LeaseConflict, "tp_lease_acquire"),
            (ErrorCode::ApprovalRequired, "tp_approval_request"),
            (ErrorCode::DriftBlocked, "plan_edit"),
            (ErrorCode::StatusViaTaskUpdate, "task_update"),
        ] {
            let hint = build_error_hint(&Error::conflict(code, "").with_hint("a hint from the engine"));
            assert!(hint.contains(expected_tool), "{hint}");
        }
    }

    #[test]
    fn names_key_of_missing_lease() {
        let details = json!({ "gate": "lease", "resource": "file:a.rs" });
        let error = Error::forbidden(ErrorCode::Forbidden, "").with_details(details).with_hint("acquire a lease");
        assert_eq!(build_error_hint(&error), "acquire a lease; call tp_lease_acquire with the key file:a.rs");
    }

    #[test]
    fn keeps_engine_hint_for_other_codes() {
        let error = Error::gone(ErrorCode::LeaseExpired, "").with_hint("a hint from the engine");
        assert_eq!(build_error_hint(&error), "a hint from the engine");
    }
}
