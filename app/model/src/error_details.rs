//! The shapes of `Error::details` that code reads. They are written with `Error::with_details` and read with
//! `Error::parse_details`.

use macro_rules_attribute::apply;
use serde_json::{Map, Value};

use crate::gate::RefusedPath;
use crate::id::{ApprovalId, CommitId, HolderId, LeaseId, RuleId, TaskId, WaiterId};
use crate::lease::{Lease, Mode, Waiter};
use crate::policy::{Gate, Obligations};
use crate::{Resource, Timestamp};

/// Details of a `forbidden` or `approval_required` error that results from an authorization decision.
#[apply(wire)]
pub struct DecisionDetails {
    pub rule_id: Option<RuleId>,
    pub policy_version: u64,
    pub obligations: Obligations,
    /// The first gate that failed.
    pub gate: Gate,
    pub action: String,
    pub resource: Resource,
    pub fields: Map<String, Value>,
    pub task_id: Option<TaskId>,
}

/// Details of `other_checkout`.
#[apply(wire)]
pub struct OtherCheckoutDetails {
    pub action: String,
    pub resource: Resource,
    pub task_id: Option<TaskId>,
}

/// Details of the `approval_required` error of a submission.
#[apply(wire)]
pub struct SubmissionApprovalDetails {
    pub approval_id: ApprovalId,
    pub commit: CommitId,
    pub task_id: TaskId,
}

/// A read-only projection of the details of any `Forbidden` or `ApprovalRequired` error. Each has some of these fields.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DenialDetails {
    pub action: Option<String>,
    pub resource: Option<Resource>,
    pub rule_id: Option<RuleId>,
    pub task_id: Option<TaskId>,
    pub gate: Option<Gate>,
}

/// Details of `merge_conflict`.
#[apply(wire)]
pub struct MergeConflictDetails {
    pub conflicts: Vec<String>,
}

/// Details of a submission that changes paths which its task may not change.
#[apply(wire)]
pub struct RefusedPathsDetails {
    pub refused: Vec<RefusedPath>,
}

/// Details of `rate_limited`.
#[apply(wire)]
pub struct RateLimitDetails {
    pub retry_after_ms: u64,
    pub remaining: u64,
}

/// One element of the details of `lease_conflict`, which are a list.
#[apply(wire)]
#[serde(untagged)]
pub enum LeaseConflict {
    Held(ConflictingLease),
    Queued(ConflictingWaiter),
}

#[apply(wire)]
pub struct ConflictingLease {
    pub id: LeaseId,
    pub holder: HolderId,
    pub expires_at: Timestamp,
    pub mode: Mode,
    pub key: Resource,
    pub task: Option<TaskId>,
}

/// A waiter that is ahead of the caller in the queue.
#[apply(wire)]
pub struct ConflictingWaiter {
    pub id: WaiterId,
    pub holder: HolderId,
    pub expires_at: Timestamp,
    pub mode: Mode,
}

impl From<&Lease> for LeaseConflict {
    fn from(lease: &Lease) -> Self {
        Self::Held(ConflictingLease {
            id: lease.id.clone(),
            holder: lease.holder.clone(),
            expires_at: lease.expires_at,
            mode: lease.mode,
            key: lease.key.clone(),
            task: lease.task.clone(),
        })
    }
}

impl From<&Waiter> for LeaseConflict {
    fn from(waiter: &Waiter) -> Self {
        Self::Queued(ConflictingWaiter {
            id: waiter.id.clone(),
            holder: waiter.holder.clone(),
            expires_at: waiter.expires_at,
            mode: waiter.mode,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Error, ErrorCode};

    #[test]
    fn round_trips_both_lease_conflict_shapes() {
        let expires_at = Timestamp::default();
        let details = json!([
            { "id": "les_1", "holder": "usr_1", "expiresAt": expires_at, "mode": "shared", "key": "file:a", "task": null },
            { "id": "wai_1", "holder": "mnd_1", "expiresAt": expires_at, "mode": "exclusive" },
        ]);
        let error = Error::conflict(ErrorCode::LeaseConflict, "").with_details(&details);
        let conflicts: Vec<LeaseConflict> = error.parse_details().unwrap();
        assert!(matches!(conflicts[..], [LeaseConflict::Held(_), LeaseConflict::Queued(_)]));
        assert_eq!(json!(conflicts), details);
        assert_eq!(error.parse_details::<DenialDetails>(), None);
    }

    #[test]
    fn parses_denial_details_with_missing_fields() {
        let error = Error::forbidden(ErrorCode::Forbidden, "").with_details(json!({ "taskId": "tsk_1", "other": 1 }));
        let expected = DenialDetails { task_id: Some("tsk_1".into()), ..DenialDetails::default() };
        assert_eq!(error.parse_details(), Some(expected));
    }
}
