//! The life cycle of a claim. Every transition of a task to `doing` goes through `begin_claim`.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{PrincipalId, TaskId};
use teamplane_model::identity::Principal;
use teamplane_model::lease::EndReason;
use teamplane_model::mandate::{Mandate, TTL_BOUNDS};
use teamplane_model::plan::*;
use teamplane_model::{Error, ErrorCode, EventType, Result, Scope, Timestamp};

use super::cache::get_schedule;
use super::read::{describe_claim, describe_obstacles, get_node_index};
use super::records::{get_plan_settings, update_node};
use super::{drift, status, unplanned};
use crate::mandate::Grant;
use crate::record::{ClaimEndNotice, build_worker_key};
use crate::task::{find_claim, find_open_task, find_scope_node, find_worker_claim};
use crate::{ReadContext, Tx, lease, mandate, revocation};

const END_NOTICE_TTL_SECONDS: u64 = 86_400;
/// A claim's mandate lasts as long as the work does, so only a runaway worker should reach this limit.
const MAX_WRITES: u64 = 100_000;

/// Returns how long a claim lasts without activity.
pub fn get_claim_ttl_seconds(view: &ReadContext) -> u64 {
    u64::from(get_plan_settings(view).claim_seconds).clamp(1, TTL_BOUNDS.max_seconds)
}

/// Fails with `task_not_ready` if `task` is in a canceled module or has an unfinished dependency.
pub fn require_unobstructed(view: &ReadContext, task: &Node) -> Result<()> {
    let schedule = get_schedule(view);
    let index = get_node_index(&schedule, task)?;
    let obstacles = schedule.list_obstacles(index);
    let mut ancestors = schedule.graph().iter_self_and_ancestors(index).skip(1);
    let reason = if ancestors.any(|ancestor| schedule.get_status(ancestor) == Status::Canceled) {
        "is in a canceled module".into()
    } else if obstacles.is_empty() {
        return Ok(());
    } else {
        format!("waits for {}", describe_obstacles(&obstacles))
    };
    let waiting_on: Vec<_> = obstacles.iter().map(|obstacle| &obstacle.id).collect();
    Err(Error::conflict(ErrorCode::TaskNotReady, format!("{} {reason}", task.id))
        .with_details(json!({ "waitingOn": waiting_on }))
        .with_hint("take a task that is ready"))
}

pub fn build_task_claimed_error(view: &ReadContext, claim: &Claim) -> Error {
    Error::conflict(ErrorCode::TaskClaimed, describe_claim(view, claim))
        .with_hint(format!("take another task, or ask a person to release {}", claim.node_id))
}

pub fn build_worker_busy_error(claim: &Claim) -> Error {
    let message = format!("the worker {} already has {} in progress", claim.worker, claim.node_id);
    Error::conflict(ErrorCode::SingleIssue, message).with_hint("finish or release that task first")
}

/// Returns a claim by the caller that `begin_claim` has yet to bind to a task.
pub fn build_caller_claim(
    view: &ReadContext,
    worker: String,
    origin: ClaimOrigin,
    baseline: Option<Baseline>,
) -> Claim {
    Claim { principal: view.caller.get_id().clone(), worker, origin, baseline, ..Claim::default() }
}

/// Gives `task` to the worker that `requested` names. The claim gets a mandate unless it is a manual one.
pub fn begin_claim(tx: &mut Tx, task: &Node, mut requested: Claim) -> Result<Arc<Claim>> {
    drift::require_no_principal_drift(tx, &requested.principal)?;
    if let Some(existing) = find_claim(tx, task) {
        return Err(build_task_claimed_error(tx, &existing));
    }
    if let Some(other_claim) = find_worker_claim(tx, &requested.principal, &requested.worker) {
        return Err(build_worker_busy_error(&other_claim));
    }
    // A new inbox task has no dependencies, and a write should not pay for ordering the plan.
    if requested.origin != ClaimOrigin::Unplanned {
        require_unobstructed(tx, task)?;
    }
    if let Some(assignee) = &task.assignee
        && !is_self_or_agent_of(tx, &requested.principal, assignee)
    {
        let message = format!("{} is assigned to {}", task.id, tx.get_display_name(assignee));
        return Err(Error::conflict(ErrorCode::TaskAssigned, message)
            .with_hint("take another task, or ask a person to change the assignee"));
    }
    if requested.origin != ClaimOrigin::Hand {
        require_claim_quota(tx, &requested)?;
        let mandate = grant_claim_mandate(tx, task, &requested.principal)?;
        requested.mandate_id = Some(mandate.id.clone());
        requested.expires_at = mandate.claims.exp;
    }
    let now = tx.now;
    let base_branch = task.base_branch.as_ref().unwrap_or(&tx.require_project()?.base_branch).clone();
    let claim = tx.put_record(Claim {
        task_id: task.task_id.clone().unwrap_or_default(),
        node_id: task.id.clone(),
        base_branch: Some(base_branch),
        claimed_at: now,
        progress_at: now,
        ..requested
    });
    remove_end_notice(tx, &claim.principal, &claim.worker);
    update_node(tx, task, |task| {
        task.status = Status::Doing;
        task.started_at = Some(now);
        task.blocked_by = None;
    });
    emit_claim_event(tx, EventType::TaskClaimed, &claim, None)?;
    Ok(claim)
}

