//! Status transitions of tasks and modules. The transitions that begin or release a claim are in `claim`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use teamplane_model::id::{ApprovalId, CommitId, NodeId, TaskId};
use teamplane_model::plan::*;
use teamplane_model::policy::Effect;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, EventType, RepoPath, Result};
use teamplane_os::run_blocking;

use super::cache::get_schedule;
use super::proposal::{self, ProposalFields};
use super::read::{format_truncated_list, get_node_index};
use super::records::{get_plan_version, update_node};
use super::requests::{build_node_request, build_plan_request};
use super::{claim, drift, edit, next, watchdog};
use crate::task::{find_claim, find_node, find_task, is_caller_claim, resolve_node_reference};
use crate::{ReadContext, RequestContext, Tx};

/// A requested transition. Proposals store it in their approval's fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StatusChange {
    pub id: NodeId,
    pub status: Status,
    pub evidence: Vec<String>,
    pub note: Option<String>,
    /// The verdict on the changed paths that the worker reported with the request.
    pub drift: Option<DriftVerdict>,
}

impl StatusChange {
    pub fn new(node: &Node, status: Status) -> Self {
        Self { id: node.id.clone(), status, ..Self::default() }
    }
}

/// The `verify` commands of a task, which have passed on `commit`, the tip of its base `branch`.
pub struct PassedChecks {
    pub task_id: TaskId,
    pub commands: Vec<String>,
    pub branch: BranchName,
    pub commit: CommitId,
}

/// Details of `checks_required`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChecksRequiredDetails {
    pub task_id: TaskId,
}

/// Fails with `checks_required` if the task would become done and `passed_checks` are not its checks.
pub async fn update_status(
    call: &RequestContext,
    mut input: UpdateTask,
    passed_checks: Option<PassedChecks>,
) -> Result<TaskUpdated> {
    let status = Status::parse(&input.status)?;
    if status == Status::Done && input.changed.is_none() {
        input.changed = list_worktree_changes(call, &input).await?;
    }
    let decide = move |tx: &mut Tx| {
        let node = resolve_node_reference(tx, &input.id, input.worker.as_deref())?;
        let own_claim = find_claim(tx, &node).filter(|claim| is_caller_claim(tx, claim, input.worker.as_deref()));
        let drift = match (own_claim, input.changed.take()) {
            (Some(claim), Some(changed)) => drift::evaluate_changed_paths(tx, &claim, changed)?.verdict,
            _ => DriftVerdict::Skip,
        };
        // The drift that was just recorded commits even if the transition fails.
        Ok(tx.with_savepoint(|tx| {
            let approval_id = apply_or_propose_change(tx, &node, status, drift, input, passed_checks)?;
            let schedule = get_schedule(tx);
            Ok(TaskUpdated {
                id: node.id.clone(),
                task_id: node.task_id.clone(),
                status: schedule.get_status(get_node_index(&schedule, &node)?),
                drift,
                approval_id,
                version: get_plan_version(tx),
            })
        }))
    };
    call.run_transaction(decide).await?
}

/// Returns the changed paths of the caller's task, if its worktree is on this machine.
async fn list_worktree_changes(call: &RequestContext, input: &UpdateTask) -> Result<Option<Vec<RepoPath>>> {
    let view = call.read_snapshot()?;
    let worker = input.worker.as_deref();
    let claim = resolve_node_reference(&view, &input.id, worker).ok().and_then(|task| find_claim(&view, &task));
    let Some(claim) = claim.filter(|claim| claim.worktree.is_some() && is_caller_claim(&view, claim, worker)) else {
        return Ok(None);
    };
    let worktrees = call.engine.get_executors().worktrees.clone();
    run_blocking(move || worktrees.list_changed_paths(&claim)).await
}

