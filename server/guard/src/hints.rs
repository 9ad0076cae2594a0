//! Hints for agents. The server's hints name no tool or command, so the guard names the ones that an agent can use.

use teamplane_model::error_details::{DenialDetails, LeaseConflict};
use teamplane_model::policy::Gate;
use teamplane_model::{Error, ErrorCode};

const CLAIM_TASK: &str = "claim a task with `teamplane plan next`, or the plan_next tool";

/// Returns the server's `error` with a hint for an agent. Codes that need no tool or command keep their hint.
pub fn apply_agent_hint(error: Error) -> Error {
    match build_hint(&error) {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}

fn build_hint(error: &Error) -> Option<String> {
    Some(match error.code {
        ErrorCode::AgentRequired => "run `teamplane connect HOST`".into(),
        ErrorCode::ClaimEnded => "call plan_next to claim a task again, then reread its files".into(),
        ErrorCode::NoClaim => CLAIM_TASK.into(),
        ErrorCode::LeaseConflict => build_lease_conflict_hint(error),
        // The server's hint says whether it has already requested a wider scope, and names that approval.
        ErrorCode::OutOfScope => extend_hint(error, "plan_edit is the tool that proposes a wider scope"),
        ErrorCode::Forbidden => return build_forbidden_hint(error),
        ErrorCode::InvalidToken => extend_hint(error, "if your task has ended, call plan_next"),
        ErrorCode::MandateExpired | ErrorCode::MandateRevoked | ErrorCode::MandateSubjectMismatch => {
            format!("ask for a new mandate, or {CLAIM_TASK}")
        }
        ErrorCode::MandateTaskMismatch => "unset TEAMPLANE_MANDATE".into(),
        ErrorCode::PrincipalDisabled => "an owner can run `teamplane user enable`".into(),
        ErrorCode::ProjectRequired => "set TEAMPLANE_PROJECT".into(),
        ErrorCode::TooManyApprovals => "wait for answers, or withdraw some with `teamplane approval cancel`".into(),
        _ => return None,
    })
}

fn extend_hint(error: &Error, suffix: &str) -> String {
    error.hint.as_ref().map_or_else(|| suffix.into(), |hint| format!("{hint}; {suffix}"))
}

fn build_lease_conflict_hint(error: &Error) -> String {
    let hint = "work on something else meanwhile, or wait with tp_lease_acquire and waitSeconds";
    let conflicts: Vec<LeaseConflict> = error.parse_details().unwrap_or_default();
    match conflicts.first() {
        Some(LeaseConflict::Held(lease)) => format!("{hint} for the key {}", lease.key),
        Some(LeaseConflict::Queued(_)) | None => hint.into(),
    }
}

fn build_forbidden_hint(error: &Error) -> Option<String> {
    let details: DenialDetails = error.parse_details()?;
    match details.gate? {
        Gate::Mandate if details.task_id.is_none() => Some(extend_hint(error, "plan_next claims a task")),
        Gate::Lease => Some(format!("acquire a lease with `teamplane lease acquire --key {}`", details.resource?)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use teamplane_model::Timestamp;

    use super::*;

    #[test]
    fn names_tool_and_key_for_lease_conflict() {
        let lease = json!({
            "id": "les_1", "holder": "usr_1", "expiresAt": Timestamp::default(), "mode": "shared", "key": "file:a",
        });
        let error = apply_agent_hint(Error::conflict(ErrorCode::LeaseConflict, "").with_details([lease]));
        assert!(error.hint.unwrap().ends_with("tp_lease_acquire and waitSeconds for the key file:a"));
    }

    #[test]
    fn keeps_approval_id_from_server_hint() {
        for code in [ErrorCode::OutOfScope, ErrorCode::ApprovalRequired] {
            let error = apply_agent_hint(Error::forbidden(code, "").with_hint("wait for apr_1"));
            assert!(error.hint.unwrap().starts_with("wait for apr_1"));
        }
    }
}
