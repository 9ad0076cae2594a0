//! MCP's Streamable HTTP transport, with no sessions and plain JSON responses. Tools call the engine in process.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::http::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use teamplane_engine::Engine;
use teamplane_model::operation::Credentials;

use super::arguments::CallOptions;
use super::message::{INVALID_REQUEST, add_initialize_defaults, build_error_message, is_request, parse_message};
use super::server::McpServer;
use super::tools::Session;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_BATCH_SIZE: usize = 50;

type McpService = StreamableHttpService<McpServer, NeverSessionManager>;

/// Handles a request whose token, `Host` and `Origin` the caller has already checked.
pub async fn handle_http_request(engine: &Engine, credentials: Credentials, mut parts: Parts, body: Body) -> Response {
    if parts.method != Method::POST {
        return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
    }
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else {
        let reason = format!("the request body exceeds {} MiB", MAX_BODY_BYTES >> 20);
        return reject_request(StatusCode::PAYLOAD_TOO_LARGE, &reason);
    };
    // Every response is plain JSON, so a script need not declare that it accepts event streams.
    parts.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let service = build_service(engine.clone(), credentials);
    match parse_message(&body) {
        Ok(Value::Array(batch)) if (1..=MAX_BATCH_SIZE).contains(&batch.len()) => {
            handle_batch(&service, parts, batch).await
        }
        Ok(message) => handle_message(&service, parts, message).await,
        Err(error_message) => (StatusCode::BAD_REQUEST, Json(error_message)).into_response(),
    }
}

async fn handle_message(service: &McpService, parts: Parts, message: Value) -> Response {
    if !is_request(&message) {
        return reject_request(StatusCode::BAD_REQUEST, "the message is not a JSON-RPC 2.0 request");
    }
    let body = Body::from(add_initialize_defaults(message).to_string());
    service.handle(Request::from_parts(parts, body)).await.map(Body::new)
}

/// Handles the messages of `batch` in order. A notification has no response.
async fn handle_batch(service: &McpService, parts: Parts, batch: Vec<Value>) -> Response {
    let mut responses: Vec<Value> = Vec::new();
    for message in batch {
        let response = handle_message(service, parts.clone(), message).await;
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        if let Ok(json) = serde_json::from_slice(&body) {
            responses.push(json);
        }
    }
    if responses.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(responses).into_response() }
}

fn reject_request(status: StatusCode, reason: &str) -> Response {
    (status, Json(build_error_message(INVALID_REQUEST, reason))).into_response()
}

fn build_service(engine: Engine, credentials: Credentials) -> McpService {
    let open_session = move |options: CallOptions| {
        let credentials = options.override_credentials(credentials.clone());
        Ok(Session { worker: credentials.worker.clone(), api: engine.create_client(credentials), checkout: None })
    };
    let server = McpServer { session_factory: Some(Arc::new(open_session)) };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config)
}