fn list_allowed_statuses(node: &Node) -> &'static [Status] {
    use Status::*;
    match (node.node_type, node.status) {
        (NodeType::Task, Planned | Ready) => &[Ready, Doing, Blocked, Canceled],
        (NodeType::Task, Doing) => &[Done, Blocked, Planned, Canceled],
        (NodeType::Task, Blocked) => &[Doing, Ready, Planned, Canceled],
        (NodeType::Task, Done) => &[Doing, Canceled],
        (NodeType::Task, Canceled) => &[Planned, Ready],
        (NodeType::Module, Done) => &[Planned, Canceled],
        (NodeType::Module, Canceled) => &[Planned],
        (NodeType::Module, _) => &[Done, Canceled],
    }
}

/// Fails if `change` is invalid for `node`, whoever requests it.
fn validate_transition(view: &ReadContext, node: &Node, change: &StatusChange) -> Result<()> {
    let allowed = list_allowed_statuses(node);
    if !allowed.contains(&change.status) {
        let message = format!("{} is {}, and cannot become {}", node.id, node.status, change.status);
        return Err(Error::conflict(ErrorCode::BadTransition, message)
            .with_hint(format!("it can become {}", format_truncated_list(allowed.iter().map(Status::to_string)))));
    }
    if change.status != Status::Done {
        return Ok(());
    }
    if change.evidence.is_empty() {
        return Err(Error::invalid(ErrorCode::EvidenceRequired, "the status done requires `evidence`")
            .with_hint("say what shows that it is done, such as a command and its result"));
    }
    if node.is_task() {
        require_finishable(view, node)?;
        require_no_unlanded_changes(view, node)
    } else {
        require_no_open_tasks(view, node)
    }
}

/// Fails if `task` has drifted or has an unfinished dependency.
pub fn require_finishable(view: &ReadContext, task: &Node) -> Result<()> {
    if let Some(claim) = find_claim(view, task) {
        drift::require_no_claim_drift(view, &claim)?;
    }
    claim::require_unobstructed(view, task)
}

fn require_no_unlanded_changes(view: &ReadContext, task: &Node) -> Result<()> {
    let Some(claim) = find_claim(view, task).filter(|claim| claim.has_changes()) else { return Ok(()) };
    let path_list = format_truncated_list(claim.changed.iter().map(ToString::to_string));
    let changed = if path_list.is_empty() { "files" } else { &path_list };
    let message = format!("{} changed {changed}, so it is done only once that has landed", task.id);
    Err(Error::conflict(ErrorCode::LandingRequired, message).with_hint(format!("submit {} for landing", task.id)))
}

fn require_no_open_tasks(view: &ReadContext, module: &Node) -> Result<()> {
    let schedule = get_schedule(view);
    let graph = schedule.graph();
    let is_open_task = |&index: &usize| {
        graph.nodes()[index].is_task() && !matches!(schedule.get_status(index), Status::Done | Status::Canceled)
    };
    let open_tasks = graph.iter_subtree(get_node_index(&schedule, module)?).filter(is_open_task);
    let open_ids: Vec<_> = open_tasks.map(|index| graph.nodes()[index].id.to_string()).collect();
    if open_ids.is_empty() {
        return Ok(());
    }
    Err(Error::conflict(
        ErrorCode::OpenWork,
        format!("{} still holds {}", module.id, format_truncated_list(open_ids.into_iter())),
    )
    .with_hint("a module is done by itself once its tasks are done or canceled"))
}

/// Returns true if the caller is a person who may edit the plan, or the worker who blocked `task`.
pub fn may_unblock(view: &ReadContext, task: &Node) -> Result<bool> {
    let is_plan_editor =
        view.caller.is_person() && view.evaluate_policy(&build_plan_request("plan.edit"))?.effect == Effect::Allow;
    Ok(is_plan_editor || task.blocked_by.as_ref() == Some(view.caller.get_id()))
}

pub fn build_task_blocked_error(task: &Node) -> Error {
    Error::conflict(ErrorCode::TaskBlocked, format!("{} was set aside as blocked", task.id))
        .with_hint(format!("set the status of {} to planned, with a person's approval", task.id))
}

