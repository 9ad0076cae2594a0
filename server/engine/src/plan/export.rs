//! Writing `.plan-board/`, on request or whenever the plan changes.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use teamplane_model::constants::PLAN_EXPORT_DIRECTORY;
use teamplane_model::error::IoContext;
use teamplane_model::id::{NodeId, ProjectName};
use teamplane_model::plan::{ExportPlan, PlanFiles};
use teamplane_model::project::Project;
use teamplane_model::{Error, ErrorCode, EventType, Result};
use teamplane_os::{files, run_blocking};

use super::board::{Board, compute_board_digest};
use super::cache::{get_schedule, mark_version_exported};
use super::export_history::{BoardEvent, render_history};
use super::proposal;
use super::read::{format_truncated_list, require_plan_read};
use super::records::{get_plan_info, get_plan_version};
use crate::record::PlanHead;
use crate::{Engine, ReadContext, RequestContext};

pub const BOARD_FILE: &str = "plan.board.json";
pub const EVENTS_FILE: &str = "events.jsonl";
const EARLIER_EVENTS_FILE: &str = "events.earlier.jsonl";
const ROADMAP_FILE: &str = "ROADMAP.md";
/// The members of a node that a person may edit in the board file.
const AUTHORED_KEYS: [&str; 9] =
    ["title", "parent", "status", "deps", "priority", "acceptance", "scope", "verify", "note"];

