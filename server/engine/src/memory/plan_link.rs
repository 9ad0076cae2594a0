//! Links the plan and memory: a push stores a milestone note, and a pull finds the notes relevant to the open tasks.

use teamplane_model::Result;
use teamplane_model::memory::*;
use teamplane_model::plan::{MapPlan, Node, PlanMap, Status};
use teamplane_os::run_blocking;

use super::access::TEAM_NAMESPACE;
use super::catalog::{collect_ids, hash_subject};
use super::note_store::{load_catalog, read_notes};
use super::notes::put_note;
use super::pack;
use super::search::search_notes;
use crate::{ReadContext, RequestContext, plan};

const MILESTONE_TOPIC: &str = "plan milestone";
const DIGEST_PREFIX_LENGTH: usize = 12;
const MAX_QUERY_TASKS: usize = 20;

pub async fn link_plan(call: RequestContext, LinkPlan { action, note }: LinkPlan) -> Result<PlanLink> {
    let action = LinkAction::parse(&action)?;
    let view = call.read_snapshot()?;
    let map = run_blocking(move || plan::render_plan_map(&view, MapPlan { max_bytes: Some(0), ..MapPlan::default() }))
        .await?;
    let view = call.read_snapshot()?;
    let digest: String = map.digest.chars().take(DIGEST_PREFIX_LENGTH).collect();
    match action {
        LinkAction::Push => {
            let input = PutNote {
                kind: Some(NoteKind::Handoff.to_string()),
                topic: MILESTONE_TOPIC.into(),
                text: format_milestone(&view, &map, &digest, note.as_deref()),
                provenance: Some(Provenance { source: Some("plan_link".into()), ..Provenance::default() }),
                ..PutNote::default()
            };
            let milestone = put_note(call, input).await?;
            Ok(PlanLink { action, digest, summary: Some(milestone.text), notes: Vec::new() })
        }
        LinkAction::Pull => {
            let summary = read_latest_milestone(&call, &view).await?;
            let query = format!("{} {}", note.unwrap_or_default(), build_plan_query(&view));
            let search = search_notes(call, SearchNotes { q: Some(query), ..SearchNotes::default() }).await?;
            Ok(PlanLink { action, digest, summary, notes: search.results })
        }
    }
}

async fn read_latest_milestone(call: &RequestContext, view: &ReadContext) -> Result<Option<String>> {
    let ids = {
        let catalog = load_catalog(&call.engine).await?;
        let mask = catalog.select_readable_partitions(view, |partition| partition.audience == Audience::Team);
        let subject_hash = hash_subject(&TEAM_NAMESPACE, MILESTONE_TOPIC);
        collect_ids(catalog.find_by_subject(&subject_hash, &mask).max_by_key(|entry| &entry.id))
    };
    Ok(read_notes(call, &ids).await?.pop().map(|note| note.text))
}

fn iter_uncanceled_tasks(view: &ReadContext) -> impl Iterator<Item = &Node> {
    view.get_table::<Node>().iter().map(|node| &**node).filter(|node| node.is_task() && node.status != Status::Canceled)
}

fn format_milestone(view: &ReadContext, map: &PlanMap, digest: &str, comment: Option<&str>) -> String {
    let task_count = iter_uncanceled_tasks(view).count();
    let done_count = iter_uncanceled_tasks(view).filter(|task| task.status == Status::Done).count();
    let plan_name = plan::get_plan_info(view).name;
    let clauses = [
        Some(format!("{plan_name} v{} ({digest}): {done_count}/{task_count} tasks done", map.version)),
        map.station.as_ref().map(|task| format!("working on {task}")),
        map.drift_block.as_ref().map(|drift| format!("stopped by drift: {}", drift.reason)),
        comment.map(pack::to_single_line).filter(|comment| !comment.is_empty()),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// Joins the plan's name and goal with the titles and scopes of the open tasks, those in progress first.
fn build_plan_query(view: &ReadContext) -> String {
    let mut open_tasks: Vec<&Node> = iter_uncanceled_tasks(view).filter(|task| !task.is_finished()).collect();
    open_tasks.sort_by_key(|task| (task.status != Status::Doing, task.priority, task.rank));
    let task_text: String =
        open_tasks.iter().take(MAX_QUERY_TASKS).map(|task| format!(" {} {}", task.title, task.scope)).collect();
    let info = plan::get_plan_info(view);
    format!("{} {}{task_text}", info.name, info.goal)
}
