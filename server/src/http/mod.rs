//! The HTTP adapter. It converts requests to operations, and makes no authorization decision.

mod connections;
mod metrics;
pub mod openapi;
mod origin;
mod request;
mod response;
mod rest;
mod stream;

use axum::Router;
use axum::routing::get;
use teamplane_engine::Engine;
use teamplane_model::audit::STREAM_PATH;

pub use self::connections::serve_connections;
pub use self::origin::AllowedHosts;
pub use self::request::{parse_credentials, read_json_object};
pub use self::response::{build_error_response, build_json_response};

/// Returns the routes of the REST API, the event stream, the OpenAPI document and the probes.
pub fn build_routes() -> Router<Engine> {
    rest::build_routes()
        .route(STREAM_PATH, get(stream::open_stream))
        .route("/openapi.json", get(openapi::serve_document))
        .route("/metrics", get(metrics::serve_metrics))
        .route("/readyz", get(metrics::check_readiness))
}
