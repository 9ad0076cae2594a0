//! Formats the responses of plan operations as text.

use teamplane_model::Scope;
use teamplane_model::plan::{
    Checked, Drift, DriftVerdict, EditOutcome, Enforcement, Flag, Holder, ImportReport, Issued, NodeView, TaskLine,
    TaskLines, truncate_chars,
};
use teamplane_model::words::format_count;

use crate::output::{format_list, format_relative_time, format_table};

const MAX_TITLE_COLUMN_CHARS: usize = 60;
const MAX_SCOPE_COLUMN_CHARS: usize = 40;

fn format_order(order: Option<u32>) -> String {
    order.map(|order| format!("#{order}")).unwrap_or_default()
}

/// Formats the node's scope. A task without its own scope shows the one that it inherits.
fn format_scope(NodeView { node, effective_scope, .. }: &NodeView) -> String {
    let is_inherited = node.is_task() && node.scope.is_empty();
    if !is_inherited {
        node.scope.to_string()
    } else if *effective_scope == Scope::new_unrestricted() {
        "** (unscoped)".into()
    } else {
        format!("{effective_scope} (its module's)")
    }
}

pub fn format_node(view: &NodeView) -> String {
    let node = &view.node;
    let holder = view.holder.as_ref().map(|holder| format!("{} (worker {})", holder.display, holder.worker));
    let mut fields = vec![
        ("Status", format!("{} {}", node.status, format_order(view.order))),
        ("Held by", holder.unwrap_or_default()),
        ("Task id", format_list(&node.task_id)),
        ("Module", format_list(&node.parent)),
        ("Priority", node.priority.to_string()),
        ("Depends on", format_list(&node.deps)),
        ("Scope", format_scope(view)),
    ];
    for (label, values) in [("Acceptance", &node.acceptance), ("Check", &node.verify), ("Evidence", &node.evidence)] {
        fields.extend(values.iter().map(|value| (label, value.clone())));
    }
    let field_lines: String = fields
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("{label}: {}\n", value.trim_end()))
        .collect();
    format!("{}: {}\n{field_lines}\n{}", node.id, node.title, node.note.as_deref().unwrap_or_default())
}

/// Formats the task that `plan next` claimed, or the reason why it claimed none.
pub fn format_claim_result(response: &Issued) -> String {
    let Some(task) = &response.issued else {
        let mut text = format!("No task: {}", response.reason.as_deref().unwrap_or_default());
        for task in &response.waiting {
            text += &format!("\n  {} waits for {}", task.id, format_list(&task.waiting_on));
        }
        return text;
    };
    let mut text = format!("Claimed {}\n\n", format_node(task).trim_end());
    if let Some(worktree) = &response.worktree {
        text += &format!("Worktree: {worktree}\n");
    }
    if let Some(token) = &response.token {
        text += &format!("Token: {token}\n");
    }
    text
}

pub fn format_task_table(lines: &TaskLines) -> String {
    match &lines.reason {
        Some(reason) => format!("No task: {reason}"),
        None => format_table(
            ["ORDER", "ID", "STATUS", "PRIORITY", "TITLE", "SCOPE"],
            lines.tasks.iter().map(format_task_row),
        ),
    }
}

fn format_task_row(TaskLine { node, order }: &TaskLine) -> [String; 6] {
    [
        format_order(*order),
        node.id.to_string(),
        node.status.to_string(),
        format!("P{}", node.priority),
        truncate_chars(&node.title, MAX_TITLE_COLUMN_CHARS),
        truncate_chars(&node.scope.to_string(), MAX_SCOPE_COLUMN_CHARS),
    ]
}

pub fn format_claims(holders: &[Holder], drift_records: &[Drift], flags: &[Flag]) -> String {
    let mut text = format_table(["TASK", "HOLDER", "WORKER", "SINCE", "LAPSES"], holders.iter().map(format_holder_row));
    for drift in drift_records {
        text += &format!("\nDrift: {}", drift.reason);
    }
    for flag in flags {
        text += &format!("\nFlag: {}", flag.message);
    }
    text
}

fn format_holder_row(holder: &Holder) -> [String; 5] {
    let expiry = if holder.reserved { "lapsed, with changes".into() } else { format_relative_time(holder.expires_at) };
    [
        holder.node_id.to_string(),
        holder.display.clone(),
        holder.worker.clone(),
        format_relative_time(holder.since),
        expiry,
    ]
}

pub fn format_scope_check(check: &Checked) -> String {
    let out_of_scope_paths: String = check.stray.iter().map(|path| format!("\n  {path}")).collect();
    format!("{}: {}{out_of_scope_paths}", check.id, describe_drift_verdict(check.drift))
}

pub fn describe_drift_verdict(verdict: DriftVerdict) -> &'static str {
    match verdict {
        DriftVerdict::Ok => "every change is within the scope",
        DriftVerdict::Skip => "unverified, as no checkout of it was found here",
        DriftVerdict::Alert => "changes outside the scope were logged",
        DriftVerdict::Block => "changes outside the scope must be undone, or cleared by a person",
    }
}

pub fn format_enforcement(state: &Enforcement) -> String {
    match &state.pause {
        Some(pause) => format!("Scopes are not enforced until {} ({})", pause.until, format_relative_time(pause.until)),
        None if state.observe_only => "Scopes are only observed, as the setting plan.observeOnly says".into(),
        None => "Scopes are enforced".into(),
    }
}

pub fn format_edit_outcome(outcome: &EditOutcome) -> String {
    let headline = match &outcome.approval_id {
        Some(approval_id) => format!("Proposed as {approval_id}. Nothing changes until a person approves it."),
        None if outcome.diff.is_empty() => "The plan is like that already".into(),
        None => format!("Saved version {}", outcome.version),
    };
    format!("{headline}\n{}", outcome.diff.join("\n"))
}

pub fn format_import_report(report: &ImportReport) -> String {
    let action = match (report.status, &report.approval_id) {
        (None, _) => "Would import".to_owned(),
        (Some(_), Some(approval_id)) => format!("Proposed, as {approval_id}, to import"),
        (Some(_), None) => "Imported".to_owned(),
    };
    let tasks = format_count(report.tasks, "task");
    let modules = format_count(report.modules, "module");
    let notes = report.notes.join("\n");
    format!("{action} {tasks} and {modules} from {}; skipped {}\n{notes}", report.format, report.skipped)
}
