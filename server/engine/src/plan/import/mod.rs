//! Importing another tool's plan. The file is parsed and fitted to the plan off the writer.

mod beads;
mod board;
mod fit;
mod github;
mod markdown;
mod source;
mod speckit;
mod taskmaster;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use teamplane_model::id::{ApprovalId, NodeId, PrincipalId};
use teamplane_model::plan::*;
use teamplane_model::policy::Effect;
use teamplane_model::words::format_count;
use teamplane_model::{Error, ErrorCode, EventType, Result};
use teamplane_os::run_blocking;

use self::source::{ImportWarnings, Source};
use super::cache::get_schedule;
use super::edit::{self, ChangeSet, build_addition};
use super::proposal::{self, ProposalFields};
use super::records::get_plan_version;
use super::requests::build_plan_request;
use crate::record::{AuthContext, PlanHead};
use crate::task::find_node;
use crate::{ReadContext, RequestContext, Tx};

const MAX_PROPOSED_BYTES: usize = 4 << 20;
/// How often an import is prepared off the writer before a plan that keeps changing forces it onto the writer.
const MAX_OPTIMISTIC_ATTEMPTS: usize = 2;
const IMPORTED_EVENTS_PER_EVENT: usize = 500;
/// The requester of an imported board's pending proposals. It is nobody, so the importer may resolve them.
const IMPORTED_AUTHOR: &str = "import";

/// What an import adds to the plan. A proposed import stores it in the approval's fields.
#[derive(Default, Serialize, Deserialize)]
pub struct ImportedNodes {
    format: String,
    nodes: Vec<Node>,
    /// Existing tasks, each with the new nodes that it also depends on.
    links: Vec<(NodeId, Vec<NodeId>)>,
    info: Option<PlanInfo>,
    version: u64,
}

struct PreparedImport {
    imported: ImportedNodes,
    report: ImportReport,
    warnings: ImportWarnings,
    history: Vec<Value>,
    /// The reason and the ops of each proposal that the file had pending.
    proposals: Vec<(String, Vec<EditOp>)>,
    /// The version of the plan's last edit when this was prepared.
    edited_version: u64,
}

pub async fn import_plan(call: RequestContext, input: ImportPlan) -> Result<ImportReport> {
    // This cheap check keeps an unauthorized caller from making the server parse a large file.
    if call.read_snapshot()?.evaluate_policy(&build_plan_request("plan.import"))?.effect == Effect::Deny {
        call.run_read(|view| view.require_allowed(&build_plan_request("plan.propose"))).await?;
    }
    let are_commands_confirmed = input.confirm_commands;
    let input = Arc::new(input);
    for _ in 0..MAX_OPTIMISTIC_ATTEMPTS {
        let view = call.read_snapshot()?;
        let attempt_input = input.clone();
        let prepared = run_blocking(move || prepare_import(&view, &attempt_input)).await?;
        if input.dry_run {
            return Ok(ImportReport { notes: prepared.warnings.into_lines(), ..prepared.report });
        }
        let commit_if_current = move |tx: &mut Tx| {
            if PlanHead::from_view(tx).last_edit_version != prepared.edited_version {
                return Ok(None);
            }
            commit_import(tx, prepared, are_commands_confirmed).map(Some)
        };
        if let Some(report) = call.run_transaction(commit_if_current).await? {
            return Ok(report);
        }
    }
    call.run_transaction(move |tx| commit_import(tx, prepare_import(tx, &input)?, are_commands_confirmed)).await
}

fn prepare_import(view: &ReadContext, input: &ImportPlan) -> Result<PreparedImport> {
    let mut source = Source::parse(&input.content, input.name.as_deref())?;
    let schedule = get_schedule(view);
    let head = PlanHead::from_view(view);
    let fitted = fit::fit_to_plan(&mut source, schedule.graph())?;
    let is_plan_empty = schedule.graph().nodes().is_empty();
    for node in &fitted.added {
        for command in &node.verify {
            source.warnings.add_warning(&node.id, format!("has a check that the gate will run: {command}"));
        }
    }
    let history = match input.events.as_deref() {
        Some(events) if is_plan_empty => parse_events(events, &mut source.warnings),
        Some(_) if !fitted.added.is_empty() => {
            source.warnings.add_warning("events.jsonl", "left out, since the plan has a history of its own");
            Vec::new()
        }
        _ => Vec::new(),
    };
    let task_count = fitted.added.iter().filter(|node| node.is_task()).count();
    let report = ImportReport {
        tasks: task_count,
        modules: fitted.added.len() - task_count,
        skipped: source.skipped_count,
        commands: deduplicate_items(fitted.added.iter().flat_map(|node| &node.verify).cloned()),
        format: source.format.into(),
        version: get_plan_version(view),
        ..ImportReport::default()
    };
    let mut imported = ImportedNodes {
        format: source.format.into(),
        nodes: fitted.added,
        links: fitted.links,
        info: None,
        version: 0,
    };
    if is_plan_empty {
        imported.version = source.version;
        if head.info.is_none() {
            imported.info = source
                .info
                .filter(|info| is_single_line(&info.name, MAX_TITLE_CHARS) && info.goal.len() <= MAX_TEXT_BYTES);
        }
    }
    Ok(PreparedImport {
        imported,
        report,
        warnings: source.warnings,
        history,
        proposals: source.proposals,
        edited_version: head.last_edit_version,
    })
}

