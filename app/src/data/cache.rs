//! The cache of the responses that views display. The server fills the same cache before it renders a page.

use std::collections::HashMap;
use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::{Deserialize, Serialize};
use teamplane_model::id::ProjectName;
use teamplane_model::{Error, ErrorCode, Result, Timestamp};

use super::backend::{OperationResult, Request, SIGNED_OUT, call_backend};
use super::toast::Toasts;
use super::topics::Topics;
use crate::browser;

/// Entries without subscribers are kept for instant back navigation, until the cache exceeds this size.
const MAX_ENTRIES: usize = 100;
/// The minimum delay between two requests for one entry, which limits the load from a burst of events.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(40);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The data from which the server rendered a page. The browser hydrates from the same data.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InitialState {
    pub project: Option<ProjectName>,
    /// The `seq` of the newest event that `responses` are guaranteed to reflect.
    pub cursor: u64,
    pub now: Timestamp,
    #[serde(rename = "answers")]
    pub responses: Vec<(Request, OperationResult)>,
}

/// The state of the event stream.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionState {
    Opening,
    Live,
    Lost,
}

#[derive(Default)]
struct CacheEntry {
    response: ArcRwSignal<Option<OperationResult>>,
    topics: Topics,
    subscriber_count: usize,
    is_fresh: bool,
    is_fetching: bool,
}

impl CacheEntry {
    fn from_response(response: OperationResult) -> Self {
        Self { response: ArcRwSignal::new(Some(response)), is_fresh: true, ..Self::default() }
    }

    /// If a fetch is due, marks it as started and returns the signal that receives its response.
    fn start_fetch(&mut self) -> Option<ArcRwSignal<Option<OperationResult>>> {
        if self.is_fresh || self.is_fetching || self.subscriber_count == 0 {
            return None;
        }
        // The entry is marked fresh before the request, so that an event during the request makes it stale again.
        self.is_fresh = true;
        self.is_fetching = true;
        Some(self.response.clone())
    }

