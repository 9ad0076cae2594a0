//! Approvals: a person's single-use permission for one exact request.

use macro_rules_attribute::apply;
use serde_json::{Map, Value, json};

use crate::id::{ApprovalId, MandateId, PrincipalId, RuleId, TaskId};
use crate::identity::Role;
use crate::operation::Done;
use crate::time::TtlBounds;
use crate::{EventType, Resource, Result, Spec, Timestamp, canonical};

pub const TTL_BOUNDS: TtlBounds = TtlBounds { min_seconds: 60, default_seconds: 1800, max_seconds: 86_400 };

#[apply(unit_enum)]
pub enum ApprovalKind {
    /// The policy requires approval. The requester consumes the approval by performing the action.
    Action,
    /// A proposal, which takes effect as it is approved.
    PlanEdit,
}

#[apply(unit_enum)]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Rejected,
    Expired,
    Consumed,
    Canceled,
}

impl ApprovalStatus {
    /// Returns the type of the event that is logged when an approval enters this status.
    pub fn to_event_type(self) -> EventType {
        match self {
            Self::Pending => EventType::ApprovalRequested,
            Self::Approved | Self::Rejected => EventType::ApprovalResolved,
            Self::Expired => EventType::ApprovalExpired,
            Self::Consumed => EventType::ApprovalConsumed,
            Self::Canceled => EventType::ApprovalCanceled,
        }
    }
}

#[apply(wire)]
pub struct Approval {
    pub id: ApprovalId,
    pub kind: ApprovalKind,
    pub action: String,
    pub resource: Resource,
    /// The exact request, or the proposal.
    pub fields: Map<String, Value>,
    pub action_hash: String,
    /// The rule that asked.
    pub rule_id: Option<RuleId>,
    pub requested_by: PrincipalId,
    /// Whether an agent or a task token asked, so that its person may answer.
    pub by_agent: bool,
    pub required_role: Role,
    pub mandate_id: Option<MandateId>,
    pub task: Option<TaskId>,
    pub status: ApprovalStatus,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub resolved_by: Option<PrincipalId>,
    pub resolved_at: Option<Timestamp>,
    /// The approver's reason.
    pub reason: Option<String>,
}

impl Approval {
    /// Returns true if the approval can still be resolved or consumed. Expiry is not checked.
    pub fn is_open(&self) -> bool {
        self.status == ApprovalStatus::Pending
            || (self.status == ApprovalStatus::Approved && self.kind == ApprovalKind::Action)
    }
}

/// Returns the digest of the request that an approval is bound to.
pub fn compute_action_hash(
    action: &str,
    resource: &Resource,
    fields: &Map<String, Value>,
    mandate_id: Option<&MandateId>,
) -> Result<String> {
    canonical::compute_digest(
        &json!({ "action": action, "resource": resource, "fields": fields, "mandateId": mandate_id }),
    )
}

/// Asks a person to approve an action for which policy answers `ask`.
#[apply(wire)]
pub struct RequestApproval {
    pub action: String,
    pub resource: String,
    pub fields: Option<Map<String, Value>>,
    pub ttl_seconds: Option<u64>,
}

operation!(RequestApproval => Approval, Spec::new_post("approval.request", "/v1/approvals").with_created_status().allow_task_tokens());

/// Lists approvals, oldest first. The whole list is for owners and maintainers.
#[apply(wire)]
#[derive(Default)]
pub struct ListApprovals {
    /// Only the caller's requests. Anybody may ask for these.
    #[serde(default)]
    pub mine: bool,
    #[serde(default)]
    pub pending: bool,
    #[serde(default)]
    pub newest_first: bool,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[apply(wire)]
pub struct Approvals {
    pub approvals: Vec<Approval>,
    pub next_cursor: Option<String>,
}

operation!(ListApprovals => Approvals, Spec::new_get("approval.list", "/v1/approvals").allow_task_tokens());

/// Shows one approval, and can wait for its answer.
#[apply(wire)]
pub struct ShowApproval {
    pub id: ApprovalId,
    /// Wait up to this long, at most 300, while it is pending.
    pub wait_seconds: Option<u64>,
}

operation!(ShowApproval => Approval, Spec::new_get("approval.show", "/v1/approvals/{id}").allow_task_tokens());

/// Approves or rejects. Only a person may, and never their own request.
#[apply(wire)]
pub struct ResolveApproval {
    pub id: ApprovalId,
    #[serde(default)]
    pub approve: bool,
    pub reason: Option<String>,
}

operation!(ResolveApproval => Approval, Spec::new_post("approval.resolve", "/v1/approvals/{id}/resolve"));

/// Withdraws the caller's own request.
#[apply(wire)]
pub struct CancelApproval {
    pub id: ApprovalId,
}

operation!(CancelApproval => Approval, Spec::new_post("approval.cancel", "/v1/approvals/{id}/cancel").allow_task_tokens());

/// Consumes an approval for the action that it was granted for.
#[apply(wire)]
pub struct ConsumeApproval {
    pub id: ApprovalId,
    pub action: String,
    pub resource: String,
    pub fields: Option<Map<String, Value>>,
}

operation!(ConsumeApproval => Done, Spec::new_post("approval.consume", "/v1/approvals/{id}/consume").allow_task_tokens());