/// Returns the trimmed entries of `evidence` that have a visible character.
fn normalize_evidence(evidence: Vec<String>) -> Vec<String> {
    let is_visible = |character: char| character.is_alphanumeric() || character.is_ascii_graphic();
    evidence.iter().filter(|text| text.chars().any(is_visible)).map(|text| text.trim().to_owned()).collect()
}

/// Applies the transition if the caller may. Otherwise it files a proposal and returns the approval's id.
fn apply_or_propose_change(
    tx: &mut Tx,
    node: &Arc<Node>,
    status: Status,
    drift: DriftVerdict,
    input: UpdateTask,
    passed_checks: Option<PassedChecks>,
) -> Result<Option<ApprovalId>> {
    let change = StatusChange {
        evidence: normalize_evidence(input.evidence),
        note: input.note.filter(|note| !note.trim().is_empty()),
        drift: Some(drift),
        ..StatusChange::new(node, status)
    };
    let claim = find_claim(tx, node);
    let is_own = match &claim {
        Some(claim) => is_caller_claim(tx, claim, input.worker.as_deref()),
        None => {
            (status == Status::Doing && !node.is_finished()) || node.blocked_by.as_ref() == Some(tx.caller.get_id())
        }
    };
    let is_direct = if is_own && status != Status::Canceled {
        tx.authorize_request(&build_node_request("task.update", node)?)?;
        true
    } else {
        edit::authorize_edit_or_proposal(tx, &build_plan_request("plan.edit"))?
    };
    let requires_own_claim = status == Status::Doing || (!is_direct && status != Status::Canceled);
    if let Some(claim) = &claim
        && requires_own_claim
        && !is_own
    {
        return Err(claim::build_task_claimed_error(tx, claim));
    }
    validate_transition(tx, node, &change)?;
    if !is_direct {
        return propose_change(tx, node, change).map(Some);
    }
    if let Some(claim) = &claim
        && is_own
        && status == Status::Planned
    {
        drift::require_no_claim_drift(tx, claim)?;
    }
    if status != Status::Doing {
        apply_change(tx, node, change, passed_checks)?;
        return Ok(None);
    }
    if node.is_finished() {
        apply_change(tx, node, StatusChange::new(node, status), None)?;
    }
    let claim_input = NextTask {
        task: Some(node.id.to_string()),
        worker: input.worker,
        baseline: input.baseline,
        ..NextTask::default()
    };
    next::resume_or_claim_task(tx, &claim_input)?;
    if !change.evidence.is_empty() || change.note.is_some() {
        store_change(tx, &*find_node(tx, &node.id)?, &change, None)?;
    }
    Ok(None)
}

fn propose_change(tx: &mut Tx, node: &Arc<Node>, change: StatusChange) -> Result<ApprovalId> {
    let evidence = [&node.evidence[..], &change.evidence].concat();
    let after = Node { status: change.status, evidence, ..Node::clone(node) };
    let diff = Change { before: Some(node.clone()), after: Some(Arc::new(after)) }.format_lines();
    let reason = change.note.clone().unwrap_or_else(|| format!("make {} {}", node.id, change.status));
    proposal::create_proposal(tx, ProposalFields { reason, diff, status: Some(change), ..ProposalFields::default() })
}

/// Applies an authorized transition. A task that is reopened here has no claim, so it becomes planned.
pub fn apply_change(
    tx: &mut Tx,
    node: &Node,
    mut change: StatusChange,
    passed_checks: Option<PassedChecks>,
) -> Result<()> {
    validate_transition(tx, node, &change)?;
    if change.status == Status::Done && node.is_task() && !node.verify.is_empty() {
        let PassedChecks { commands, branch, commit, .. } = require_passed_checks(node, passed_checks)?;
        change.evidence.extend(commands.iter().map(|command| format!("passed on {branch} at {commit}: {command}")));
    }
    if matches!(change.status, Status::Ready | Status::Doing) {
        change.status = Status::Planned;
    }
    if !node.is_task() && change.status == Status::Canceled {
        let schedule = get_schedule(tx);
        let graph = schedule.graph();
        let subtree = graph.iter_subtree(get_node_index(&schedule, node)?);
        let claims: Vec<_> = subtree.filter_map(|index| find_claim(tx, &graph.nodes()[index])).collect();
        for claim in claims {
            claim::release_claim(tx, &claim, "its module was canceled")?;
        }
    }
    store_change(tx, node, &change, None)?;
    if change.status == Status::Canceled {
        watchdog::flag_dead_dependencies(tx, node)?;
    }
    Ok(())
}

