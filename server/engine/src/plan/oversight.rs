//! A person's control over work: assigning, releasing and taking over tasks, and pausing enforcement.

use serde_json::json;
use teamplane_model::id::PrincipalId;
use teamplane_model::plan::*;
use teamplane_model::time::TtlBounds;
use teamplane_model::{EventType, Result};

use super::read::describe_node;
use super::records::{get_plan_settings, update_node};
use super::requests::{build_node_request, build_plan_request};
use super::{claim, drift};
use crate::record::PlanHead;
use crate::task::{build_no_claim_error, find_claim, find_open_task, is_caller_claim, resolve_node_reference};
use crate::{ReadContext, Tx, revocation};

const PAUSE_TTL: TtlBounds = TtlBounds { min_seconds: 1, default_seconds: 900, max_seconds: 8 * 3600 };

/// Fails unless the caller is a person whom the policy allows `plan.edit`.
pub fn require_plan_editor(tx: &mut Tx) -> Result<()> {
    tx.caller.to_authority().check_person()?;
    tx.authorize_request(&build_plan_request("plan.edit"))?;
    Ok(())
}

/// Resolves an optional member name or id.
pub fn resolve_assignee(view: &ReadContext, reference: Option<&str>) -> Result<Option<PrincipalId>> {
    let Some(reference) = reference else { return Ok(None) };
    Ok(Some(view.find_member(reference)?.id.clone()))
}

pub fn assign_task(tx: &mut Tx, input: AssignTask) -> Result<NodeView> {
    require_plan_editor(tx)?;
    let task = find_open_task(tx, &input.id)?;
    let assignee = resolve_assignee(tx, input.assignee.as_deref())?;
    if let Some(claim) = find_claim(tx, &task)
        && let Some(assignee) = &assignee
        && !claim::is_self_or_agent_of(tx, &claim.principal, assignee)
    {
        return Err(claim::build_task_claimed_error(tx, &claim));
    }
    set_assignee(tx, &task, assignee)?;
    describe_node(tx, &task)
}

fn set_assignee(tx: &mut Tx, task: &Node, assignee: Option<PrincipalId>) -> Result<()> {
    if task.assignee == assignee {
        return Ok(());
    }
    let task = update_node(tx, task, |task| task.assignee = assignee);
    let data = json!({ "taskId": task.task_id, "id": task.id, "title": task.title, "assignee": task.assignee });
    tx.emit_event(EventType::TaskAssigned, data)
}

/// Removes the claim, the mandates and the assignee of `task`, so that the calling person can claim it.
pub fn prepare_takeover(tx: &mut Tx, task: &Node) -> Result<()> {
    require_plan_editor(tx)?;
    set_assignee(tx, task, None)?;
    let reason = format!("{} took it over", tx.get_display_name(tx.caller.get_id()));
    if let Some(claim) = find_claim(tx, task) {
        // Releasing it as a planned claim keeps unplanned work from being canceled.
        claim::release_claim(tx, &Claim { origin: ClaimOrigin::Plan, ..Claim::clone(&claim) }, &reason)?;
    }
    match &task.task_id {
        Some(task_id) => revocation::revoke_mandates_by_key(tx, task_id, &reason),
        None => Ok(()),
    }
}

pub fn release_task(tx: &mut Tx, input: ReleaseTask) -> Result<NodeView> {
    let worker = input.worker.as_deref();
    let task = resolve_node_reference(tx, &input.id, worker)?;
    let claim = find_claim(tx, &task);
    match &claim {
        Some(claim) if tx.caller.is_person() && tx.is_self_or_own_agent(&claim.principal) => {}
        Some(claim) if !tx.caller.is_person() && is_caller_claim(tx, claim, worker) => {
            tx.authorize_request(&build_node_request("task.update", &task)?)?;
            drift::require_no_claim_drift(tx, claim)?;
        }
        _ => require_plan_editor(tx)?,
    }
    let claim = claim.ok_or_else(|| {
        build_no_claim_error(format!("nobody holds {}", task.id)).with_hint("list the claims to see which exist")
    })?;
    let reason = input.reason.unwrap_or_else(|| format!("{} released it", tx.get_display_name(tx.caller.get_id())));
    claim::release_claim(tx, &claim, &reason)?;
    describe_node(tx, &task)
}

pub fn get_enforcement(view: &ReadContext) -> Enforcement {
    let pause = PlanHead::from_view(view).pause.clone().filter(|pause| view.now < pause.until);
    Enforcement { observe_only: get_plan_settings(view).observe_only, pause }
}

pub fn pause_enforcement(tx: &mut Tx, input: PauseEnforcement) -> Result<Enforcement> {
    require_plan_editor(tx)?;
    let until = tx.now.add_seconds(PAUSE_TTL.clamp_seconds(input.ttl_seconds));
    let pause = Pause { by: tx.caller.get_id().clone(), reason: input.reason.unwrap_or_default(), until };
    tx.emit_event(EventType::PlanPaused, &pause)?;
    tx.update_record(&*PlanHead::from_view(tx), |head| head.pause = Some(pause));
    Ok(get_enforcement(tx))
}

pub fn resume_enforcement(tx: &mut Tx, _: ResumeEnforcement) -> Result<Enforcement> {
    require_plan_editor(tx)?;
    end_pause_if(tx, |_| true)?;
    Ok(get_enforcement(tx))
}

pub fn end_pause_if(tx: &mut Tx, should_end: impl FnOnce(&Pause) -> bool) -> Result<()> {
    let head = PlanHead::from_view(tx);
    if head.pause.as_ref().is_some_and(should_end) {
        tx.update_record(&*head, |head| head.pause = None);
        tx.emit_event(EventType::PlanResumed, json!({ "at": tx.now }))?;
    }
    Ok(())
}
