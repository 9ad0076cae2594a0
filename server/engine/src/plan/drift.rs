//! Drift: comparing the paths that a worker has changed with its task's scope.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{PrincipalId, TaskId};
use teamplane_model::plan::*;
use teamplane_model::{Error, ErrorCode, EventType, RepoPath, Result, Scope, Timestamp};

use super::read::format_truncated_list;
use super::requests::build_node_request;
use super::{claim, oversight};
use crate::record::DriftRecord;
use crate::task::{
    build_no_claim_error, find_claim, find_task, get_declared_scope, is_caller_claim, resolve_node_reference,
};
use crate::{ReadContext, Tx};

/// Progress is stored at most once in this interval, unless a path is new.
const PROGRESS_STEP_SECONDS: u64 = 60;
const MAX_STORED_PATHS: usize = 1000;

/// The result of comparing a worker's changed paths with its scope.
pub struct DriftReport {
    pub verdict: DriftVerdict,
    pub stray_paths: Vec<RepoPath>,
}

/// Returns the paths that `claim` may write: its live mandate's, else the plan's.
pub fn get_claim_scope(view: &ReadContext, claim: &Claim) -> Scope {
    match claim::find_live_mandate(view, claim) {
        Some(mandate) => mandate.claims.scope.paths.clone(),
        None => {
            view.get_record::<Node>(&claim.node_id).map(|task| claim::get_planned_scope(view, task)).unwrap_or_default()
        }
    }
}

/// Returns the drift that prevents `principal` from claiming a task.
pub fn find_blocking_drift<'a>(view: &'a ReadContext, principal: &PrincipalId) -> Option<&'a Drift> {
    view.get_table::<DriftRecord>().iter_by_key(principal).next().map(|record| &record.drift)
}

fn format_drift_id(claim: &Claim) -> String {
    format!("{}/{}", claim.task_id, claim.principal)
}

fn find_claim_drift(view: &ReadContext, claim: &Claim) -> Option<Arc<DriftRecord>> {
    view.get_record(&format_drift_id(claim)).cloned()
}

fn list_task_drift(view: &ReadContext, task_id: &TaskId) -> Vec<Arc<DriftRecord>> {
    view.get_table::<DriftRecord>().iter_by_key(task_id).cloned().collect()
}

fn build_drift_error(drift: &Drift) -> Error {
    let node_id = &drift.node_id;
    Error::conflict(ErrorCode::DriftBlocked, &drift.reason)
        .with_details(json!({ "taskId": drift.task_id, "paths": drift.paths }))
        .with_hint(format!(
            "undo those changes and check {node_id} again, or ask a person to widen its scope or unblock it"
        ))
}

pub fn require_no_principal_drift(view: &ReadContext, principal: &PrincipalId) -> Result<()> {
    find_blocking_drift(view, principal).map_or(Ok(()), |drift| Err(build_drift_error(drift)))
}

pub fn require_no_claim_drift(view: &ReadContext, claim: &Claim) -> Result<()> {
    find_claim_drift(view, claim).map_or(Ok(()), |record| Err(build_drift_error(&record.drift)))
}

/// Returns the root of the checkout that the claim works in, unless it has a worktree of its own.
fn get_shared_checkout(claim: &Claim) -> Option<&str> {
    if claim.worktree.is_some() {
        return None;
    }
    claim.baseline.as_ref().map(|baseline| baseline.root.as_str())
}

/// Returns the other claims that work in the same checkout as `claim`.
fn list_colocated_claims(view: &ReadContext, claim: &Claim) -> Vec<Arc<Claim>> {
    let Some(checkout) = get_shared_checkout(claim) else { return Vec::new() };
    let is_colocated =
        |other: &&Arc<Claim>| other.task_id != claim.task_id && get_shared_checkout(other) == Some(checkout);
    view.get_table::<Claim>().iter().filter(is_colocated).cloned().collect()
}

/// Keeps the changes that `ended` leaves in a shared checkout from counting as drift of the other claims there.
pub fn exempt_paths_for_colocated_claims(tx: &mut Tx, ended: &Claim) {
    for other in list_colocated_claims(tx, ended) {
        let other_scope = get_claim_scope(tx, &other);
        let needs_exemption = |path: &&RepoPath| !other_scope.contains_file(path) && !other.excused.contains(path);
        let exempt_paths: Vec<_> = ended.changed.iter().filter(needs_exemption).cloned().collect();
        claim::update_claim(tx, &other.task_id, |other| other.excused.extend(exempt_paths));
    }
}

