//! The target of an action. It is parsed once, so that policy, mandates and leases evaluate the same value.

use std::fmt;
use std::str::FromStr;

use crate::id::TaskId;
use crate::{Error, ErrorCode, RepoPath, Result};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Resource {
    File(RepoPath),
    Dir(RepoPath),
    /// A definition in a file, such as `Session.refresh`.
    Symbol(RepoPath, Name),
    Branch(BranchName),
    /// A memory namespace. Namespaces nest like directories.
    Memory(RepoPath),
    Task(Name),
    /// Any other resource that a policy can name, such as `policy` or `principal:*`.
    Other(Name),
}

impl_serde_from_text!(Resource);

impl Resource {
    /// Builds a resource from a literal such as `plan` or `task:*`.
    pub fn from_static(text: &'static str) -> Self {
        text.parse().unwrap_or_else(|_| Self::Other(Name(text.into())))
    }

    pub fn from_task_id(task_id: &TaskId) -> Result<Self> {
        task_id.parse().map(Self::Task)
    }

    /// Returns the path of a file, a directory or a symbol's file.
    pub fn get_path(&self) -> Option<&RepoPath> {
        match self {
            Self::File(path) | Self::Dir(path) | Self::Symbol(path, _) => Some(path),
            _ => None,
        }
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse_non_root = |path: &str| match path.parse::<RepoPath>()? {
            path if path.is_root() => {
                Err(Error::invalid(ErrorCode::InvalidResource, format!("{text:?} names nothing")))
            }
            path => Ok(path),
        };
        let parse = || {
            let (kind, rest) = text.trim().split_once(':').unwrap_or_default();
            Ok(match kind.to_ascii_lowercase().as_str() {
                "file" => Self::File(parse_non_root(rest)?),
                "dir" => Self::Dir(rest.parse()?),
                "symbol" => {
                    let (file, name) = rest.split_once('#').unwrap_or((rest, ""));
                    Self::Symbol(parse_non_root(file)?, name.parse()?)
                }
                "branch" => Self::Branch(rest.parse()?),
                "memory" => Self::Memory(parse_non_root(rest)?),
                "task" => Self::Task(rest.parse()?),
                _ => Self::Other(text.trim().parse()?),
            })
        };
        parse().map_err(|error: Error| error.with_code(ErrorCode::InvalidResource))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Parsing trims the text, so a trailing slash preserves whitespace at the end of a path.
        let get_suffix = |path: &RepoPath| if path.as_str().ends_with(char::is_whitespace) { "/" } else { "" };
        match self {
            Self::File(path) => write!(formatter, "file:{path}{}", get_suffix(path)),
            Self::Dir(path) => write!(formatter, "dir:{path}{}", get_suffix(path)),
            Self::Symbol(path, name) => write!(formatter, "symbol:{path}#{}", name.0),
            Self::Branch(branch) => write!(formatter, "branch:{branch}"),
            Self::Memory(namespace) => write!(formatter, "memory:{namespace}{}", get_suffix(namespace)),
            Self::Task(id) => write!(formatter, "task:{}", id.0),
            Self::Other(name) => formatter.write_str(&name.0),
        }
    }
}

/// Returns the path of `key` in the lease index. Two keys overlap exactly when one path contains the other.
/// File paths are in lower case, because a checkout can be on a case-insensitive file system.
pub fn to_index_key(key: &Resource) -> String {
    match key {
        Resource::Dir(path) if path.is_root() => "files".into(),
        Resource::File(path) | Resource::Dir(path) => format!("files/{}", path.to_lowercase()),
        Resource::Symbol(path, name) => format!("files/{}/#/{}", path.to_lowercase(), name.as_str().replace('.', "/")),
        Resource::Memory(namespace) => format!("memory/{}", namespace.to_lowercase()),
        Resource::Branch(_) | Resource::Task(_) | Resource::Other(_) => key.to_string().replace('/', " "),
    }
}

/// One line of text that is not blank.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().is_empty() || text.chars().any(char::is_control) {
            return Err(Error::invalid(
                ErrorCode::InvalidName,
                format!("{text:?} is blank or has a control character"),
            ));
        }
        Ok(Self(text.trim_end().into()))
    }
}

/// A branch that git accepts, without `refs/heads/`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BranchName(String);

impl_serde_from_text!(BranchName);

impl BranchName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the full ref name, which a tag of the same name cannot shadow.
    pub fn to_full_ref(&self) -> String {
        format!("refs/heads/{}", self.0)
    }
}

impl FromStr for BranchName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim_start_matches("refs/heads/").trim_start_matches("heads/");
        let is_valid_segment = |segment: &str| {
            !(segment.is_empty() || segment.starts_with('.') || segment.ends_with(".lock"))
                && segment.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
        };
        let is_reserved = name == "HEAD" || name.starts_with('-') || name.starts_with("refs/");
        if is_reserved
            || name.len() > 255
            || name.contains("..")
            || name.ends_with('.')
            || !name.split('/').all(is_valid_segment)
        {
            return Err(Error::invalid(ErrorCode::InvalidBranch, format!("{text:?} is not a branch name"))
                .with_hint("use letters, digits and . _ / -, such as release/1.2"));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for BranchName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
