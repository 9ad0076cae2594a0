//! The plan's history in the plan board's `events.jsonl` format.

use serde::Deserialize;
use serde_json::{Value, json};
use teamplane_model::audit::Event;
use teamplane_model::id::ApprovalId;
use teamplane_model::identity::{Kind, Principal};
use teamplane_model::{EventType, Result};

use crate::ReadContext;
use crate::store::EventFilter;

const EVENTS_PER_PAGE: usize = 1000;
const EXPORTED_TYPE_PREFIXES: [&str; 5] = ["plan.", "task.claimed", "task.status", "task.released", "task.lapsed"];

/// One line of the file without its `seq`. An imported event's members are passed through whatever their types.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BoardEvent {
    pub ts: Value,
    kind: Value,
    actor: Value,
    payload: Value,
}

/// The data of a `plan.history` event, which holds the events of an imported board.
#[derive(Deserialize)]
struct ImportedHistory {
    events: Vec<BoardEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditData {
    approval_id: Option<ApprovalId>,
}

/// Returns the whole file, up to the view's head.
pub async fn render_history(view: &ReadContext) -> Result<String> {
    let mut filter = EventFilter {
        project: Some(view.get_project_name().clone()),
        before: view.state.head.seq + 1,
        type_prefixes: EXPORTED_TYPE_PREFIXES.map(Into::into).into(),
        limit: EVENTS_PER_PAGE,
        ..EventFilter::default()
    };
    let mut text = String::new();
    let mut seq = 0;
    loop {
        let page = view.engine.database.load_events(&filter).await?;
        let Some(last) = page.last() else { return Ok(text) };
        filter.since = last.seq;
        for BoardEvent { ts, kind, actor, payload } in page.into_iter().flat_map(|event| convert_event(view, event)) {
            seq += 1;
            text += &format!("{{\"ts\":{ts},\"seq\":{seq},\"kind\":{kind},\"actor\":{actor},\"payload\":{payload}}}\n");
        }
    }
}

/// Returns the plan board's name for the event's type. A type that it lacks keeps its own name.
fn get_board_kind(event: &Event) -> String {
    let is_approved_edit = || EditData::deserialize(&event.data).is_ok_and(|data| data.approval_id.is_some());
    let kind = match &event.event_type {
        EventType::TaskClaimed => "task_issued",
        EventType::TaskStatus => "status_changed",
        EventType::PlanEdited if is_approved_edit() => "plan_edit_approved",
        EventType::PlanEdited => "human_edit",
        EventType::PlanRejected => "plan_edit_rejected",
        EventType::PlanDrift => "drift_alert",
        EventType::PlanDriftCleared => "drift_unblocked",
        EventType::PlanPaused => "guard_suspend",
        EventType::PlanResumed => "guard_resume",
        other => return other.as_str().replace('.', "_"),
    };
    kind.into()
}

fn convert_event(view: &ReadContext, mut event: Event) -> Vec<BoardEvent> {
    if event.event_type == EventType::PlanHistory
        && let Ok(history) = ImportedHistory::deserialize(&event.data)
    {
        return history.events;
    }
    let kind = get_board_kind(&event);
    // The board's files call a node's id `taskId`.
    if let Some(payload) = event.data.as_object_mut()
        && let Some(node_id) = payload.remove("id")
    {
        payload.insert("taskId".into(), node_id);
    }
    let is_person = view.get_record::<Principal>(&event.actor).is_some_and(|principal| principal.kind == Kind::User);
    let actor = format!("{}:{}", if is_person { "human" } else { "agent" }, view.get_display_name(&event.actor));
    vec![BoardEvent { ts: json!(event.at), kind: kind.into(), actor: actor.into(), payload: event.data }]
}
