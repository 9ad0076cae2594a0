//! The approvals that a request presents. A transaction consumes those that it used as it commits.

use serde_json::json;
use teamplane_model::approval::{Approval, ApprovalStatus};
use teamplane_model::id::ApprovalId;
use teamplane_model::{EventType, Result};

use super::{ReadContext, Tx};

/// Returns true if the request presents an approval that the caller could consume for some action.
pub(super) fn has_consumable_approval(view: &ReadContext) -> bool {
    let mut approvals = view.caller.auth_context.approvals.iter().filter_map(|id| view.get_record::<Approval>(id));
    approvals.any(|approval| is_consumable(view, approval, &approval.action_hash))
}

/// Returns true if `approval` is approved, unexpired, the caller's own, and for the action with `action_hash`.
pub(crate) fn is_consumable(view: &ReadContext, approval: &Approval, action_hash: &str) -> bool {
    approval.status == ApprovalStatus::Approved
        && approval.action_hash == action_hash
        && approval.requested_by == *view.caller.get_id()
        && view.now < approval.expires_at
}

/// Marks the approval `id` as consumed.
pub(crate) fn mark_approval_consumed(tx: &mut Tx, id: &ApprovalId) -> Result<()> {
    close_approval(tx, id, ApprovalStatus::Consumed)
}

/// Ends the approval `id` with `status`: consumed, canceled or expired. It does nothing if the approval is not live.
pub(crate) fn close_approval(tx: &mut Tx, id: &ApprovalId, status: ApprovalStatus) -> Result<()> {
    let Some(approval) = tx.get_record::<Approval>(id).cloned() else { return Ok(()) };
    let closed = tx.update_record(&*approval, |approval| approval.status = status);
    emit_approval_event(tx, status.to_event_type(), &closed)
}

/// Emits an event of `event_type` with the current state of `approval`.
pub(crate) fn emit_approval_event(tx: &mut Tx, event_type: EventType, approval: &Approval) -> Result<()> {
    let data = json!({
        "id": approval.id,
        "kind": approval.kind,
        "status": approval.status,
        "action": approval.action,
        "resource": approval.resource,
        "task": approval.task,
        "requestedBy": approval.requested_by,
        "resolvedBy": approval.resolved_by,
        "resolvedAt": approval.resolved_at,
        "reason": approval.reason,
        "at": tx.now,
    });
    tx.emit_event(event_type, data)
}