/// Returns true if `principal` is `other`, or an agent whose person is `other`.
pub fn is_self_or_agent_of(view: &ReadContext, principal: &PrincipalId, other: &PrincipalId) -> bool {
    principal == other
        || view.get_record::<Principal>(principal).is_some_and(|agent| agent.person.as_ref() == Some(other))
}

fn require_claim_quota(view: &ReadContext, requested: &Claim) -> Result<()> {
    let max_claims = get_plan_settings(view).claims_per_principal as usize;
    let held = view.get_table::<Claim>().iter_by_key(&requested.principal);
    if held.filter(|claim| claim.origin == requested.origin).count() >= max_claims {
        let message = format!("one principal may hold {max_claims} tasks at once");
        return Err(Error::conflict(ErrorCode::TooManyClaims, message)
            .with_hint("finish or release some; the project's setting is plan.claimsPerPrincipal"));
    }
    Ok(())
}

/// Returns the paths that the plan lets `task` write, with the project's shared paths.
pub fn get_planned_scope(view: &ReadContext, task: &Node) -> Scope {
    let planned = find_scope_node(view, task).get_writable_scope();
    view.require_project().map(|project| planned.union(&project.settings.shared_paths)).unwrap_or(planned)
}

fn grant_claim_mandate(tx: &mut Tx, task: &Node, principal: &PrincipalId) -> Result<Arc<Mandate>> {
    let expires_at = tx.now.add_seconds(get_claim_ttl_seconds(tx));
    let defaults = Grant::from_task(tx, principal, task, get_planned_scope(tx, task))?;
    mandate::issue_preauthorized_mandate(tx, Grant { expires_at, max_writes: MAX_WRITES, ..defaults })
}

/// Returns the claim's mandate unless it has expired or was revoked.
pub fn find_live_mandate(view: &ReadContext, claim: &Claim) -> Option<Arc<Mandate>> {
    view.get_record::<Mandate>(claim.mandate_id.as_ref()?).filter(|mandate| view.now < mandate.claims.exp).cloned()
}

/// Starts a task for the mandate's subject, else for its assignee, else for the caller. Starting it again keeps the
/// claim. The caller must already be authorized, and `mandate` must be a live one for this task.
pub fn start_manual_claim(tx: &mut Tx, task_id: &TaskId, mandate: Option<&Mandate>) -> Result<Arc<Claim>> {
    let task = find_open_task(tx, task_id)?;
    let subject = mandate.map(|mandate| &mandate.claims.subject);
    let principal = subject.or(task.assignee.as_ref()).unwrap_or(tx.caller.get_id()).clone();
    let mandate_id = mandate.map(|mandate| mandate.id.clone());
    let expires_at = mandate.map_or(Timestamp::from_millis(u64::MAX), |mandate| mandate.claims.exp);
    let Some(existing) = find_claim(tx, &task) else {
        if task.status == Status::Blocked && !tx.caller.is_person() && task.blocked_by.as_ref() != Some(&principal) {
            return Err(status::build_task_blocked_error(&task));
        }
        // A manually started task has its own worktree, so it counts as its own worker.
        let worker = task.task_id.clone().unwrap_or_default().into();
        let origin = ClaimOrigin::Hand;
        return begin_claim(tx, &task, Claim { principal, worker, mandate_id, expires_at, origin, ..Claim::default() });
    };
    let is_manual = existing.origin == ClaimOrigin::Hand;
    let keeps_worker = match subject {
        Some(subject) => *subject == existing.principal,
        None => tx.caller.is_lead() || existing.principal == *tx.caller.get_id(),
    };
    let may_reassign = is_manual && tx.caller.is_lead();
    if !keeps_worker && !may_reassign {
        return Err(build_task_claimed_error(tx, &existing));
    }
    if !is_manual || mandate.is_none() {
        return Ok(existing);
    }
    if !keeps_worker {
        drift::require_no_principal_drift(tx, &principal)?;
    }
    Ok(tx.put_record(Claim { principal, mandate_id, expires_at, reserved: false, ..Claim::clone(&existing) }))
}

