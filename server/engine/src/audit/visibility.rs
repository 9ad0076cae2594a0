//! Redaction of events for the caller. Both the list operation and the stream apply it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Map;
use teamplane_model::audit::Event;
use teamplane_model::id::PrincipalId;
use teamplane_model::{EventCategory, EventType};

use crate::{ReadContext, plan};

/// The members of `data` that remain in a redacted event.
const UNREDACTED_FIELDS: [&str; 5] = ["id", "taskId", "status", "kind", "at"];
/// The task events that are as visible as the plan.
const PLAN_TASK_EVENTS: [EventType; 7] = [
    EventType::TaskVerify,
    EventType::TaskClaimed,
    EventType::TaskResumed,
    EventType::TaskReleased,
    EventType::TaskLapsed,
    EventType::TaskStatus,
    EventType::TaskNoted,
];

/// The members of an event's data that can name a principal whom the event concerns.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parties {
    /// The id of the event's record, which matches a caller only if that record is a principal.
    id: Option<PrincipalId>,
    principal_id: Option<PrincipalId>,
    subject: Option<PrincipalId>,
    requested_by: Option<PrincipalId>,
}

/// The data of an event that holds a mandate, whose subject is nested in its claims.
#[derive(Deserialize)]
struct MandateData {
    claims: Parties,
}

/// Returns `event` unchanged if the caller may read all of it, and otherwise a copy with only [`UNREDACTED_FIELDS`].
pub(super) fn redact_event(view: &ReadContext, event: &Arc<Event>) -> Arc<Event> {
    if can_read_unredacted(view, event) {
        return event.clone();
    }
    let mut data = Map::new();
    for name in UNREDACTED_FIELDS {
        if let Some(value) = event.data.get(name) {
            data.insert(name.into(), value.clone());
        }
    }
    data.insert("redacted".into(), true.into());
    Arc::new(Event { data: data.into(), ..Event::clone(event) })
}

fn can_read_unredacted(view: &ReadContext, event: &Event) -> bool {
    match event.event_type.get_category() {
        EventCategory::Memory | EventCategory::Brain => view.can_read_memory_event(event),
        EventCategory::Lease
        | EventCategory::Write
        | EventCategory::Guard
        | EventCategory::Policy
        | EventCategory::Key
        | EventCategory::Team
        | EventCategory::Export => true,
        category => {
            let is_plan_event = category == EventCategory::Plan || PLAN_TASK_EVENTS.contains(&event.event_type);
            view.caller.is_lead() || (is_plan_event && plan::may_read_plan(view)) || is_about_caller(view, event)
        }
    }
}

/// Returns true if `event` belongs to the caller's task, or if its actor or its data names the caller or their agent.
fn is_about_caller(view: &ReadContext, event: &Event) -> bool {
    let is_callers_task = event.task.is_some() && event.task.as_ref() == view.caller.get_task_id();
    is_callers_task
        || view.is_acting_for_principal(&event.actor)
        || event.parse_data::<Parties>().is_some_and(|parties| is_caller_among(view, parties))
        || event.parse_data::<MandateData>().is_some_and(|data| is_caller_among(view, data.claims))
}

fn is_caller_among(view: &ReadContext, parties: Parties) -> bool {
    let Parties { id, principal_id, subject, requested_by } = parties;
    [id, principal_id, subject, requested_by].iter().flatten().any(|id| view.is_acting_for_principal(id))
}
