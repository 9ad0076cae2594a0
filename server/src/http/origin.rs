//! Validates `Host` and `Origin`, to reject DNS rebinding and cross-site requests from a browser.

use std::net::IpAddr;

use axum::http::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use teamplane_model::{Error, ErrorCode, Result};

/// The host names that the server accepts, in addition to IP addresses and `localhost`.
pub struct AllowedHosts {
    pub public_url: Option<String>,
    /// True if the server listens on a non-loopback address and has no `public_url`, so that its name is unknown.
    pub allows_any_host: bool,
}

impl AllowedHosts {
    pub(super) fn check_request<B>(&self, request: &Request<B>) -> Result<()> {
        let get_header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = get_header(HOST).or(request.uri().authority().map(Authority::as_str)).unwrap_or_default();
        if !self.is_allowed_host(host) {
            let message = format!("the Host header {host:?} is not a name of this server");
            return Err(Error::forbidden(ErrorCode::InvalidHost, message)
                .with_hint("set the server's name with `teamplane serve --public-url URL`"));
        }
        if let Some(origin) = get_header(ORIGIN)
            && !self.is_same_origin(origin, host)
        {
            let message = format!("cross-origin requests are not allowed: the Origin header is {origin:?}");
            return Err(Error::forbidden(ErrorCode::InvalidOrigin, message));
        }
        Ok(())
    }

    /// An IP address is always allowed: an attacker can rebind a DNS name to this machine, but not an address.
    fn is_allowed_host(&self, host: &str) -> bool {
        let name = strip_port(host);
        self.allows_any_host
            || name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.get_public_authority().is_some_and(|authority| strip_port(authority).eq_ignore_ascii_case(name))
    }

    fn is_same_origin(&self, origin: &str, host: &str) -> bool {
        let authority = extract_authority(origin);
        let is_public_url = self.get_public_authority().is_some_and(|public| public.eq_ignore_ascii_case(authority));
        !authority.is_empty() && (authority.eq_ignore_ascii_case(host) || is_public_url)
    }

    fn get_public_authority(&self) -> Option<&str> {
        self.public_url.as_deref().map(extract_authority)
    }
}

/// Returns the `host:port` part of `url`, or an empty string if it has none.
fn extract_authority(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or_default()
}

fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        // In `[::1]` the last colon belongs to the IPv6 address.
        Some((host, port)) if !port.ends_with(']') => host,
        _ => authority,
    }
}
