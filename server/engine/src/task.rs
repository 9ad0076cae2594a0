//! Lookups of a task by its node id or task id, and of the claim that belongs to a task, a token or a worker.

use std::iter;
use std::sync::Arc;

use teamplane_model::constants::DEFAULT_WORKER;
use teamplane_model::id::PrincipalId;
use teamplane_model::plan::{Claim, ClaimOrigin, Node, OWN_TASK, build_no_node_error, is_single_line};
use teamplane_model::scope::Pattern;
use teamplane_model::{Error, ErrorCode, Result};

use crate::ReadContext;
use crate::record::build_worker_key;

const MAX_WORKER_CHARS: usize = 100;

/// Returns the node whose task id or node id is `reference`. The error suggests a node id with that prefix, if any.
pub fn find_node(view: &ReadContext, reference: &str) -> Result<Arc<Node>> {
    let nodes = view.get_table::<Node>();
    if let Some(node) = nodes.iter_by_key(reference).next().or_else(|| nodes.get(reference)) {
        return Ok(node.clone());
    }
    let error = build_no_node_error(reference);
    match nodes.iter_after_id(Some(reference)).next() {
        Some(next_node) if next_node.id.starts_with(reference) => {
            Err(error.with_hint(format!("did you mean {}?", next_node.id)))
        }
        _ => Err(error),
    }
}

/// Like [`find_node`], but fails with `task_not_found` unless the node exists and is a task.
pub fn find_task(view: &ReadContext, reference: &str) -> Result<Arc<Node>> {
    match find_node(view, reference) {
        Ok(node) if node.is_task() => Ok(node),
        _ => Err(Error::not_found(ErrorCode::TaskNotFound, reference).with_hint("list the tasks to find the id")),
    }
}

/// Like [`find_task`], but also fails if the task is finished.
pub fn find_open_task(view: &ReadContext, reference: &str) -> Result<Arc<Node>> {
    let task = find_task(view, reference)?;
    if task.is_finished() {
        let code = if task.landed.is_some() { ErrorCode::TaskAlreadyMerged } else { ErrorCode::TaskFinished };
        let message = format!("the task {:?} is {}", task.title, task.status);
        return Err(Error::conflict(code, message).with_hint("use an open task"));
    }
    Ok(task)
}

/// Like [`find_node`], but resolves the reference [`OWN_TASK`] to the task that the caller's `worker` has claimed.
pub fn resolve_node_reference(view: &ReadContext, reference: &str, worker: Option<&str>) -> Result<Arc<Node>> {
    if reference != OWN_TASK {
        return find_node(view, reference);
    }
    let claim = find_caller_claim(view, worker).ok_or_else(|| build_no_claim_error("you hold no task".into()))?;
    find_node(view, &claim.task_id)
}

pub fn build_no_claim_error(message: String) -> Error {
    Error::conflict(ErrorCode::NoClaim, message).with_hint("claim a task first")
}

/// Returns the node that defines the scope of `task`: the task itself or its nearest ancestor with a non-empty scope.
/// Returns `task` if there is no such node.
pub fn find_scope_node<'a>(view: &'a ReadContext, task: &'a Node) -> &'a Node {
    let get_parent = |node: &&'a Node| view.get_record::<Node>(node.parent.as_ref()?).map(Arc::as_ref);
    iter::successors(Some(task), get_parent).find(|node| !node.scope.is_empty()).unwrap_or(task)
}

/// Returns the scope that the plan declares for the task of `claim`. It is empty for an unscoped task.
pub fn get_declared_scope<'a>(view: &'a ReadContext, claim: &Claim) -> &'a [Pattern] {
    view.get_record::<Node>(&claim.node_id).map_or(&[], |task| find_scope_node(view, task).scope.as_patterns())
}

pub fn find_claim(view: &ReadContext, task: &Node) -> Option<Arc<Claim>> {
    view.get_record(task.task_id.as_ref()?).cloned()
}

pub fn find_worker_claim(view: &ReadContext, principal: &PrincipalId, worker: &str) -> Option<Arc<Claim>> {
    view.get_table::<Claim>().iter_by_key(&build_worker_key(principal, worker)).next().cloned()
}

/// Returns the caller's claim, which may be a reservation. Under a mandate, that is the claim of the mandate's task.
/// Otherwise it is the claim of the requested or default worker or, if no worker is requested, the caller's only claim.
pub fn find_caller_claim(view: &ReadContext, worker: Option<&str>) -> Option<Arc<Claim>> {
    let principal = view.caller.get_id();
    if let Some(task_id) = view.caller.get_task_id() {
        return view.get_record::<Claim>(task_id).filter(|claim| claim.principal == *principal).cloned();
    }
    match get_requested_worker(view, worker) {
        Some(worker) => find_worker_claim(view, principal, worker),
        None => find_worker_claim(view, principal, DEFAULT_WORKER).or_else(|| find_only_claim(view, principal)),
    }
}

/// Returns the claim of `principal` if it has exactly one.
fn find_only_claim(view: &ReadContext, principal: &PrincipalId) -> Option<Arc<Claim>> {
    let mut claims = view.get_table::<Claim>().iter_by_key(principal);
    let first_claim = claims.next()?;
    if claims.next().is_some() { None } else { Some(first_claim.clone()) }
}

/// Returns true if `claim` belongs to the caller. If `worker` is `None`, any of the principal's workers matches.
pub fn is_caller_claim(view: &ReadContext, claim: &Claim, worker: Option<&str>) -> bool {
    if claim.principal != *view.caller.get_id() {
        return false;
    }
    match view.caller.get_task_id() {
        Some(task_id) => *task_id == claim.task_id,
        None => claim.origin == ClaimOrigin::Hand || worker.is_none_or(|worker| worker == claim.worker),
    }
}

/// Returns the worker name from the operation's input, or else from the request's header.
fn get_requested_worker<'a>(view: &'a ReadContext, input_worker: Option<&'a str>) -> Option<&'a str> {
    input_worker.or(view.caller.auth_context.worker.as_deref()).filter(|worker| *worker != OWN_TASK)
}

/// Returns the validated name of the requested worker, or [`DEFAULT_WORKER`].
pub fn resolve_worker_name(view: &ReadContext, input_worker: Option<&str>) -> Result<String> {
    let name = get_requested_worker(view, input_worker).unwrap_or(DEFAULT_WORKER);
    if !is_single_line(name, MAX_WORKER_CHARS) {
        let message = format!("invalid `worker`: expected one line of 1 to {MAX_WORKER_CHARS} characters");
        return Err(Error::invalid(ErrorCode::InvalidWorker, message));
    }
    Ok(name.into())
}