/// Stores a worker's report of every changed path, and records or clears its drift.
pub fn evaluate_changed_paths(tx: &mut Tx, claim: &Claim, reported_paths: Vec<RepoPath>) -> Result<DriftReport> {
    let scope = get_claim_scope(tx, claim);
    let own_paths = select_own_paths(tx, claim, &scope, reported_paths);
    let (mut stray_paths, in_scope_paths): (Vec<_>, Vec<_>) =
        own_paths.into_iter().partition(|path| !scope.contains_file(path));
    stray_paths.truncate(MAX_STORED_PATHS);
    let changed: Vec<_> =
        stray_paths.iter().cloned().chain(in_scope_paths.into_iter().take(MAX_STORED_PATHS)).collect();

    let has_new_changes = changed != claim.changed;
    let now = tx.now;
    claim::update_claim(tx, &claim.task_id, |claim| {
        if has_new_changes {
            record_progress(claim, now);
        }
        claim.changed = changed;
    });
    let verdict = update_drift(tx, claim, &stray_paths, has_new_changes)?;
    Ok(DriftReport { verdict, stray_paths })
}

/// Leaves out of `reported_paths` the control paths, and those that belong to other claims in the same checkout.
fn select_own_paths(
    view: &ReadContext,
    claim: &Claim,
    scope: &Scope,
    reported_paths: Vec<RepoPath>,
) -> BTreeSet<RepoPath> {
    let others = list_colocated_claims(view, claim);
    let others_scope: Scope = others.iter().flat_map(|other| get_declared_scope(view, other)).cloned().collect();
    let unscoped_others = others.iter().filter(|other| get_declared_scope(view, other).is_empty());
    let exempt_paths: HashSet<_> = unscoped_others.flat_map(|other| &other.changed).chain(&claim.excused).collect();
    let is_unscoped = get_declared_scope(view, claim).is_empty() && claim.origin != ClaimOrigin::Hand;
    let is_own = |path: &RepoPath| {
        let is_in_own_scope = scope.contains_file(path) && (!is_unscoped || claim.changed.contains(path));
        let belongs_to_another = || exempt_paths.contains(path) || others_scope.contains_file(path);
        !path.is_control() && (is_in_own_scope || !belongs_to_another())
    };
    reported_paths.into_iter().filter(is_own).collect()
}

/// Compares the task's recorded drift with its scope again, after that scope changed.
pub fn reevaluate_drift(tx: &mut Tx, task_id: &TaskId) -> Result<()> {
    let Some(claim) = tx.get_record::<Claim>(task_id).cloned() else { return Ok(()) };
    let Some(record) = find_claim_drift(tx, &claim) else { return Ok(()) };
    let scope = get_claim_scope(tx, &claim);
    let stray_paths: Vec<_> = record.drift.paths.iter().filter(|path| !scope.contains_file(path)).cloned().collect();
    update_drift(tx, &claim, &stray_paths, false)?;
    Ok(())
}

/// Records `stray_paths` as the claim's drift, or clears its drift if there are none. A repeat emits no event.
fn update_drift(tx: &mut Tx, claim: &Claim, stray_paths: &[RepoPath], has_new_changes: bool) -> Result<DriftVerdict> {
    let existing = find_claim_drift(tx, claim);
    if stray_paths.is_empty() {
        if let Some(existing) = existing {
            clear_drift_record(tx, &existing, Some("nothing is outside the scope any more"))?;
        }
        return Ok(DriftVerdict::Ok);
    }
    let is_blocking =
        existing.is_some() || (oversight::get_enforcement(tx).is_enabled() && claim.origin != ClaimOrigin::Unplanned);
    let verdict = if is_blocking { DriftVerdict::Block } else { DriftVerdict::Alert };
    let is_repeat = if is_blocking {
        existing.is_some_and(|existing| existing.drift.paths == stray_paths)
    } else {
        !has_new_changes
    };
    if is_repeat {
        return Ok(verdict);
    }
    let Claim { task_id, node_id, principal, .. } = claim;
    let scope = get_claim_scope(tx, claim);
    let path_list = format_truncated_list(stray_paths.iter().map(ToString::to_string));
    let reason = format!("{node_id} changed {path_list}, outside its scope ({scope})");
    let data = json!({
        "taskId": task_id, "id": node_id, "principalId": principal, "files": stray_paths, "scope": scope,
        "level": verdict, "reason": reason,
    });
    if is_blocking {
        let drift = Drift {
            task_id: task_id.clone(),
            node_id: node_id.clone(),
            principal: principal.clone(),
            paths: stray_paths.to_vec(),
            reason,
            at: tx.now,
        };
        tx.put_record(DriftRecord { id: format_drift_id(claim), drift, cleared: false });
    }
    tx.emit_event(EventType::PlanDrift, data)?;
    Ok(verdict)
}

