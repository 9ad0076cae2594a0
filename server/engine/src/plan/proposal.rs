//! Plan changes that wait for a person. Each is validated when it is proposed, and again when it is approved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use teamplane_model::approval::{Approval, ApprovalKind, ApprovalStatus};
use teamplane_model::id::{ApprovalId, TaskId};
use teamplane_model::plan::*;
use teamplane_model::{EventType, RepoPath, Result, Scope};

use super::import::{self, ImportedNodes};
use super::requests::build_plan_request;
use super::status::{self, PassedChecks, StatusChange};
use super::{claim, drift, edit};
use crate::authorization::Request;
use crate::task::{find_claim, find_node, find_open_task, find_scope_node};
use crate::{ReadContext, Tx, approval};

/// The limit on the paths that one claim requests automatically.
const MAX_REQUESTED_PATHS: usize = 50;

/// The `fields` of a proposal's approval. `ops` applies only if `status`, `widen` and `import` are all absent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProposalFields {
    pub reason: String,
    pub ops: Vec<EditOp>,
    pub diff: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<StatusChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub widen: Option<Widening>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportedNodes>,
}

/// The part of `ProposalFields` that a list shows. It skips an import's nodes, which can be megabytes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ProposalSummary {
    reason: String,
    ops: Vec<EditOp>,
    diff: Vec<String>,
}

/// Paths to add to a task's scope as it is at approval, so that several requests can each be approved.
#[derive(Serialize, Deserialize)]
pub struct Widening {
    pub task: TaskId,
    pub paths: Scope,
}

impl Widening {
    /// Returns the widening that `approval` requests for `task_id`, if it requests one.
    fn from_approval(approval: &Approval, task_id: &TaskId) -> Option<Self> {
        #[derive(Deserialize)]
        struct WideningFields {
            widen: Option<Widening>,
        }
        WideningFields::deserialize(&approval.fields).ok()?.widen.filter(|widening| widening.task == *task_id)
    }
}

/// Cancels the pending widenings of a finished or removed task.
pub fn withdraw_widenings(tx: &mut Tx, task_id: &TaskId) -> Result<()> {
    let approvals = tx.get_table::<Approval>().iter();
    let widenings = approvals.filter(|approval| Widening::from_approval(approval, task_id).is_some());
    for widening in widenings.cloned().collect::<Vec<_>>() {
        approval::cancel_approval(tx, &widening.id)?;
    }
    Ok(())
}

/// Files a proposal and returns its approval's id. An identical open proposal by the caller is reused.
pub fn create_proposal(tx: &mut Tx, fields: ProposalFields) -> Result<ApprovalId> {
    let fields = serde_json::from_value(serde_json::to_value(fields)?)?;
    let request = Request { fields, ..build_plan_request("plan.edit") };
    match approval::find_open_approval(tx, &request)? {
        Some(existing) => Ok(existing.id.clone()),
        None => Ok(approval::create_approval(tx, approval::build_approval(tx, ApprovalKind::PlanEdit, &request)?)?.id),
    }
}

/// Returns all open proposals. Whoever may read the plan may read them.
pub fn list_pending_proposals(view: &ReadContext) -> Vec<Proposal> {
    let is_open_proposal =
        |approval: &&Arc<Approval>| approval.kind == ApprovalKind::PlanEdit && view.now < approval.expires_at;
    let build_proposal = |approval: &Arc<Approval>| {
        let ProposalSummary { reason, ops, diff } = ProposalSummary::deserialize(&approval.fields).unwrap_or_default();
        let by = approval.requested_by.clone();
        Proposal { id: approval.id.clone(), reason, ops, by, proposed_at: approval.created_at, diff }
    };
    view.get_table::<Approval>().iter().filter(is_open_proposal).map(build_proposal).collect()
}

