//! Reads the credentials and the JSON body of a request.

use axum::body::{Body, to_bytes};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use serde_json::{Map, Value};
use teamplane_model::operation::{
    APPROVAL_HEADER, Credentials, MANDATE_HEADER, PROJECT_HEADER, WORKER_HEADER, WORKSPACE_HEADER,
};
use teamplane_model::{Error, ErrorCode, Result, Spec, limits};

pub fn parse_credentials(headers: &HeaderMap) -> Credentials {
    Credentials {
        token: get_header_text(headers, AUTHORIZATION.as_str()).and_then(parse_bearer_token).map(Into::into),
        mandate: get_header_text(headers, MANDATE_HEADER).map(Into::into),
        project: get_header_text(headers, PROJECT_HEADER).map(Into::into),
        workspace: get_header_text(headers, WORKSPACE_HEADER).map(Into::into),
        worker: get_header_text(headers, WORKER_HEADER).map(Into::into),
        approval: get_header_text(headers, APPROVAL_HEADER).map(Into::into),
    }
}

/// Returns the trimmed value of the header `name`. A value that is not UTF-8 becomes U+FFFD, so that the engine rejects
/// it and does not treat the header as absent.
fn get_header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let value = headers.get(name)?;
    Some(str::from_utf8(value.as_bytes()).unwrap_or("\u{fffd}").trim())
}

fn parse_bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

/// Reads `body` as a JSON object of at most `spec.max_body_bytes`. An empty body is equivalent to `{}`.
pub async fn read_json_object(body: Body, spec: &Spec) -> Result<Map<String, Value>> {
    let bytes = to_bytes(body, spec.max_body_bytes).await.map_err(|_| limits::build_body_too_large_error(spec))?;
    let json = bytes.trim_prefix("\u{feff}".as_bytes()).trim_ascii();
    if json.is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_slice(json)
        .map_err(|cause| Error::invalid(ErrorCode::InvalidJson, format!("the body is not a JSON object: {cause}")))
}