fn clear_drift_record(tx: &mut Tx, record: &DriftRecord, reason: Option<&str>) -> Result<()> {
    tx.update_record(record, |record| record.cleared = true);
    let Drift { task_id, node_id, principal, paths, .. } = &record.drift;
    let data = json!({ "taskId": task_id, "id": node_id, "principalId": principal, "files": paths, "reason": reason });
    tx.emit_event(EventType::PlanDriftCleared, data)
}

/// Clears the drift of a finished or removed task, without an event.
pub fn discard_task_drift(tx: &mut Tx, task_id: &TaskId) {
    for record in list_task_drift(tx, task_id) {
        tx.update_record(&*record, |record| record.cleared = true);
    }
}

pub fn check_task(tx: &mut Tx, input: CheckTask) -> Result<Checked> {
    let worker = input.worker.as_deref();
    let task = resolve_node_reference(tx, &input.id, worker)?;
    tx.authorize_request(&build_node_request("task.update", &task)?)?;
    let own_claim = find_claim(tx, &task).filter(|claim| is_caller_claim(tx, claim, worker));
    let renewed = own_claim.and_then(|claim| claim::renew_claim(tx, &claim.task_id));
    let claim = renewed.ok_or_else(|| build_no_claim_error(format!("you do not hold {}", task.id)))?;
    let report = match (input.changed, find_claim_drift(tx, &claim)) {
        (Some(changed), _) => evaluate_changed_paths(tx, &claim, changed)?,
        (None, Some(record)) => DriftReport { verdict: DriftVerdict::Block, stray_paths: record.drift.paths.clone() },
        (None, None) => DriftReport { verdict: DriftVerdict::Skip, stray_paths: Vec::new() },
    };
    Ok(Checked { id: task.id.clone(), drift: report.verdict, stray: report.stray_paths, expires_at: claim.expires_at })
}

pub fn clear_drift(tx: &mut Tx, input: ClearDrift) -> Result<DriftCleared> {
    oversight::require_plan_editor(tx)?;
    let task_id = find_task(tx, &input.id)?.task_id.clone().unwrap_or_default();
    let records = list_task_drift(tx, &task_id);
    for record in &records {
        claim::update_claim(tx, &task_id, |claim| {
            claim.changed.retain(|path| !record.drift.paths.contains(path));
            claim.excused.extend(record.drift.paths.iter().cloned());
        });
        clear_drift_record(tx, record, input.reason.as_deref())?;
    }
    Ok(DriftCleared { unblocked: !records.is_empty() })
}

fn record_progress(claim: &mut Claim, now: Timestamp) {
    claim.progress_at = now;
    claim.refusals = 0;
    claim.flagged.clear();
}

/// Records writes that the guard allowed. They renew the claim, and count as its changes and its progress.
pub fn record_writes(tx: &mut Tx, task_id: &TaskId, paths: &[RepoPath]) {
    let now = tx.now;
    claim::renew_claim(tx, task_id);
    claim::update_claim(tx, task_id, |claim| {
        let previous_count = claim.changed.len();
        for path in paths {
            if claim.changed.len() < MAX_STORED_PATHS && !claim.changed.contains(path) {
                claim.changed.push(path.clone());
            }
        }
        let has_new_path = claim.changed.len() > previous_count;
        if has_new_path || claim.refusals > 0 || now.count_seconds_since(claim.progress_at) >= PROGRESS_STEP_SECONDS {
            record_progress(claim, now);
        }
        claim.guarded = true;
    });
}

/// Counts a denied write or a rejected submission. The watchdog flags a task with several in a row.
pub fn count_denial(tx: &mut Tx, task_id: &TaskId) {
    claim::renew_claim(tx, task_id);
    claim::update_claim(tx, task_id, |claim| claim.refusals = claim.refusals.saturating_add(1));
}
