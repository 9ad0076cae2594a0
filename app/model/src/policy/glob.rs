//! The patterns with which a rule names actions, resources and principals.

use std::fmt;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

use super::Actor;
use crate::id::PrincipalId;
use crate::identity::{Kind, Role};
use crate::{Error, ErrorCode, Result};

/// `*` is any run of characters, `/` included, and `?` is one character.
#[derive(Debug, Clone, PartialEq)]
pub struct Glob {
    text: String,
    exact: Matcher,
    folded: Matcher,
}

/// A pattern split at its first wildcard, so that a prefix comparison rejects most texts.
#[derive(Debug, Clone, PartialEq)]
struct Matcher {
    literal_prefix: String,
    rest: WildMatch,
}

impl Matcher {
    fn new(pattern: &str) -> Self {
        let (literal_prefix, rest) = pattern.split_at(pattern.find(['*', '?']).unwrap_or(pattern.len()));
        Self { literal_prefix: literal_prefix.into(), rest: WildMatch::new(rest) }
    }

    fn matches(&self, text: &str) -> bool {
        let matches_rest = |rest: &str| self.rest.pattern_chars() == ['*'] || self.rest.matches(rest);
        text.strip_prefix(&self.literal_prefix).is_some_and(matches_rest)
    }
}

impl_serde_from_text!(Glob);

impl Glob {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, text: &str) -> bool {
        self.exact.matches(text)
    }

    pub(super) fn matches_lowercase(&self, text: &str) -> bool {
        self.folded.matches(text)
    }

    /// Returns true if every text that starts with `prefix` matches.
    pub(super) fn matches_all_after(&self, prefix: &str) -> bool {
        self.text.ends_with('*') && self.matches(prefix)
    }

    /// Returns true if some text that starts with the lower-case `prefix` matches, ignoring case.
    pub(super) fn matches_some_after(&self, prefix: &str) -> bool {
        let mut pattern_characters =
            self.folded.literal_prefix.chars().chain(self.folded.rest.pattern_chars().iter().copied());
        for character in prefix.chars() {
            match pattern_characters.next() {
                Some('*') => return true,
                Some(pattern_character) if pattern_character == '?' || pattern_character == character => {}
                _ => return false,
            }
        }
        pattern_characters.next().is_some()
    }
}

impl FromStr for Glob {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.is_empty() || text.trim() != text {
            return Err(Error::invalid(
                ErrorCode::InvalidPolicy,
                format!("the pattern {text:?} is blank or padded with spaces"),
            ));
        }
        let text: String = text.nfc().collect();
        Ok(Self { exact: Matcher::new(&text), folded: Matcher::new(&text.to_lowercase()), text })
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// `*`, `role:<role>`, `kind:<kind>`, `user:<id>` or a bare id.
#[derive(Debug, Clone, PartialEq)]
pub enum PrincipalPattern {
    Anyone,
    Role(Role),
    Kind(Kind),
    Principal(PrincipalId),
}

impl_serde_from_text!(PrincipalPattern);

impl PrincipalPattern {
    pub(super) fn matches_actor(&self, actor: &Actor<'_>) -> bool {
        match self {
            Self::Anyone => true,
            Self::Role(role) => actor.roles.contains(role),
            Self::Kind(kind) => actor.kind == *kind,
            Self::Principal(id) => actor.id == id,
        }
    }
}

impl FromStr for PrincipalPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_id = |id: &str| !id.is_empty() && !id.contains(['*', '?', ' ']);
        match text.split_once(':') {
            None if text == "*" => Some(Self::Anyone),
            None => (is_id(text) && text.starts_with("usr_")).then(|| Self::Principal(text.into())),
            Some(("role", role)) => role.parse().ok().map(Self::Role),
            Some(("kind", kind)) => kind.parse().ok().map(Self::Kind),
            Some(("user", id)) => is_id(id).then(|| Self::Principal(id.into())),
            Some(_) => None,
        }
        .ok_or_else(|| {
            let forms = "*, role:owner|maintainer|agent|viewer, kind:user|agent|service or user:<id>";
            Error::invalid(ErrorCode::InvalidPolicy, format!("{text:?} names nobody; write {forms}"))
        })
    }
}

impl fmt::Display for PrincipalPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => formatter.write_str("*"),
            Self::Role(role) => write!(formatter, "role:{role}"),
            Self::Kind(kind) => write!(formatter, "kind:{kind}"),
            Self::Principal(id) => write!(formatter, "user:{id}"),
        }
    }
}
