//! Combines the routes of every adapter into one router.

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use teamplane_engine::Engine;
use teamplane_model::{Error, ErrorCode, ErrorKind};

use crate::compat::admin_api;
#[cfg(feature = "console")]
use crate::console;
use crate::http::{self, build_error_response, parse_credentials};
use crate::mcp;

pub fn build_router(engine: &Engine) -> Router {
    let router = http::build_routes()
        .merge(admin_api::build_routes())
        .route("/mcp", any(handle_mcp_request))
        .route("/v1/{*rest}", any(reject_unknown_route))
        .route("/api/{*rest}", any(reject_unknown_route))
        .method_not_allowed_fallback(reject_unknown_route)
        .with_state(engine.clone());
    #[cfg(feature = "console")]
    let router = router.merge(console::build_routes(engine));
    router.fallback(reject_unknown_route)
}

async fn reject_unknown_route() -> Response {
    let error = Error::new(ErrorKind::NotFound, ErrorCode::NotFound, "there is no such route");
    build_error_response(error.with_hint("/openapi.json lists the routes"))
}

async fn handle_mcp_request(State(engine): State<Engine>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let credentials = parse_credentials(&parts.headers);
    match engine.require_token(&credentials).await {
        Ok(()) => mcp::handle_http_request(&engine, credentials, parts, body).await,
        Err(error) => build_error_response(error),
    }
}
