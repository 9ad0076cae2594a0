//! The paths that a task may write. Mandates, the guard, drift detection and the gate share this matcher.

use std::fmt;
use std::str::FromStr;

use macro_rules_attribute::apply;

use crate::{Error, ErrorCode, RepoPath, Result, path};

const ANY_DEPTH: &str = "**";

/// Paths that configure CI or an agent's host. A scope contains them only if a pattern names them explicitly.
const SENSITIVE_PATHS: [&str; 14] = [
    ".github/workflows",
    ".github/actions",
    ".gitlab-ci.yml",
    ".circleci",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
    ".codex",
    ".gemini/settings.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".opencode",
    "opencode.json",
    ".plan-board",
];

/// A path prefix, or a pattern with `*` (within a segment) and `**` (any number of segments).
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(RepoPath);

impl_serde_from_text!(Pattern);

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Returns the pattern's segments. A pattern without a wildcard is a prefix, so `**` is appended to it.
    fn iter_segments(&self) -> impl Iterator<Item = &str> {
        self.0.iter_segments().chain((!self.as_str().contains('*')).then_some(ANY_DEPTH))
    }

    /// Returns true if every path that `requested` denotes matches. False negatives are possible.
    fn matches_segments(&self, requested: &[&str]) -> bool {
        match_wildcards(
            &self.iter_segments().collect::<Vec<_>>(),
            requested,
            |segment| *segment == ANY_DEPTH,
            |segment, name| *name != ANY_DEPTH && matches_segment(segment, name),
        )
    }

    /// Returns true if some path can match both patterns. False positives are possible.
    fn can_overlap_pattern(&self, other: &Self) -> bool {
        let mut pairs =
            self.iter_segments().zip(other.iter_segments()).take_while(|(a, b)| *a != ANY_DEPTH && *b != ANY_DEPTH);
        pairs.all(|(a, b)| (a.contains('*') && b.contains('*')) || matches_segment(a, b) || matches_segment(b, a))
    }
}

/// Returns true if `path` is an ancestor of a sensitive path. A symlink at `path` would control that path's content.
fn is_sensitive_ancestor(path: &RepoPath) -> bool {
    let folded = path.to_lowercase();
    SENSITIVE_PATHS.iter().any(|root| *root != folded && path::contains_path(&folded, root))
}

fn matches_segment(segment: &str, name: &str) -> bool {
    match_wildcards(segment.as_bytes(), name.as_bytes(), |byte| *byte == b'*', PartialEq::eq)
}