/// Renews a claim that its worker has returned to. A lapsed claim gets a new mandate.
pub fn resume_claim(tx: &mut Tx, claim: &Arc<Claim>) -> Result<Arc<Claim>> {
    let task = find_open_task(tx, &claim.task_id)?;
    if task.status != Status::Doing {
        update_node(tx, &task, |task| {
            task.status = Status::Doing;
            task.blocked_by = None;
        });
    }
    if claim.origin == ClaimOrigin::Hand || find_live_mandate(tx, claim).is_some() {
        return Ok(renew_claim(tx, &claim.task_id).unwrap_or_else(|| claim.clone()));
    }
    end_mandate(tx, claim, "its claim lapsed")?;
    let mandate = grant_claim_mandate(tx, &task, &claim.principal)?;
    let resumed = Claim {
        mandate_id: Some(mandate.id.clone()),
        expires_at: mandate.claims.exp,
        progress_at: tx.now,
        reserved: false,
        flagged: Vec::new(),
        ..Claim::clone(claim)
    };
    remove_end_notice(tx, &claim.principal, &claim.worker);
    emit_claim_event(tx, EventType::TaskResumed, claim, None)?;
    Ok(tx.put_record(resumed))
}

/// Records activity on a task's claim. The new expiry is stored only in steps, and emits no event.
pub fn renew_claim(tx: &mut Tx, task_id: &TaskId) -> Option<Arc<Claim>> {
    let claim = tx.get_record::<Claim>(task_id)?.clone();
    let Some(mandate) = find_live_mandate(tx, &claim) else { return Some(claim) };
    tx.engine.activity.record_use(&mandate.id, tx.now);
    Some(extend_claim(tx, claim, tx.now))
}

/// Moves the expiry of a claim, its mandate and its leases to one claim TTL after `last_active_at`.
pub fn extend_claim(tx: &mut Tx, claim: Arc<Claim>, last_active_at: Timestamp) -> Arc<Claim> {
    let ttl_seconds = get_claim_ttl_seconds(tx);
    let step_seconds = ttl_seconds / 10;
    let new_expiry = last_active_at.add_seconds(ttl_seconds);
    let gains_a_step = new_expiry > claim.expires_at.add_seconds(step_seconds);
    let is_about_to_expire = new_expiry > claim.expires_at && tx.now.add_seconds(step_seconds) >= claim.expires_at;
    // The issuer of a manual claim's mandate chose its expiry.
    if claim.origin == ClaimOrigin::Hand || !(gains_a_step || is_about_to_expire) {
        return claim;
    }
    let Some(mandate_id) = &claim.mandate_id else { return claim };
    mandate::set_mandate_expiry(tx, mandate_id, new_expiry);
    lease::extend_mandate_leases(tx, mandate_id, new_expiry);
    tx.update_record(&*claim, |claim| claim.expires_at = new_expiry)
}

/// Applies `change` to the task's claim, if it has one, and stores the claim if it differs.
pub fn update_claim(tx: &mut Tx, task_id: &TaskId, change: impl FnOnce(&mut Claim)) -> Option<Arc<Claim>> {
    let claim = tx.get_record::<Claim>(task_id)?.clone();
    let mut changed = Claim::clone(&claim);
    change(&mut changed);
    Some(if changed == *claim { claim } else { tx.put_record(changed) })
}

/// Updates the claims' mandates after a scope or the project's shared paths changed. Task tokens stay the same.
pub fn sync_mandate_scopes(tx: &mut Tx) -> Result<()> {
    let claims = tx.get_table::<Claim>().iter().filter(|claim| claim.origin != ClaimOrigin::Hand);
    for claim in claims.cloned().collect::<Vec<_>>() {
        let task = find_open_task(tx, &claim.task_id)?;
        set_mandate_paths(tx, &claim, get_planned_scope(tx, &task))?;
    }
    Ok(())
}

/// Adds `paths` to a manual claim's mandate, which does not follow the plan except through an approved widening.
pub fn widen_manual_claim(tx: &mut Tx, task: &Node, paths: &Scope) -> Result<()> {
    match find_claim(tx, task) {
        Some(claim) if claim.origin == ClaimOrigin::Hand => {
            set_mandate_paths(tx, &claim, drift::get_claim_scope(tx, &claim).union(paths))
        }
        _ => Ok(()),
    }
}

