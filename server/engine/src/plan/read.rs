//! The plan's read operations.

use std::collections::BTreeMap;
use std::sync::Arc;

use teamplane_model::identity::Role;
use teamplane_model::operation::clamp_page_size;
use teamplane_model::plan::*;
use teamplane_model::policy::Effect;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::run_blocking;

use super::cache::{get_plan_digest, get_schedule};
use super::records::{get_plan_info, get_plan_version};
use super::requests::build_plan_request;
use super::{next, oversight, proposal, watchdog};
use crate::record::{DriftRecord, PlanHead};
use crate::task::{find_claim, find_node, find_scope_node, is_caller_claim, resolve_node_reference};
use crate::{ReadContext, RequestContext};

/// The limit on the items that one message lists.
const MAX_LISTED_ITEMS: usize = 8;

pub fn require_plan_read(view: &ReadContext) -> Result<()> {
    view.require_allowed(&build_plan_request("plan.read"))?;
    Ok(())
}

pub fn may_read_plan(view: &ReadContext) -> bool {
    view.evaluate_policy(&build_plan_request("plan.read")).is_ok_and(|result| result.effect == Effect::Allow)
}

/// Authorizes `plan.read`, then runs `read` on the blocking pool, since its cost grows with the plan.
pub async fn run_blocking_read<I, O>(
    call: RequestContext,
    input: I,
    read: fn(&ReadContext, I) -> Result<O>,
) -> Result<O>
where
    I: Send + 'static,
    O: Send + 'static,
{
    call.run_read(require_plan_read).await?;
    run_blocking(move || read(&call.read_snapshot()?, input)).await
}

pub fn get_node_index(schedule: &Schedule, node: &Node) -> Result<usize> {
    schedule.graph().find_index(&node.id).ok_or_else(|| build_no_node_error(&node.id))
}

/// Returns the index of the module that `reference` names, or `None` if the request names no module.
pub fn find_module_index(view: &ReadContext, schedule: &Schedule, reference: Option<&str>) -> Result<Option<usize>> {
    let Some(reference) = reference else { return Ok(None) };
    let module = find_node(view, reference)?;
    if module.is_task() {
        return Err(Error::invalid(ErrorCode::BadParent, format!("{} is a task, not a module", module.id)));
    }
    get_node_index(schedule, &module).map(Some)
}

fn build_holder(view: &ReadContext, claim: &Claim) -> Holder {
    Holder {
        node_id: claim.node_id.clone(),
        task_id: claim.task_id.clone(),
        principal: claim.principal.clone(),
        display: view.get_display_name(&claim.principal).to_string(),
        worker: claim.worker.clone(),
        reserved: claim.reserved,
        guarded: claim.guarded,
        since: claim.claimed_at,
        expires_at: claim.expires_at,
    }
}

pub fn build_node_view(view: &ReadContext, schedule: &Schedule, index: usize, order: Option<u32>) -> NodeView {
    let node = Node { status: schedule.get_status(index), ..Node::clone(&schedule.graph().nodes()[index]) };
    let holder = find_claim(view, &node).map(|claim| build_holder(view, &claim));
    NodeView { effective_scope: find_scope_node(view, &node).get_writable_scope(), node, order, holder }
}

/// Returns the current view of `node`. On the writer it omits `order`, since ordering the plan would stall all writes.
pub fn describe_node(view: &ReadContext, node: &Node) -> Result<NodeView> {
    let schedule = get_schedule(view);
    let index = get_node_index(&schedule, node)?;
    let is_writer = view.pending_approval_uses.is_some();
    let order = if is_writer { None } else { schedule.get_order()[index] };
    Ok(build_node_view(view, &schedule, index, order))
}

pub fn list_all_drift(view: &ReadContext) -> Vec<Drift> {
    view.get_table::<DriftRecord>().iter().map(|record| record.drift.clone()).collect()
}

pub fn show_plan(view: &ReadContext, _: ShowPlan) -> Result<PlanView> {
    let schedule = get_schedule(view);
    let proposals = proposal::list_pending_proposals(view);
    let orders = schedule.get_order().iter().enumerate();
    Ok(PlanView {
        version: get_plan_version(view),
        digest: get_plan_digest(view, &proposals)?,
        plan: get_plan_info(view),
        nodes: orders.map(|(index, order)| build_node_view(view, &schedule, index, *order)).collect(),
        pending_approvals: proposals,
        drift: list_all_drift(view),
        flags: watchdog::list_flags(view, &schedule),
        enforcement: oversight::get_enforcement(view),
    })
}

