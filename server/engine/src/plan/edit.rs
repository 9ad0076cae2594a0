//! Editing the plan. A person's edit applies at once, and anybody else's becomes a proposal.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::approval::Approval;
use teamplane_model::id::PrincipalId;
use teamplane_model::lease::EndReason;
use teamplane_model::plan::*;
use teamplane_model::policy::Effect;
use teamplane_model::{Error, ErrorCode, EventType, Result, Timestamp};

use super::proposal::{self, ProposalFields};
use super::read::describe_claim;
use super::records::{get_plan_version, increment_version, update_node};
use super::requests::{build_node_request, build_plan_request};
use super::{claim, drift};
use crate::authorization::Request;
use crate::record::{PlanHead, SubmissionRecord};
use crate::task::{find_claim, find_node, is_caller_claim};
use crate::{ReadContext, Tx, lease, revocation};

/// The limit on the node ids and on the diff lines in one `plan.edited` event.
const MAX_LOGGED_CHANGES: usize = 100;
const MAX_LOGGED_LINE_CHARS: usize = 500;

/// Authorizes `request` and returns true if the caller may edit the plan directly. Otherwise it authorizes
/// `plan.propose` and returns false.
pub fn authorize_edit_or_proposal(tx: &mut Tx, request: &Request) -> Result<bool> {
    let is_direct = tx.caller.is_person() && tx.evaluate_policy(request)?.effect != Effect::Deny;
    if is_direct {
        tx.authorize_request(request)?;
    } else {
        tx.authorize_request(&build_plan_request("plan.propose"))?;
    }
    Ok(is_direct)
}

pub fn edit_plan(tx: &mut Tx, input: EditPlan) -> Result<EditOutcome> {
    let is_direct = authorize_edit_or_proposal(tx, &build_plan_request("plan.edit"))?;
    if input.ops.is_empty() {
        return Err(Error::invalid(ErrorCode::BadOps, "ops must list at least one op"));
    }
    let current_version = get_plan_version(tx);
    if let Some(read_version) = input.version
        && !(PlanHead::from_view(tx).last_edit_version..=current_version).contains(&read_version)
    {
        let message = format!("the plan was edited after version {read_version}");
        return Err(Error::conflict(ErrorCode::VersionConflict, message)
            .with_details(json!({ "version": current_version }))
            .with_hint("read the plan again, and repeat the edit on top of it"));
    }
    let is_worker_note = !is_direct && is_own_note_edit(tx, &input.ops);
    if !is_direct && !is_worker_note && input.reason.trim().is_empty() {
        return Err(Error::invalid(ErrorCode::ReasonRequired, "a proposal needs a reason, for the person who decides"));
    }
    let edited = preview_ops(tx, &input.ops)?;
    let diff = edited.format_diff();
    let mut approval_id = None;
    if is_worker_note && let Some(task) = edited.changes.first().and_then(Change::get_node) {
        tx.authorize_request(&build_node_request("task.update", task)?)?;
        update_node(tx, task, |_| {});
        tx.emit_event(EventType::TaskNoted, json!({ "taskId": task.task_id, "id": task.id, "title": task.title }))?;
    } else if !edited.changes.is_empty() || edited.info.is_some() {
        if is_direct {
            commit_edit(tx, edited, &input.reason, None)?;
        } else {
            let fields = ProposalFields {
                reason: input.reason,
                ops: input.ops,
                diff: diff.clone(),
                ..ProposalFields::default()
            };
            approval_id = Some(proposal::create_proposal(tx, fields)?);
        }
    }
    let status = if approval_id.is_some() { EditStatus::SubmittedForApproval } else { EditStatus::Applied };
    Ok(EditOutcome { status, approval_id, version: get_plan_version(tx), diff })
}

/// Returns true if `ops` changes nothing but the note of a task that the caller has claimed.
fn is_own_note_edit(view: &ReadContext, ops: &[EditOp]) -> bool {
    let [EditOp::UpdateNode { id, fields }] = ops else { return false };
    let is_note_only = *fields == NodeFields { note: fields.note.clone(), ..NodeFields::default() };
    let claim = find_node(view, id).ok().and_then(|task| find_claim(view, &task));
    is_note_only && claim.is_some_and(|claim| is_caller_claim(view, &claim, None))
}

/// Returns the node that `change` removes. A node that is added again under the same id is a different node.
fn get_removed_node(change: &Change) -> Option<&Arc<Node>> {
    change.before.as_ref().filter(|before| change.after.as_ref().is_none_or(|after| after.task_id != before.task_id))
}

/// Returns what `ops` would do to the current plan, without storing it.
pub fn preview_ops(view: &ReadContext, ops: &[EditOp]) -> Result<EditedPlan> {
    let edited = match find_affected_nodes(view, ops) {
        Some(nodes) => Draft::from_partial_plan(nodes, PlanHead::from_view(view).next_rank).apply_batch(ops)?,
        None => apply_ops(view.get_table::<Node>().iter().cloned(), ops)?,
    };
    let removed_nodes = || edited.changes.iter().filter_map(get_removed_node);
    if let Some(task) = removed_nodes().find(|task| has_open_submission(view, task)) {
        return Err(Error::conflict(ErrorCode::TaskLanding, format!("{} has a submission at the gate", task.id))
            .with_hint("wait for its verdict, or close its pull request"));
    }
    if let Some(claim) = removed_nodes().find_map(|task| find_claim(view, task)) {
        return Err(Error::conflict(ErrorCode::TaskClaimed, describe_claim(view, &claim))
            .with_hint(format!("release {} first", claim.node_id)));
    }
    Ok(edited)
}

