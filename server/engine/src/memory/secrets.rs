//! Rejects text that contains credentials before it is stored in memory. Only known formats are detected.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexSet};
use serde_json::json;
use teamplane_model::{Error, ErrorCode, Result};

/// The name and the pattern of each known credential format.
const SECRET_FORMATS: [(&str, &str); 13] = [
    ("teamplane_token", r"(?:\b(?:tp[a-z]?|tkt)_[\w.-]{43}|\bmb_[0-9a-f]{32})"),
    ("signed_token", r"\beyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}"),
    ("aws_access_key", r"\b(?:AKIA|ASIA)[0-9A-Z]{16}"),
    ("github_token", r"\b(?:gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20})"),
    ("gitlab_token", r"\bglpat-[\w-]{20}"),
    ("openai_key", r"\bsk-(?:[A-Za-z0-9]{20}|(?:proj|ant|svcacct|admin|or)-[\w-]{20})"),
    ("stripe_key", r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{16}"),
    ("slack_token", r"\b(?:xox[abeprs]-\d[\w-]{10}|hooks\.slack\.com/services/T\w+/B\w+/\w{16})"),
    ("google_key", r"\b(?:AIza[\w-]{35}|ya29\.[\w-]{20})"),
    ("registry_token", r"\b(?:npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{20}|hf_[A-Za-z0-9]{30})"),
    ("private_key", r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY"),
    ("bearer_token", r"(?i:\bbearer)\s+(?:[\w.~+/-]{32}|[\w.~+/-]{16,}\d|[\w.~+/-]*\d[\w.~+/-]{16})"),
    ("url_password", r"://[\w.%+-]*:[\w.%+!~=&-]{4,}@[\w\[]"),
];

const ASSIGNMENT_PATTERN: &str = r#"(?i)(?<name>pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[_-]?key)["']?[ \t]*(?<operator>[:=])[ \t]*(?<quote>["'`])?(?<value>[^\s"'`,;]{6,})"#;

/// The minimum length at which an unquoted value without digits after `password:` counts as a password.
const MIN_PLAIN_PASSWORD_BYTES: usize = 14;
const MIN_TOKEN_BYTES: usize = 16;

static DETECTOR: LazyLock<Result<SecretDetector, regex::Error>> = LazyLock::new(SecretDetector::new);

struct SecretDetector {
    formats: RegexSet,
    assignment: Regex,
}

impl SecretDetector {
    fn new() -> Result<Self, regex::Error> {
        // With ASCII character classes, `\b` also matches between a Chinese character and a key.
        let formats = RegexSet::new(SECRET_FORMATS.map(|(_, pattern)| format!("(?-u){pattern}")))?;
        Ok(Self { formats, assignment: Regex::new(ASSIGNMENT_PATTERN)? })
    }

    /// Returns the name of the first format that occurs in `text`.
    fn find_format(&self, text: &str) -> Option<&'static str> {
        if let Some((name, _)) = self.formats.matches(text).iter().find_map(|index| SECRET_FORMATS.get(index)) {
            return Some(name);
        }
        let has_assignment = self.assignment.captures_iter(text).any(|captures| is_secret_assignment(&captures));
        has_assignment.then_some("password_assignment")
    }
}

/// Fails with `secret_detected` if `text` contains a secret. The error names `field` and the format, never the secret.
pub fn reject_secrets(field: &str, text: &str) -> Result<()> {
    let detector = DETECTOR.as_ref().map_err(Error::internal)?;
    let Some(format) = detector.find_format(text) else { return Ok(()) };
    Err(Error::invalid(ErrorCode::SecretDetected, format!("{field} appears to contain a secret ({format})"))
        .with_details(json!({ "field": field, "format": format }))
        .with_hint("replace the secret with a reference to it, such as the name of its environment variable"))
}

/// Returns true for a literal secret such as `password=hunter22`, and false for prose such as `password: required` or
/// a reference such as `token = env.TOKEN`. `captures` is a match of `ASSIGNMENT_PATTERN`.
fn is_secret_assignment(captures: &Captures) -> bool {
    let get_group = |name| captures.name(name).map_or("", |group| group.as_str());
    let value = get_group("value").trim_end_matches('.');
    let is_reference =
        value.starts_with(['$', '<', '{', '%', '*', '=', ':']) || value.contains(['(', '[']) || value.contains("env.");
    if is_reference || !value.is_ascii() {
        return false;
    }
    let has_digit = value.contains(|character: char| character.is_ascii_digit());
    let is_password = get_group("name").to_lowercase().starts_with("pass");
    if is_password {
        let is_quoted = !get_group("quote").is_empty();
        has_digit || value.len() >= MIN_PLAIN_PASSWORD_BYTES || get_group("operator") == "=" || is_quoted
    } else {
        has_digit && value.len() >= MIN_TOKEN_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_secrets_without_echoing_them() {
        let random_part = "a1B2".repeat(11);
        let key_prefixes =
            ["tp_", "ghp_", "github_pat_", "sk-", "sk-proj-_-", "sk-ant-api03-", "glpat-", "AIza", "Bearer "];
        let other_secrets = [
            format!("密钥是AKIA{}", "A1".repeat(8)),
            format!("eyJ{random_part}.eyJ{random_part}.{random_part}"),
            format!("-----BEGIN OPENSSH {} KEY-----", "PRIVATE"),
            format!("aws_secret_access_key = {random_part}"),
            "DB_PASSWORD=correcthorse".into(),
            r#"{"password": "open-sesame"}"#.into(),
            "password: hunter2".into(),
            "postgres://app:hunter2@db/app".into(),
        ];
        let prefixed_keys = key_prefixes.map(|prefix| format!("use {prefix}{random_part} here"));
        for text in prefixed_keys.into_iter().chain(other_secrets) {
            let error = reject_secrets("text", &text).expect_err(&text);
            assert!(error.has_code(ErrorCode::SecretDetected), "{text}");
            assert!(!format!("{error:?}").contains("a1B2"), "{text}");
        }
    }

    #[test]
    fn accepts_prose_and_references_to_secrets() {
        for text in [
            "Password: minimum twelve characters",
            "password = os.environ[\"DB_PASSWORD\"]",
            "PASSWORD=$DB_PASSWORD",
            "token = refreshToken",
            "send a Bearer authentication header",
            "postgres://app:${PASSWORD}@db/app and http://localhost:8080/@me",
            "call tp_memory_search before the task-scheduler-integration-tests",
            "fixed in 3f786850e387550fdab836ed7e6dc881de23001b",
        ] {
            assert_eq!(reject_secrets("text", text), Ok(()), "{text}");
        }
    }
}
