//! The error type, and the envelope in which every interface reports it.

mod code;
mod kind;

use std::fmt;

use macro_rules_attribute::apply;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::code::ErrorCode;
pub use self::kind::ErrorKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[apply(wire)]
pub struct Error {
    /// Not part of the envelope: it is transmitted as the HTTP status.
    #[serde(skip)]
    pub kind: ErrorKind,
    pub code: ErrorCode,
    pub message: String,
    #[serde(default)]
    pub details: Box<Value>,
    /// What to do next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[apply(wire)]
pub struct ErrorEnvelope {
    pub error: Error,
}

impl Error {
    pub fn new(kind: ErrorKind, code: ErrorCode, message: impl Into<String>) -> Self {
        Self { kind, code, message: message.into(), details: Box::default(), hint: None }
    }

    pub fn usage(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, code, message)
    }

    pub fn unauthenticated(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unauthenticated, code, message)
    }

    pub fn forbidden(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, code, message)
    }

    /// Reports that the record `id` does not exist. The message takes its subject from a `<subject>_not_found` code.
    pub fn not_found(code: ErrorCode, id: &str) -> Self {
        let subject = code.as_str().strip_suffix(code::NOT_FOUND_SUFFIX).unwrap_or("record");
        let message = format!("there is no {subject} {id:?}");
        Self::new(ErrorKind::NotFound, code, message)
    }

    pub fn conflict(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, code, message)
    }

    pub fn gone(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Gone, code, message)
    }

    pub fn too_large(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, code, message)
    }

    pub fn invalid(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, code, message)
    }

    pub fn approval_required(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ApprovalRequired, code, message)
    }

    pub fn rate_limited(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::RateLimited, code, message)
    }

    pub fn unavailable(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, code, message)
    }

    /// Reports a bug. The engine logs `cause` and omits it from the reply.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, ErrorCode::InternalError, cause.to_string())
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Sets `details`, to null if they do not serialize. Details that code reads have a type in `error_details`.
    pub fn with_details(self, details: impl Serialize) -> Self {
        Self { details: Box::new(serde_json::to_value(details).unwrap_or_default()), ..self }
    }

    /// Returns `None` if `details` does not have the shape of `T`.
    pub fn parse_details<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&*self.details).ok()
    }

    /// Replaces the code with the one that the operation's contract specifies.
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
    }

    pub fn has_code(&self, code: ErrorCode) -> bool {
        self.code == code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}

impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        Self::internal(cause)
    }
}

/// Converts an I/O error to an [`Error`] whose message names the failed `action`, such as `read "a.txt"`.
pub trait IoContext<T> {
    fn io_context(self, action: impl FnOnce() -> String) -> Result<T>;
}

impl<T> IoContext<T> for std::io::Result<T> {
    fn io_context(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| {
            Error::new(ErrorKind::Internal, ErrorCode::IoError, format!("could not {}: {cause}", action()))
        })
    }
}
