//! The event stream, as server-sent events.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONNECTION};
use axum::http::request::Parts;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;
use teamplane_engine::Engine;
use teamplane_engine::audit::{EventStream, StreamRequest};
use teamplane_model::audit::Event;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::clock::get_wall_time;

use super::request::parse_credentials;
use super::response::build_error_response;

const PING_INTERVAL_SECONDS: u64 = 15;

/// A response extension that tells the accept loop that the connection carries only an event stream from now on.
#[derive(Clone)]
pub(super) struct StreamMarker;

pub(super) async fn open_stream(State(engine): State<Engine>, request: Request) -> Response {
    let (parts, _) = request.into_parts();
    build_stream_response(&engine, &parts).await.unwrap_or_else(build_error_response)
}

async fn build_stream_response(engine: &Engine, parts: &Parts) -> Result<Response> {
    let subscription =
        engine.open_event_stream(&parse_credentials(&parts.headers), parse_stream_request(parts)?).await?;
    let hello = json!({ "at": get_wall_time(), "types": subscription.type_prefixes, "since": subscription.since });
    let hello_frame = sse::Event::default().event("hello").data(hello.to_string());
    let event_frames = stream::unfold(subscription, wait_for_frames).flat_map(stream::iter);
    let frames = stream::iter([hello_frame]).chain(event_frames);
    let headers = [(CACHE_CONTROL.as_str(), "no-store"), (CONNECTION.as_str(), "close"), ("x-accel-buffering", "no")];
    Ok((headers, Extension(StreamMarker), Sse::new(frames.map(Ok::<_, !>))).into_response())
}

/// Reads the query parameters. The `Last-Event-ID` header takes precedence over `since`.
fn parse_stream_request(parts: &Parts) -> Result<StreamRequest> {
    let query = parts.uri.query().unwrap_or_default();
    let get_parameter = |expected_name: &str| {
        form_urlencoded::parse(query.as_bytes())
            .find(|(name, value)| name == expected_name && !value.is_empty())
            .map(|(_, value)| value.into_owned())
    };
    let last_event_id = parts.headers.get("last-event-id").and_then(|value| value.to_str().ok());
    let since = last_event_id.map(String::from).or_else(|| get_parameter("since"));
    Ok(StreamRequest {
        ticket: get_parameter("ticket"),
        since: since.as_deref().map(parse_seq).transpose()?,
        types: get_parameter("types"),
    })
}

fn parse_seq(text: &str) -> Result<u64> {
    text.parse().map_err(|_| {
        Error::invalid(ErrorCode::InvalidInput, format!("invalid `since` {text:?}: expected the seq of an event"))
    })
}

/// Returns a frame for each pending event, or one ping frame after `PING_INTERVAL_SECONDS` without events.
/// Returns `None`, which ends the response, once the subscriber has lost access.
async fn wait_for_frames(mut subscription: EventStream) -> Option<(Vec<sse::Event>, EventStream)> {
    let events = subscription.read_next_events(PING_INTERVAL_SECONDS).await.ok()?;
    let frames = if events.is_empty() {
        vec![sse::Event::default().event("ping").data(json!({ "at": get_wall_time() }).to_string())]
    } else {
        events.iter().map(|event| build_event_frame(event)).collect::<Result<_>>().ok()?
    };
    Some((frames, subscription))
}

fn build_event_frame(event: &Event) -> Result<sse::Event> {
    Ok(sse::Event::default().id(event.seq.to_string()).event("event").data(serde_json::to_string(event)?))
}
