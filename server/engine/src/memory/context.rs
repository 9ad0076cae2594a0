//! Builds the context pack: determines its sections, their order and their shares of the budget.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use teamplane_model::guard::FileNote;
use teamplane_model::id::NoteId;
use teamplane_model::memory::*;
use teamplane_model::plan::{Issued, Node, Status};
use teamplane_model::{RepoPath, Result};

use super::brain::{can_read_plan, list_active_tasks};
use super::brain_directory::get_draft_agent;
use super::context_items::{
    render_draft, render_instructions, render_note, render_predecessor, render_profile, render_project_state,
    render_task, render_todos, render_write_back_protocol,
};
use super::context_selection::{RankedNotes, select_notes};
use super::note_store::{is_catalog_loaded, load_catalog, read_notes};
use super::pack::{self, Section, TruncationMode};
use super::pages::to_directory_name;
use crate::record::{AuthContext, PageKey};
use crate::{ReadContext, RequestContext, plan, task};

/// A lower bound on the length of a rendered note, so that enough notes are selected to fill a section.
const MIN_CHARS_PER_NOTE: usize = 100;
const MAX_NOTES_PER_SECTION: usize = 200;
const MAX_PREDECESSORS: usize = 12;
const MAX_FILE_NOTES: usize = 5;

#[derive(Default)]
struct SectionContent {
    items: Vec<String>,
    /// The number of items that were excluded from `items` by a count limit.
    excluded_count: usize,
}

impl From<Vec<String>> for SectionContent {
    fn from(items: Vec<String>) -> Self {
        Self { items, excluded_count: 0 }
    }
}

fn build_section(
    title: &'static str,
    share: usize,
    truncation: TruncationMode,
    content: impl Into<SectionContent>,
) -> Section {
    let content = content.into();
    Section { title, share, truncation, items: content.items, excluded_count: content.excluded_count }
}

/// Returns the newest notes that refer to `paths`, or none if the catalog's initial load has not finished.
pub async fn find_file_notes(call: &RequestContext, paths: &[RepoPath]) -> Result<Vec<FileNote>> {
    if !is_catalog_loaded(&call.engine) {
        return Ok(Vec::new());
    }
    let catalog = load_catalog(&call.engine).await?;
    let view = call.read_snapshot()?;
    let mask = catalog.select_readable_partitions(&view, |partition| partition.project == *view.get_project_name());
    let entries = paths.iter().flat_map(|path| catalog.find_by_path(&path.to_lowercase(), &mask));
    let ids: BTreeSet<&NoteId> = entries.map(|entry| &entry.id).collect();
    let newest_ids: Vec<NoteId> = ids.into_iter().rev().take(MAX_FILE_NOTES).cloned().collect();
    drop(catalog);
    let notes = read_notes(call, &newest_ids).await?;
    Ok(notes.into_iter().map(|note| FileNote { text: render_note(&note), id: note.id.into() }).collect())
}

/// Adds the pack that the claim's task token would get. If the pack cannot be built, the claim is returned without it.
pub async fn attach_context_pack(call: &RequestContext, issued: Issued) -> Issued {
    let claim = call.read_snapshot().ok().and_then(|view| task::find_caller_claim(&view, Some(&issued.worker)));
    let Some(mandate_id) = claim.and_then(|claim| claim.mandate_id.clone()) else { return issued };
    let worker_call =
        call.engine.create_context(AuthContext { task_token: true, ..call.auth_context.with_mandate(&mandate_id) });
    let pack = build_context_pack(worker_call, GetContext::default()).await;
    Issued { context: pack.ok().map(|pack| pack.text), ..issued }
}

/// Returns a call on behalf of the agent `agent_name` if the caller is that agent's person.
fn find_own_agent_call(view: &ReadContext, agent_name: Option<&str>) -> Option<RequestContext> {
    let agent = view.find_member(agent_name?).ok()?;
    if !view.caller.is_person() || agent.person.as_ref() != Some(view.caller.get_id()) {
        return None;
    }
    Some(view.engine.create_context(AuthContext::from_principal(view.get_project_name(), &agent.id)))
}

/// Returns the requested task, else the mandate's, else the claimed one, with its effective scope.
fn find_context_task(view: &ReadContext, input: &GetContext) -> Result<Option<Node>> {
    let claim = task::find_caller_claim(view, input.worker.as_deref());
    let own_task_id = view.caller.get_task_id().or(claim.as_ref().map(|claim| &claim.task_id));
    let Some(reference) = input.task.as_deref().or(own_task_id.map(|id| id.as_str())) else { return Ok(None) };
    if !can_read_plan(view) {
        return Ok(None);
    }
    let node = task::find_task(view, reference)?;
    Ok(Some(Node { scope: task::find_scope_node(view, &node).scope.clone(), ..Node::clone(&node) }))
}

/// Returns the completed tasks that `task` or one of its ancestors depends on, the most recently updated first.
fn list_predecessors(view: &ReadContext, task: &Node) -> Vec<Arc<Node>> {
    let schedule = plan::get_schedule(view);
    let graph = schedule.graph();
    let nodes = graph.nodes();
    let lineage = graph.find_index(&task.id).into_iter().flat_map(|index| graph.iter_self_and_ancestors(index));
    let dependency_ids = lineage.filter_map(|index| nodes.get(index)).flat_map(|node| &node.deps);
    let indexes: BTreeSet<usize> =
        dependency_ids.filter_map(|id| graph.find_index(id)).flat_map(|index| graph.iter_subtree(index)).collect();
    let mut predecessors: Vec<&Arc<Node>> = indexes.into_iter().filter_map(|index| nodes.get(index)).collect();
    predecessors.retain(|node| node.is_task() && node.status == Status::Done);
    predecessors.sort_by_key(|node| Reverse(node.updated_at));
    predecessors.into_iter().take(MAX_PREDECESSORS).cloned().collect()
}

