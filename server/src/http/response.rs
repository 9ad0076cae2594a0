//! JSON responses: compact, terminated by a newline, and never cached.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use serde_json::json;
use teamplane_model::Error;
use teamplane_model::error_details::RateLimitDetails;

pub fn build_json_response(status: u16, mut json: String) -> Response {
    json.push('\n');
    let mut response = Response::new(Body::from(json));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Returns `error` in the error envelope, with a `Retry-After` header if it reports a rate limit.
pub fn build_error_response(error: Error) -> Response {
    let mut response = build_json_response(error.kind.to_http_status(), json!({ "error": error }).to_string());
    if let Some(RateLimitDetails { retry_after_ms, .. }) = error.parse_details() {
        response.headers_mut().insert(header::RETRY_AFTER, retry_after_ms.div_ceil(1000).into());
    }
    response
}
