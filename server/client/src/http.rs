//! A blocking HTTP client that implements the same `Api` as the engine. It needs no async runtime.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use teamplane_model::error::ErrorEnvelope;
use teamplane_model::limits::build_body_too_large_error;
use teamplane_model::operation::*;
use teamplane_model::{Error, ErrorCode, ErrorKind, Result};
use teamplane_os::run_blocking;
use tokio::runtime::Handle;
use ureq::http::{Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub credentials: Credentials,
    /// The timeout of a whole request. `None` disables it.
    pub timeout: Option<Duration>,
    /// Whether the mandate was read from a worktree's context. If it belongs to another principal, the request is
    /// repeated without it.
    pub(crate) is_mandate_inferred: bool,
    agent: ureq::Agent,
}

/// Validates `text` as an HTTP or HTTPS URL without a query, and removes trailing slashes.
pub fn parse_url(text: &str) -> Result<String> {
    let url = text.trim().trim_end_matches('/');
    let is_valid =
        url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
    if !is_valid {
        return Err(Error::invalid(ErrorCode::InvalidUrl, format!("{text:?} is not a valid server URL"))
            .with_hint("write it as http://HOST:PORT"));
    }
    Ok(url.into())
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Client {
    pub fn new(url: &str, credentials: Credentials) -> Result<Self> {
        let url = parse_url(url)?;
        // Use the system trust store, because a team's server often has a certificate from a private CA.
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        let mut config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).tls_config(tls);
        if url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback)) {
            config = config.proxy(None);
        } else {
            config = config.timeout_connect(Some(CONNECT_TIMEOUT));
        }
        Ok(Self { url, credentials, timeout: None, is_mandate_inferred: false, agent: config.build().new_agent() })
    }

    /// Returns a client for the same server that presents `credentials`.
    pub fn with_credentials(&self, credentials: Credentials) -> Self {
        Self { credentials, is_mandate_inferred: false, ..self.clone() }
    }

    /// Calls the operation `O`, and blocks until the response arrives.
    pub fn call_operation<O: Operation>(&self, input: O) -> Result<O::Output> {
        let body = self.send_request(O::SPEC, serde_json::to_value(input)?)?;
        serde_json::from_str(&body).map_err(|cause| self.build_invalid_response_error(&cause))
    }

    /// Sends one operation, and returns the response body.
    fn send_request(&self, spec: &Spec, input: Value) -> Result<String> {
        if !self.is_mandate_inferred {
            return self.execute_request(spec, input);
        }
        match self.execute_request(spec, input.clone()) {
            Err(error) if error.has_code(ErrorCode::MandateSubjectMismatch) => self
                .with_credentials(Credentials { mandate: None, ..self.credentials.clone() })
                .execute_request(spec, input),
            result => result,
        }
    }

    fn execute_request(&self, spec: &Spec, input: Value) -> Result<String> {
        let request = self.agent.configure_request(self.build_request(spec, input)?).timeout_global(self.timeout);
        let mut response = self.agent.run(request.build()).map_err(|cause| self.map_transport_error(&cause))?;
        let status = response.status();
        let body = response.body_mut().with_config().read_to_string();
        let body = body.map_err(|cause| self.build_unreachable_error(&cause))?;
        if status.is_success() {
            return Ok(body);
        }
        Err(match serde_json::from_str(&body) {
            Ok(ErrorEnvelope { error }) => Error { kind: ErrorKind::from_http_status(status.as_u16()), ..error },
            // The body is the error page of a proxy whose upstream server is down.
            Err(_) if (502..=504).contains(&status.as_u16()) => self.build_unreachable_error(&status),
            Err(_) => self.build_invalid_response_error(&status),
        })
    }

    fn build_request(&self, spec: &Spec, mut input: Value) -> Result<Request<String>> {
        let mut request = Request::builder().method(spec.method.to_string().to_uppercase().as_str()).uri(format!(
            "{}{}",
            self.url,
            build_request_target(spec, &mut input)
        ));
        for (name, value) in build_credential_headers(&self.credentials) {
            request = request.header(name, value);
        }
        let body = if spec.has_query() { String::new() } else { input.to_string() };
        if body.len() > spec.max_body_bytes {
            return Err(build_body_too_large_error(spec));
        }
        request.header("content-type", "application/json").body(body).map_err(|_| {
            let message = "the token, mandate or project contains a character that is invalid in an HTTP header";
            Error::invalid(ErrorCode::InvalidCredentials, message)
        })
    }

    fn map_transport_error(&self, cause: &ureq::Error) -> Error {
        match cause {
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                Error::unavailable(ErrorCode::TlsError, format!("the TLS connection to {} failed: {cause}", self.url))
                    .with_hint(
                        "check the URL; add a private CA certificate to the system trust store, or set SSL_CERT_FILE",
                    )
            }
            _ => self.build_unreachable_error(cause),
        }
    }

    fn build_unreachable_error(&self, cause: &dyn Display) -> Error {
        Error::unavailable(ErrorCode::HttpError, format!("no answer from {}: {cause}", self.url))
            .with_hint("start the server with `teamplane serve`, or check TEAMPLANE_URL")
    }

    fn build_invalid_response_error(&self, cause: &dyn Display) -> Error {
        Error::unavailable(
            ErrorCode::HttpError,
            format!("{} sent a response that this version of Teamplane cannot parse: {cause}", self.url),
        )
        .with_hint("check the URL, and that both sides run the same version")
    }
}

fn build_credential_headers(credentials: &Credentials) -> impl Iterator<Item = (&'static str, String)> {
    let Credentials { token, mandate, project, workspace, worker, approval } = credentials.clone();
    let headers = [
        ("authorization", token.map(|token| format!("Bearer {token}"))),
        (MANDATE_HEADER, mandate),
        (PROJECT_HEADER, project.map(String::from)),
        (WORKSPACE_HEADER, workspace.map(String::from)),
        (WORKER_HEADER, worker),
        (APPROVAL_HEADER, approval),
    ];
    headers.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

/// Returns the path and query string of a request. Path parameters are removed from `input`.
fn build_request_target(spec: &Spec, input: &mut Value) -> String {
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let Some(fields) = input.as_object_mut() else { return spec.path.into() };
    let mut target = spec.path.to_owned();
    for name in spec.iter_path_fields() {
        let value = fields.remove(name).as_ref().map(format_value).unwrap_or_default();
        target = target.replace(&format!("{{{name}}}"), &utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string());
    }
    if spec.has_query() {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            query.extend_pairs(items.iter().map(|item| (name, format_value(item))));
        }
        target = format!("{target}?{}", query.finish());
    }
    target
}

impl Api for Client {
    fn call(&self, spec: &'static Spec, input: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(async move {
            if Handle::try_current().is_err() {
                return self.send_request(spec, input);
            }
            let client = self.clone();
            run_blocking(move || client.send_request(spec, input)).await
        })
    }
}