fn render_newest_drafts(view: &ReadContext, agent: &str, settings: &ContextSettings) -> Result<SectionContent> {
    if !settings.include_private_workspace {
        return Ok(SectionContent::default());
    }
    let mut drafts = view.list_readable_pages(Part::Draft);
    drafts.retain(|draft| get_draft_agent(&draft.key.name) == agent);
    drafts.sort_by_key(|draft| Reverse(draft.updated_at));
    let mut items = Vec::new();
    for draft in drafts.iter().take(settings.max_workspace_files) {
        items.push(render_draft(&draft.to_page(view)?, settings.max_workspace_file_chars));
    }
    Ok(SectionContent { items, excluded_count: drafts.len().saturating_sub(settings.max_workspace_files) })
}

/// Returns the page of `part` if `settings` include it and the caller may read it. `agent` selects the profile.
fn read_included_page(view: &ReadContext, settings: &ContextSettings, part: Part, agent: &str) -> Result<Option<Page>> {
    let is_included = match part {
        Part::Charter => settings.include_team_charter,
        Part::Rules => settings.include_global_rules,
        Part::State => settings.include_project_state,
        Part::Todo => settings.include_todo,
        Part::Profile => settings.include_profiles,
        Part::Anchor => true,
        Part::Draft | Part::Other => false,
    };
    let name = if part == Part::Profile { Some(agent) } else { None };
    match PageKey::from_name(view, part, name)?.find_readable_page(view)? {
        Some(page) if is_included => page.to_page(view).map(Some),
        _ => Ok(None),
    }
}

/// Builds a pack that is deterministic for a given state, and contains only what the caller could otherwise read.
///
/// A person who names their own agent gets that agent's pack, without the content that only the agent may read.
pub async fn build_context_pack(call: RequestContext, input: GetContext) -> Result<ContextPack> {
    let requester_view = call.read_snapshot()?;
    let call = find_own_agent_call(&requester_view, input.agent.as_deref()).unwrap_or(call);
    let view = call.read_snapshot()?;
    let settings = view.require_project()?.settings.context.clone();
    let task = find_context_task(&view, &input)?;
    let predecessors = task.as_ref().map(|task| list_predecessors(&view, task)).unwrap_or_default();
    let agent = to_directory_name(input.agent.as_deref().unwrap_or(view.get_display_name(view.caller.get_id())));

    let mut selection = {
        let catalog = load_catalog(&call.engine).await?;
        let requester = requester_view.to_reader();
        let mask = catalog.select_readable_partitions(&view, |partition| {
            (partition.project == *view.get_project_name() || partition.audience == Audience::Global)
                && requester.can_read(&partition.project, &partition.audience)
        });
        let limit = (settings.max_chars_per_section / MIN_CHARS_PER_NOTE).clamp(1, MAX_NOTES_PER_SECTION);
        select_notes(&catalog, &mask, task.as_ref(), &predecessors, input.query.as_deref().unwrap_or_default(), limit)
    };
    if !settings.include_global_rules {
        selection.global = RankedNotes::default();
    }
    let note_groups = [&selection.handoffs, &selection.personal, &selection.team, &selection.global];
    let notes = read_notes(&call, &note_groups.map(|group| group.ids.as_slice()).concat()).await?;
    let render_notes = |group: &RankedNotes| SectionContent {
        items: notes.iter().filter(|note| group.ids.contains(&note.id)).map(render_note).collect(),
        excluded_count: group.excluded_count,
    };
    let read_page = |part: Part| read_included_page(&view, &settings, part, &agent);

    let mut handoffs = render_notes(&selection.handoffs);
    handoffs.items.extend(predecessors.iter().map(|task| render_predecessor(task)));
    let mut rules = render_notes(&selection.global);
    rules.items = [render_instructions(read_page(Part::Rules)?), rules.items].concat();
    let project_state = if settings.include_project_state {
        render_project_state(read_page(Part::State)?, list_active_tasks(&view))
    } else {
        Vec::new()
    };
    let sections = [
        build_section("Task", 0, TruncationMode::SkipItem, task.as_ref().map(render_task).unwrap_or_default()),
        build_section("Hand-offs", 10, TruncationMode::SkipItem, handoffs),
        build_section(
            "Identity anchor",
            6,
            TruncationMode::DropRemainder,
            render_instructions(read_page(Part::Anchor)?),
        ),
        build_section("Personal notes", 12, TruncationMode::SkipItem, render_notes(&selection.personal)),
        build_section("Team notes", 20, TruncationMode::SkipItem, render_notes(&selection.team)),
        build_section("Team-wide rules", 10, TruncationMode::SkipItem, rules),
        build_section("Charter", 8, TruncationMode::DropRemainder, render_instructions(read_page(Part::Charter)?)),
        build_section("Project state", 8, TruncationMode::DropRemainder, project_state),
        build_section("To-dos", 8, TruncationMode::DropRemainder, render_todos(read_page(Part::Todo)?)),
        build_section("Profile", 6, TruncationMode::DropRemainder, render_profile(read_page(Part::Profile)?)),
        build_section("Drafts", 6, TruncationMode::SkipItem, render_newest_drafts(&requester_view, &agent, &settings)?),
        build_section("Write-back protocol", 8, TruncationMode::DropRemainder, render_write_back_protocol(&agent)),
    ];
    let budget = pack::compute_budget(settings.max_total_chars, input.budget, input.max_bytes);
    Ok(pack::assemble_pack(&sections, budget, settings.max_chars_per_section))
}
