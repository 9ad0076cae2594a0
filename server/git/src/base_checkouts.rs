//! Updates users' checkouts of a base branch after it has moved, without losing their uncommitted work.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use teamplane_model::id::CommitId;
use teamplane_model::{Error, ErrorCode, Result, path};

use crate::merge::TreeMerge;
use crate::{Base, Git};

/// An editor may hold the index lock briefly.
const INDEX_LOCK_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Updates every checkout of `base` from `from` to `to`. Returns a message for each that could not be updated.
/// The operation is idempotent.
pub fn update_checkouts(base: &Base, from: &CommitId, to: &CommitId) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    for git in list_checkouts(base)? {
        if let Err(cause) = update_checkout(&git, from, to) {
            // If the checkout stayed on the base with its old files, its next commit would silently revert the landing.
            let fallback_branch = format!("{}-before-{}", base.branch, to.get(..8).unwrap_or(to));
            let fallback_ref = format!("refs/heads/{fallback_branch}");
            git.set_ref(&fallback_ref, from)?;
            git.run_command(&["symbolic-ref", "HEAD", &fallback_ref])?;
            tracing::warn!("{} is now on the branch {fallback_branch}: {}", git.directory().display(), cause.message);
            messages.push(format!(
                "A checkout of {0} has conflicting uncommitted work. Its files are untouched, and it is now on the \
                 branch {fallback_branch}. To return to {0}, run there: git stash -u && git switch {0} && git stash pop",
                base.branch
            ));
        }
    }
    Ok(messages)
}

fn list_checkouts(base: &Base) -> Result<Vec<Git>> {
    let branch_attribute = format!("branch {}", base.branch.to_full_ref());
    let mut checkouts = Vec::new();
    let mut directory = "";
    // Each record starts with its `worktree` attribute.
    for attribute in &base.git.run_nul_separated(&["worktree", "list", "--porcelain", "-z"])? {
        if let Some(path) = attribute.strip_prefix("worktree ") {
            directory = path;
        } else if *attribute == branch_attribute && Path::new(directory).join(".git").exists() {
            checkouts.push(Git::new(directory));
        }
    }
    Ok(checkouts)
}

fn update_checkout(git: &Git, from: &CommitId, to: &CommitId) -> Result<()> {
    let obstructed_paths = list_obstructed_paths(git, from, to)?;
    if obstructed_paths.is_empty() && fast_forward_files(git, from, to).is_ok() {
        return Ok(());
    }
    // Work that was submitted from this checkout is already on disk exactly as it landed.
    let landed_paths = git.diff_paths(from, to)?;
    let disk_tree = git.write_snapshot_tree(to, &landed_paths)?;
    let differing_paths: BTreeSet<_> = git.diff_paths(&disk_tree, to)?.into_iter().collect();
    if let Some(path) = obstructed_paths.iter().find(|path| differing_paths.contains(*path)) {
        return Err(Error::conflict(ErrorCode::CheckoutInTheWay, format!("{path} would be overwritten")));
    }
    let staged_paths = git.run_nul_separated(&["diff-index", "--cached", "--name-only", "-z", from])?;
    let stage_and_fast_forward = || {
        let is_already_on_disk = |path: &&String| !differing_paths.contains(*path) && !staged_paths.contains(path);
        git.stage_paths(landed_paths.iter().filter(is_already_on_disk))?;
        refresh_index(git)?;
        fast_forward_files(git, from, to)
    };
    if stage_and_fast_forward().is_ok() || merge_uncommitted_work(git, from, to, &landed_paths).is_ok() {
        return Ok(());
    }
    std::thread::sleep(INDEX_LOCK_RETRY_DELAY);
    stage_and_fast_forward()
}

/// Reapplies uncommitted edits of `landed_paths` on top of `to`, still uncommitted. Fails if they conflict.
fn merge_uncommitted_work(git: &Git, from: &CommitId, to: &CommitId, landed_paths: &[String]) -> Result<()> {
    let git = git.clone().with_teamplane_identity();
    let work_commit = git.commit_tree(&git.write_snapshot_tree(from, landed_paths)?, &[from], "Uncommitted work")?;
    let TreeMerge::Clean(merged_tree) = git.merge_trees(&work_commit, to)? else {
        let message = "the checkout's uncommitted work conflicts with the landed change";
        return Err(Error::conflict(ErrorCode::CheckoutInTheWay, message));
    };
    fast_forward_index(&git, from, to)?;
    let result = git.with_temporary_index(&work_commit, |git| {
        refresh_index(git)?;
        // This fails if a file was edited again after the snapshot.
        fast_forward_files(git, &work_commit, &merged_tree)
    });
    if result.is_err() {
        fast_forward_index(&git, to, from)?;
    }
    result
}

/// Moves the index and the files between two tree-ishes. Fails if that would overwrite a local modification.
fn fast_forward_files(git: &Git, from: &str, to: &str) -> Result<()> {
    git.run_command(&["read-tree", "-m", "-u", "--no-recurse-submodules", from, to]).map(drop)
}

fn fast_forward_index(git: &Git, from: &str, to: &str) -> Result<()> {
    git.run_command(&["read-tree", "-m", "-i", from, to]).map(drop)
}

fn refresh_index(git: &Git) -> Result<()> {
    git.run_optional(&["update-index", "-q", "--refresh"]).map(drop)
}

/// Returns the paths that `to` adds where something untracked exists. Git would overwrite it if it is ignored.
fn list_obstructed_paths(git: &Git, from: &CommitId, to: &CommitId) -> Result<Vec<String>> {
    let added_paths =
        git.run_nul_separated(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=A", from, to])?;
    let mut obstructed_paths = Vec::new();
    for path in added_paths {
        if let Some(obstruction) = find_obstruction(git.directory(), &path)
            && !git
                .run_nul_separated(&["--literal-pathspecs", "ls-files", "-z", "--others", "--", obstruction])?
                .is_empty()
        {
            obstructed_paths.push(path);
        }
    }
    Ok(obstructed_paths)
}

/// Returns an ancestor of `path` that exists and is not a directory, or else `path` itself if it exists.
fn find_obstruction<'a>(root: &Path, path: &'a str) -> Option<&'a str> {
    let read_metadata = |path: &str| root.join(path).symlink_metadata().ok();
    let is_non_directory = |ancestor: &&str| read_metadata(ancestor).is_some_and(|metadata| !metadata.is_dir());
    path::iter_ancestors(path).skip(1).find(is_non_directory).or_else(|| read_metadata(path).map(|_| path))
}
