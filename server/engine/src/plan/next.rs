//! Selecting a worker's next task and claiming it, in one transaction.

use std::sync::Arc;

use teamplane_model::id::PrincipalId;
use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::*;
use teamplane_model::policy::Effect;
use teamplane_model::{Error, ErrorCode, Result, Scope};

use super::cache::get_schedule;
use super::read::{build_node_view, explain_no_ready_task, find_module_index, get_node_index};
use super::requests::{build_node_request, build_plan_request};
use super::{claim, drift, oversight, status};
use crate::identity::derive_task_token;
use crate::task::{
    find_caller_claim, find_claim, find_node, find_open_task, find_scope_node, find_worker_claim, get_declared_scope,
    resolve_worker_name,
};
use crate::{ReadContext, RequestContext, Tx, mandate};

/// Claims a task, waiting up to `input.wait_seconds` for one. If there is none, the reply says why.
pub async fn claim_next_task(call: &RequestContext, input: NextTask) -> Result<Issued> {
    let worker = resolve_worker_name(&call.read_snapshot()?, input.worker.as_deref())?;
    let deadline = call.read_snapshot()?.now.add_seconds(input.wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
    let input = Arc::new(input);
    loop {
        let attempt_input = input.clone();
        let outcome = call
            .run_transaction(move |tx| match resume_or_claim_task(tx, &attempt_input)? {
                Some(claim) => build_issued_reply(tx, &claim).map(Some),
                None => Ok(None),
            })
            .await;
        let view = call.read_snapshot()?;
        let is_timed_out = view.now >= deadline;
        match outcome {
            Ok(Some(issued)) => return Ok(issued),
            Ok(None) if is_timed_out => {
                let schedule = get_schedule(&view);
                let module = find_module_index(&view, &schedule, input.module.as_deref())?;
                let idle = explain_no_ready_task(&view, &schedule, module);
                return Ok(Issued { worker, reason: Some(idle.reason), waiting: idle.waiting, ..Issued::default() });
            }
            Err(error) if is_timed_out || !error.has_code(ErrorCode::TaskNotReady) => return Err(error),
            _ => {
                let remaining_seconds = deadline.add_seconds(1).count_seconds_since(view.now);
                call.wait_until(remaining_seconds, |view| Ok(has_ready_task(view, &input)?.then_some(()))).await?;
            }
        }
    }
}

fn has_ready_task(view: &ReadContext, input: &NextTask) -> Result<bool> {
    match &input.task {
        Some(reference) => Ok(claim::require_unobstructed(view, &*find_open_task(view, reference)?).is_ok()),
        None => Ok(select_ready_task(view, input.module.as_deref())?.is_some()),
    }
}

/// Returns the worker's existing claim or a new one, or `None` if no task is available to it.
pub fn resume_or_claim_task(tx: &mut Tx, input: &NextTask) -> Result<Option<Arc<Claim>>> {
    tx.authorize_request(&build_plan_request("plan.claim"))?;
    let worker = resolve_worker_name(tx, input.worker.as_deref())?;
    let mut requested_task = None;
    if let Some(reference) = &input.task {
        // An unknown reference gets `build_no_node_error` rather than `task_not_found`.
        find_node(tx, reference)?;
        requested_task = Some(find_open_task(tx, reference)?);
    }
    let existing = find_caller_claim(tx, Some(&worker));
    let is_task_token = tx.caller.auth_context.task_token;
    if is_task_token && existing.as_ref().is_none_or(|claim| claim.mandate_id != tx.caller.auth_context.mandate) {
        return Err(Error::forbidden(ErrorCode::Forbidden, "a task token works on its own task, and claims no other"));
    }
    let Some(existing) = existing.or_else(|| find_worker_claim(tx, tx.caller.get_id(), &worker)) else {
        let Some(task) = choose_task(tx, input, requested_task)? else { return Ok(None) };
        return claim_task(tx, &task, input, worker).map(Some);
    };
    if existing.origin == ClaimOrigin::Unplanned && !is_task_token {
        return replace_unplanned_claim(tx, &existing, input, worker, requested_task);
    }
    if requested_task.is_some_and(|task| task.id != existing.node_id) {
        return Err(claim::build_worker_busy_error(&existing));
    }
    drift::require_no_claim_drift(tx, &existing)?;
    claim::resume_claim(tx, &existing).map(Some)
}

/// Replaces a claim on unplanned work with one on a planned task, if one is available.
fn replace_unplanned_claim(
    tx: &mut Tx,
    existing: &Arc<Claim>,
    input: &NextTask,
    worker: String,
    requested_task: Option<Arc<Node>>,
) -> Result<Option<Arc<Claim>>> {
    let Some(task) = choose_task(tx, input, requested_task)? else { return Ok(None) };
    if task.id == existing.node_id {
        return Ok(Some(existing.clone()));
    }
    claim::release_claim(tx, existing, "its worker took a planned task")?;
    claim_task(tx, &task, input, worker).map(Some)
}

/// Returns `requested_task` if the caller may claim it, or selects a ready task if none was requested.
fn choose_task(tx: &mut Tx, input: &NextTask, requested_task: Option<Arc<Node>>) -> Result<Option<Arc<Node>>> {
    drift::require_no_principal_drift(tx, tx.caller.get_id())?;
    let Some(task) = requested_task else {
        if input.take_over {
            return Err(Error::invalid(ErrorCode::InvalidInput, "name the task to take over"));
        }
        return select_ready_task(tx, input.module.as_deref());
    };
    if input.take_over {
        oversight::prepare_takeover(tx, &task)?;
        return find_open_task(tx, &task.id).map(Some);
    }
    if task.status == Status::Blocked && !status::may_unblock(tx, &task)? {
        return Err(status::build_task_blocked_error(&task));
    }
    if let Some(other) = find_other_reserver(tx, &task)
        && find_claim(tx, &task).is_none()
    {
        return Err(Error::conflict(
            ErrorCode::TaskAssigned,
            format!("{} is kept for {}", task.id, tx.get_display_name(other)),
        )
        .with_hint("take another task, or ask a person to take it over"));
    }
    Ok(Some(task))
}

fn claim_task(tx: &mut Tx, task: &Node, input: &NextTask, worker: String) -> Result<Arc<Claim>> {
    tx.authorize_request(&build_node_request("plan.claim", task)?)?;
    let baseline = if input.worktree { None } else { input.baseline.clone() };
    claim::begin_claim(tx, task, claim::build_caller_claim(tx, worker, ClaimOrigin::Plan, baseline))
}

/// Returns the principals for whom `task` is reserved: its assignee, and the subjects of its live mandates.
pub fn list_reservers<'a>(view: &'a ReadContext, task: &'a Node) -> impl Iterator<Item = &'a PrincipalId> {
    let mandates = task.task_id.iter().flat_map(|task_id| view.get_table::<Mandate>().iter_by_key(task_id));
    let live_mandates = mandates.filter(|mandate| view.now < mandate.claims.exp);
    task.assignee.iter().chain(live_mandates.map(|mandate| &mandate.claims.subject))
}

/// Returns a principal for whom `task` is reserved, unless it is also reserved for the caller.
fn find_other_reserver<'a>(view: &'a ReadContext, task: &'a Node) -> Option<&'a PrincipalId> {
    let is_caller = |principal: &PrincipalId| claim::is_self_or_agent_of(view, view.caller.get_id(), principal);
    let is_reserved_for_caller = match &task.assignee {
        Some(assignee) => is_caller(assignee),
        None => list_reservers(view, task).any(is_caller),
    };
    if is_reserved_for_caller { None } else { list_reservers(view, task).next() }
}

/// Returns the unclaimed ready tasks that may be issued without being named, the most urgent first.
pub fn list_unclaimed_tasks<'a>(
    view: &'a ReadContext,
    schedule: &'a Schedule,
    module: Option<usize>,
) -> impl Iterator<Item = &'a Arc<Node>> {
    let in_module = schedule
        .iter_ready_tasks()
        .filter(move |(index, _)| module.is_none_or(|module| schedule.graph().is_ancestor_or_self(module, *index)));
    in_module.map(|(_, task)| task).filter(|task| !task.is_unsorted() && find_claim(view, task).is_none())
}

