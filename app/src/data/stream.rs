//! The event stream client. It starts at the page's cursor, and resumes from the last event after a disconnect.

use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use teamplane_model::audit::{Event, ListEvents, STREAM_PATH};
use teamplane_model::identity::CreateStreamTicket;
use wasm_bindgen::prelude::*;
use web_sys::{EventSource, MessageEvent};

use super::cache::{ConnectionState, Store};
use crate::browser;

const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const LIVENESS_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The server pings every 15 seconds, so a connection that is idle for this long has failed without closing.
const IDLE_TIMEOUT_MILLIS: f64 = 40_000.0;

/// Invalidates the cache of `store` on each event, for the lifetime of the page.
pub fn subscribe_to_events(store: Store) {
    let last_message_millis = StoredValue::new(0.0);
    let listener = Closure::<dyn Fn(MessageEvent)>::new(move |message: MessageEvent| {
        last_message_millis.set_value(js_sys::Date::now());
        match message.type_().as_str() {
            "hello" => store.connection.set(ConnectionState::Live),
            "event" => {
                if let Some(event) = message.data().as_string().and_then(|json| serde_json::from_str(&json).ok()) {
                    handle_event(store, &event);
                }
            }
            // An error makes the idle timeout elapse immediately.
            "error" => last_message_millis.set_value(0.0),
            _ => {}
        }
    });
    spawn_local(async move {
        loop {
            // A browser allows six connections per server, so a hidden tab polls and does not hold one.
            if document().hidden() {
                let state = poll_events(store).await;
                store.connection.set(state);
            } else if let Some(source) = open_event_source(store).await {
                for name in ["hello", "event", "ping", "error"] {
                    let _ = source.add_event_listener_with_callback(name, listener.as_ref().unchecked_ref());
                }
                last_message_millis.set_value(js_sys::Date::now());
                let is_alive = || js_sys::Date::now() - last_message_millis.get_value() < IDLE_TIMEOUT_MILLIS;
                while is_alive() && !document().hidden() {
                    browser::sleep(LIVENESS_CHECK_INTERVAL).await;
                }
                // A ticket is single-use, so the server would reject the browser's automatic reconnect.
                source.close();
                if !is_alive() {
                    store.connection.set(ConnectionState::Lost);
                }
            } else {
                store.connection.set(ConnectionState::Lost);
            }
            browser::sleep(RECONNECT_INTERVAL).await;
        }
    });
}

/// Fetches and handles the events after the cursor. Returns `Lost` if the request fails.
async fn poll_events(store: Store) -> ConnectionState {
    let request = ListEvents { since: Some(store.cursor.get_value()), ..ListEvents::default() };
    let Ok(page) = store.call_operation(request).await else { return ConnectionState::Lost };
    for event in &page.events {
        handle_event(store, event);
    }
    ConnectionState::Live
}

async fn open_event_source(store: Store) -> Option<EventSource> {
    let ticket = store.call_operation(CreateStreamTicket {}).await.ok()?.ticket;
    EventSource::new(&format!("{STREAM_PATH}?ticket={ticket}&since={}", store.cursor.get_value())).ok()
}

fn handle_event(store: Store, event: &Event) {
    store.cursor.set_value(event.seq);
    store.invalidate_entries(|topics| topics.iter().any(|topic| topic.matches_event(&event.event_type)));
}
