//! Starts a task, and creates its worktree.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use teamplane_model::gate::{StartTask, Started, TaskContext};
use teamplane_model::id::TaskId;
use teamplane_model::mandate::Mandate;
use teamplane_model::plan::{Claim, ClaimOrigin, Issued, Node};
use teamplane_model::policy::Effect;
use teamplane_model::resource::BranchName;
use teamplane_model::{Error, ErrorCode, EventType, Resource, Result};
use teamplane_os::run_blocking;

use super::authorization::require_started_claim;
use crate::authorization::Request;
use crate::base::{get_task_base, resolve_repository};
use crate::identity::derive_task_token;
use crate::{ReadContext, RequestContext, Tx, mandate, plan, task};

const TASK_CONTEXT_VERSION: u8 = 1;

/// The credentials with which a worker acts under a mandate. Both are `None` for a task that has no mandate.
#[derive(Default)]
pub(super) struct TaskCredentials {
    pub task_token: Option<String>,
    pub signed_mandate: Option<String>,
}

pub(super) async fn start_task(call: RequestContext, input: StartTask) -> Result<Started> {
    let view = call.read_snapshot()?;
    let task = task::find_open_task(&view, &input.id)?;
    let task_id = task.task_id.clone().unwrap_or_default();
    let request = Request::new("task.start", Resource::from_task_id(&task_id)?);
    let is_authorized_by_claim =
        input.mandate_id.is_none() && task::find_claim(&view, &task).is_some_and(|claim| is_own_claim(&view, &claim));
    // This denies early, before any git work. The transaction below authorizes the request again.
    let decision = view.evaluate_request(&request)?;
    if !is_authorized_by_claim && decision.decision != Effect::Allow {
        request.enforce_decision(&view, decision)?;
    }
    let mut requested_mandate = None;
    if let Some(mandate_id) = &input.mandate_id {
        let mandate = call.require_record::<Mandate>(mandate_id).await?;
        require_usable_mandate(&view, &mandate, &task_id)?;
        requested_mandate = Some(mandate);
    }

    let base = get_task_base(&view, &task)?;
    resolve_repository(&call.engine, view.require_project()?.repo_path.clone()).await?;
    let repositories = call.engine.get_executors().repositories.clone();
    let inspected_base = base.clone();
    let (tip, is_server_repository) = run_blocking(move || {
        let tip = repositories.fetch_tip(&inspected_base)?;
        let is_server_repository = match &input.clone {
            Some(directory) => Path::new(directory) == repositories.find_git_directory(&inspected_base.repository)?,
            None => true,
        };
        Ok((tip, is_server_repository))
    })
    .await?;

    // A caller that works in another clone creates the worktree itself.
    let worktrees = call.engine.get_executors().worktrees.clone();
    let worktree_path = if is_server_repository {
        Some(worktrees.get_worktree_path(&base.repository, &task_id).display().to_string())
    } else {
        None
    };
    let start_claim = move |tx: &mut Tx| {
        if !is_authorized_by_claim {
            tx.authorize_request(&request)?;
        }
        record_task_start(tx, &task_id, requested_mandate, worktree_path)
    };
    let TaskStart { mut started, author_name } = call.run_transaction(start_claim).await?;

    if is_server_repository {
        let context = started.context.clone();
        let worktree =
            run_blocking(move || worktrees.open_or_create_worktree(&base, &tip, &context, &author_name)).await?;
        if let Some(command) = &view.require_project()?.settings.gate.setup {
            started.setup = call.engine.get_executors().worktrees.run_setup(&worktree, command).await?;
        }
    }

    // The task token grants what a launch does, so only the task's worker or a caller who may launch receives it.
    let launch_decision =
        view.evaluate_request(&Request::new("task.launch", Resource::from_task_id(&started.task.id)?))?;
    let is_worker = task::find_claim(&call.read_snapshot()?, &task)
        .is_some_and(|claim| is_own_claim(&view, &claim) || view.caller.auth_context.mandate == claim.mandate_id);
    if launch_decision.decision != Effect::Allow && !is_worker {
        started.context.task_token = None;
    }
    Ok(started)
}

/// Starts the task that `issued` has just claimed, if there is one, and adds its worktree's path to the reply.
pub(crate) async fn start_issued_task(call: &RequestContext, issued: Issued) -> Result<Issued> {
    let Some(task) = &issued.issued else { return Ok(issued) };
    let input = StartTask { id: task.node.id.to_string(), ..StartTask::default() };
    let started = start_task(call.clone(), input).await?;
    Ok(Issued { worktree: started.task.worktree, ..issued })
}

/// Returns true if the caller obtained `claim` from the plan, which authorizes the caller to work on its task.
pub(super) fn is_own_claim(view: &ReadContext, claim: &Claim) -> bool {
    let mandate_id = &view.caller.auth_context.mandate;
    claim.origin != ClaimOrigin::Hand
        && claim.principal == *view.caller.get_id()
        && (mandate_id.is_none() || *mandate_id == claim.mandate_id)
}

