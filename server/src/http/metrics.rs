//! Prometheus metrics and the readiness probe. They expose counts and no names, so they require no token.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use teamplane_engine::Engine;
use teamplane_model::Error;

use super::response::{build_error_response, build_json_response};

pub(super) async fn serve_metrics(State(engine): State<Engine>) -> Response {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], engine.encode_metrics().unwrap_or_default()).into_response()
}

/// Responds with 200 if an empty write commits, which shows that the writer runs and a shared database is reachable.
pub(super) async fn check_readiness(State(engine): State<Engine>) -> Response {
    match engine.create_system_context("").run_transaction(|_| Ok(())).await {
        Ok(()) => build_json_response(200, r#"{"ok":true}"#.into()),
        Err(error) => build_error_response(Error::unavailable(error.code, "the server is not ready")),
    }
}
