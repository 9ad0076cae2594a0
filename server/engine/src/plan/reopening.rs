//! Finds when a task was last reopened. Only the audit log records that.

use serde::Deserialize;
use teamplane_model::audit::Event;
use teamplane_model::id::{ProjectName, TaskId};
use teamplane_model::plan::Status;
use teamplane_model::{EventType, Result};

use crate::store::{Database, EventFilter};

const EVENTS_PER_QUERY: usize = 100;

/// The fields of a `task.status` event that describe its transition.
#[derive(Deserialize)]
struct Transition {
    from: Status,
    to: Status,
}

/// Returns the newest event that moved `task_id` from done or canceled to an open status.
pub(crate) async fn find_last_reopening(
    database: &Database,
    project: &ProjectName,
    task_id: &TaskId,
) -> Result<Option<Event>> {
    let mut filter = EventFilter {
        project: Some(project.clone()),
        task: Some(task_id.clone()),
        type_prefixes: vec![EventType::TaskStatus.to_string()],
        before: u64::MAX,
        newest_first: true,
        limit: EVENTS_PER_QUERY,
        ..EventFilter::default()
    };
    loop {
        let events = database.load_events(&filter).await?;
        if let Some(reopening) = events.iter().find(|event| is_reopening(event)) {
            return Ok(Some(reopening.clone()));
        }
        match events.last() {
            Some(oldest) if events.len() == EVENTS_PER_QUERY => filter.before = oldest.seq,
            _ => return Ok(None),
        }
    }
}

fn is_reopening(event: &Event) -> bool {
    let is_finished = |status| matches!(status, Status::Done | Status::Canceled);
    Transition::deserialize(&event.data).is_ok_and(|Transition { from, to }| is_finished(from) && !is_finished(to))
}
