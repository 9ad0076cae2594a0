//! Sign-in with a one-time link or a pasted token, and sign-out.

use axum::Form;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use teamplane_app::{SignInFailure, list_page_paths};
use teamplane_engine::Engine;
use teamplane_model::identity::{CreateSignInCode, SignIn};
use teamplane_model::operation::Credentials;
use teamplane_model::{Error, ErrorKind, Result};
use tower_sessions::Session;

use super::document::{build_html_response, create_document};
use super::session::{SessionUser, TOKEN_KEY};
use crate::http::build_error_response;

/// The query or the form of `/sign-in`.
#[derive(Deserialize)]
pub struct SignInParameters {
    code: Option<String>,
    token: Option<String>,
    next: Option<String>,
    #[serde(rename = "trouble")]
    previous_failure: Option<SignInFailure>,
}

impl SignInParameters {
    /// Returns `next` if it is one of the console's pages, and `/` otherwise, which prevents an open redirect.
    fn get_redirect_url(&self) -> &str {
        self.next.as_deref().filter(|url| is_console_url(url)).unwrap_or("/")
    }
}

fn is_console_url(url: &str) -> bool {
    let (path, _query) = url.split_once('?').unwrap_or((url, ""));
    url.bytes().all(|byte| byte.is_ascii_graphic()) && list_page_paths().any(|page_path| page_path == path)
}

/// Redirects to the sign-in page, which reports `failure` and continues to `next_url` after a successful sign-in.
pub fn redirect_to_sign_in(next_url: &str, failure: Option<SignInFailure>) -> Response {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("next", next_url);
    if let Some(failure) = failure {
        let credential_kind = match failure {
            SignInFailure::Link => "link",
            SignInFailure::Token => "token",
        };
        query.append_pair("trouble", credential_kind);
    }
    Redirect::to(&format!("/sign-in?{}", query.finish())).into_response()
}

/// Redeems the `code` of a one-time link. Without a `code`, it renders the sign-in page.
pub async fn sign_in_with_link(
    State(engine): State<Engine>,
    session: Session,
    Query(parameters): Query<SignInParameters>,
) -> Response {
    let next_url = parameters.get_redirect_url();
    let Some(code) = parameters.code.clone() else {
        let document = create_document();
        return build_html_response(&document, document.render_sign_in(next_url, parameters.previous_failure));
    };
    let result = start_session(&engine, &session, code).await;
    // Reopening a used link is no error in a browser that is already signed in.
    if result.is_err() && SessionUser::from_session(&engine, &session).await.is_some() {
        return Redirect::to(next_url).into_response();
    }
    build_sign_in_response(result, next_url, SignInFailure::Link)
}

pub async fn sign_in_with_token(
    State(engine): State<Engine>,
    session: Session,
    Form(parameters): Form<SignInParameters>,
) -> Response {
    let token = parameters.token.as_deref().unwrap_or_default().trim();
    let result = match engine.create_client(Credentials::from_token(token)).run(CreateSignInCode {}).await {
        Ok(created) => start_session(&engine, &session, created.code).await,
        Err(error) => Err(error),
    };
    build_sign_in_response(result, parameters.get_redirect_url(), SignInFailure::Token)
}

/// Exchanges the one-time `code` for a session token, and stores the token under a new session id.
async fn start_session(engine: &Engine, session: &Session, code: String) -> Result<()> {
    let signed_in = engine.create_client(Credentials::default()).run(SignIn { code }).await?;
    session.cycle_id().await.map_err(Error::internal)?;
    session.insert(TOKEN_KEY, signed_in.token).await.map_err(Error::internal)
}

/// Redirects to `next_url` on success, and to the sign-in page with `failure` if the credential was rejected.
fn build_sign_in_response(result: Result<()>, next_url: &str, failure: SignInFailure) -> Response {
    match result {
        Ok(()) => Redirect::to(next_url).into_response(),
        Err(error) if error.kind == ErrorKind::RateLimited || error.kind.is_server_error() => {
            build_error_response(error)
        }
        Err(_) => redirect_to_sign_in(next_url, Some(failure)),
    }
}

pub async fn sign_out(session: Session) -> Response {
    match session.flush().await {
        Ok(()) => Redirect::to("/sign-in").into_response(),
        Err(cause) => build_error_response(Error::internal(cause)),
    }
}