    fn finish_fetch(&mut self, needs_retry: bool) {
        self.is_fetching = false;
        if needs_retry {
            self.is_fresh = false;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Store {
    entries: StoredValue<HashMap<Request, CacheEntry>>,
    pub project: StoredValue<Option<ProjectName>>,
    /// The `seq` of the newest event that has been processed.
    pub cursor: StoredValue<u64>,
    /// The server's time, updated every second.
    pub now: RwSignal<Timestamp>,
    pub connection: RwSignal<ConnectionState>,
    pub toasts: Toasts,
}

impl Store {
    pub fn new(state: InitialState) -> Self {
        let entries =
            state.responses.into_iter().map(|(request, response)| (request, CacheEntry::from_response(response)));
        Self {
            entries: StoredValue::new(entries.collect()),
            project: StoredValue::new(state.project),
            cursor: StoredValue::new(state.cursor),
            now: RwSignal::new(state.now),
            connection: RwSignal::new(ConnectionState::Opening),
            toasts: Toasts::default(),
        }
    }

    pub fn from_context() -> Self {
        expect_context()
    }

    /// Updates `now` every second from the browser's clock, corrected by its skew from the server's.
    pub fn start_clock(self) {
        let skew_millis = self.now.get_untracked().as_millis() as f64 - js_sys::Date::now();
        let update_time = move || self.now.set(Timestamp::from_millis((js_sys::Date::now() + skew_millis) as u64));
        set_interval(update_time, Duration::from_secs(1));
    }

    /// Returns a memo of the response to the request from `build_request`. When that request changes, the memo keeps
    /// the previous response until the new one arrives.
    pub(super) fn subscribe_to_request(
        self,
        topics: Topics,
        build_request: Box<dyn Fn() -> Result<Request> + Send + Sync>,
    ) -> Memo<Option<OperationResult>> {
        let read_response = move |previous: Option<&Option<OperationResult>>| {
            let request = match build_request() {
                Ok(request) => request,
                Err(error) => return Some(Err(error)),
            };
            let response = {
                let mut entries = self.entries.write_value();
                let entry = entries.entry(request.clone()).or_default();
                entry.topics = topics;
                entry.subscriber_count += 1;
                entry.response.clone()
            };
            self.refresh_entry(request.clone());
            on_cleanup(move || {
                self.update_entry(&request, |entry| entry.subscriber_count -= 1);
            });
            response.get().or_else(|| previous?.clone())
        };
        Memo::new_with_compare(read_response, has_response_changed)
    }

    fn update_entry<T>(self, request: &Request, update: impl FnOnce(&mut CacheEntry) -> T) -> Option<T> {
        self.entries.try_update_value(|entries| entries.get_mut(request).map(update))?
    }

    /// Returns the requests that views have subscribed to and that have no response yet.
    #[cfg(feature = "ssr")]
    pub fn list_pending_requests(self) -> Vec<Request> {
        let entries = self.entries.read_value();
        entries.iter().filter(|(_, entry)| !entry.is_fresh).map(|(request, _)| request.clone()).collect()
    }

    /// Marks stale each entry whose topics satisfy `is_affected`, and refetches those that have subscribers.
    pub fn invalidate_entries(self, is_affected: impl Fn(Topics) -> bool) {
        let mut stale_requests = Vec::new();
        self.entries.update_value(|entries| {
            if entries.len() > MAX_ENTRIES {
                entries.retain(|_, entry| entry.subscriber_count > 0 || entry.is_fetching);
            }
            for (request, entry) in entries.iter_mut().filter(|(_, entry)| is_affected(entry.topics)) {
                entry.is_fresh = false;
                stale_requests.push(request.clone());
            }
        });
        for request in stale_requests {
            self.refresh_entry(request);
        }
    }

    /// Fetches `request` if its entry is stale and has subscribers. Does nothing on the server.
    fn refresh_entry(self, request: Request) {
        if cfg!(feature = "ssr") {
            return;
        }
        let Some(cached_response) = self.update_entry(&request, CacheEntry::start_fetch).flatten() else { return };
        spawn_local(async move {
            let response = self.send_request(request.clone()).await;
            let needs_retry = response.as_ref().is_err_and(is_transient_error);
            // A transient error does not replace a displayed response. The request is retried until that error ends.
            if !needs_retry || cached_response.read_untracked().is_none() {
                cached_response.set(Some(response));
            }
            browser::sleep(if needs_retry { RETRY_INTERVAL } else { MIN_REFRESH_INTERVAL }).await;
            self.update_entry(&request, |entry| entry.finish_fetch(needs_retry));
            self.refresh_entry(request);
        });
    }

    /// Sends `request` without caching. If the session has ended, reloads the page, which shows the sign-in form.
    pub(super) async fn send_request(self, request: Request) -> OperationResult {
        let response = call_backend(self.project.get_value(), request).await;
        let response = response.unwrap_or_else(|cause| Err(map_server_fn_error(cause)));
        if response.as_ref().is_err_and(|error| error.has_code(SIGNED_OUT)) {
            let _ = window().location().reload();
        }
        response
    }
}

fn has_response_changed(previous: Option<&Option<OperationResult>>, next: Option<&Option<OperationResult>>) -> bool {
    match (previous, next) {
        (Some(Some(Ok(previous))), Some(Some(Ok(next)))) => previous.get() != next.get(),
        _ => true,
    }
}

fn is_transient_error(error: &Error) -> bool {
    matches!(error.code, ErrorCode::Unreachable | ErrorCode::RateLimited)
}

fn map_server_fn_error(cause: ServerFnError) -> Error {
    match cause {
        ServerFnError::ServerError(code) if ErrorCode::from(code.as_str()) == SIGNED_OUT => {
            Error::unauthenticated(SIGNED_OUT, "sign in again")
        }
        _ => Error::unavailable(ErrorCode::Unreachable, "the server did not answer")
            .with_hint("check that it is running"),
    }
}