/// Applies an approved proposal, or logs a rejected one. The caller is the person who resolved it.
pub(crate) fn apply_resolution(tx: &mut Tx, approval: &Approval, passed_checks: Option<PassedChecks>) -> Result<()> {
    let fields = ProposalFields::deserialize(&approval.fields)?;
    if approval.status != ApprovalStatus::Approved {
        return tx.emit_event(EventType::PlanRejected, json!({ "approvalId": approval.id, "reason": approval.reason }));
    }
    tx.authorize_request(&build_plan_request("plan.edit"))?;
    if let Some(change) = fields.status {
        return status::apply_change(tx, &*find_node(tx, &change.id)?, change, passed_checks);
    }
    if let Some(imported) = fields.import {
        return import::store_imported_nodes(tx, imported, approval.requested_by.clone());
    }
    let mut ops = fields.ops;
    if let Some(Widening { task, paths }) = fields.widen {
        let task = find_open_task(tx, &task)?;
        claim::widen_manual_claim(tx, &task, &paths)?;
        ops = vec![build_widening_op(tx, &task, &paths)];
    }
    edit::commit_edit(tx, edit::preview_ops(tx, &ops)?, &fields.reason, Some(approval))
}

fn build_widening_op(view: &ReadContext, task: &Node, paths: &Scope) -> EditOp {
    let current_scope = match find_claim(view, task) {
        Some(claim) if claim.origin == ClaimOrigin::Hand && task.scope.is_empty() => {
            drift::get_claim_scope(view, &claim)
        }
        _ => find_scope_node(view, task).get_writable_scope(),
    };
    let fields = NodeFields { scope: Some(current_scope.union(paths)), ..NodeFields::default() };
    EditOp::UpdateNode { id: task.id.to_string(), fields }
}

/// Proposes adding `denied_paths` to the task's scope, except those that its claim has requested before.
/// Returns the id of the pending approval that covers one of them, if there is one.
pub fn propose_wider_scope(tx: &mut Tx, task_id: &TaskId, denied_paths: &[RepoPath]) -> Result<Option<ApprovalId>> {
    let task = find_open_task(tx, task_id)?;
    let Some(claim) = find_claim(tx, &task) else { return Ok(None) };
    let scope = drift::get_claim_scope(tx, &claim);
    let is_new =
        |path: &&RepoPath| !claim.asked.contains(path) && !scope.contains_file(path) && !path.as_str().contains('*');
    let remaining_quota = MAX_REQUESTED_PATHS.saturating_sub(claim.asked.len());
    let new_paths: Vec<_> = denied_paths.iter().filter(is_new).take(remaining_quota).cloned().collect();
    let paths: Scope = new_paths.iter().filter_map(|path| path.as_str().parse().ok()).collect();
    if paths.is_empty() || tx.require_allowed(&build_plan_request("plan.propose")).is_err() {
        return Ok(find_pending_widening(tx, &claim, denied_paths));
    }
    let mut diff = vec![format!("~ task {}: {}", task.id, task.title)];
    diff.extend(paths.as_patterns().iter().map(|path| format!("  + scope: {path}")));
    let fields = ProposalFields {
        reason: format!("{} was refused a write outside its scope", task.id),
        ops: vec![build_widening_op(tx, &task, &paths)],
        diff,
        widen: Some(Widening { task: claim.task_id.clone(), paths }),
        ..ProposalFields::default()
    };
    tx.update_record(&*claim, |claim| claim.asked.extend(new_paths));
    // Reaching the limit on open approvals must not replace the write's denial with another error.
    Ok(tx.with_savepoint(|tx| create_proposal(tx, fields)).ok())
}

fn find_pending_widening(view: &ReadContext, claim: &Claim, paths: &[RepoPath]) -> Option<ApprovalId> {
    let covers_a_path = |approval: &&Arc<Approval>| {
        let widening = Widening::from_approval(approval, &claim.task_id);
        widening.is_some_and(|widening| paths.iter().any(|path| widening.paths.contains_file(path)))
    };
    view.get_table::<Approval>().iter_by_key(&claim.principal).find(covers_a_path).map(|approval| approval.id.clone())
}