/// Returns `passed_checks` if they are the current checks of `task`. Otherwise fails with `checks_required`.
fn require_passed_checks(task: &Node, passed_checks: Option<PassedChecks>) -> Result<PassedChecks> {
    let task_id = task.task_id.clone().unwrap_or_default();
    passed_checks.filter(|passed| passed.task_id == task_id && passed.commands == task.verify).ok_or_else(|| {
        Error::conflict(ErrorCode::ChecksRequired, format!("the current checks of {} have not run", task.id))
            .with_details(ChecksRequiredDetails { task_id })
            .with_hint("the checks changed while they ran; repeat the request")
    })
}

/// Returns the evidence line for a landing as `commit`. `source` says how the landing is known.
pub fn format_landing_evidence(branch: &BranchName, commit: &CommitId, source: &str) -> String {
    format!("landed on {branch} as {commit} ({source})")
}

/// Returns true if [`format_landing_evidence`] wrote `line` for `commit`.
pub fn is_landing_evidence(line: &str, commit: &CommitId) -> bool {
    line.starts_with("landed on ") && line.contains(&format!(" as {commit} ("))
}

/// Marks a task done after the gate moved the base to `commit`. Its claim, mandates and leases end.
pub fn mark_landed(tx: &mut Tx, task_id: &TaskId, commit: &CommitId, evidence: Vec<String>) -> Result<()> {
    let task = find_task(tx, task_id)?;
    store_change(tx, &task, &StatusChange { evidence, ..StatusChange::new(&task, Status::Done) }, Some(commit))
}

fn store_change(tx: &mut Tx, node: &Node, change: &StatusChange, landed_commit: Option<&CommitId>) -> Result<()> {
    let claim = find_claim(tx, node);
    let status = change.status;
    let mut changed =
        Node { status, landed: landed_commit.cloned(), kept_until: None, blocked_by: None, ..node.clone() };
    if status == Status::Blocked && claim.as_ref().is_some_and(|claim| claim.principal == *tx.caller.get_id()) {
        changed.blocked_by = Some(tx.caller.get_id().clone());
    }
    changed.evidence.extend(change.evidence.iter().cloned());
    changed.note = match (changed.note, &change.note) {
        (Some(existing), Some(added)) => Some(format!("{existing}\n\n{added}")),
        (existing, added) => existing.or_else(|| added.clone()),
    };
    changed.validate_fields()?;
    if landed_commit.is_none() && changed.evidence.iter().map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
        let message = format!("a task's evidence may have at most {MAX_TEXT_BYTES} bytes");
        return Err(Error::invalid(ErrorCode::TextTooLong, message));
    }
    let reason = format!("its task is {status}");
    if let Some(claim) = claim {
        // A worker that has drifted keeps its claim while blocked, or it could never report the change undone.
        let is_blocked_with_drift = status == Status::Blocked && drift::require_no_claim_drift(tx, &claim).is_err();
        if status != Status::Doing && !is_blocked_with_drift {
            claim::end_claim(tx, &claim, &reason)?;
            if claim.principal != *tx.caller.get_id() && landed_commit.is_none() {
                claim::store_end_notice(tx, &claim, &reason);
            }
        }
    }
    if changed.is_finished() {
        edit::end_task_authority(tx, node, &reason)?;
    }
    let changed = update_node(tx, &changed, |_| {});
    let data = json!({
        "taskId": node.task_id, "id": node.id, "title": node.title, "status": TaskStatus::from_node(&changed, None),
        "from": node.status, "to": status, "evidence": change.evidence, "note": change.note, "drift": change.drift,
        "at": tx.now,
    });
    tx.emit_event(EventType::TaskStatus, data)
}