/// What is compared of a board file before it is overwritten.
#[derive(Default, Deserialize)]
#[serde(default)]
struct BoardFile {
    digest: Value,
    nodes: Option<Vec<BoardNode>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BoardNode {
    id: NodeId,
    /// The importer accepts other types than a string here, and they count as absent.
    updated_at: Value,
    #[serde(flatten)]
    members: Map<String, Value>,
}

impl BoardNode {
    fn list_authored_values(&self) -> [&Value; AUTHORED_KEYS.len()] {
        AUTHORED_KEYS.map(|key| self.members.get(key).unwrap_or(&Value::Null))
    }
}

pub async fn export_plan(call: RequestContext, _: ExportPlan) -> Result<PlanFiles> {
    call.run_read(require_plan_read).await?;
    render_plan_files(call.read_snapshot()?).await
}

async fn render_plan_files(view: ReadContext) -> Result<PlanFiles> {
    let events = render_history(&view).await?;
    run_blocking(move || {
        let info = get_plan_info(&view);
        let schedule = get_schedule(&view);
        let board = Board::new(
            get_plan_version(&view),
            &info,
            &schedule,
            &proposal::list_pending_proposals(&view),
            &mut Default::default(),
        )?;
        Ok(PlanFiles {
            version: get_plan_version(&view),
            board: board.to_json()?,
            events,
            roadmap: board.render_roadmap(),
            mermaid: board.render_mermaid(),
            digest: board.digest,
            removed: PlanHead::from_view(&view).removals.iter().map(|(_, node_id)| node_id.clone()).collect(),
        })
    })
    .await
}

/// Fails if `existing_text`, the content of `board_path`, is unreadable or has changes that `plan` lacks.
fn require_no_unimported_changes(board_path: &Path, existing_text: &str, plan: &PlanFiles) -> Result<()> {
    let build_error = |cause: String| {
        Error::conflict(ErrorCode::ExportWouldOverwrite, format!("{} {cause}", board_path.display()))
            .with_hint("import it to add what is new, or force the export to overwrite it")
    };
    let build_parse_error = |cause: serde_json::Error| build_error(format!("cannot be read: {cause}"));
    let document: Value = existing_text.trim_start_matches('\u{feff}').parse().map_err(build_parse_error)?;
    let existing = BoardFile::deserialize(&document).map_err(build_parse_error)?;
    let is_hand_edited = existing.digest != compute_board_digest(&document)?;
    let exported: BoardFile = serde_json::from_str(&plan.board)?;
    let exported_nodes: HashMap<_, _> = exported.nodes.iter().flatten().map(|node| (&node.id, node)).collect();
    let is_unimported = |node: &&BoardNode| match exported_nodes.get(&node.id) {
        None => !plan.removed.contains(&node.id),
        Some(exported) => {
            let age_order = node.updated_at.as_str().cmp(&exported.updated_at.as_str());
            let is_newer = age_order.is_gt() || (age_order.is_eq() && is_hand_edited);
            is_newer && node.list_authored_values() != exported.list_authored_values()
        }
    };
    let node_ids: Vec<_> =
        existing.nodes.iter().flatten().filter(is_unimported).map(|node| node.id.to_string()).collect();
    if node_ids.is_empty() {
        return Ok(());
    }
    Err(build_error(format!(
        "has changes that the plan has not seen, in {}",
        format_truncated_list(node_ids.into_iter())
    )))
}

/// Writes the three files into `directory`. Without `force` it fails if the board there has unimported changes.
pub fn write_plan_files(directory: &Path, plan: &PlanFiles, force: bool) -> Result<()> {
    let board_path = directory.join(BOARD_FILE);
    if let Some(existing_text) = files::read_optional_file(&board_path)?
        && !force
    {
        require_no_unimported_changes(&board_path, &existing_text, plan)?;
    }
    preserve_foreign_history(directory, plan)?;
    for (name, text) in [(BOARD_FILE, &plan.board), (EVENTS_FILE, &plan.events), (ROADMAP_FILE, &plan.roadmap)] {
        replace_file(directory, name, text).io_context(|| format!("write {}", directory.join(name).display()))?;
    }
    Ok(())
}

/// Replaces `directory/name` atomically, with the permissions of an ordinary new file.
fn replace_file(directory: &Path, name: &str, text: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.persist(directory.join(name))?;
    Ok(())
}

/// Renames an events file whose history `plan` lacks. An import into a non-empty plan omits the board's history, so
/// that file may be its only copy.
fn preserve_foreign_history(directory: &Path, plan: &PlanFiles) -> Result<()> {
    let events_path = directory.join(EVENTS_FILE);
    let earlier_path = directory.join(EARLIER_EVENTS_FILE);
    let text = String::from_utf8_lossy_owned(std::fs::read(&events_path).unwrap_or_default());
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    let first_event = lines.find_map(|line| serde_json::from_str::<BoardEvent>(line).ok());
    if first_event.is_some_and(|event| !plan.events.contains(&event.ts.to_string())) && !earlier_path.exists() {
        std::fs::rename(&events_path, earlier_path).io_context(|| format!("rename {}", events_path.display()))?;
    }
    Ok(())
}

/// Exports the plan of each project that has `plan.export` set, if its version has changed.
pub(crate) async fn export_changed_plans(engine: Engine) -> Result<()> {
    let state = engine.load_state();
    let projects = state.get_table::<Project>(&ProjectName::default()).iter();
    let exporting_projects: Vec<_> = projects.filter(|project| project.settings.plan.export).cloned().collect();
    for project in exporting_projects {
        let call = engine.create_system_context(&project.name);
        let view = call.read_snapshot()?;
        let Some(repository) = &project.repo_path else { continue };
        let directory = Path::new(repository).join(PLAN_EXPORT_DIRECTORY);
        // A committed symlink at this path must not redirect the server's writes.
        if directory.is_symlink() || !mark_version_exported(&view) {
            continue;
        }
        let plan = render_plan_files(view).await?;
        match run_blocking(move || write_plan_files(&directory, &plan, false)).await {
            Err(error) if error.has_code(ErrorCode::ExportWouldOverwrite) => {
                let reason = format!(
                    "{PLAN_EXPORT_DIRECTORY}/{BOARD_FILE} has changes that the plan has not seen; import it first"
                );
                call.log_denial(EventType::ExportRefused, json!({ "reason": reason })).await?;
            }
            other => other?,
        }
    }
    Ok(())
}