/// Returns the events of an `events.jsonl` file verbatim, and adds a warning for each line that is not an event.
fn parse_events(text: &str, warnings: &mut ImportWarnings) -> Vec<Value> {
    #[derive(Deserialize)]
    struct RequiredMembers {
        #[serde(rename = "kind")]
        _kind: String,
    }
    let mut events = Vec::new();
    for (line, line_number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        if line.trim().is_empty() {
            continue;
        }
        match line.parse::<Value>() {
            Ok(event)
                if event.is_object() && RequiredMembers::deserialize(&event).is_ok() && !line.contains("\\u0000") =>
            {
                events.push(event)
            }
            _ => warnings.add_warning(&format!("events.jsonl, line {line_number}"), "skipped: not a whole event"),
        }
    }
    events
}

fn commit_import(tx: &mut Tx, prepared: PreparedImport, are_commands_confirmed: bool) -> Result<ImportReport> {
    let PreparedImport { imported, mut report, mut warnings, history, proposals, .. } = prepared;
    let is_direct = edit::authorize_edit_or_proposal(tx, &build_plan_request("plan.import"))?;
    let commands = &report.commands;
    if is_direct && !are_commands_confirmed && !commands.is_empty() {
        let message = format!("the file has {} that the gate would run", format_count(commands.len(), "command"));
        return Err(Error::invalid(ErrorCode::CommandsNeedConfirming, message)
            .with_details(json!({ "commands": commands }))
            .with_hint("read them, then import again and confirm them"));
    }
    let has_changes = !imported.nodes.is_empty() || imported.info.is_some();
    if has_changes && !is_direct {
        report.approval_id = Some(propose_import(tx, imported)?);
    } else if has_changes {
        for events in history.chunks(IMPORTED_EVENTS_PER_EVENT) {
            tx.emit_event(EventType::PlanHistory, json!({ "events": events }))?;
        }
        store_imported_nodes(tx, imported, tx.caller.get_id().clone())?;
        for (reason, ops) in proposals {
            recreate_proposal(tx, reason, ops, &mut warnings);
        }
    }
    let status = if report.approval_id.is_some() { EditStatus::SubmittedForApproval } else { EditStatus::Applied };
    Ok(ImportReport { status: Some(status), version: get_plan_version(tx), notes: warnings.into_lines(), ..report })
}

fn propose_import(tx: &mut Tx, imported: ImportedNodes) -> Result<ApprovalId> {
    if serde_json::to_string(&imported)?.len() > MAX_PROPOSED_BYTES {
        let message = format!("a proposed import may add at most {} MiB", MAX_PROPOSED_BYTES >> 20);
        return Err(Error::invalid(ErrorCode::InputTooLarge, message).with_hint("ask a person to import it"));
    }
    let diff =
        build_changes(tx, imported.nodes.clone(), &imported.links)?.iter().flat_map(Change::format_lines).collect();
    let reason = format!("import {} from {}", format_count(imported.nodes.len(), "node"), imported.format);
    proposal::create_proposal(tx, ProposalFields { reason, diff, import: Some(imported), ..ProposalFields::default() })
}

/// Files a proposal that the imported board had pending, and adds its outcome to `warnings`.
fn recreate_proposal(tx: &mut Tx, reason: String, ops: Vec<EditOp>, warnings: &mut ImportWarnings) {
    let subject = format!("the proposal {:?}", truncate_chars(&reason, 80));
    let create_proposal = |tx: &mut Tx| {
        let diff = edit::preview_ops(tx, &ops)?.format_diff();
        proposal::create_proposal(tx, ProposalFields { reason, ops, diff, ..ProposalFields::default() })
    };
    let author = AuthContext::from_principal(tx.get_project_name(), IMPORTED_AUTHOR);
    match tx.with_savepoint(|tx| tx.with_audit_actor(author, create_proposal)) {
        Ok(approval_id) => warnings.add_warning(&subject, format!("still waits for a person, as {approval_id}")),
        Err(error) => warnings.add_warning(&subject, format!("skipped: {}", error.message)),
    }
}

fn build_changes(view: &ReadContext, nodes: Vec<Node>, links: &[(NodeId, Vec<NodeId>)]) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (node, rank) in nodes.into_iter().zip(PlanHead::from_view(view).next_rank..) {
        if find_node(view, &node.id).is_ok() {
            return Err(Error::invalid(ErrorCode::DupId, format!("the plan already has {:?}", node.id))
                .with_hint("import the file again"));
        }
        changes.push(build_addition(Node { rank, ..node }));
    }
    for (node_id, added_dependencies) in links {
        let before = find_node(view, node_id)?;
        let after = Node { deps: [&before.deps[..], added_dependencies].concat(), ..Node::clone(&before) };
        changes.push(Change { before: Some(before), after: Some(Arc::new(after)) });
    }
    Ok(changes)
}

pub fn store_imported_nodes(tx: &mut Tx, imported: ImportedNodes, author: PrincipalId) -> Result<()> {
    let ImportedNodes { format, nodes, links, info, version } = imported;
    let task_count = nodes.iter().filter(|node| node.is_task()).count();
    let module_count = nodes.len() - task_count;
    let changes = build_changes(tx, nodes, &links)?;
    let version = edit::store_changes(tx, ChangeSet { changes, info, author, min_version: version })?;
    get_schedule(tx).graph().check_problems()?;
    let data = json!({ "version": version, "format": format, "tasks": task_count, "modules": module_count });
    tx.emit_event(EventType::PlanImported, data)
}