/// Returns the changes after `input.since`, or the whole plan if that version's removals are no longer tracked.
pub fn summarize_plan(view: &ReadContext, input: SummarizePlan) -> Result<PlanDelta> {
    let head = PlanHead::from_view(view);
    let schedule = get_schedule(view);
    let since =
        input.since.filter(|since| (head.evicted_removal_version.max(1)..=get_plan_version(view)).contains(since));
    let nodes = if input.claims_only { &[] } else { schedule.graph().nodes() };
    let changed_nodes = nodes.iter().filter(|node| since.is_none_or(|since| node.version > since));
    let removals = head.removals.iter().filter(|(version, _)| since.is_some_and(|since| *version > since));
    let removed_ids = removals.map(|(_, node_id)| node_id).filter(|node_id| view.get_record::<Node>(node_id).is_none());
    Ok(PlanDelta {
        version: get_plan_version(view),
        full: since.is_none(),
        plan: get_plan_info(view),
        nodes: changed_nodes.map(|node| NodeSummary::from(&**node)).collect(),
        removed: deduplicate_items(removed_ids.cloned()),
        holders: view.get_table::<Claim>().iter().map(|claim| build_holder(view, claim)).collect(),
        drift: list_all_drift(view),
        flags: watchdog::list_flags(view, &schedule),
        enforcement: oversight::get_enforcement(view),
    })
}

pub fn show_node(view: &ReadContext, input: ShowNode) -> Result<NodeView> {
    require_plan_read(view)?;
    describe_node(view, &*resolve_node_reference(view, &input.id, None)?)
}

pub fn list_ready_tasks(view: &ReadContext, input: ListReady) -> Result<TaskLines> {
    require_plan_read(view)?;
    let schedule = get_schedule(view);
    let module = find_module_index(view, &schedule, input.module.as_deref())?;
    let tasks: Vec<_> = next::list_unclaimed_tasks(view, &schedule, module).collect();
    let mut page = paginate_tasks(&schedule, &tasks, input.cursor, input.limit);
    if tasks.is_empty() {
        page.reason = Some(explain_no_ready_task(view, &schedule, module).reason);
    }
    Ok(page)
}

pub fn list_critical_path(view: &ReadContext, input: CriticalPath) -> Result<TaskLines> {
    require_plan_read(view)?;
    let schedule = get_schedule(view);
    let tasks = schedule.find_critical_path();
    let mut page = paginate_tasks(&schedule, &tasks, input.cursor, input.limit);
    if tasks.is_empty() {
        page.reason = Some("no task is left to do".into());
    }
    Ok(page)
}

fn paginate_tasks(schedule: &Schedule, tasks: &[&Arc<Node>], cursor: Option<usize>, limit: Option<u32>) -> TaskLines {
    let orders = schedule.get_order();
    let offset = cursor.unwrap_or(0).min(tasks.len());
    let build_line = |task: &&Arc<Node>| {
        let index = schedule.graph().find_index(&task.id)?;
        let node = NodeSummary { status: schedule.get_status(index), ..NodeSummary::from(&***task) };
        Some(TaskLine { node, order: orders[index] })
    };
    let lines: Vec<_> = tasks.iter().skip(offset).take(clamp_page_size(limit)).filter_map(build_line).collect();
    let next_offset = offset + lines.len();
    let next_cursor = if next_offset < tasks.len() { Some(next_offset) } else { None };
    TaskLines { tasks: lines, total: tasks.len(), next_cursor, reason: None }
}

/// Joins the first few `items` with commas, followed by the count of the rest.
pub fn format_truncated_list(items: impl ExactSizeIterator<Item = String>) -> String {
    let omitted_count = items.len().saturating_sub(MAX_LISTED_ITEMS);
    let mut listed: Vec<_> = items.take(MAX_LISTED_ITEMS).collect();
    if omitted_count > 0 {
        listed.push(format!("and {omitted_count} more"));
    }
    listed.join(", ")
}

pub fn describe_obstacles(obstacles: &[Obstacle]) -> String {
    format_truncated_list(obstacles.iter().map(|obstacle| {
        let is_empty_module = obstacle.dead && obstacle.status == Status::Planned;
        let state = if is_empty_module { "a module with no tasks".into() } else { obstacle.status.to_string() };
        let through = obstacle.through.as_ref().map(|module| format!(", through its module {module}"));
        format!("{} ({state}{})", obstacle.id, through.unwrap_or_default())
    }))
}