/// Returns the most urgent task whose scope overlaps no claimed task's, or else the most urgent task.
fn select_ready_task(view: &ReadContext, module: Option<&str>) -> Result<Option<Arc<Node>>> {
    let schedule = get_schedule(view);
    let module = find_module_index(view, &schedule, module)?;
    let is_allowed = |task: &Node| {
        let decision = build_node_request("plan.claim", task).and_then(|request| view.evaluate_request(&request));
        decision.is_ok_and(|decision| decision.decision != Effect::Deny)
    };
    let is_available = |task: &&Arc<Node>| find_other_reserver(view, task).is_none() && is_allowed(task);
    // An unscoped claim does not say where it writes, so it excludes no candidate.
    let claimed_scope: Scope =
        view.get_table::<Claim>().iter().flat_map(|claim| get_declared_scope(view, claim)).cloned().collect();
    let is_disjoint = |scope: &Scope| !scope.is_empty() && !scope.overlaps_scope(&claimed_scope);
    let has_no_overlap =
        |task: &&Arc<Node>| claimed_scope.is_empty() || is_disjoint(&find_scope_node(view, task).scope);
    let preferred = list_unclaimed_tasks(view, &schedule, module).filter(has_no_overlap).find(is_available);
    Ok(preferred.or_else(|| list_unclaimed_tasks(view, &schedule, module).find(is_available)).cloned())
}

fn build_issued_reply(tx: &mut Tx, claim: &Claim) -> Result<Issued> {
    let schedule = get_schedule(tx);
    let index = get_node_index(&schedule, &*find_node(tx, &claim.task_id)?)?;
    let later_claim_count = tx.get_table::<Claim>().iter().filter(|other| other.claimed_at > claim.claimed_at).count();
    let order = schedule.get_started_count().saturating_sub(later_claim_count as u32);
    let mut task = build_node_view(tx, &schedule, index, Some(order));
    task.node.scope = find_scope_node(tx, &task.node).scope.clone();
    let mut issued = Issued {
        issued: Some(task),
        worker: claim.worker.clone(),
        worktree: claim.worktree.clone(),
        ..Issued::default()
    };
    if let Some(mandate) = claim::find_live_mandate(tx, claim) {
        issued.mandate = Some(mandate::sign_claims(tx, &mandate.claims)?);
        issued.token = Some(derive_task_token(tx, &mandate));
    }
    Ok(issued)
}
