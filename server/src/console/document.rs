//! HTML responses, with their content security policy.

use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};
use leptos::nonce::Nonce;
use teamplane_app::Document;

use super::assets::ASSETS_PATH;

/// Returns a document with a new script nonce.
pub fn create_document() -> Document {
    Document { assets_path: ASSETS_PATH, nonce: Nonce::new().to_string() }
}

/// Returns `html` with a content security policy that allows only scripts with the nonce of `document`.
pub fn build_html_response(document: &Document, html: String) -> Response {
    // Inline style attributes position the map's nodes. They cannot load anything from another origin.
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{}' 'wasm-unsafe-eval'; style-src 'self'; \
         style-src-attr 'unsafe-inline'; img-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
        document.nonce
    );
    ([(CONTENT_SECURITY_POLICY, policy)], Html(html)).into_response()
}