pub fn describe_claim(view: &ReadContext, claim: &Claim) -> String {
    let state = if claim.reserved { "reserved, with unlanded changes, for" } else { "in progress with" };
    format!("{} is {state} {} (worker {})", claim.node_id, view.get_display_name(&claim.principal), claim.worker)
}

pub fn explain_task(view: &ReadContext, input: ExplainTask) -> Result<Why> {
    require_plan_read(view)?;
    let node = resolve_node_reference(view, &input.id, None)?;
    let schedule = get_schedule(view);
    let index = get_node_index(&schedule, &node)?;
    let id = &node.id;
    let status = schedule.get_status(index);
    let waiting_on =
        if matches!(status, Status::Done | Status::Canceled) { Vec::new() } else { schedule.list_obstacles(index) };
    let reason = match (status, find_claim(view, &node)) {
        (_, Some(claim)) => describe_claim(view, &claim),
        (Status::Canceled, _) if node.status != status => format!("{id} is in a canceled module"),
        (Status::Blocked, _) => format!("{id} was set aside as blocked; its note may say why"),
        (Status::Planned, _) if !waiting_on.is_empty() => format!("{id} waits for {}", describe_obstacles(&waiting_on)),
        (Status::Planned, _) => format!("{id} is a module, and is done when all of its tasks are"),
        (Status::Ready, _) => match next::list_reservers(view, &node).next() {
            Some(principal) => format!("{id} is ready, and kept for {}", view.get_display_name(principal)),
            None if node.is_unsorted() => {
                format!("{id} is in the inbox with no scope, so a worker must ask for it by id")
            }
            None => format!("{id} is ready"),
        },
        _ => format!("{id} is {status}"),
    };
    Ok(Why { id: id.clone(), status, reason, waiting_on })
}

/// Why no task can be claimed.
pub struct IdleExplanation {
    pub reason: String,
    /// The first tasks that have unfinished dependencies.
    pub waiting: Vec<Waiting>,
}

pub fn explain_no_ready_task(view: &ReadContext, schedule: &Schedule, module: Option<usize>) -> IdleExplanation {
    let graph = schedule.graph();
    let mut counts_by_state = BTreeMap::new();
    let mut waiting = Vec::new();
    let mut task_count = 0;
    for (index, task) in graph.nodes().iter().enumerate() {
        if !task.is_task() || module.is_some_and(|module| !graph.is_ancestor_or_self(module, index)) {
            continue;
        }
        task_count += 1;
        let state = match schedule.get_status(index) {
            Status::Done | Status::Canceled => continue,
            Status::Doing => "in progress",
            Status::Blocked => "set aside as blocked",
            Status::Ready if task.is_unsorted() => "in the inbox with no scope",
            Status::Ready => "kept for somebody else",
            Status::Planned => "waiting for other tasks",
        };
        *counts_by_state.entry(state).or_insert(0) += 1;
        if schedule.get_status(index) == Status::Planned && waiting.len() < MAX_LISTED_ITEMS {
            let obstacles = schedule.list_obstacles(index).into_iter().take(MAX_LISTED_ITEMS);
            waiting.push(Waiting { id: task.id.clone(), waiting_on: obstacles.map(|obstacle| obstacle.id).collect() });
        }
    }
    let reason = if task_count == 0 {
        "there are no tasks yet; import a plan or add tasks to it".into()
    } else if counts_by_state.is_empty() {
        "every task is done or canceled".into()
    } else {
        let mut parts: Vec<_> = counts_by_state.iter().map(|(state, count)| format!("{count} {state}")).collect();
        if let Some(flag) =
            watchdog::list_flags(view, schedule).iter().find(|flag| flag.kind == FlagKind::DeadDependency)
        {
            parts.push(format!("and {}", flag.message));
        }
        format!("nothing is ready: {}", parts.join(", "))
    };
    IdleExplanation { reason, waiting }
}

pub fn list_claims(view: &ReadContext, input: ListClaims) -> Result<HeldClaims> {
    require_plan_read(view)?;
    if input.all {
        view.caller.to_authority().check_role(Role::Maintainer)?;
    }
    let claims = view.get_table::<Claim>().iter().filter(|claim| input.all || is_caller_claim(view, claim, None));
    Ok(HeldClaims { claims: claims.map(|claim| Claim::clone(claim)).collect() })
}
