//! The console's routes: its pages, its server function, its static files and its sign-in.

mod assets;
mod document;
mod session;
mod sign_in;

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Query, Request, State};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use leptos::prelude::{FromServerFnError, ServerFnError, provide_context};
use leptos_axum::handle_server_fns_with_context;
use serde::Deserialize;
use teamplane_app::{Backend, list_page_paths};
use teamplane_engine::{Engine, registry};
use teamplane_model::id::ProjectName;
use teamplane_model::{Error, ErrorCode};
use tower_sessions::Session;

use self::assets::{ASSETS_PATH, serve_asset};
use self::document::{build_html_response, create_document};
use self::session::{SessionUser, build_session_layer};
use self::sign_in::{redirect_to_sign_in, sign_in_with_link, sign_in_with_token, sign_out};
use crate::http::build_error_response;

pub fn build_routes(engine: &Engine) -> Router {
    let page_routes = list_page_paths().fold(Router::new(), |router, path| router.route(path, get(serve_page)));
    page_routes
        .route("/console/call", post(call_server_function))
        .route("/sign-in", get(sign_in_with_link).post(sign_in_with_token))
        .route("/sign-out", post(sign_out))
        .layer(build_session_layer(engine))
        .layer(middleware::from_fn(apply_browser_protections))
        .route(&format!("{ASSETS_PATH}/{{name}}"), get(serve_asset))
        .with_state(engine.clone())
}

/// Rejects a cross-origin POST, and adds security headers to any other response. `SameSite` is not sufficient, because
/// a browser also sends the cookie with a request from another port of the same host.
async fn apply_browser_protections(request: Request, next: Next) -> Response {
    let is_cross_origin = request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin");
    if request.method() == Method::POST && is_cross_origin {
        let message = "the console accepts a POST request only from its own origin";
        return build_error_response(Error::forbidden(ErrorCode::CrossOrigin, message));
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Deserialize)]
struct PageQuery {
    project: Option<ProjectName>,
}

async fn serve_page(
    State(engine): State<Engine>,
    session: Session,
    Query(query): Query<PageQuery>,
    uri: Uri,
) -> Response {
    let url = uri.path_and_query().map_or("/", PathAndQuery::as_str);
    let Some(user) = SessionUser::from_session(&engine, &session).await else {
        return redirect_to_sign_in(url, None);
    };
    let document = create_document();
    match document.render_console(&user, url, query.project, engine.clock.get_time()).await {
        Ok(html) => build_html_response(&document, html),
        Err(error) if error.has_code(ErrorCode::SignedOut) => redirect_to_sign_in(url, None),
        Err(error) => build_error_response(error),
    }
}

async fn call_server_function(State(engine): State<Engine>, session: Session, request: Request) -> Response {
    let Some(user) = SessionUser::from_session(&engine, &session).await else {
        return (StatusCode::UNAUTHORIZED, ServerFnError::new(ErrorCode::SignedOut).ser()).into_response();
    };
    let max_input_bytes = registry::list_operations().map(|operation| operation.spec.max_body_bytes).max();
    // The input is sent as a JSON string, and escaping can double its size.
    let max_body_bytes = 2 * max_input_bytes.unwrap_or_default();
    let (parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, max_body_bytes).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let backend: Arc<dyn Backend> = Arc::new(user);
    let provide_backend = move || provide_context(backend.clone());
    handle_server_fns_with_context(provide_backend, Request::from_parts(parts, body.into())).await.into_response()
}
