//! Renders the plan as a paginated text outline, so that a large plan cannot exhaust an agent's context.

use teamplane_model::Result;
use teamplane_model::plan::{DEFAULT_PRIORITY, MapPlan, PlanMap, Schedule, Status, truncate_chars};

use super::cache::{get_plan_digest, get_schedule};
use super::read::{find_module_index, format_truncated_list, list_all_drift};
use super::records::{get_plan_info, get_plan_version};
use super::{drift, oversight, proposal, watchdog};
use crate::ReadContext;
use crate::task::{find_caller_claim, find_claim};

const DEFAULT_PAGE_BYTES: usize = 8000;
const MAX_LABEL_CHARS: usize = 120;
const MAX_GOAL_CHARS: usize = 300;
const MAX_INDENT_DEPTH: usize = 8;
const COUNTED_STATUSES: [Status; 5] = [Status::Done, Status::Doing, Status::Ready, Status::Planned, Status::Blocked];

/// Renders the page of the outline that starts at `input.cursor`. Only the first page has the header.
/// A page has at least one row if any remain, even if that exceeds `input.max_bytes`.
pub fn render_plan_map(view: &ReadContext, input: MapPlan) -> Result<PlanMap> {
    let schedule = get_schedule(view);
    let proposals = proposal::list_pending_proposals(view);
    let module_filter = find_module_index(view, &schedule, input.module.as_deref())?;
    let mut rows = schedule.graph().list_outline();
    if let Some(module) = module_filter {
        rows.retain(|&(position, _)| schedule.graph().is_ancestor_or_self(module, position));
    }
    if input.open {
        rows.retain(|&(position, _)| !matches!(schedule.get_status(position), Status::Done | Status::Canceled));
    }
    let claimed_node_id = find_caller_claim(view, None).map(|claim| claim.node_id.clone());

    let start_index = input.cursor.unwrap_or(0).min(rows.len());
    let mut text = String::new();
    if start_index == 0 {
        let proposal_ids = format_truncated_list(proposals.iter().map(|proposal| proposal.id.to_string()));
        text = render_header(view, &schedule, claimed_node_id.as_deref(), proposal_ids);
    }
    let max_bytes = input.max_bytes.unwrap_or(DEFAULT_PAGE_BYTES);
    let mut next_cursor = None;
    for (index, &(position, depth)) in rows.iter().enumerate().skip(start_index) {
        let indent = "  ".repeat(depth.min(MAX_INDENT_DEPTH));
        let line = format!("{indent}{}\n", render_row(view, &schedule, position));
        if index > start_index && text.len() + line.len() > max_bytes {
            next_cursor = Some(index);
            break;
        }
        text += &line;
    }
    Ok(PlanMap {
        text,
        version: get_plan_version(view),
        digest: get_plan_digest(view, &proposals)?,
        station: claimed_node_id,
        drift_block: drift::find_blocking_drift(view, view.caller.get_id()).cloned(),
        approvals: proposals.len(),
        total: rows.len(),
        next_cursor,
    })
}

/// Renders the plan's name and version, then a line for each summary field that is not empty.
fn render_header(
    view: &ReadContext,
    schedule: &Schedule,
    claimed_node_id: Option<&str>,
    proposal_ids: String,
) -> String {
    let plan = get_plan_info(view);
    let drifted_node_ids = list_all_drift(view).into_iter().map(|drift| drift.node_id.into());
    let flag_messages =
        watchdog::list_flags(view, schedule).into_iter().map(|flag| truncate_chars(&flag.message, MAX_LABEL_CHARS));
    let pause = oversight::get_enforcement(view).pause;
    let fields = [
        ("Goal", truncate_chars(&plan.goal.replace(char::is_control, " "), MAX_GOAL_CHARS)),
        ("Tasks", format_task_counts(schedule)),
        ("Your task", claimed_node_id.unwrap_or_default().into()),
        ("Drift", format_truncated_list(drifted_node_ids)),
        ("Flags", format_truncated_list(flag_messages)),
        ("Proposals waiting", proposal_ids),
        ("Enforcement paused until", pause.map(|pause| pause.until.to_string()).unwrap_or_default()),
    ];
    let mut header = format!("{} (version {})\n", truncate_chars(&plan.name, MAX_LABEL_CHARS), get_plan_version(view));
    for (label, value) in fields {
        if !value.is_empty() {
            header += &format!("{label}: {value}\n");
        }
    }
    header + "\n"
}

/// Formats the total number of tasks and the number in each of `COUNTED_STATUSES`.
fn format_task_counts(schedule: &Schedule) -> String {
    let nodes = schedule.graph().nodes();
    let task_positions = (0..nodes.len()).filter(|&position| nodes[position].is_task());
    let task_statuses: Vec<_> = task_positions.map(|position| schedule.get_status(position)).collect();
    let status_counts = COUNTED_STATUSES.map(|status| {
        let count = task_statuses.iter().filter(|&&task_status| task_status == status).count();
        format!("{count} {status}")
    });
    format!("{} in all; {}", task_statuses.len(), status_counts.join(", "))
}

/// Renders the node at `position` with its status, dependencies, non-default priority and claim holder.
fn render_row(view: &ReadContext, schedule: &Schedule, position: usize) -> String {
    let graph = schedule.graph();
    let node = &graph.nodes()[position];
    let status = schedule.get_status(position);
    let format_order = |position: usize| schedule.get_order()[position].map(|order| format!("#{order}"));
    let label = format!("{} {}", node.id, truncate_chars(&node.title, MAX_LABEL_CHARS));
    let mut line = if node.is_task() {
        format!("{} {label} — {status}", format_order(position).as_deref().unwrap_or("--"))
    } else {
        format!("[{status}] {label}")
    };
    if !node.deps.is_empty() {
        let dependencies =
            node.deps.iter().map(|id| graph.find_index(id).and_then(format_order).unwrap_or_else(|| id.to_string()));
        line += &format!(" (deps {})", format_truncated_list(dependencies));
    }
    if node.priority != DEFAULT_PRIORITY {
        line += &format!(" P{}", node.priority);
    }
    if let Some(claim) = find_claim(view, node) {
        line += &format!(" @{}", view.get_display_name(&claim.principal));
    }
    line
}