/// Fails unless the caller may start the task `task_id` under `mandate`.
fn require_usable_mandate(view: &ReadContext, mandate: &Mandate, task_id: &TaskId) -> Result<()> {
    let build_denial = |code, problem: &str| {
        Error::forbidden(code, format!("mandate {} {problem}", mandate.id))
            .with_hint("issue a new mandate for this task")
    };
    if mandate.claims.task != *task_id {
        return Err(build_denial(ErrorCode::MandateTaskMismatch, "is for another task"));
    }
    if view.caller.mandate.as_ref().is_some_and(|presented| presented.id != mandate.id) {
        return Err(build_denial(ErrorCode::Forbidden, "differs from the mandate that the caller presents"));
    }
    if mandate.revoked_at.is_none() && mandate.claims.exp <= view.now {
        return Err(build_denial(ErrorCode::MandateExpired, "has expired"));
    }
    if view.get_record::<Mandate>(&mandate.id).is_none() {
        return Err(build_denial(ErrorCode::MandateRevoked, "was revoked"));
    }
    Ok(())
}

struct TaskStart {
    started: Started,
    /// The display name of the claim's principal.
    author_name: String,
}

/// Creates or updates the task's claim, and emits `task.started`.
fn record_task_start(
    tx: &mut Tx,
    task_id: &TaskId,
    requested_mandate: Option<Arc<Mandate>>,
    worktree_path: Option<String>,
) -> Result<TaskStart> {
    let task = task::find_open_task(tx, task_id)?;
    let mandate = match requested_mandate {
        Some(mandate) => {
            require_usable_mandate(tx, &mandate, task_id)?;
            Some(mandate)
        }
        // The caller's presented mandate can start the task, but does not replace the mandate of a started task.
        None if require_started_claim(tx, task_id).is_ok() => None,
        None => tx.caller.mandate.clone(),
    };
    let mut claim = plan::start_manual_claim(tx, task_id, mandate.as_deref())?;
    if worktree_path.is_some() {
        claim = plan::update_claim(tx, task_id, |claim| claim.worktree = worktree_path).unwrap_or(claim);
    }
    let context = build_task_context(tx, &task, &claim)?;
    let event_data = json!({
        "taskId": task_id,
        "worktree": claim.worktree,
        "branch": context.branch,
        "mandateId": claim.mandate_id,
        "at": tx.now,
    });
    tx.emit_event(EventType::TaskStarted, event_data)?;
    let updated_task = task::find_task(tx, task_id)?;
    let started = Started { task: plan::describe_task(tx, &updated_task)?, context, setup: None };
    Ok(TaskStart { started, author_name: tx.get_display_name(&claim.principal).into() })
}

/// Returns the caller's mandate, or else that of `claim`. The holder of a narrower mandate never gets the wider one.
pub(super) fn find_effective_mandate(view: &ReadContext, claim: &Claim) -> Option<Arc<Mandate>> {
    view.caller.mandate.clone().or_else(|| plan::find_live_mandate(view, claim))
}

pub(super) fn issue_task_credentials(tx: &mut Tx, mandate: Option<&Mandate>) -> Result<TaskCredentials> {
    let Some(mandate) = mandate else { return Ok(TaskCredentials::default()) };
    Ok(TaskCredentials {
        task_token: Some(derive_task_token(tx, mandate)),
        signed_mandate: Some(mandate::sign_claims(tx, &mandate.claims)?),
    })
}

fn build_task_context(tx: &mut Tx, task: &Node, claim: &Claim) -> Result<TaskContext> {
    let mandate = find_effective_mandate(tx, claim);
    let credentials = issue_task_credentials(tx, mandate.as_deref())?;
    let scope = mandate.as_ref().map(|mandate| &mandate.claims.scope);
    Ok(TaskContext {
        version: TASK_CONTEXT_VERSION,
        server: tx.engine.url.get().cloned().unwrap_or_default(),
        project: tx.get_project_name().into(),
        task_id: claim.task_id.clone(),
        branch: get_task_branch(task)?,
        base_branch: get_task_base(tx, task)?.branch,
        mandate_id: mandate.as_ref().map(|mandate| mandate.id.clone()),
        mandate: credentials.signed_mandate,
        task_token: credentials.task_token,
        paths: scope.map(|scope| scope.paths.clone()).unwrap_or_default(),
        actions: scope.map(|scope| scope.actions.clone()).unwrap_or_default(),
        branches: scope.iter().flat_map(|scope| &scope.branches).map(ToString::to_string).collect(),
        generated_at: tx.now,
    })
}

pub(super) fn get_task_branch(task: &Node) -> Result<BranchName> {
    task.get_branch().ok_or_else(|| Error::internal(format!("task {} has no branch", task.id)))
}