/// Returns the nodes that `ops` names, with their modules, or `None` if validating `ops` needs the whole plan.
/// Most edits change no link, and so cost the same in a plan of any size.
fn find_affected_nodes(view: &ReadContext, ops: &[EditOp]) -> Option<Vec<Arc<Node>>> {
    if view.get_table::<Node>().len() + ops.len() > MAX_NODES {
        return None;
    }
    let mut nodes = Vec::new();
    for op in ops {
        for node in op.list_ids_if_link_free()?.into_iter().filter_map(|reference| find_node(view, reference).ok()) {
            nodes.extend(node.parent.as_ref().and_then(|parent_id| view.get_record(parent_id)).cloned());
            nodes.push(node);
        }
    }
    Some(nodes)
}

/// A task with an open submission cannot be removed: the gate could not settle it, and the queue would stall.
pub fn has_open_submission(view: &ReadContext, task: &Node) -> bool {
    task.task_id
        .as_ref()
        .is_some_and(|task_id| view.get_table::<SubmissionRecord>().iter_by_key(task_id).next().is_some())
}

/// Stores `edited` as one plan version and one event. `approval` is the proposal that it came from.
pub fn commit_edit(tx: &mut Tx, edited: EditedPlan, reason: &str, approval: Option<&Approval>) -> Result<()> {
    let diff: Vec<_> = edited
        .format_diff()
        .iter()
        .take(MAX_LOGGED_CHANGES)
        .map(|line| truncate_chars(line, MAX_LOGGED_LINE_CHARS))
        .collect();
    let change_count = edited.changes.len();
    let changed_nodes = edited.changes.iter().filter_map(Change::get_node);
    let node_ids: Vec<_> = changed_nodes.take(MAX_LOGGED_CHANGES).map(|node| node.id.clone()).collect();
    let author = approval.map_or(tx.caller.get_id(), |approval| &approval.requested_by).clone();
    let version = store_changes(tx, ChangeSet { changes: edited.changes, info: edited.info, author, min_version: 0 })?;
    let data = json!({
        "version": version, "reason": reason, "changed": change_count, "ids": node_ids, "diff": diff,
        "approvalId": approval.map(|approval| &approval.id),
    });
    tx.emit_event(EventType::PlanEdited, data)
}

#[derive(Default)]
pub struct ChangeSet {
    pub changes: Vec<Change>,
    pub info: Option<PlanInfo>,
    /// The author of new nodes that name none.
    pub author: PrincipalId,
    pub min_version: u64,
}

/// Stores `change_set` and returns the new plan version. Nodes enter and leave the plan only through this function.
pub fn store_changes(tx: &mut Tx, change_set: ChangeSet) -> Result<u64> {
    let version = increment_version(tx, change_set.min_version);
    let mut head = PlanHead { last_edit_version: version, ..Arc::unwrap_or_clone(PlanHead::from_view(tx)) };
    head.info = change_set.info.or(head.info);
    let mut is_rescoped = false;
    for change in change_set.changes {
        if let Some(removed) = get_removed_node(&change) {
            end_task_authority(tx, removed, "its task was removed")?;
            tx.update_record(&**removed, |node| node.removed = true);
            head.record_removal(version, &removed.id);
        }
        let Some(mut node) = change.after.map(Arc::unwrap_or_clone) else { continue };
        node.version = version;
        // An imported node keeps its own timestamps.
        if change.before.is_some() || node.updated_at == Timestamp::default() {
            node.updated_at = tx.now;
        }
        if node.created_at == Timestamp::default() {
            node.created_at = tx.now;
        }
        if node.is_task() && node.task_id.is_none() {
            node.task_id = Some(tx.generate_id());
        }
        if node.by.is_empty() {
            node.by.clone_from(&change_set.author);
        }
        head.next_rank = head.next_rank.max(node.rank + 1);
        is_rescoped |= change.before.is_some_and(|before| before.scope != node.scope || before.parent != node.parent);
        tx.put_record(node);
    }
    if is_rescoped {
        claim::sync_mandate_scopes(tx)?;
    }
    tx.put_record(head);
    Ok(version)
}

/// Ends every lease, mandate, drift and pending widening of a finished or removed task.
pub fn end_task_authority(tx: &mut Tx, task: &Node, reason: &str) -> Result<()> {
    let Some(task_id) = &task.task_id else { return Ok(()) };
    lease::end_task_leases(tx, task_id, EndReason::Released)?;
    revocation::revoke_mandates_by_key(tx, task_id, reason)?;
    drift::discard_task_drift(tx, task_id);
    proposal::withdraw_widenings(tx, task_id)
}

pub fn build_addition(node: Node) -> Change {
    Change { before: None, after: Some(Arc::new(node)) }
}
