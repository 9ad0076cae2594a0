//! Exit codes, and the errors that select them.

use std::process::ExitCode;

use teamplane_model::{Error, ErrorCode, ErrorKind};

pub fn to_exit_code(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Changes the kind of `error` so that the command exits with 1. Exit code 3 is reserved for a conflict that the
/// server reports, so a conflict detected on this machine must not select it.
pub fn to_local_failure(error: Error) -> Error {
    Error { kind: ErrorKind::Internal, ..error }
}

/// Builds the error for invalid arguments, which exits with 2.
pub fn build_usage_error(message: impl Into<String>) -> Error {
    Error::usage(ErrorCode::Usage, message)
}