/// Matches with a single backtrack point, in O(`pattern.len()` × `text.len()`) time.
fn match_wildcards<T>(
    pattern: &[T],
    text: &[T],
    is_star: impl Fn(&T) -> bool,
    is_match: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut pattern_index = 0;
    let mut text_index = 0;
    // The pattern index after the last star, and the text index at which that star's match ends.
    let mut backtrack = None;
    while let Some(item) = text.get(text_index) {
        (pattern_index, text_index) = match (pattern.get(pattern_index), backtrack) {
            (Some(element), _) if is_star(element) => *backtrack.insert((pattern_index + 1, text_index)),
            (Some(element), _) if is_match(element, item) => (pattern_index + 1, text_index + 1),
            (_, Some((after_star, star_end))) => *backtrack.insert((after_star, star_end + 1)),
            (_, None) => return false,
        };
    }
    pattern.iter().skip(pattern_index).all(is_star)
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let path: RepoPath = text.trim().parse().map_err(|error: Error| error.with_code(ErrorCode::InvalidScope))?;
        if path.is_root() {
            return Err(Error::invalid(
                ErrorCode::InvalidScope,
                format!("{text:?} names no path; ** is the whole repository"),
            ));
        }
        if path.is_control() {
            return Err(Error::invalid(
                ErrorCode::InvalidScope,
                format!("{text:?}: .git and .teamplane are in no scope"),
            ));
        }
        if path.as_str().trim() != path.as_str() {
            return Err(Error::invalid(
                ErrorCode::InvalidScope,
                format!("{text:?} begins or ends with a space; write * for it"),
            ));
        }
        Ok(Self(path))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A list of patterns. The empty scope contains no path.
#[apply(wire)]
#[derive(Default)]
#[serde(transparent)]
pub struct Scope(Vec<Pattern>);

impl Scope {
    pub fn parse(entries: &[impl AsRef<str>]) -> Result<Self> {
        entries.iter().map(|entry| entry.as_ref().parse()).collect()
    }

    /// `**`: the scope of a task that names none.
    pub fn new_unrestricted() -> Self {
        ANY_DEPTH.parse().into_iter().collect()
    }

    /// Returns the union of `self` and `other`.
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn as_patterns(&self) -> &[Pattern] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_file(&self, file: &RepoPath) -> bool {
        self.can_replace_path(file) && self.contains_segments(file, &file.iter_segments().collect::<Vec<_>>())
    }

    pub fn contains_directory(&self, directory: &RepoPath) -> bool {
        self.contains_segments(directory, &directory.iter_segments().chain([ANY_DEPTH]).collect::<Vec<_>>())
    }

    /// Returns true if the scope contains every path that `pattern` matches.
    pub fn contains_pattern(&self, pattern: &Pattern) -> bool {
        self.can_replace_path(&pattern.0)
            && self.contains_segments(&pattern.0, &pattern.iter_segments().collect::<Vec<_>>())
    }

    pub fn overlaps_scope(&self, other: &Self) -> bool {
        self.0.iter().any(|left| other.0.iter().any(|right| left.can_overlap_pattern(right)))
    }

    fn contains_segments(&self, path: &RepoPath, requested: &[&str]) -> bool {
        let folded = path.to_lowercase();
        let sensitive_root = SENSITIVE_PATHS.into_iter().find(|root| path::contains_path(root, &folded));
        let is_explicit =
            |pattern: &Pattern| sensitive_root.is_none_or(|root| path::contains_path(root, &pattern.0.to_lowercase()));
        !path.is_control() && self.0.iter().any(|pattern| is_explicit(pattern) && pattern.matches_segments(requested))
    }

    fn can_replace_path(&self, path: &RepoPath) -> bool {
        !is_sensitive_ancestor(path) || self.0.iter().any(|pattern| pattern.0 == *path)
    }
}

/// Preserves the order of the patterns and removes duplicates.
impl FromIterator<Pattern> for Scope {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let mut seen = std::collections::BTreeSet::new();
        Self(patterns.into_iter().filter(|pattern| seen.insert(pattern.clone())).collect())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(Pattern::as_str).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_path_segments() {
        for (pattern, file, expected) in [
            ("src", "src/a/b.rs", true),
            ("src/", "src2/x", false),
            ("src/*", "src/a.rs", true),
            ("src/*", "src/a/b.rs", false),
            ("**/*.rs", "a.rs", true),
            ("src/**/test_*.py", "src/a/b/test_x.py", true),
            ("app/[id]/page.tsx", "app/[id]/page.tsx", true),
            ("app/[id]/page.tsx", "app/i/page.tsx", false),
            ("**", ".git/config", false),
            ("**", "sub/.Teamplane/context.json", false),
            ("**", ".github/workflows/ci.yml", false),
            ("**", ".github/CODEOWNERS", true),
            ("**", ".Claude", false),
            (".claude", ".claude", true),
            ("**", ".", false),
            (".github/workflows/*.yml", ".github/workflows/ci.yml", true),
        ] {
            let is_contained = Scope::parse(&[pattern]).unwrap().contains_file(&file.parse().unwrap());
            assert_eq!(is_contained, expected, "{pattern} and {file}");
        }
    }

    #[test]
    fn rejects_malformed_patterns() {
        for entry in [".", "/", "", "../x", "/abs", ".git/hooks", ".teamplane", "./ /", "src/ /"] {
            assert!(Scope::parse(&[entry]).unwrap_err().has_code(ErrorCode::InvalidScope), "{entry}");
        }
    }
}
