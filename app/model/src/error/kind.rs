//! The class of an error, which determines its HTTP status and the CLI's exit code.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The command line or the request is malformed.
    Usage,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    /// The lease or the approval has expired.
    Gone,
    TooLarge,
    /// The input is well-formed, but a value in it is invalid.
    Invalid,
    ApprovalRequired,
    RateLimited,
    /// Also the kind of a deserialized error, until the client sets the kind from the HTTP status.
    #[default]
    Internal,
    Unavailable,
}

impl ErrorKind {
    pub fn to_http_status(self) -> u16 {
        match self {
            Self::Usage => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::Gone => 410,
            Self::TooLarge => 413,
            Self::Invalid => 422,
            Self::ApprovalRequired => 428,
            Self::RateLimited => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }

    /// The inverse of `to_http_status`. Any other 4xx `status` is `Invalid`, and any other value is `Internal`.
    pub fn from_http_status(status: u16) -> Self {
        match status {
            400 => Self::Usage,
            401 => Self::Unauthenticated,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            409 => Self::Conflict,
            410 => Self::Gone,
            413 => Self::TooLarge,
            428 => Self::ApprovalRequired,
            429 => Self::RateLimited,
            503 => Self::Unavailable,
            _ if (400..500).contains(&status) => Self::Invalid,
            _ => Self::Internal,
        }
    }

    pub fn to_exit_code(self) -> u8 {
        match self {
            Self::Usage => 2,
            Self::Conflict => 3,
            _ => 1,
        }
    }

    /// Returns true if the HTTP status is 5xx.
    pub fn is_server_error(self) -> bool {
        matches!(self, Self::Internal | Self::Unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_every_http_status() {
        for status in [400, 401, 403, 404, 409, 410, 413, 422, 428, 429, 500, 503] {
            assert_eq!(ErrorKind::from_http_status(status).to_http_status(), status);
        }
    }

    #[test]
    fn maps_http_status_to_exit_code() {
        for (status, expected) in [(400, 2), (409, 3), (405, 1), (422, 1), (502, 1)] {
            assert_eq!(ErrorKind::from_http_status(status).to_exit_code(), expected, "{status}");
        }
    }
}
