//! Locates a task's repository and its log file on this machine.

use std::fs::File;
use std::path::{Path, PathBuf};

use teamplane_git::Git;
use teamplane_git::worktree::Worktree;
use teamplane_model::error::IoContext;
use teamplane_model::{Error, ErrorCode, Result};
use teamplane_os::files::create_private_directory;

/// Returns the main checkout of the repository that contains `directory`, which may be in a linked worktree or a task
/// worktree.
pub fn find_main_checkout(directory: &Path) -> Option<PathBuf> {
    let git_directory = Worktree::discover(directory).map(|worktree| worktree.repository);
    let git_directory = git_directory.or_else(|| Git::new(directory).find_common_directory().ok())?;
    if git_directory.ends_with(".git") {
        git_directory.parent().map(Into::into)
    } else {
        Git::new(directory).find_directories().ok().map(|directories| directories.root)
    }
}

pub fn build_worktree_missing_error() -> Error {
    Error::invalid(ErrorCode::WorktreeMissing, "the task has no worktree on this machine")
        .with_hint("in an up-to-date clone of the project's repository, run `teamplane task start`")
}

/// Returns the path of the agent log for `worktree`. The log is outside the worktree, so it survives the worktree's
/// removal.
pub fn get_log_path(worktree: &Path) -> PathBuf {
    worktree.with_file_name(".logs").join(worktree.file_name().unwrap_or_default()).with_extension("log")
}

/// Opens `log_path` for appending, creating the file and its directory if necessary.
pub fn open_log_for_append(log_path: &Path) -> Result<File> {
    if let Some(directory) = log_path.parent() {
        create_private_directory(directory)?;
    }
    File::options().create(true).append(true).open(log_path).io_context(|| format!("write {}", log_path.display()))
}
