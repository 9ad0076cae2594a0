//! The platform-independent description of what a confined command may access.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Ordered from the most permissive to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathPermission {
    Write,
    Read,
    /// Excludes a path from a grant on one of its ancestors.
    Hidden,
}

/// The permission for a path and everything below it. Sorting puts a directory before its descendants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathGrant {
    pub path: PathBuf,
    pub permission: PathPermission,
}

/// What a command may access besides the system directories and toolchains. Every other path is hidden.
#[derive(Debug, Clone, Default)]
pub struct SandboxPolicy {
    pub working_directory: PathBuf,
    /// A grant on a deeper path overrides one on its ancestor. On the same path the stricter permission wins.
    pub grants: Vec<PathGrant>,
    /// Maps a writable path to the directory that is mounted there instead. Supported on Linux only.
    pub bind_overrides: BTreeMap<PathBuf, PathBuf>,
    /// On Linux, a second path for `working_directory`, at which the command starts.
    pub mount_point: Option<PathBuf>,
    /// True for a launched agent, which needs the system's credential store, and the terminal if it was given one.
    pub is_agent: bool,
}

impl SandboxPolicy {
    /// Returns a policy under which the command starts in `working_directory` and may write there.
    pub fn new(working_directory: &Path) -> Self {
        Self { working_directory: working_directory.into(), ..Self::default() }
            .with_permission(PathPermission::Write, [working_directory])
    }

    pub fn with_permission(
        mut self,
        permission: PathPermission,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        self.grants.extend(build_grants(permission, paths));
        self
    }
}

pub fn build_grants(
    permission: PathPermission,
    paths: impl IntoIterator<Item = impl Into<PathBuf>>,
) -> impl Iterator<Item = PathGrant> {
    paths.into_iter().map(move |path| PathGrant { path: path.into(), permission })
}
