//! The console's static files, which the build script embeds together with their compressed variants.

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use rust_embed::{Embed, EmbeddedFile};

/// The URL path of the files. It contains a hash of their content, so a browser may cache them indefinitely.
pub const ASSETS_PATH: &str = concat!("/assets/", env!("CONSOLE_HASH"));
/// The content encodings, in order of preference. Each is also the file extension of its variant.
const ENCODINGS: [&str; 2] = ["br", "gzip"];

#[derive(Embed)]
#[folder = "$OUT_DIR/assets"]
struct EmbeddedAssets;

struct AssetVariant {
    file: EmbeddedFile,
    encoding: Option<&'static str>,
}

pub async fn serve_asset(Path(name): Path<String>, headers: HeaderMap) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("wasm") => "application/wasm",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let accept_encoding = headers.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    let Some(variant) = select_variant(&name, accept_encoding.unwrap_or_default()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        (header::VARY, "accept-encoding"),
    ];
    let content_encoding = variant.encoding.map(|encoding| (header::CONTENT_ENCODING, encoding));
    (headers, AppendHeaders(content_encoding), variant.file.data).into_response()
}

/// Returns the preferred variant of the file `name` that `accept_encoding` allows, or else the uncompressed file.
fn select_variant(name: &str, accept_encoding: &str) -> Option<AssetVariant> {
    for encoding in ENCODINGS {
        if is_encoding_accepted(accept_encoding, encoding)
            && let Some(file) = EmbeddedAssets::get(&format!("{name}.{encoding}"))
        {
            return Some(AssetVariant { file, encoding: Some(encoding) });
        }
    }
    Some(AssetVariant { file: EmbeddedAssets::get(name)?, encoding: None })
}

fn is_encoding_accepted(accept_encoding: &str, encoding: &str) -> bool {
    accept_encoding.split(',').any(|entry| {
        let (name, parameter) = entry.split_once(';').unwrap_or((entry, ""));
        let is_excluded = parameter.trim().strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0));
        name.trim() == encoding && !is_excluded
    })
}