fn set_mandate_paths(tx: &mut Tx, claim: &Claim, paths: Scope) -> Result<()> {
    if let Some(mandate) = find_live_mandate(tx, claim)
        && mandate.parent_id.is_none()
        && mandate.claims.scope.paths != paths
    {
        let mandate = tx.update_record(&*mandate, |mandate| mandate.claims.scope.paths = paths);
        let Mandate { id, claims, .. } = &*mandate;
        let data = json!({ "id": id, "subject": claims.subject, "taskId": claims.task, "paths": claims.scope.paths });
        tx.emit_event(EventType::MandateAmended, data)?;
        let children = tx.get_table::<Mandate>().iter_by_key(id);
        let wider_children = children.filter(|child| claims.find_expansion(&child.claims).is_some());
        for child in wider_children.cloned().collect::<Vec<_>>() {
            revocation::revoke_mandate(tx, &child.id, Some("the task's scope was narrowed"))?;
        }
    }
    drift::reevaluate_drift(tx, &claim.task_id)
}

/// Releases the task's leases and revokes the claim's mandate.
pub fn end_mandate(tx: &mut Tx, claim: &Claim, reason: &str) -> Result<()> {
    lease::end_task_leases(tx, &claim.task_id, EndReason::Released)?;
    match &claim.mandate_id {
        Some(mandate_id) => revocation::revoke_mandate(tx, mandate_id, Some(reason)),
        None => Ok(()),
    }
}

/// Ends a claim with its mandate and leases. It does not change the task's status.
pub fn end_claim(tx: &mut Tx, claim: &Claim, reason: &str) -> Result<()> {
    end_mandate(tx, claim, reason)?;
    tx.update_record(claim, |claim| {
        claim.ended = true;
        claim.baseline = None;
    });
    drift::exempt_paths_for_colocated_claims(tx, claim);
    Ok(())
}

/// Ends a claim and makes its task planned again. Unplanned work is canceled instead.
pub fn release_claim(tx: &mut Tx, claim: &Claim, reason: &str) -> Result<()> {
    end_claim(tx, claim, reason)?;
    if claim.principal != *tx.caller.get_id() {
        store_end_notice(tx, claim, reason);
    }
    let task = find_open_task(tx, &claim.task_id)?;
    let now = tx.now;
    update_node(tx, &task, |task| {
        if claim.origin == ClaimOrigin::Unplanned {
            task.status = Status::Canceled;
            task.kept_until = Some(unplanned::compute_removal_time(now));
        } else {
            task.status = Status::Planned;
            task.kept_until = None;
        }
    });
    emit_claim_event(tx, EventType::TaskReleased, claim, Some(reason))
}

pub fn emit_claim_event(tx: &mut Tx, event_type: EventType, claim: &Claim, reason: Option<&str>) -> Result<()> {
    let Claim { task_id, node_id, principal, worker, origin, .. } = claim;
    let title = tx.get_record::<Node>(node_id).map(|task| task.title.clone());
    let data = json!({
        "taskId": task_id, "id": node_id, "title": title, "principalId": principal, "worker": worker, "origin": origin,
        "reason": reason, "at": tx.now,
    });
    tx.emit_event(event_type, data)
}

/// Stores why a worker lost its planned claim, until the worker is told or the notice expires.
pub fn store_end_notice(tx: &mut Tx, claim: &Claim, reason: &str) {
    if claim.origin == ClaimOrigin::Plan {
        let message = format!("your claim on {} has ended: {reason}", claim.node_id);
        let kept_until = Some(tx.now.add_seconds(END_NOTICE_TTL_SECONDS));
        tx.put_record(ClaimEndNotice {
            id: build_worker_key(&claim.principal, &claim.worker),
            message,
            expires_at: kept_until,
        });
    }
}

/// Removes and returns the notice that says why the caller's `worker` lost its claim.
pub fn take_end_notice(tx: &mut Tx, worker: &str) -> Option<String> {
    let principal = tx.caller.get_id().clone();
    remove_end_notice(tx, &principal, worker)
}

fn remove_end_notice(tx: &mut Tx, principal: &PrincipalId, worker: &str) -> Option<String> {
    let notice = tx.get_record::<ClaimEndNotice>(&build_worker_key(principal, worker))?.clone();
    Some(tx.update_record(&*notice, |notice| notice.expires_at = None).message.clone())
}
