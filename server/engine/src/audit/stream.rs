//! The live event stream. A reader pulls from a cursor, so it sees no gap and no duplicate, and no events are buffered
//! for a slow reader.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use teamplane_model::audit::Event;
use teamplane_model::id::PrincipalId;
use teamplane_model::{Error, ErrorCode, Result};

use super::query::{parse_type_prefixes, read_events, wait_for_event};
use super::visibility::redact_event;
use crate::store::EventFilter;
use crate::{Engine, RequestContext};

const MAX_STREAMS: usize = 10_000;
const MAX_STREAMS_PER_PRINCIPAL: usize = 1000;
const EVENTS_PER_READ: usize = 200;
/// A stream without a cursor starts this many events before the head.
const DEFAULT_REPLAY_COUNT: u64 = 20;

/// Identifies the quota that a stream counts against.
#[derive(Clone, PartialEq, Eq, Hash)]
enum QuotaKey {
    Principal(PrincipalId),
    /// All agents of this person share one quota.
    AgentsOf(PrincipalId),
}

/// The number of open streams for each quota.
#[derive(Default)]
struct StreamCounts(Mutex<HashMap<QuotaKey, usize>>);

impl StreamCounts {
    fn lock_counts(&self) -> MutexGuard<'_, HashMap<QuotaKey, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn acquire_slot(&self, quota_key: &QuotaKey) -> Result<()> {
        let mut counts = self.lock_counts();
        let total_count: usize = counts.values().sum();
        let count = counts.entry(quota_key.clone()).or_default();
        if *count >= MAX_STREAMS_PER_PRINCIPAL || total_count >= MAX_STREAMS {
            let message = format!(
                "at most {MAX_STREAMS_PER_PRINCIPAL} streams per principal, and {MAX_STREAMS} in total, may be open"
            );
            return Err(Error::rate_limited(ErrorCode::TooManyStreams, message)
                .with_hint("close some streams, or poll /v1/events"));
        }
        *count += 1;
        Ok(())
    }

    fn release_slot(&self, quota_key: &QuotaKey) {
        if let Some(count) = self.lock_counts().get_mut(quota_key) {
            *count = count.saturating_sub(1);
        }
    }
}

#[derive(Default)]
pub struct StreamRequest {
    /// If set, it authenticates the request instead of the credentials.
    pub ticket: Option<String>,
    pub since: Option<u64>,
    pub types: Option<String>,
}

/// An open event stream. Dropping it releases its slot in the quota.
pub struct EventStream {
    call: RequestContext,
    quota_key: QuotaKey,
    /// The cursor: every event up to this `seq` has been delivered or filtered out.
    pub since: u64,
    pub type_prefixes: Vec<String>,
}

impl Engine {
    /// Opens a stream for a caller that has been admitted.
    pub(crate) fn open_admitted_stream(&self, call: RequestContext, request: StreamRequest) -> Result<EventStream> {
        let view = call.read_snapshot()?;
        let quota_key = match &view.caller.person {
            Some(person) => QuotaKey::AgentsOf(person.id.clone()),
            None => QuotaKey::Principal(view.caller.get_id().clone()),
        };
        self.extensions.get_or_default::<StreamCounts>().acquire_slot(&quota_key)?;
        let since = match request.since {
            None | Some(0) => view.state.head.seq.saturating_sub(DEFAULT_REPLAY_COUNT),
            Some(since) => since,
        };
        Ok(EventStream { call, quota_key, since, type_prefixes: parse_type_prefixes(request.types.as_deref()) })
    }

    pub fn count_open_streams(&self) -> usize {
        self.extensions.get_or_default::<StreamCounts>().lock_counts().values().sum()
    }
}

impl EventStream {
    /// Returns the next events, or an empty list after `timeout_seconds`. Fails once the reader's token, role or
    /// mandate has ended.
    pub async fn read_next_events(&mut self, timeout_seconds: u64) -> Result<Vec<Arc<Event>>> {
        let deadline = self.call.engine.clock.get_time().add_seconds(timeout_seconds);
        loop {
            wait_for_event(&self.call, self.since, deadline, timeout_seconds).await?;
            let view = self.call.read_snapshot()?;
            let filter = EventFilter {
                project: Some(view.get_project_name().clone()),
                since: self.since,
                before: u64::MAX,
                type_prefixes: self.type_prefixes.clone(),
                limit: EVENTS_PER_READ,
                ..EventFilter::default()
            };
            let events = read_events(&view, filter).await?;
            // After a full page, more matching events may follow. A partial page has covered the log up to the head.
            self.since = match events.get(EVENTS_PER_READ - 1) {
                Some(last_event) => last_event.seq,
                None => view.state.head.seq.max(self.since),
            };
            if !events.is_empty() || deadline <= view.now {
                return Ok(events.iter().map(|event| redact_event(&view, event)).collect());
            }
        }
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.call.engine.extensions.get_or_default::<StreamCounts>().release_slot(&self.quota_key);
    }
}
