//! Reads pages of events, from the snapshot's recent events or from the database.

use std::sync::Arc;

use teamplane_model::audit::{Event, Events, ExportEvents, ListEvents};
use teamplane_model::id::TaskId;
use teamplane_model::limits::MAX_WAIT_SECONDS;
use teamplane_model::operation::clamp_page_size;
use teamplane_model::{Result, Timestamp};

use super::visibility::redact_event;
use crate::store::EventFilter;
use crate::task::find_task;
use crate::{ReadContext, RequestContext};

/// Parses a comma-separated list such as `lease.,approval.*` into event type prefixes.
pub(super) fn parse_type_prefixes(types: Option<&str>) -> Vec<String> {
    let prefixes = types.unwrap_or_default().split(',').map(|prefix| prefix.trim().trim_end_matches('*'));
    prefixes.filter(|prefix| !prefix.is_empty()).map(Into::into).collect()
}

/// Returns the unredacted events that match `filter`, up to the head of `view`. The database is queried only if the
/// recent events in memory cannot answer.
pub(super) async fn read_events(view: &ReadContext, mut filter: EventFilter) -> Result<Vec<Arc<Event>>> {
    let head_seq = view.state.head.seq;
    let recent_events = &view.state.recent_events;
    filter.before = filter.before.min(head_seq + 1);
    let range_length = usize::try_from(head_seq.saturating_sub(filter.since)).unwrap_or(usize::MAX);
    let mut events: Vec<Arc<Event>> =
        recent_events.iter().rev().take(range_length).filter(|event| filter.matches_event(event)).cloned().collect();
    let is_range_in_memory = range_length <= recent_events.len();
    let is_page_in_memory = filter.newest_first && events.len() >= filter.limit;
    if !is_range_in_memory && !is_page_in_memory {
        return Ok(view.engine.database.load_events(&filter).await?.into_iter().map(Arc::new).collect());
    }
    if !filter.newest_first {
        events.reverse();
    }
    events.truncate(filter.limit);
    Ok(events)
}

/// Waits until the log has an event after `since`, the engine's clock reaches `deadline`, or `timeout_seconds` pass.
pub(super) async fn wait_for_event(
    call: &RequestContext,
    since: u64,
    deadline: Timestamp,
    timeout_seconds: u64,
) -> Result<()> {
    let check_progress = |view: &ReadContext| {
        let is_finished = view.state.head.seq > since || deadline <= view.now;
        Ok(is_finished.then_some(()))
    };
    call.wait_until(timeout_seconds, check_progress).await?;
    Ok(())
}

fn build_page(view: &ReadContext, events: impl Iterator<Item = Arc<Event>>, limit: usize) -> Events {
    let events: Vec<Event> = events.map(Arc::unwrap_or_clone).collect();
    Events { more: events.len() == limit, events, head: view.state.head.seq }
}

/// Returns the id of the task `reference`. Any other text is taken as a task id, since events outlive their task.
fn resolve_task_id(view: &ReadContext, reference: &str) -> TaskId {
    let task_id = find_task(view, reference).ok().and_then(|task| task.task_id.clone());
    task_id.unwrap_or_else(|| reference.into())
}

/// Returns a page of the project's events, redacted for the caller. If none matches, waits up to `waitSeconds`.
pub(super) async fn list_events(call: RequestContext, input: ListEvents) -> Result<Events> {
    let mut view = call.read_snapshot()?;
    let deadline = view.now.add_seconds(input.wait_seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
    let actor = input.actor.map(|id_or_name| view.resolve_actor_id(&id_or_name));
    let task = input.task.map(|reference| resolve_task_id(&view, &reference));
    let limit = clamp_page_size(input.limit);
    let mut since = input.since.unwrap_or(0);
    loop {
        let filter = EventFilter {
            project: Some(view.get_project_name().clone()),
            since,
            before: input.before.unwrap_or(u64::MAX),
            type_prefixes: parse_type_prefixes(input.types.as_deref()),
            actor: actor.clone(),
            task: task.clone(),
            newest_first: input.newest_first,
            limit,
        };
        let events = read_events(&view, filter).await?;
        if !events.is_empty() || deadline <= view.now {
            return Ok(build_page(&view, events.iter().map(|event| redact_event(&view, event)), limit));
        }
        since = since.max(view.state.head.seq);
        wait_for_event(&call, since, deadline, deadline.count_seconds_since(view.now) + 1).await?;
        view = call.read_snapshot()?;
    }
}

/// Returns a page of the whole team's events, unredacted.
pub(super) async fn export_events(call: RequestContext, input: ExportEvents) -> Result<Events> {
    let view = call.read_snapshot()?;
    let limit = clamp_page_size(input.limit);
    let filter = EventFilter { since: input.since.unwrap_or(0), before: u64::MAX, limit, ..EventFilter::default() };
    let events = read_events(&view, filter).await?;
    Ok(build_page(&view, events.into_iter(), limit))
}
