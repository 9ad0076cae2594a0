//! A normalized path inside the repository.

use std::fmt;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

use crate::{Error, ErrorCode, Result};

const MAX_BYTES: usize = 1024;
const CONTROL_DIRECTORIES: [&str; 2] = [".git", ".teamplane"];

/// Relative, `/`-separated, composed (NFC), with no dot segments. The empty path is the repository's root.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoPath(String);

impl_serde_from_text!(RepoPath);

impl RepoPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// Returns the path in lower case, for comparison on a case-insensitive file system.
    pub fn to_lowercase(&self) -> String {
        self.0.to_lowercase()
    }

    /// Returns true if any segment is `.git` or `.teamplane`. No scope contains such a path.
    pub fn is_control(&self) -> bool {
        self.iter_segments().any(|segment| CONTROL_DIRECTORIES.iter().any(|name| segment.eq_ignore_ascii_case(name)))
    }
}

/// Returns true if `inner` equals `outer` or is below it. The empty path contains every path.
pub fn contains_path(outer: &str, inner: &str) -> bool {
    outer.is_empty() || inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Returns the ancestor directories of `path`, starting at the root (the empty path).
pub fn iter_ancestors(path: &str) -> impl Iterator<Item = &str> {
    let below_root = path.match_indices('/').filter_map(|(end, _)| path.get(..end));
    let root = if path.is_empty() { None } else { Some("") };
    root.into_iter().chain(below_root)
}

impl FromStr for RepoPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        validate_text(text)?;
        let mut segments = Vec::new();
        for segment in text.split(['/', '\\']) {
            match segment {
                "" | "." => {}
                ".." => {
                    segments.pop().ok_or_else(|| build_path_error(text, "leaves the repository"))?;
                }
                name => segments.push(name),
            }
        }
        let joined = segments.join("/");
        let path = if joined.is_ascii() { joined } else { joined.nfc().collect() };
        // Normalization can make a valid path invalid (`./c:/x` becomes `c:/x`), and the result is stored and parsed
        // again.
        validate_text(&path)?;
        Ok(Self(path))
    }
}

fn validate_text(text: &str) -> Result<()> {
    match text.as_bytes() {
        bytes if bytes.len() > MAX_BYTES => {
            Err(Error::invalid(ErrorCode::InvalidPath, format!("a path may have at most {MAX_BYTES} bytes")))
        }
        _ if text.chars().any(char::is_control) => Err(build_path_error(text, "has a control character")),
        [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..] => {
            Err(build_path_error(text, "is absolute"))
        }
        _ => Ok(()),
    }
}

fn build_path_error(text: &str, reason: &str) -> Error {
    Error::invalid(ErrorCode::InvalidPath, format!("the path {text:?} {reason}"))
        .with_hint("write it relative to the repository's root, such as src/auth.ts")
}

impl fmt::Display for RepoPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_root() { "." } else { &self.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_equivalent_paths() {
        for text in ["./lib//café.rs", "lib/x/../café.rs", "lib/cafe\u{301}.rs", "lib\\café.rs", "lib/café.rs/"] {
            assert_eq!(text.parse::<RepoPath>().unwrap().as_str(), "lib/café.rs", "{text}");
        }
        assert_eq!("LIB/CAFÉ.rs".parse::<RepoPath>().unwrap().to_lowercase(), "lib/café.rs");
    }

    #[test]
    fn rejects_paths_outside_repository() {
        for text in ["../x", "a/../../x", "/etc/passwd", "C:\\x", "./c:/x", "a\nb", &"\u{958}".repeat(300)] {
            assert!(text.parse::<RepoPath>().is_err(), "{text}");
        }
        assert_eq!("a..b.txt".parse::<RepoPath>().unwrap().as_str(), "a..b.txt");
    }
}
