//! The result formats of the MCP tools that dsh-plan-board defined: an `ok` field, and error codes in upper case.

use std::fmt::Display;

use serde_json::{Value, json};
use teamplane_model::Error;
use teamplane_model::plan::{EditOutcome, EditStatus, Issued, NodeView, TaskUpdated};

/// Adds `ok: true` to a successful result, if it is an object.
pub fn mark_success(result: &mut Value) {
    if let Value::Object(fields) = result {
        fields.insert("ok".into(), true.into());
    }
}

/// Returns the code of `error` in upper case.
pub fn format_error_code(error: &Error) -> String {
    error.code.as_str().to_uppercase()
}

/// Returns the structured result of a failed call. `message` is the message of `error`, truncated by the caller.
pub fn format_error(error: &Error, message: &str, hint: &str) -> Value {
    json!({ "ok": false, "code": format_error_code(error), "error": message, "details": error.details, "hint": hint })
}

/// Returns the result of claiming a task. `submit_tool` is the name of the tool that finishes the task.
/// The result omits the task token and the mandate, because the host would record them in its transcripts.
pub fn format_issued_task(output: Issued, submit_tool: impl Display) -> Value {
    let Issued { issued, worker, worktree, context, reason, waiting, .. } = output;
    let Some(NodeView { node, .. }) = issued else {
        return json!({ "issued": null, "text": reason, "reason": reason, "waiting": waiting });
    };
    let location = worktree.as_ref().map(|worktree| format!(" in {worktree}")).unwrap_or_default();
    let context = context.unwrap_or_default();
    let text = format!("Work on {}{location}, then call {submit_tool} with merge true.\n\n{context}", node.id);
    json!({
        "issued": {
            "id": node.id,
            "taskId": node.task_id,
            "title": node.title,
            "acceptance": node.acceptance,
            "scope": node.scope,
            "deps": node.deps,
            "note": node.note,
            "verify": node.verify,
        },
        "worker": worker,
        "worktree": worktree,
        "text": text.trim_end(),
    })
}

/// Returns the result of a batch of `op_count` plan edits.
pub fn format_edit_outcome(outcome: EditOutcome, op_count: usize) -> Value {
    let EditOutcome { status, approval_id, version, diff } = outcome;
    let is_pending = status == EditStatus::SubmittedForApproval;
    let headline = if is_pending { "Proposed. Nothing changes until a person approves:" } else { "Applied:" };
    json!({
        "status": status,
        "approvalId": approval_id,
        "pendingApproval": is_pending,
        "version": version,
        "appliedInfo": if is_pending { 0 } else { op_count },
        "text": format!("{headline}\n{}", diff.join("\n")),
    })
}

/// Returns the result of a status update.
pub fn format_task_update(update: TaskUpdated) -> Value {
    let TaskUpdated { id, status, drift, approval_id, .. } = update;
    let text = match &approval_id {
        Some(approval_id) => format!("{id} is {status}; the change waits for a person ({approval_id})"),
        None => format!("{id} is {status}"),
    };
    json!({ "taskId": id, "status": status, "drift": drift, "approvalId": approval_id, "text": text })
}
